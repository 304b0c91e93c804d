"""An office world after Toro Icarte et al. (2018), whose reward depends on the past. See rules/office.bc."""

from typing import Any

import gymnasium as gym

# Cells are at odd rows and columns, with any wall between them.
PLAN = """\
#########################
#     #     #     #     #
#     #     #     #     #
#        *     *        #
#     #     #     #     #
#     #c    #     #     #
### ##### ##### ##### ###
#     #     #     #     #
#     #     #     #     #
#  *  #  o  #     #  *  #
#     #     #     #     #
#     #     #     #     #
### ################# ###
#     #     #    c#     #
#     #     #     #     #
#    S   *     *        #
#     #     #     #     #
#     #     #     #     #
#########################""".splitlines()
LABELS = {"c": "coffee", "o": "office", "*": "plant"}
MOVES = [(-1, 0), (0, 1), (1, 0), (0, -1)]  # up, right, down, left
START, COLUMNS, ROWS, LENGTH = (15, 5), 12, 9, 500


class Office(gym.Env):
    """Fetch coffee from either machine and take it to the office, for a reward of 1.

    Stepping on a plant ends the episode. The observation is the cell alone, and `info` has its labels.
    """

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Discrete(ROWS * COLUMNS)
        self.action_space = gym.spaces.Discrete(len(MOVES))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        (self.row, self.column), self.time = START, 0
        self.has_coffee = False
        return self._observe()

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        down, right = MOVES[action]
        if PLAN[self.row + down][self.column + right] != "#":
            self.row, self.column = self.row + 2 * down, self.column + 2 * right
        self.time += 1
        obs, info = self._observe()
        self.has_coffee |= "coffee" in info["labels"]
        delivered = "office" in info["labels"] and self.has_coffee
        return obs, float(delivered), delivered or "plant" in info["labels"], self.time >= LENGTH, info

    def _observe(self) -> tuple[int, dict]:
        label = LABELS.get(PLAN[self.row][self.column])
        return self.row // 2 * COLUMNS + self.column // 2, {"labels": {label} if label else set()}
