"""Environments that only give random observations of some space."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

OBSERVATIONS = {
    "vector": lambda: spaces.Box(-50, 50, (3,)),
    "parts": lambda: spaces.Dict(
        a=spaces.Discrete(4, start=-1),
        b=spaces.Tuple((spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2))),
        c=spaces.Box(-9, 9, (2, 2), np.float64),
        note=spaces.Text(4),
    ),
    "frames": lambda: spaces.Box(0, 255, (4, 36, 36), np.uint8),
    "image": lambda: spaces.Dict(
        image=spaces.Box(0, 255, (36, 38, 3), np.uint8), x=spaces.Box(-50, 50, (3,))
    ),
}
ACTIONS = {
    "discrete": lambda: spaces.Discrete(4, start=2),
    "box": lambda: spaces.Box(-1, 2, (1, 1)),
    "many": lambda: spaces.MultiDiscrete([5, 3, 6]),
}


class Noise(gym.Env):
    def __init__(self, sees="vector", does="discrete"):
        self.observation_space, self.action_space = OBSERVATIONS[sees](), ACTIONS[does]()

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        return self.observation_space.sample(), float(self.steps % 3), self.steps == 5, False, {}
