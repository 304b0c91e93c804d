"""Evaluations whose interval grows with the run."""

from pathlib import Path

import pandas as pd

from kbrl_cli.runs.naming import arm_name
from kbrl_cli.runs.settings import resolve


def test_the_interval_is_fixed_unless_it_is_told_to_grow():
    fixed, growing = (resolve(env="cartpole", eval_freq=10, eval_growth=each) for each in (None, 0.5))
    clocks = [0, 9, 10, 40, 59, 60, 131]
    assert [fixed.evaluation_after(clock) for clock in clocks] == [10, 10, 20, 50, 60, 70, 140]
    assert [growing.evaluation_after(clock) for clock in clocks] == [10, 10, 20, 60, 60, 90, 190]
    assert arm_name(fixed) == arm_name(fixed.model_copy(update={"eval_growth": 0.0})) != arm_name(growing)


def test_the_default_presets_interval_grows_unless_one_is_asked_for(kbrl):
    Path("own.toml").write_text("eval_freq = 700\n")
    choices = {}, {"eval_freq": 700}, {"preset": "own.toml"}, {"eval_freq": 700, "eval_growth": 1}
    following = [resolve(env="Acrobot-v1", **each).evaluation_after(70_000) for each in choices]
    assert following == [78_000, 70_700, 70_700, 89_600]


def test_a_sweep_that_goes_on_keeps_to_the_schedule(kbrl):
    Path("grow.toml").write_text(
        'env = "cartpole"\nseeds = 0\neval_freq = 10\neval_growth = 1\neval_episodes = 1\ncompile = false\n'
        "hyperparams.learning_starts = 20\n"
    )
    for steps in (50, 200):
        kbrl(f"sweep grow.toml -n {steps} --out grown")
    (path,) = Path("grown").glob("*/eval.csv")
    assert list(pd.read_csv(path).query("mode == 'agent'").step) == [0, 10, 20, 40, 50, 80, 160, 200]
