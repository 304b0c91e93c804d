"""The statistics on samples whose truth is known."""

from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from kbrl_cli.reports import statistics
from kbrl_cli.reports.arms import Arm, ArmKey, Task
from kbrl_cli.reports.comparison import compare
from kbrl_cli.reports.history import Curve, History
from kbrl_cli.reports.results import Result

TRIALS = 300


def coverage(estimate, truth):
    return np.mean([each.low <= truth <= each.high for each in (estimate() for _ in range(TRIALS))])


@pytest.mark.parametrize("seeds", [3, 5, 10, 30])
def test_intervals_cover_at_about_their_rate(seeds):
    rng = np.random.default_rng(seeds)
    assert 0.91 <= coverage(lambda: statistics.mean(rng.normal(3, 1, seeds)), 3) <= 0.985
    gain = coverage(lambda: statistics.mean_difference(rng.normal(3, 1, seeds), rng.normal(1, 2, seeds)), 2)
    assert 0.92 <= gain <= 0.995
    ratio = coverage(lambda: statistics.ratio_of_medians(*rng.lognormal(0, 0.5, (2, seeds)) * [[4], [1]]), 4)
    assert 0.93 <= ratio <= 0.995


@pytest.mark.parametrize("seeds", [3, 10])
def test_bands_cover_at_each_point(seeds):
    mean, half_width = statistics.mean_band(np.random.default_rng(0).normal(0, 1, (seeds, 5000)))
    assert np.mean(np.abs(mean) <= half_width) == pytest.approx(0.95, abs=0.01)


def simulated_arm(rng, seeds, median, budget=10_000):
    """Steps to goal on a coarse grid, so that many tie, and censored at the budget."""
    names = {"env": "e", "algo": "a", "rules": "r", "method": "m", "folder": "", "status": "done"}
    runs, curves = [], []
    for seed in range(seeds):
        steps = int(np.ceil(rng.lognormal(np.log(median), 0.6) / 2000) * 2000)
        final = rng.normal(400, 50)
        reached = steps if steps <= budget else None
        runs.append(
            Result(**names, seed=seed, steps=budget, episodes=9, final_return=final, steps_to_goal=reached)
        )
        curves.append(Curve(np.array([0, budget]), np.array([0, final])))
    return Arm(ArmKey(Task("e", "", "a"), "r", "m", "", ""), runs, History(curves), horizon=budget)


@pytest.mark.parametrize(("seeds", "median"), [(3, 5000), (4, 9000), (5, 2000), (5, 30_000), (10, 8000)])
def test_arms_of_one_method_get_a_verdict_no_more_often_than_the_level(seeds, median):
    rng = np.random.default_rng(seeds + median)
    verdicts = [compare(*(simulated_arm(rng, seeds, median) for _ in "ab")).verdict for _ in range(200)]
    wrong = sum(verdict != "cannot tell" for verdict in verdicts)
    assert wrong <= stats.binom.ppf(0.99, len(verdicts), statistics.LEVEL)


def test_a_real_gain_is_found():
    rng = np.random.default_rng(0)
    pairs = [(simulated_arm(rng, 10, 2000), simulated_arm(rng, 10, 8000)) for _ in range(20)]
    assert sum(compare(fast, slow).verdict == "helps" for fast, slow in pairs) >= 18
    assert sum(compare(slow, fast).verdict == "hurts" for fast, slow in pairs) >= 18


@pytest.mark.parametrize("values", [range(10), [0, 0, 0, 1, 1, 1, 1, 2, 2, 2]])
def test_the_test_is_exact_over_every_split_of_five_seeds_against_five(values):
    values = np.array(values)
    splits = [list(chosen) for chosen in combinations(range(10), 5)]
    rejected = np.mean([statistics.differ(values[chosen], np.delete(values, chosen)) for chosen in splits])
    assert 0 < rejected <= statistics.LEVEL


def test_worked_values():
    assert statistics.interquartile_mean(np.array([-100, 0, 1, 2, 3, 4, 5, 900])) == 2.5
    assert statistics.probability_of_improvement(np.array([1, 3]), np.array([1, 2])) == 2.5 / 4
    assert statistics.mean(np.array([7.0])) == statistics.Estimate(7.0, None, None)
    assert Curve(np.array([0, 10]), np.array([0, 100])).area(20) == 75
    assert (statistics.can_differ(3, 3), statistics.can_differ(4, 4)) == (False, True)


def test_an_interval_repeats_whatever_the_order_of_the_runs():
    sample = np.random.default_rng(0).normal(size=9)
    assert statistics.mean(sample).low == pytest.approx(statistics.mean(sample[::-1]).low)
