"""How strongly advice is taken, decided by the returns of training episodes at several levels."""

from math import hypot, inf, sqrt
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

    def count(self, weight: float) -> float:
        """Kish's effective sample size, or less where all are old: a new return has this `weight`."""
        return min(self._weight**2 / self._squared_weight, self._weight / weight)

    @property
    def variance(self) -> float:
        return max(0.0, self._squares / self._weight)


class LevelBandit:
    """Finds the level up to `top` with the best returns, and says what share of the steps each should get.

    Another level gets `share` at first, and less the longer and the more clearly it has lost. If
    `watches_lower`, the levels below the best keep theirs, to show at once when they overtake it.
    """

    STATE = ("best", "shares", "_returns", "_weight")

    def __init__(self, top: int, share: float, watches_lower: bool) -> None:
        self.best, self.top, self._share, self._watches_lower = top, top, share, watches_lower
        self._returns, self._weight = tuple(Returns() for _ in LEVELS), 1.0
        self.shares = self._shares()

    def has_played(self, level: int) -> bool:
        return self._returns[level].episodes > 0

    def observe(self, level: int, total_reward: float, weight: float) -> None:
        self._returns[level].add(total_reward, weight)

    def choose(self, usual: int, margin: float, weight: float) -> None:
        """Take the `usual` level, unless another leads by `margin` standard errors, which may be below 0.

        A return would now have this `weight`.
        """
        returns, self._weight = self._returns, weight
        if not (returns[usual].episodes and returns[self.best].episodes):
            return
        self.best = usual
        for level in LEVELS:
            if level != usual and returns[level].episodes and self._lead(level, self.best) > margin:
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
        """In standard errors, if the two levels played alike. An exact tie counts as a loss."""
        first, second = self._returns[level], self._returns[other]
        if not (lead := first.mean - second.mean):
            return -inf
        m, n = first.count(self._weight), second.count(self._weight)
        variance = (m * first.variance + n * second.variance) / (m + n)
        return lead / (hypot(sqrt(variance), lead / 2) * sqrt(1 / m + 1 / n))


class Levels:
    """Gives each episode a level, so that each level gets its share of the steps.

    One bandit finds the level at which to train. But exploration hides how well a level plays, so some
    of the steps go to *trials*: greedy episodes under a second bandit, which may give the network another.

    By environment, `playing` has the episode's level. `trials` lists the environments that are in one.
    """

    STATE = (
        *("_bandits", "_arms", "_credit", "_episodes", "_prior"),
        *("playing", "trials", "steps", "unadvised_steps"),
    )

    def __init__(self, n_envs: int, trials: float, recency: float, on_policy: bool) -> None:
        # At the full level a policy hardly explores, so its gradient vanishes. Values are learnt at any
        # level, but are sound only for actions that are tried, so they need the lower levels too.
        top = WEAK if on_policy else FULL
        training = LevelBandit(top, trials / top, watches_lower=not on_policy)
        self._bandits = training, LevelBandit(FULL, 1 / len(LEVELS), watches_lower=True)
        self._share, self._recency, self._on_policy = trials, recency, on_policy
        # An *arm* is a level, plus the number of levels if it is a trial. It is −1 until an episode begins.
        self._arms, self._credit = [-1] * n_envs, [0.0] * 2 * len(LEVELS)
        self.playing = [OFF] * n_envs
        self.trials: list[int] = []
        self._episodes = self.steps = self.unadvised_steps = 0
        self._prior = 1.0

    @property
    def best(self) -> int:
        """The level of the network that is evaluated and saved."""
        training, trying = self._bandits
        return trying.best if trying.has_played(training.best) else training.best

    @property
    def highest(self) -> int:
        """The higher of that and the level at which to train."""
        return max(self.best, self._bandits[0].best)

    def begin(self, env_index: int) -> None:
        arms, shares = self._arms, self._shares()
        arms[env_index], length = -1, max(1, self.steps) / max(1, self._episodes)
        owed = [
            credit + length * (share * len(arms) - arms.count(arm))
            for arm, (credit, share) in enumerate(zip(self._credit, shares, strict=True))
        ]
        # Among equals more advice goes first, so that good advice shows at once.
        arms[env_index] = max(reversed(range(len(owed))), key=owed.__getitem__)
        self.playing[env_index] = arms[env_index] % len(LEVELS)
        self.trials = [index for index, arm in enumerate(arms) if arm >= len(LEVELS)]

    def end(self, env_index: int, total_reward: float, length: int, prior: float) -> None:
        """`prior` is the benefit of the doubt that advice still has, which fades from 1 to 0."""
        played = self._arms[env_index]
        self._episodes += 1
        self.steps += length
        self.unadvised_steps += length * (played == OFF)
        for arm, share in enumerate(self._shares()):
            self._credit[arm] += length * (share - (arm == played))
        (training, trying), self._prior, weight = self._bandits, prior, self.steps**self._recency
        is_trial, level = divmod(played, len(LEVELS))
        self._bandits[is_trial].observe(level, total_reward, weight)
        # In the end training takes advice only for a clear gain, and the network gets the best mean.
        training.choose(OFF, 1 - 2 * prior, weight)
        trying.choose(training.best, prior, weight)

    def _shares(self) -> list[float]:
        (training, trying), share = self._bandits, self._share
        if self._on_policy:  # which learns nothing from a trial, so they grow rare
            trials = [share * max(self._prior, share) * each for each in trying.shares]
            shares = training.shares
        else:  # The best return so far may be a dead end, which only episodes without advice can leave.
            trials, free = [share * each for each in trying.shares], share * (1 - self._prior)
            shares = [(1 - free) * each + free * (level == OFF) for level, each in enumerate(training.shares)]
        if training.best == trying.best == OFF:  # advice that does not pay must cost little exploration
            trials[OFF] = min(trials[OFF], sum(trials[WEAK:]))
        return [(1 - sum(trials)) * each for each in shares] + trials
