"""Runs that fail, hang or are locked lose nothing, and say what happened."""

import errno
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from kbrl_cli import load_agent
from kbrl_cli.errors import RunError, UserError
from kbrl_cli.runs.folder import locked

FRAGILE = "run_envs.py:Fragile"
# Few enough evaluations that the copy in training is the first to reach its 150th step.
LINE = f"train --env {FRAGILE} -n 200 --eval-episodes 1 --no-compile --out run"


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_an_environment_that_raises_leaves_a_model_and_a_checkpoint(tiny, caplog, algo):
    Path("broken").touch()
    options = {"algo": algo, "hyperparams": {"n_envs": 1}}
    with pytest.raises(RunError, match="the simulator went away"):
        tiny(FRAGILE, **options)
    assert load_agent("run").act([0, 0]) in range(3)
    Path("broken").unlink()
    caplog.set_level("INFO", "kbrl")
    summary = tiny(FRAGILE, **options)
    assert "Resuming at step 149" in caplog.text and "in the middle of a step" in caplog.text
    assert (summary["steps"], summary["exact"]) == (200, False)


def test_a_failure_in_the_last_evaluation_keeps_the_trained_model(tiny):
    Path("broken").touch()
    with pytest.raises(RunError, match="went away"):
        tiny(FRAGILE, steps=100, final_episodes=40)
    actions = [load_agent("run").act(obs) for obs in ([0, 0], [0, 1], [1, 0])]
    Path("broken").unlink()
    assert tiny(FRAGILE, steps=100, final_episodes=40)["episodes"] == 20
    assert actions == [load_agent("run").act(obs) for obs in ([0, 0], [0, 1], [1, 0])]


@pytest.mark.parametrize("line", [LINE, f"eval --env {FRAGILE} --episodes 40"])
def test_exit_0_in_user_code_is_a_failure(kbrl, line):
    Path("broken").touch()
    failed = kbrl(f"{line} --env-kwargs how:exit")
    assert failed.exit_code == 1 and "SystemExit: 0 (run_envs.py, line" in failed.stderr


@pytest.mark.parametrize(("how", "grace"), [("hang", 600), ("deaf", 0)])
def test_a_second_signal_ends_a_hung_environment(how, grace):
    Path("broken").touch()
    start = f"from kbrl_cli.runs import interrupts as i; i.GRACE_SECONDS = {grace}"
    start += "; from kbrl_cli.commands.app import main; main()"
    command = [sys.executable, "-c", start, *LINE.split(), "--env-kwargs", f"how:{how}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as train:
        try:
            assert train.stdout.readline() == "hung\n"
            train.send_signal(signal.SIGINT)
            train.send_signal(signal.SIGTERM)
            assert train.wait(60) == 130
        finally:
            train.kill()
    assert how == "deaf" or Path("run/checkpoint.npz").exists()


def test_exact_is_not_claimed_where_state_may_outlive_an_episode(tiny):
    env, options = "run_envs.py:Seasons", {"steps": 300}
    assert tiny(env, "unbroken", **options)["exact"]
    tiny(env, stop=100, **options)
    assert not tiny(env, **options)["exact"]
    returns = [
        [line.split(",")[0] for line in Path(name, "monitor.csv").read_text().splitlines()[2:]]
        for name in ("run", "unbroken")
    ]
    assert returns[0] != returns[1]


def test_gymnasiums_own_tasks_resume_exactly(tiny):
    tiny("FrozenLake-v1", stop=100)
    resumed, unbroken = tiny("FrozenLake-v1"), tiny("FrozenLake-v1", "unbroken")
    assert resumed["exact"] and resumed["episodes"] == unbroken["episodes"]
    assert Path("run/eval.csv").read_text() == Path("unbroken/eval.csv").read_text()


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_without_flock_a_left_mark_is_named_with_the_remedy(tiny, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, "no locks here")

    monkeypatch.setattr("fcntl.flock", refuse)
    first = tiny("cartpole")
    with locked(Path("run"), "config.json"), pytest.raises(UserError, match=r"no flock.*remove run/\.in-use"):
        tiny("cartpole")
    assert tiny("cartpole") == first == json.loads(Path("run/summary.json").read_text()) | {"folder": "run"}
