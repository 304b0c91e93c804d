"""A task with a deadline: after a bomb, reach the medic within ten steps. See rules/deadline.bc."""

from typing import Any

import gymnasium as gym
import numpy as np

MOVES = [(0, -1), (1, 0), (0, 1), (-1, 0)]  # up, right, down, left
SIZE, DEADLINE, LENGTH = 8, 10, 60
MEDIC, START, GOLD = (0, 0), (3, 3), (6, 1)
BOMBS = {(5, 0), (5, 1), (5, 2), (6, 2), (7, 2), (2, 5), (3, 5)}  # none is over 10 steps from the medic


class Minefield(gym.Env):
    """Carry gold from behind a ring of bombs to the medic's tent, for a reward of 1 each time.

    The environment keeps its own clock, and `info["missed"]` is true on the step at which a deadline passes.
    A miss costs no reward, so only a shield prevents it.
    """

    def __init__(self) -> None:
        self.observation_space = gym.spaces.MultiDiscrete([SIZE, SIZE, 2])  # x, y, and whether it has gold
        self.action_space = gym.spaces.Discrete(len(MOVES))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.place, self.has_gold, self.time = START, False, 0
        self.due: int | None = None
        return self._observe(missed=False)

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        x, y = (min(max(at + by, 0), SIZE - 1) for at, by in zip(self.place, MOVES[action], strict=True))
        self.place, self.time = (x, y), self.time + 1
        reward = float(self.has_gold and self.place == MEDIC)
        if self.place == MEDIC:
            self.has_gold, self.due = False, None
        if self.place in BOMBS and self.due is None:
            self.due = self.time + DEADLINE
        self.has_gold |= self.place == GOLD
        obs, info = self._observe(missed=self.time == self.due)
        return obs, reward, False, self.time >= LENGTH, info

    def _observe(self, missed: bool) -> tuple[Any, dict]:
        labels = {"bomb"} if self.place in BOMBS else {"medic"} if self.place == MEDIC else set()
        return np.array([*self.place, self.has_gold], np.int64), {"labels": labels, "missed": missed}
