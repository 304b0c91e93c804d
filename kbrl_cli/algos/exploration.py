"""A reward for reaching states that have seldom been visited."""

import numpy as np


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
