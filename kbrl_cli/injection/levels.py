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
    """Finds the level up to `top` with the best returns, and says what share of the steps each should get.

    Another level gets `share` at first, and less the longer and the more clearly it has lost. If
    `watches_lower`, the levels below the best keep theirs, to show at once when they overtake it.
    """

    STATE = ("best", "shares", "_returns")

    def __init__(self, top: int, share: float, watches_lower: bool) -> None:
        self.best, self.top, self._share, self._watches_lower = top, top, share, watches_lower
        self._returns = tuple(Returns() for _ in LEVELS)
        self.shares = self._shares()

    def observe(self, level: int, total_reward: float, weight: float, prior: float) -> None:
        """More advice must lead by 1 − 2·`prior` standard errors, so at first it may even trail."""
        returns = self._returns
        returns[level].add(total_reward, weight)
        if not (returns[OFF].episodes and returns[self.best].episodes):
            return
        self.best = OFF
        for level in (WEAK, FULL):
            if returns[level].episodes and self._lead(level, self.best) > 1 - 2 * prior:
                self.best = level
        self.shares = self._shares()

    def _shares(self) -> list[float]:
        best, shares = self.best, [self._share * (level <= self.top) for level in LEVELS]
        for level, returns in enumerate(self._returns[: self.top + 1]):
            if returns.episodes and (level > best or (level < best and not self._watches_lower)):
                hope = max(2 * NormalDist().cdf(self._lead(level, best)), returns.episodes**-0.5)
                shares[level] *= min(1, hope)
            if level > best:
                shares[level] /= self.top - best
        shares[best] += 1 - sum(shares)
        return shares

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

    One bandit finds the level at which to train. But exploration hides how well a level plays, so the share
    `trials` of the steps goes to greedy episodes, under a second bandit, which sets the network's level.
    """

    STATE = ("_bandits", "_playing", "_credit", "_episodes", "steps")

    def __init__(self, n_envs: int, trials: float, recency: float, on_policy: bool) -> None:
        # At the full level a policy hardly explores, so its gradient vanishes. Values are learnt at any
        # level, but are sound only for actions that are tried, so they need the lower levels too.
        top = WEAK if on_policy else FULL
        training = LevelBandit(top, trials / top, watches_lower=not on_policy)
        self._bandits = training, LevelBandit(FULL, 1 / len(LEVELS), watches_lower=True)
        self._trials, self._recency = trials, recency
        # An *arm* is a level, plus the number of levels if it is a trial. It is −1 until an episode begins.
        self._playing, self._credit = [-1] * n_envs, [0.0] * 2 * len(LEVELS)
        self._episodes = self.steps = 0

    @property
    def best(self) -> int:
        return self._bandits[1].best

    def level(self, env_index: int) -> int:
        return max(OFF, self._playing[env_index]) % len(LEVELS)

    def steering(self, env_index: int) -> float:
        """The episode's level, as a share of the highest that its bandit has."""
        return self.level(env_index) / self._bandits[self.is_trial(env_index)].top

    def is_trial(self, env_index: int) -> bool:
        return self._playing[env_index] >= len(LEVELS)

    def begin(self, env_index: int) -> None:
        playing, shares = self._playing, self._shares()
        playing[env_index], length = -1, max(1, self.steps) / max(1, self._episodes)
        owed = [
            credit + length * (share * len(playing) - playing.count(arm))
            for arm, (credit, share) in enumerate(zip(self._credit, shares, strict=True))
        ]
        # Among equals more advice goes first, so that good advice shows at once.
        playing[env_index] = max(reversed(range(len(owed))), key=owed.__getitem__)

    def end(self, env_index: int, total_reward: float, length: int, prior: float) -> None:
        self._episodes += 1
        self.steps += length
        for arm, share in enumerate(self._shares()):
            self._credit[arm] += length * (share - (arm == self._playing[env_index]))
        bandit = self._bandits[self.is_trial(env_index)]
        bandit.observe(self.level(env_index), total_reward, self.steps**self._recency, prior)

    def _shares(self) -> list[float]:
        training, trying = self._bandits
        trials = [self._trials * share for share in trying.shares]
        if training.best == trying.best == OFF:  # advice that does not pay must cost little exploration
            trials[OFF] = min(trials[OFF], sum(trials[WEAK:]))
        return [(1 - sum(trials)) * share for share in training.shares] + trials
