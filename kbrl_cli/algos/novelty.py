"""A reward for reaching states that have seldom been visited."""

import gymnasium as gym
import numpy as np

from kbrl_cli.algos.scaling import InputMoments

CELLS = 2**16
CELL_WIDTH = 0.5  # in deviations of each input


class Novelty:
    """Counts visits to hashed cells of the inputs, for a bonus of 1/√visits (Tang et al. 2017)."""

    STATE = ("moments", "_visits")

    def __init__(self, space: gym.spaces.Box) -> None:
        self.moments = InputMoments(space)
        self._hash = np.random.default_rng(0).integers(CELLS, size=space.shape).astype(np.float64)
        self._visits = np.zeros(CELLS, np.int32)

    def visit(self, states: np.ndarray) -> np.ndarray:
        """Count these states, and give their cells."""
        centre, factor = self.moments.observe(states)
        cells = (np.rint((states - centre) * factor / CELL_WIDTH) @ self._hash % CELLS).astype(np.int32)
        np.add.at(self._visits, cells, 1)
        return cells

    def bonuses(self, cells: np.ndarray) -> np.ndarray:
        """Their mean is 0, so that they are no reason to prolong an episode or to end it."""
        bonuses = 1 / np.sqrt(np.maximum(self._visits[cells], 1, dtype=np.float32))
        return bonuses - bonuses.mean()
