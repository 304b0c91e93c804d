"""Estimates, intervals and tests over seeds. Every sample is a 1-D array with one value a run."""

import math
import warnings
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

LEVEL = 0.05
CONFIDENCE = 1 - LEVEL
POWER = 0.8
# Welch's test errs a little too often where about half of the seeds collapse, so findings have room to spare.
MARGIN = 1.25
SEED_COUNTS = np.array([*range(4, 20), *range(20, 50, 5), *range(50, 100, 10), *range(100, 1001, 100)])

# The lowest and highest value that a figure can take.
Limits = tuple[float, float]
UNLIMITED = (-math.inf, math.inf)


@dataclass(frozen=True)
class Estimate:
    """A value and its confidence interval, unless there are too few seeds for one."""

    value: float
    low: float | None = None
    high: float | None = None

    def within(self, limits: Limits) -> Estimate:
        if self.low is None or self.high is None:
            return self
        return replace(self, low=max(self.low, limits[0]), high=min(self.high, limits[1]))


def _all_equal(*samples: np.ndarray) -> bool:
    """Whether the values are all one, but for rounding."""
    pooled = np.concatenate(samples)
    return bool(np.ptp(pooled) <= 1e-12 * np.abs(pooled).max())


def mean(sample: np.ndarray, limits: Limits = UNLIMITED) -> Estimate:
    """With Student's interval."""
    value = float(sample.mean())
    if len(sample) < 2:
        return Estimate(value)
    if _all_equal(sample):
        return Estimate(value, value, value)
    scale = sample.std(ddof=1) / math.sqrt(len(sample))
    return Estimate(value, *map(float, stats.t.interval(CONFIDENCE, len(sample) - 1, value, scale))).within(
        limits
    )


def mean_band(curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of curves (runs, points), and the half-width of its Student interval at each point."""
    seeds = len(curves)
    if seeds < 2:
        return curves[0], np.zeros_like(curves[0])
    return curves.mean(0), stats.t.ppf(1 - LEVEL / 2, seeds - 1) * curves.std(0, ddof=1) / math.sqrt(seeds)


def interquartile_mean(sample: np.ndarray) -> float:
    """The mean of the middle half of the runs."""
    return float(stats.trim_mean(sample, 0.25))


@dataclass(frozen=True)
class Difference:
    """The mean of `sample` less that of `other`."""

    sample: np.ndarray
    other: np.ndarray
    limits: Limits = UNLIMITED

    @property
    def value(self) -> float:
        return 0.0 if _all_equal(self.sample, self.other) else float(self.sample.mean() - self.other.mean())

    @property
    def least_p(self) -> float:
        """The chance that equal arms fall wholly apart. No outcome is rarer, whatever a t test says."""
        seeds = len(self.sample), len(self.other)
        return 1.0 if min(seeds) < 2 else 2 / math.comb(sum(seeds), seeds[0])

    @property
    def testable(self) -> bool:
        """Whether there are enough seeds for any outcome to give a finding."""
        return self.least_p < LEVEL

    @property
    def probability_of_improvement(self) -> float:
        """The chance that a run of `sample` is above one of `other`, a tie counting half."""
        return float((np.sign(self.sample[:, None] - self.other).mean() + 1) / 2)

    def estimate(self) -> Estimate:
        """With Welch's interval."""
        return self._welch(1)[0]

    def test(self, tests: int) -> tuple[Estimate, float]:
        """The estimate and the two-sided p-value, as one of `tests` (Bonferroni).

        The interval excludes 0 exactly when the p-value is below `LEVEL`.
        """
        estimate, p = self._welch(tests * MARGIN)
        return estimate if self.testable else Estimate(self.value), max(self.least_p, p)

    def _welch(self, shares: float) -> tuple[Estimate, float]:
        value = self.value
        if min(len(self.sample), len(self.other)) < 2:
            return Estimate(value), 1.0
        if _all_equal(self.sample) and _all_equal(self.other):
            return Estimate(value, value, value), float(value == 0)
        with warnings.catch_warnings():
            # SciPy warns of an arm whose runs all score alike, which is usual at the highest return.
            warnings.filterwarnings("ignore", "Precision loss")
            test = stats.ttest_ind(self.sample, self.other, equal_var=False)
        span = self.limits[1] - self.limits[0]
        estimate = Estimate(value, *map(float, test.confidence_interval(1 - LEVEL / shares)))
        return estimate.within((-span, span)), min(1.0, float(test.pvalue) * shares)

    def seeds_needed(self, tests: int) -> int | None:
        """Seeds an arm that would find a difference and spread like these with probability `POWER`."""
        fewest = min(len(self.sample), len(self.other))
        if fewest < 2 or not self.value:
            return None
        variances = np.array([self.sample.var(ddof=1), self.other.var(ddof=1)])
        total = variances.sum()
        freedom = (SEED_COUNTS - 1) / (((variances / total) ** 2).sum() if total else 1)
        quantiles = stats.t.ppf([[1 - LEVEL / (tests * MARGIN) / 2], [POWER]], freedom).sum(0)
        enough = quantiles * np.sqrt(total / SEED_COUNTS) <= abs(self.value)
        return min(SEED_COUNTS[enough & (fewest < SEED_COUNTS)].tolist(), default=None)
