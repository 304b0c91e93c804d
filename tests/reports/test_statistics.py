"""The statistics on samples whose truth is known."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from kbrl_cli.reports import statistics
from kbrl_cli.reports.history import Curve
from kbrl_cli.reports.statistics import LEVEL, MARGIN, Difference, Estimate

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/verdicts.py"))
SAMPLES = st.lists(st.sampled_from([-500, 0, 0.1, 14, 499.9, 500]), min_size=1, max_size=8).map(np.array)


@pytest.mark.parametrize("seeds", [3, 10])
def test_intervals_and_bands_cover_at_their_rate(seeds):
    samples = np.random.default_rng(0).normal(0, 1, (seeds, 5000))
    mean, half_width = statistics.mean_band(samples)
    assert np.mean(np.abs(mean) <= half_width) == pytest.approx(0.95, abs=0.01)
    assert statistics.mean(samples[:, 0]).high == pytest.approx(mean[0] + half_width[0])


def test_equal_arms_get_a_finding_in_at_most_a_twentieth_of_sweeps():
    rates = [SIMULATION["wrong_findings"](learner, 5, 1, 60) for learner in SIMULATION["SCENARIOS"].values()]
    assert np.mean(rates) <= LEVEL
    assert SIMULATION["wrong_findings"](SIMULATION["SCENARIOS"]["half collapse"], 5, 6, 60) <= LEVEL


@pytest.mark.parametrize(("arms", "sweeps"), [(1, 50), (12, 10)])
def test_a_collapse_in_every_seed_is_always_found_with_five_seeds(arms, sweeps):
    steady = SIMULATION["Learner"](median_steps=3000)
    assert SIMULATION["found"](steady, replace(steady, collapses=1), "ending", "lower", 5, arms, sweeps) == 1


@settings(derandomize=True, max_examples=200, deadline=None)
@given(SAMPLES, SAMPLES, st.integers(1, 40))
def test_the_interval_excludes_zero_exactly_when_p_is_below_the_level(sample, other, tests):
    effect, p = Difference(sample, other, (-500, 500)).test(tests)
    assert 0 < p <= 1
    assert (effect.low is not None and not effect.low <= 0 <= effect.high) == (p < LEVEL)
    assert effect.low is None or -1000 <= effect.low <= effect.value <= effect.high <= 1000
    assert Difference(other, sample).test(tests)[1] == pytest.approx(p)


def test_the_p_value_is_welchs_times_the_number_of_tests():
    sample, other = np.array([3.0, 5, 4, 9, 7]), np.array([1.0, 2, 0, 2, 3, 1])
    welch = stats.ttest_ind(sample, other, equal_var=False).pvalue
    assert Difference(sample, other).test(4)[1] == pytest.approx(4 * MARGIN * welch)


def test_arms_without_any_spread():
    assert Difference(np.full(5, 14.0), np.full(5, 500.0)).test(40) == (Estimate(-486, -486, -486), 2 / 252)
    assert Difference(np.full(3, 14.0), np.full(3, 500.0)).test(1) == (Estimate(-486), 0.1)
    assert Difference(np.full(5, 0.1 + 0.2), np.full(5, 0.3)).test(1) == (Estimate(0, 0, 0), 1)


def test_the_seeds_needed_give_about_the_stated_power():
    spread = np.array([-1, -1, 0, 1, 1])
    seeds = Difference(spread + 1.0, spread).seeds_needed(2)
    sample, other = np.random.default_rng(0).normal(0, 1, (2, seeds, 4000))
    found = stats.ttest_ind(sample + 1, other, equal_var=False).pvalue * 2 * MARGIN < LEVEL
    assert 0.78 < found.mean() < 0.9
    assert Difference(spread + 0.01, spread).seeds_needed(2) is None


def test_worked_values():
    assert statistics.interquartile_mean(np.array([-100, 0, 1, 2, 3, 4, 5, 900])) == 2.5
    assert Difference(np.array([1, 3]), np.array([1, 2])).probability_of_improvement == 2.5 / 4
    assert statistics.mean(np.array([7.0])) == Estimate(7.0, None, None)
    assert Curve(np.array([0, 10]), np.array([0, 100])).area(20) == 75
