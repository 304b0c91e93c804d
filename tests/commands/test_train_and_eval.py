import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from kbrl_cli import load_agent, train
from kbrl_cli.errors import UserError

TINY = "--no-compile -n 1e2 --eval-episodes 2 --method override"
NOISY_ENV = """
import os
from gymnasium.envs.classic_control import CartPoleEnv

print("a line from Python")
os.write(1, b"a line from C\\n")

class Noisy(CartPoleEnv):
    pass
"""


def test_train_prints_its_summary_and_keeps_what_was_asked(kbrl):
    result = kbrl(
        f"train --env CartPole-v1 --rules cartpole.bc {TINY} --hyperparams gamma:0.9 net_arch:[8] --json"
    )
    printed = json.loads(result.stdout)
    folder = Path(printed.pop("folder"))
    assert printed == json.loads((folder / "summary.json").read_text())
    assert (printed["steps"], printed["rules"], folder.parent.name) == (100, "cartpole.bc", "kbrl-runs")
    hyperparams = json.loads((folder / "config.json").read_text())["settings"]["hyperparams"]
    assert (hyperparams["gamma"], hyperparams["net_arch"]) == (0.9, [8])


def test_a_used_folder_is_skipped_or_refused(kbrl):
    first = kbrl(f"train --env cartpole {TINY} --out run")
    saved = Path("run/summary.json").read_bytes()
    assert kbrl(f"train --env cartpole {TINY} --out run").stdout == first.stdout
    refused = kbrl(f"train --env cartpole {TINY} --out run --hyperparams gamma:0.5")
    assert refused.exit_code == 2
    assert "gamma is 0.995 there and 0.5 here" in refused.stderr
    assert Path("run/summary.json").read_bytes() == saved


def test_a_name_is_printed_as_it_is(kbrl):
    Path("[bold]:smile: x.bc").write_text("move(left).")
    result = kbrl(f"train --env cartpole --rules '[bold]:smile: x.bc' {TINY} --out '[red]out'")
    assert "with [bold]:smile: x.bc (override)" in result.stdout
    assert "[red]out" in result.stdout


def test_a_run_that_fails_exits_1(kbrl):
    Path("stuck.bc").write_text("-move(left).\n-move(right).")
    result = kbrl(f"train --env cartpole --rules stuck.bc {TINY}")
    assert result.exit_code == 1
    assert "dead end" in result.stderr


def test_eval_scores_a_run_with_and_without_its_shield(kbrl):
    Path("right.bc").write_text("-move(left).")
    Path("left.bc").write_text("-move(right).")
    unshielded_violations = 0
    for side in ("left", "right"):
        kbrl(f"train --env cartpole --rules {side}.bc {TINY} --out {side}")
        scores = json.loads(kbrl(f"eval {side} --episodes 3 --json").stdout)
        assert (scores["episodes"], scores["violations"]) == (3, 0)
        assert scores["mean_return"] < 12  # pushing one way topples the pole at once
        unshielded_violations += json.loads(kbrl(f"eval {side} --mode unshielded --json").stdout)[
            "violations"
        ]
    assert unshielded_violations > 0


def test_eval_scores_rules_with_no_learner(kbrl):
    def score(options):
        return json.loads(kbrl(f"eval --env cartpole {options} --json").stdout)

    assert score("--rules cartpole.bc")["mean_return"] > 300 > 40 > score("")["mean_return"]
    assert score("")["violations"] is None
    assert score("--seed 1") == score("--seed 1") != score("--seed 2")


def test_eval_takes_the_runs_own_environment_and_observation_but_no_other(kbrl):
    kbrl(f"train --env cartpole {TINY} --out run")
    assert kbrl("eval run --env CartPole-v1 --obs state").stdout == kbrl("eval run --mode AGENT").stdout != ""
    assert "leave out --env" in kbrl("eval run --env gridworld").stderr
    assert "leave out --obs" in kbrl("eval run --obs pixels").stderr


def test_a_limit_given_to_eval_replaces_the_presets_cap(kbrl):
    train("MountainCar-v0", steps=10, eval_episodes=1, eval_max_steps=5, compile=False, out="run")
    lines = ["eval run --json", "eval run --max-episode-steps 20 --json"]
    assert [json.loads(kbrl(line).stdout)["mean_return"] for line in lines] == [-5, -20]


def test_a_python_shield_is_not_called_no_rules(kbrl):
    printed = kbrl(f"train --env Taxi-v4 --allowed env --max-episode-steps 99 {TINY}").stdout
    assert "with --allowed env (override)" in printed and "100 steps, 1 episode," in printed


@pytest.mark.parametrize("command", ["eval", "play --csv a.csv", "check my.bc", "explain my.bc --step 1"])
def test_an_environment_that_raises_is_named_without_a_traceback(kbrl, command):
    Path("my.bc").write_text("action a := 0.\na.")
    Path("broken.py").write_text(f"{NOISY_ENV}\n    def step(self, action):\n        return {{}}['x']\n")
    result = kbrl(f"{command} --env broken.py:Noisy")
    assert result.exit_code == 1
    assert "episode failed: KeyError: 'x' (broken.py, line 12)" in result.stderr


def test_an_agent_refuses_a_batch_or_another_environments_observation(kbrl):
    kbrl(f"train --env cartpole {TINY} --out run")
    for obs in (np.zeros((1, 4)), np.zeros(3), {"x": 1}):
        with pytest.raises(UserError, match="the agent takes one observation from Box"):
            load_agent("run").act(obs)


def test_an_agent_remembers_its_actions_and_needs_no_info_for_counts(kbrl):
    Path("my.bc").write_text('-walk(D) if did(walk(D)).\ncount low := info["row"] > 3.')
    kbrl(f"train --env gridworld --rules my.bc {TINY} --out run")
    agent = load_agent("run")
    actions = [agent.act(0) for _ in range(6)]
    assert all(first != second for first, second in pairwise(actions))


def test_json_is_alone_on_standard_output(tmp_path):
    (tmp_path / "noisy.py").write_text(NOISY_ENV)
    command = [sys.executable, "-m", "kbrl_cli", "eval", "--env", "noisy.py:Noisy", "--json"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert json.loads(result.stdout)["episodes"] == 10
    assert "a line from Python" in result.stderr
    assert "a line from C" in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads a pseudo-terminal as Linux closes it")
def test_on_a_terminal_there_is_a_bar_and_sigterm_leaves_a_checkpoint(tmp_path):
    line = "train --env cartpole --rules cartpole.bc --method override --no-compile --eval-freq 200 --out run"
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    command = [sys.executable, "-m", "kbrl_cli", *line.split(), "-n", "1000000"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=theirs, env=environment) as train:
        os.close(theirs)
        screen = b""
        while not all(word in screen for word in (b"return", b"advice", b" left", "━".encode())):
            screen += os.read(ours, 4096)
        train.send_signal(signal.SIGTERM)
        with suppress(OSError):
            while more := os.read(ours, 4096):
                screen += more
    os.close(ours)
    assert train.returncode == 130
    assert b"The same command resumes from run" in screen
    assert (tmp_path / "run/checkpoint.npz").exists()
