"""Estimates, intervals and tests over seeds. Every sample is a 1-D array with one value a run."""

from collections.abc import Callable
from dataclasses import dataclass
from math import comb, sqrt

import numpy as np
from scipy import special, stats

LEVEL = 0.05
CONFIDENCE = 1 - LEVEL
RESAMPLES = 2000
# Each call seeds its own generator, so a figure does not depend on what else is in the report.
SEED = 0


@dataclass(frozen=True)
class Estimate:
    """A value and its confidence interval. One seed gives no interval."""

    value: float
    low: float | None = None
    high: float | None = None


def _stretch(seeds: int) -> float:
    """How much too narrow a percentile interval is with this few seeds.

    It uses the normal quantile and the plug-in variance where Student's quantile and the unbiased
    variance are due, so that unstretched it covers about 84% with five seeds.
    """
    quantile = 1 - LEVEL / 2
    return sqrt(seeds / (seeds - 1)) * special.stdtrit(seeds - 1, quantile) / special.ndtri(quantile)


def _bootstrap(statistic: Callable[..., np.ndarray], *samples: np.ndarray, stretch: bool = True) -> Estimate:
    """`statistic` of independent samples, which reduces their last axis, with a percentile interval."""
    value = float(statistic(*samples))
    seeds = min(map(len, samples))
    if seeds < 2:
        return Estimate(value)
    rng = np.random.default_rng(SEED)
    resampled = statistic(*(rng.choice(np.sort(sample), (RESAMPLES, len(sample))) for sample in samples))
    offsets = np.quantile(resampled, [LEVEL / 2, 1 - LEVEL / 2]) - value
    low, high = value + offsets * (_stretch(seeds) if stretch else 1)
    return Estimate(value, float(low), float(high))


def mean(sample: np.ndarray) -> Estimate:
    return _bootstrap(lambda values: values.mean(-1), sample)


def mean_difference(sample: np.ndarray, other: np.ndarray) -> Estimate:
    return _bootstrap(lambda first, second: first.mean(-1) - second.mean(-1), sample, other)


def interquartile_mean(sample: np.ndarray) -> float:
    """The mean of the middle half of the runs."""
    return float(stats.trim_mean(sample, 0.25))


def ratio_of_medians(numerator: np.ndarray, denominator: np.ndarray) -> Estimate:
    """For positive samples. The interval is found on the log scale, so it is the same either way up."""
    log = _bootstrap(
        lambda top, bottom: np.log(np.median(top, -1) / np.median(bottom, -1)),
        numerator,
        denominator,
        # Resampled medians scatter widely enough by themselves from four seeds on.
        stretch=min(len(numerator), len(denominator)) < 4,
    )
    ends = [float(np.exp(end)) for end in (log.low, log.high) if end is not None]
    return Estimate(float(np.median(numerator) / np.median(denominator)), *ends)


def mean_band(curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of curves (runs, points), and the half-width of its Student interval at each point."""
    seeds = len(curves)
    if seeds < 2:
        return curves[0], np.zeros_like(curves[0])
    return curves.mean(0), special.stdtrit(seeds - 1, 1 - LEVEL / 2) * curves.std(0, ddof=1) / sqrt(seeds)


def probability_of_improvement(sample: np.ndarray, other: np.ndarray) -> float:
    """The chance that a run of `sample` is above one of `other`, a tie counting half."""
    ordered = np.sort(other)
    beaten = ordered.searchsorted(sample, "left") + ordered.searchsorted(sample, "right")
    return float(beaten.mean() / (2 * len(other)))


def can_differ(seeds: int, other_seeds: int) -> bool:
    """Whether any outcome at all could pass `differ` with this many seeds."""
    return 2 / comb(seeds + other_seeds, seeds) <= LEVEL


def differ(sample: np.ndarray, other: np.ndarray) -> bool:
    """The two-sided Mann-Whitney test at `LEVEL`, by permutation, so that few seeds and ties are safe."""
    if not can_differ(len(sample), len(other)):
        return False
    ranks = stats.rankdata(np.concatenate([sample, other]))
    test = stats.permutation_test(
        (np.sort(ranks[: len(sample)]), np.sort(ranks[len(sample) :])),
        lambda first, _, axis: first.sum(axis),
        vectorized=True,
        n_resamples=2 * RESAMPLES,
        batch=500,
        rng=SEED,
    )
    return bool(test.pvalue <= LEVEL)
