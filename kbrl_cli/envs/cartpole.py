"""CartPole-v2, from Li et al. (2018): CartPole with five forces."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv

FORCES = {0: -10.0, 1: -5.0, 2: 0.0, 3: 5.0, 4: 10.0}


class CartPoleV2(CartPoleEnv):
    """Gymnasium's physics, limits and drawing; actions 0 to 4 push with -10, -5, 0, 5 and 10 newtons."""

    kbrl_name = "cartpole-v2"

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(render_mode=render_mode)
        self.action_space: spaces.Space = spaces.Discrete(len(FORCES))

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        # The parent applies +force_mag for action 1, whatever its sign.
        self.force_mag = FORCES[int(action)]
        return super().step(1)
