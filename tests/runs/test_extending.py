"""A finished run goes on with a larger -n."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from kbrl_cli.errors import UserError
from kbrl_cli.runs.checkpoint import read_state


def weights(folder):
    with zipfile.ZipFile(f"{folder}/model.zip") as archive, archive.open("policy.pth") as file:
        return torch.cat([part.flatten() for part in torch.load(file).values()]).tolist()


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_it_is_the_run_that_was_that_long_from_the_start(tiny, algo):
    options = {"algo": algo, "rules": "cartpole.bc"}
    tiny("cartpole", **options)
    summary = tiny("cartpole", steps=400, **options)
    tiny("cartpole", "long", steps=400, **options)
    assert (summary["steps"], summary["exact"]) == (400, True) and weights("run") == weights("long")
    assert all(files("run")[name] == files("long")[name] for name in ("eval.csv", "rules.csv"))
    assert tiny("cartpole", steps=400, **options) == summary
    with pytest.raises(UserError, match="steps is 400 there and 200 here"):
        tiny("cartpole", **options)


def test_an_interrupted_extension_leaves_the_finished_run_as_it_was(tiny):
    first, before = tiny("cartpole"), files("run")
    tiny("cartpole", steps=500, stop=400)
    assert before.items() < files("run").items() and tiny("cartpole") == first
    with pytest.raises(UserError, match="has gone on to step 400 of 500"):
        tiny("cartpole", steps=300)
    assert tiny("cartpole", steps=500)["exact"]
    assert pd.read_csv("run/eval.csv").query("mode == 'agent'").step.tolist() == [0, 100, 200, 300, 400, 500]


def test_schedules_that_spanned_the_run_are_stretched_with_a_notice(tiny, caplog):
    hyperparams = {"learning_rate": "lin_1e-2", "exploration_fraction": 0.5}
    tiny("cartpole", hyperparams=hyperparams)
    before = weights("run")
    assert not tiny("cartpole", steps=300, hyperparams=hyperparams)["exact"] and weights("run") != before
    assert "learning_rate is stretched" in caplog.text and "exploration_fraction is stretched" in caplog.text


def test_a_replay_that_had_wrapped_keeps_its_transitions_in_the_larger_one(tiny):
    def transitions():
        replay = read_state(Path("run/state.npz"))["run"]["learner"]["replay"]
        links, _, states, *_ = replay["filled"]
        kept = range(replay["oldest"], replay["added"])
        return {number: np.concatenate(states[links[number, :2]]).tolist() for number in kept}

    options = {"max_episode_steps": 2, "hyperparams": {"n_steps": 1}}
    tiny("cartpole", **options)
    before = transitions()
    assert min(before) > 0
    tiny("cartpole", steps=300, **options)
    after = transitions()
    both = before.keys() & after.keys()
    assert len(both) > 50 and all(before[number] == after[number] for number in both)


def test_a_replay_too_large_to_keep_is_filled_again_before_any_update(tiny, monkeypatch, caplog):
    def updates():
        return read_state(Path("run/state.npz"))["run"]["learner"]["optimiser"]["steps"]

    monkeypatch.setattr("kbrl_cli.runs.api.KEEP_ALONE", 100)
    tiny("cartpole", steps=160)
    before = updates()
    assert not tiny("cartpole", steps=488)["exact"] and "for 164 steps without updates" in caplog.text
    assert updates() - before == 10
