"""Confirming on fresh episodes that an agent has reached its goal.

A sequential one-sided t-test of "the mean return is below the goal". A run's k-th attempt may err
with probability ERROR / (k (k + 1)), and that is shared among the attempt's tests in the same way, so
all of them together err with at most ERROR.
"""

import math
from collections.abc import Callable

import numpy as np

from kbrl_cli.injection.task import EpisodeResult

ERROR = 0.05
FIRST_EPISODES = 4
# A rare bad outcome shows no variance until it happens. n episodes miss one of probability p with a
# chance of about exp(-n p), so an attempt that may err with e plays ln(1 / e) times this many:
FEWEST_EPISODES, STEPS, MOST_EPISODES = 3, 1000, 200
# The steps that a run's attempts may take together: these, and this share of its training so far.
BUDGET, BUDGET_SHARE = 30_000, 0.5
HOPE = 0.5  # an attempt is given up if it would fail even with a mean this many standard errors higher


class Goal:
    STATE = ("reached", "attempts", "spent")

    def __init__(self, level: float | None) -> None:
        self.level = level
        self.reached: list[int] | None = None  # the step and the episode
        self.attempts = self.spent = 0

    def is_touched_by(self, mean_return: float) -> bool:
        return self.level is not None and self.reached is None and mean_return >= self.level

    def confirms(self, play: Callable[[int], list[EpisodeResult]], step: int) -> bool:
        """`play(n)` plays fresh episodes until there are n, and gives them all. Nothing is changed here.

        Where no episode falls short the least number is enough, whatever the budget, so that a goal
        which is the best possible return can always be reached.
        """
        from scipy.special import stdtrit

        assert self.level is not None
        error = _share(ERROR, self.attempts + 1)
        budget = BUDGET + BUDGET_SHARE * step - self.spent
        n, tests = FIRST_EPISODES, 0
        while True:
            episodes = play(n)
            margins = np.array([episode.total_reward for episode in episodes]) - self.level
            length = sum(episode.length for episode in episodes) / n
            least = math.ceil(-math.log(error) * min(max(STEPS / length, FEWEST_EPISODES), MOST_EPISODES))
            if margins.min() >= 0:
                if n >= least:
                    return True
                n = min(2 * n, least)
                continue
            mean, deviation, most = margins.mean(), margins.std(ddof=1), int(budget / length)
            if n >= least:
                tests += 1
                if mean >= stdtrit(n - 1, 1 - _share(error, tests)) * deviation / math.sqrt(n):
                    return True
            if most <= n or most < least:
                return False
            needed = stdtrit(most - 1, 1 - _share(error, tests + 1)) * deviation / math.sqrt(most)
            if mean + HOPE * deviation / math.sqrt(n) < needed:
                return False
            n = min(2 * n, least if n < least else most)

    def note_attempt(self, episodes: list[EpisodeResult]) -> None:
        self.attempts += 1
        self.spent += sum(episode.length for episode in episodes)


def _share(error: float, number: int) -> float:
    return error / (number * (number + 1))
