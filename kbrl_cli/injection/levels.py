"""How strongly advice is taken, decided by the returns of training episodes at several levels."""

from math import sqrt
from statistics import NormalDist

LEVELS = OFF, WEAK, FULL = range(3)


class Returns:
    """A weighted mean and variance of the returns at one level."""

    STATE = ("episodes", "mean", "_weight", "_squared_weight", "_squares")

    def __init__(self) -> None:
        self.episodes, self.mean = 0, 0.0
        self._weight = self._squared_weight = self._squares = 0.0

    def add(self, value: float, weight: float) -> None:
        self.episodes += 1
        self._weight += weight
        self._squared_weight += weight**2
        offset = value - self.mean
        self.mean += offset * (weight / self._weight)
        self._squares += weight * offset * (value - self.mean)

    @property
    def count(self) -> float:
        """Kish's effective sample size."""
        return self._weight**2 / self._squared_weight

    @property
    def variance(self) -> float:
        return max(0.0, self._squares / self._weight)


class LevelBandit:
    """Finds the level with the best returns, and says what share of the steps each should get.

    Levels below the best keep their share, since the learner improves and may overtake the advice. Those
    above it get less, the longer and the more clearly they have lost.
    """

    STATE = ("best", "shares", "_returns")

    def __init__(self, trials: float) -> None:
        self.best, self._trials = FULL, trials
        self.shares = [trials, trials, 1 - 2 * trials]
        self._returns = tuple(Returns() for _ in LEVELS)

    def observe(self, level: int, total_reward: float, weight: float, prior: float) -> None:
        """More advice must lead by 1 − 2·`prior` standard errors, so at first it may even trail."""
        returns = self._returns
        returns[level].add(total_reward, weight)
        if not (returns[OFF].episodes and returns[self.best].episodes):
            return
        best = OFF
        for level in (WEAK, FULL):
            if returns[level].episodes and self._lead(level, best) > 1 - 2 * prior:
                best = level
        shares = [self._trials] * len(LEVELS)
        for level in LEVELS[best + 1 :]:
            tries = returns[level].episodes
            hope = max(2 * NormalDist().cdf(self._lead(level, best)), tries**-0.5) if tries else 1
            shares[level] *= min(1, hope) / (FULL - best)
        shares[best] += 1 - sum(shares)
        self.best, self.shares = best, shares

    def _lead(self, level: int, other: int) -> float:
        """In standard errors, with the variance pooled over the levels. An exact tie counts as a loss."""
        first, second = self._returns[level], self._returns[other]
        tried = [each for each in self._returns if each.episodes]
        freedom = max(1.0, sum(each.count for each in tried) - len(tried))
        variance = sum(each.count * each.variance for each in tried) / freedom
        lead, error = first.mean - second.mean, sqrt(variance * (1 / first.count + 1 / second.count))
        if lead and error:
            return lead / error
        return float("inf") if lead > 0 else -float("inf")


class Levels:
    """Gives each episode a level, so that each level gets its share of the steps.

    Random exploration hides how well a level plays. So an ε-greedy learner also plays *trials*, with ε = 0,
    under a bandit of their own, and it is they that decide the network's level.
    """

    STATE = ("_bandits", "_playing", "_credit", "_episodes", "steps")

    def __init__(self, n_envs: int, trials: float, recency: float, epsilon_greedy: bool) -> None:
        self._split = (1 - 2 * trials, 2 * trials) if epsilon_greedy else (1.0,)
        self._bandits = tuple(LevelBandit(trials) for _ in self._split)
        self._recency = recency
        # An *arm* is a bandit's index times the number of levels, plus a level.
        self._playing = [-1] * n_envs
        self._credit = [0.0] * len(LEVELS) * len(self._split)
        self._episodes = self.steps = 0

    @property
    def best(self) -> int:
        return self._bandits[-1].best

    def level(self, env_index: int) -> int:
        return self._playing[env_index] % len(LEVELS)

    def is_trial(self, env_index: int) -> bool:
        return self._playing[env_index] >= len(LEVELS)

    def begin(self, env_index: int) -> None:
        playing, shares = self._playing, self._shares()
        playing[env_index], length = -1, max(1, self.steps) / max(1, self._episodes)
        owed = [
            credit + length * (share * len(playing) - playing.count(arm))
            for arm, (credit, share) in enumerate(zip(self._credit, shares, strict=True))
        ]
        playing[env_index] = owed.index(max(owed))

    def end(self, env_index: int, total_reward: float, length: int, prior: float) -> None:
        self._episodes += 1
        self.steps += length
        for arm, share in enumerate(self._shares()):
            self._credit[arm] += length * (share - (arm == self._playing[env_index]))
        bandit = self._bandits[self.is_trial(env_index)]
        bandit.observe(self.level(env_index), total_reward, self.steps**self._recency, prior)

    def _shares(self) -> list[float]:
        parts = zip(self._split, self._bandits, strict=True)
        shares = [part * share for part, bandit in parts for share in bandit.shares]
        if len(self._bandits) > 1 and not any(bandit.best for bandit in self._bandits):
            # Advice that does not pay must not cost exploration: play only as many trials without it as with.
            plain, *advised = shares[len(LEVELS) :]
            spared = max(0.0, plain - sum(advised))
            shares[len(LEVELS)] -= spared
            shares[OFF] += spared
        return shares
