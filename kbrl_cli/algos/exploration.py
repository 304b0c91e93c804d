"""Exploration that keeps its direction for a while (Dabney et al. 2021)."""

import numpy as np


class HeldNoise:
    """Keeps each environment's random draw for n steps, with P(n) ∝ 1/n², up to `longest`.

    Most draws last one step, as usual. The rare long ones carry the agent further than a random walk does.
    """

    STATE = ("_left", "_noise")

    def __init__(self, longest: int, n_envs: int) -> None:
        self._longest = longest
        self._left = [0] * n_envs
        self._noise: list[list[float]] = [[] for _ in range(n_envs)]

    def release(self, env_index: int) -> None:
        self._left[env_index] = 0

    def hold(self, noise: list[list[float]], drawn: list[bool], generator: np.random.Generator) -> None:
        """Put the held rows into `noise`, and mark them as `drawn`. Start to hold other rows that are drawn."""
        for env_index, left in enumerate(self._left):
            if left:
                self._left[env_index] -= 1
                noise[env_index], drawn[env_index] = self._noise[env_index], True
            elif drawn[env_index]:
                self._left[env_index] = min(int(generator.zipf(2)), self._longest) - 1
                self._noise[env_index] = noise[env_index]


class Novelty:
    """Counts visits to cells of the scaled inputs, for a bonus of 1/√visits (Tang et al. 2017)."""

    STATE = ("_visits", "cells")
    CELLS, CELL_WIDTH = 2**16, 0.5

    def __init__(self, inputs: int, rows: int) -> None:
        """It remembers the cells of so many `rows` of a table."""
        self._hash = np.random.default_rng(0).integers(self.CELLS, size=inputs).astype(np.float64)
        self._visits, self.cells = np.zeros(self.CELLS, np.int32), np.zeros(rows, np.int32)

    def visit(self, scaled: np.ndarray, rows: np.ndarray | slice) -> None:
        self.cells[rows] = cells = (np.rint(scaled / self.CELL_WIDTH) @ self._hash % self.CELLS).astype(
            np.int32
        )
        np.add.at(self._visits, cells, 1)

    def bonuses(self, rows: int) -> np.ndarray:
        """For the first so many rows. Their mean is 0, so that they are no reason to live or to die."""
        bonuses = 1 / np.sqrt(np.maximum(self._visits[self.cells[:rows]], 1, dtype=np.float32))
        return bonuses - bonuses.mean()
