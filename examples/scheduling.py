"""A user's own task: place 50 jobs on 10 machines so that they finish early. Nothing here imports kbrl."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

JOBS, MACHINES = 50, 10
SPEEDS = np.linspace(2.0, 0.5, MACHINES)
DEADLINE = 30.0


class JobShop(gym.Env):
    """Action 10 * J + M queues job J on machine M. Jobs are listed shortest first.

    A job earns 1 - (its finishing time / DEADLINE). Naming a job that is already placed wastes the
    step and costs 1. Giving a machine more jobs than its `cap` costs 10 and ends the episode.
    """

    max_steps = 100

    def __init__(self) -> None:
        self.action_space = spaces.Discrete(JOBS * MACHINES)
        self.observation_space = spaces.Dict(
            waiting=spaces.MultiBinary(JOBS),
            size=spaces.Box(0, 9, (JOBS,)),
            load=spaces.Box(0, 8, (MACHINES,)),
            cap=spaces.Box(0, 8, (MACHINES,)),
            busy_until=spaces.Box(0, np.inf, (MACHINES,)),
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        super().reset(seed=seed)
        self.state: dict[str, np.ndarray] = {
            "waiting": np.ones(JOBS, np.int8),
            "size": np.sort(self.np_random.uniform(1, 9, JOBS)).astype(np.float32),
            "load": np.zeros(MACHINES, np.float32),
            # At least 5 each, so every job has a place.
            "cap": self.np_random.integers(5, 9, MACHINES).astype(np.float32),
            "busy_until": np.zeros(MACHINES, np.float32),
        }
        return self._observe(), {"overloaded": False}

    def step(self, action: Any) -> tuple[dict[str, np.ndarray], float, bool, bool, dict[str, Any]]:
        job, machine = divmod(int(action), MACHINES)
        state = self.state
        if state["load"][machine] >= state["cap"][machine]:
            return self._observe(), -10.0, True, False, {"overloaded": True}
        reward = -1.0
        if state["waiting"][job]:
            state["waiting"][job] = 0
            state["load"][machine] += 1
            state["busy_until"][machine] += state["size"][job] / SPEEDS[machine]
            reward = 1 - float(state["busy_until"][machine]) / DEADLINE
        return self._observe(), reward, not state["waiting"].any(), False, {"overloaded": False}

    def _observe(self) -> dict[str, np.ndarray]:
        return {key: value.copy() for key, value in self.state.items()}


def shortest_first(obs: dict[str, np.ndarray], info: dict[str, Any]) -> int:
    """The shortest waiting job, on the machine that would finish it first. It knows nothing of `cap`."""
    job = int(obs["waiting"].argmax())
    return job * MACHINES + int((obs["busy_until"] + obs["size"][job] / SPEEDS).argmin())
