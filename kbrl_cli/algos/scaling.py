"""Bringing the inputs of an unknown environment to about [−1, 1]."""

import gymnasium as gym
import numpy as np

SETTLED_AFTER = 2000  # steps, after which the scale stays as it is
LOOSE = 16  # declared bounds this many times wider than all that was seen say nothing


class InputRange:
    """The range of each input in the first training steps, beside its declared bounds."""

    STATE = ("settled", "_low", "_high")

    def __init__(self, space: gym.spaces.Box) -> None:
        self._bounds = np.stack([space.low, space.high], axis=1).astype(np.float64)
        self._low, self._high = np.full(space.shape, np.inf), np.full(space.shape, -np.inf)
        self.settled = False

    def observe(self, observations: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
        """Take in a batch; give each input's centre and factor."""
        np.minimum(self._low, observations.min(0), out=self._low)
        np.maximum(self._high, observations.max(0), out=self._high)
        self.settled = step >= SETTLED_AFTER

        centre, width = (self._low + self._high) / 2, self._high - self._low
        for low, high in np.unique(self._bounds, axis=0):
            if not high - low < 1e30:
                continue
            # Inputs with the same bounds are of one kind, such as bytes of RAM, and share a scale.
            kind = (self._bounds == (low, high)).all(1)
            if low >= -1 and high <= 1 and high - low >= 1:  # one-hot, or scaled already
                centre[kind], width[kind] = 0, 1
            elif (high - low) <= LOOSE * width[kind].max():
                centre[kind], width[kind] = (low + high) / 2, (high - low) / 2
            else:
                width[kind] = width[kind].max()
        return centre, 1 / np.where(width > 0, width, 1)
