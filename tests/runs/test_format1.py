"""The folders of kbrl 0.1.0, in format1/, open whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from kbrl_cli import load_agent, train
from kbrl_cli.envs.make import make_env
from kbrl_cli.errors import UserError
from kbrl_cli.runs import presets
from kbrl_cli.runs.checkpoint import read_state
from kbrl_cli.runs.folder import read_settings
from kbrl_cli.runs.naming import run_name
from kbrl_cli.runs.settings import resolve
from kbrl_cli.runs.spaces import read_spaces

STORED = Path(__file__).with_name("format1")
INDEX = json.loads((STORED / "index.json").read_text())
FINISHED = [name for name, run in INDEX.items() if "scores" in run]
UNFINISHED = [name for name in INDEX if name not in FINISHED]


@pytest.fixture(autouse=True)
def stored(project):
    shutil.copytree(STORED / "runs", "kbrl-runs")


def folder_of(name):
    return Path("kbrl-runs", INDEX[name]["folder"])


def again(name, **changes):
    return train(**INDEX[name]["options"] | changes)


def tables(folder):
    episodes = pd.read_csv(folder / "monitor.csv", skiprows=1)
    curve = pd.read_csv(folder / "eval.csv").query("mode == 'agent'").iloc[:, :7]
    rules = pd.read_csv(folder / "rules.csv").loc[:, :"agreed"]
    return [table.to_csv(index=False) for table in (episodes, curve, rules)]


def assert_goes_on(before, folder):
    assert all(new.startswith(old) for old, new in zip(before, tables(folder), strict=True))


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_run_scores_as_it_did_and_is_found_by_its_command(result, name):
    folder, env = folder_of(name), INDEX[name]["options"]["env"]
    for mode, score in INDEX[name]["scores"].items():
        assert result(f"eval {folder} --env {env} --mode {mode} --episodes 3")["mean_return"] == score
    observations, actions = read_spaces(folder)
    info = make_env(read_settings(folder)).reset(seed=0)[1]
    assert load_agent(folder).act(observations.sample(), info) in actions
    summary = json.loads((folder / "summary.json").read_text()) | {"folder": str(folder)}
    assert again(name) == again(name, out=folder) == summary


def test_a_report_reads_them(kbrl):
    assert kbrl(f"report {folder_of('shielded')}").exit_code == 0


def test_new_settings_that_are_not_used_leave_a_folders_name_as_it_was():
    assert run_name(resolve(**INDEX["qrdqn"]["options"], decay=1.0)) == INDEX["qrdqn"]["folder"]


@pytest.mark.parametrize("name", UNFINISHED)
@pytest.mark.parametrize("by_out", [False, True])
def test_an_unfinished_run_keeps_its_weights_replay_and_curves(name, by_out):
    def interrupt(_):
        raise KeyboardInterrupt

    folder = folder_of(name)
    before, saved = tables(folder), read_state(folder / "checkpoint.npz")["run"]["learner"]
    with pytest.raises(KeyboardInterrupt):  # after the evaluation that was due
        again(name, out=folder if by_out else None, on_progress=interrupt)
    now = read_state(folder / "checkpoint.npz")["run"]["learner"]
    for key in ("weights", "first", "second"):  # a run that is taught gains an advice head
        now["optimiser"][key], head = np.split(now["optimiser"][key], [len(saved["optimiser"][key])])
        assert not head.any()
    for part in ("optimiser", "rollout" if "rollout" in saved else "replay"):
        np.testing.assert_equal({key: now[part][key] for key in saved[part]}, saved[part])
    summary = again(name, out=folder if by_out else None)
    assert (summary["folder"], summary["steps"]) == (str(folder), 300)
    assert summary["exact"] == (name == "dqn-unfinished") and not Path("illegal").exists()
    assert_goes_on(before, folder)


@pytest.mark.parametrize("name", ["dqn", "qrdqn", "shielded", "pong"])
def test_a_finished_run_goes_on_from_its_weights(name):
    folder = folder_of(name)
    before, settings = tables(folder), read_settings(folder)
    summary = again(name, steps=320, out=folder)
    assert (summary["steps"], summary["exact"]) == (320, False)
    assert_goes_on(before, folder)
    assert read_settings(folder).env_kwargs == settings.env_kwargs
    assert again(name, steps=320) == summary


def test_going_on_starts_from_the_last_models_weights(result):
    folder = folder_of("qrdqn")
    again("qrdqn", steps=301, out=folder)
    assert result(f"eval {folder} --episodes 3")["mean_return"] == INDEX["qrdqn"]["scores"]["agent"]


def test_a_changed_default_is_kept_unless_the_command_asks_for_the_new_one(monkeypatch):
    assert read_settings(folder_of("pong")).env_kwargs == {"repeat_action_probability": 0}
    with pytest.raises(UserError, match=r"repeat_action_probability is 0\.0 there and 0\.25 here"):
        again("pong", env_kwargs={"repeat_action_probability": 0.25}, out=folder_of("pong"))

    tables = presets._read("cartpole")
    monkeypatch.setattr(presets, "_read", lambda _: tables | {"dqn": tables["dqn"] | {"gamma": 0.5}})
    assert again("dqn-unfinished")["folder"] == str(folder_of("dqn-unfinished"))
    assert read_settings(folder_of("dqn-unfinished")).hyperparams["gamma"] == 0.995
    with pytest.raises(UserError, match="batch_size is 8 there and 64 here"):
        options = INDEX["dqn"]["options"]["hyperparams"]
        again(
            "dqn", hyperparams={k: v for k, v in options.items() if k != "batch_size"}, out=folder_of("dqn")
        )


def test_a_stored_cap_holds_for_eval_too(result):
    path = folder_of("dqn") / "config.json"
    path.write_text(path.read_text().replace('"eval_max_steps": null', '"eval_max_steps": 4'))
    assert result(f"eval {path.parent}")["mean_return"] == 4


def test_code_that_is_edited_once_a_stored_run_has_been_taken_up_is_noticed():
    again("masks")
    with Path("run_envs.py").open("a") as file:
        file.write("EDITED = True\n")
    with pytest.raises(UserError, match=r"the code in run_envs\.py differs"):
        again("masks", out=folder_of("masks"))
