"""One score for a trial on several tasks, whose returns have units of their own."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Scale:
    """For each task, the score that counts as 0, and how far above that one counts as 1."""

    floors: np.ndarray
    spans: np.ndarray

    @classmethod
    def of(cls, scores: Sequence[Sequence[float]], random_returns: Sequence[Sequence[float | None]]) -> Scale:
        """From the finished trials: (trials, tasks). 1 is the best of them, and 0 is random play.

        Where that is unknown, or no trial has beaten it, 0 is the worst trial.
        """
        best, worst = np.max(scores, 0), np.min(scores, 0)
        random = np.array(random_returns, float).mean(0)
        floors = np.where(random < best, random, worst)
        return cls(floors, best - floors)

    def score(self, scores: Sequence[float]) -> float:
        """The mean over tasks. None counts below 0, or one with no bottom to its returns would decide."""
        shares = np.divide(scores - self.floors, self.spans, np.zeros(len(scores)), where=self.spans > 0)
        return float(shares.clip(min=0).mean())
