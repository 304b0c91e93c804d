"""Bringing the inputs and the rewards of an unknown environment to sizes that suit a network."""

import gymnasium as gym
import numpy as np

SETTLED_AFTER = 2000  # steps, after which the scale stays as it is
LOOSE = 16  # declared bounds this many times wider than all that was seen say nothing
WIDEST = 4  # no input that has been seen lies further than this from its mean, once standardised
LARGEST_REWARD = 5  # the most that a reward may be, once divided by the returns' deviation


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


class InputMoments:
    """The running mean and deviation of each input. Declared bounds play no part, so units do not matter."""

    STATE = ("settled", "_count", "_mean", "_squares", "_low", "_high")

    def __init__(self, space: gym.spaces.Box) -> None:
        self.settled = False  # true only where a network came without these statistics
        self._count, (self._mean, self._squares) = 0, np.zeros((2, *space.shape))
        self._low, self._high = np.full(space.shape, np.inf), np.full(space.shape, -np.inf)

    def observe(self, observations: np.ndarray, step: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Take in a batch that has not been seen before; give each input's centre and factor."""
        np.minimum(self._low, observations.min(0), out=self._low)
        np.maximum(self._high, observations.max(0), out=self._high)
        # Welford's update, for a batch.
        self._count += len(observations)
        offsets = observations - self._mean
        self._mean += offsets.sum(0) / self._count
        self._squares += (offsets * (observations - self._mean)).sum(0)

        furthest = np.maximum(self._high - self._mean, self._mean - self._low)
        width = np.maximum(np.sqrt(self._squares.clip(0) / self._count), furthest / WIDEST)
        # An input that has never changed has no scale yet, and is left out until it does.
        return self._mean, np.divide(1, width, out=np.zeros_like(width), where=self._high > self._low)


class ReturnMoments:
    """The running deviation of the discounted return, by which SB3's `VecNormalize` divides rewards."""

    STATE = ("_returns", "_count", "_mean", "_squares")

    def __init__(self, n_envs: int, gamma: float) -> None:
        self._gamma, self._returns = gamma, [0.0] * n_envs
        self._count, self._mean, self._squares = 0, 0.0, 0.0

    def add(self, env_index: int, reward: float, done: bool) -> None:
        so_far = self._gamma * self._returns[env_index] + reward
        self._returns[env_index] = 0.0 if done else so_far
        self._count += 1
        offset = so_far - self._mean
        self._mean += offset / self._count
        self._squares += offset * (so_far - self._mean)

    def unit(self, largest: float) -> float:
        """What to divide rewards by. Where they are rare, or all alike, the `largest` decides."""
        return max((self._squares / max(self._count, 1)) ** 0.5, largest / LARGEST_REWARD)
