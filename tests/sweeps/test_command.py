"""`kbrl sweep` on folders that outlive an edit, a release or their length."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

from kbrl_cli.sweeps import driver, worker
from kbrl_cli.sweeps.experiment import parse_experiment
from kbrl_cli.sweeps.plan import plan

SHORT = (
    "--eval-freq 100 --eval-episodes 1 --max-episode-steps 40 --no-compile "
    "--hyperparams net_arch:[4] learning_starts:50 batch_size:8 buffer_size:200 n_envs:1"
)
LEDGE = """
import gymnasium as gym
import numpy as np
from pay import WAGE

class Ledge(gym.Env):
    "Only the third action pays, and it is a fall."

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), WAGE * (action == 2), False, False, {}

def safe(obs, info):
    return [0, 1]
"""


@pytest.fixture(autouse=True)
def forget_earlier_tests_modules(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("pay", None)


def write_ledge():
    Path("ledge.py").write_text(LEDGE)
    Path("pay.py").write_text("WAGE = 1.0\n")


def results(folder):
    return pd.read_csv(Path(folder, "results.csv"), keep_default_na=False)


def test_a_sweep_of_the_first_release_is_found_resumed_and_given_more_seeds(kbrl):
    """The fixture has one finished run and one checkpoint. Pong then had no sticky actions by default."""
    shutil.copytree(Path(__file__).with_name("released"), ".", dirs_exist_ok=True)
    (folder,) = Path("kbrl-runs").iterdir()
    (summary,) = folder.glob("*/summary.json")
    (checkpoint,) = folder.glob("*/checkpoint.npz")
    finished, episodes = summary.read_bytes(), checkpoint.with_name("monitor.csv").read_text()
    command = f"sweep --env pong --rules none,shield.bc -n 200 {SHORT}"

    planned = kbrl(f"{command} --seeds 0 --dry-run --out {folder}")
    assert [run["status"] for run in planned["runs"]] == ["done", "pending"]
    report = kbrl(f"{command} --seeds 0-1")
    assert (report["folder"], report["done"], len(report["arms"])) == (str(folder), 4, 2)
    assert summary.read_bytes() == finished
    assert checkpoint.with_name("monitor.csv").read_text().startswith(episodes)
    for config in (json.loads(path.read_text()) for path in folder.glob("*-seed1/config.json")):
        assert config["settings"]["env_kwargs"] == {"repeat_action_probability": 0}
    assert list(results(folder).status) == ["done"] * 4

    assert kbrl(f"{command} --seeds 0-2 --dry-run")["folder"] == str(folder)
    sticky = f"{command} --env-kwargs repeat_action_probability:0.25 --dry-run"
    assert kbrl(sticky)["folder"] != str(folder)
    assert "repeat_action_probability is 0.0 there" in kbrl(f"{sticky} --out {folder}", status=2)


def test_a_finished_sweep_goes_on_with_more_steps_in_all_its_seeds(kbrl):
    command = f"sweep --env cartpole {SHORT} --out sweep"
    kbrl(f"{command} --seeds 0-1 -n 100")
    episodes = {path: path.read_text() for path in Path("sweep").glob("*/monitor.csv")}

    assert kbrl(f"{command} --seeds 1-2 -n 200")["done"] == 3
    assert list(results("sweep").steps) == [200] * 3
    for path, before in episodes.items():
        assert path.read_text().startswith(before)
        curve = pd.read_csv(path.with_name("eval.csv")).query("mode == 'agent'")
        assert list(curve.step) == [0, 100, 200]
    assert "steps is 200 there and 100 here" in kbrl(f"{command} -n 100", status=2)

    both = kbrl(f"{command} --seeds 0 --vary steps:100,200 --dry-run")["runs"]
    assert [(run["steps"], run["status"]) for run in both] == [(100, "pending"), (200, "done")]
    assert both[0]["folder"] != both[1]["folder"]


def test_a_run_that_failed_to_go_on_is_not_reported_beside_longer_ones(kbrl, monkeypatch):
    command = f"sweep --env cartpole {SHORT} --seeds 0 --out sweep"
    kbrl(f"{command} -n 100")
    monkeypatch.setattr(worker, "_error_of", lambda job, tell: "the simulator broke")
    kbrl(f"{command} -n 200", status=1)
    assert results("sweep")[["status", "error"]].to_numpy().tolist() == [["failed", "the simulator broke"]]


def test_edited_python_makes_another_sweep(kbrl):
    write_ledge()
    command = f"sweep --env ledge.py:Ledge -n 100 {SHORT}"
    folder = kbrl(f"{command} --seeds 0")["folder"]
    assert kbrl(f"{command} --seeds 0-1 --dry-run")["folder"] == folder

    Path("pay.py").write_text("WAGE = 20.0\n")
    assert kbrl(f"{command} --seeds 0-1 --dry-run")["folder"] != folder
    assert "the code in pay.py differs" in kbrl(f"{command} --seeds 0-1 --out {folder}", status=2)


def test_no_run_starts_after_an_edit_during_the_sweep(kbrl):
    write_ledge()
    settings = {"steps": 60, "eval_episodes": 1, "max_episode_steps": 5, "compile": False}
    experiment = {"env": "ledge.py:Ledge", "seeds": "0-1", "hyperparams": {"learning_starts": 50}, **settings}
    arms = plan(parse_experiment(experiment))

    def edit(now):
        if now.done:
            Path("pay.py").write_text("WAGE = 20.0\n")

    (error,) = driver.run_sweep(arms, Path("sweep"), driver.ThisMachine(), edit).errors.values()
    assert "pay.py on" in error
    assert "is not the code that the sweep began with" in error
    write_ledge()
    assert driver.run_sweep(arms, Path("sweep"), driver.ThisMachine()) == driver.Outcome(2, 1, {})


def test_an_arm_without_its_safety_rule_counts_violations_by_the_whole_file(kbrl):
    write_ledge()
    Path("shield.bc").write_text("action wait := 0.\naction fall := 2.\n-fall.\n-wait.\n")
    kbrl(f"sweep --env ledge.py:Ledge --rules shield.bc --ablate --seeds 0 -n 100 {SHORT} --out sweep")
    table = results("sweep").set_index("without")
    episodes = pd.read_csv(Path("sweep", table.folder["line 3: -fall."], "monitor.csv"), skiprows=1)
    assert episodes.r.sum() > 0
    assert list(episodes.violations) == list(episodes.r)
    assert table.violations[""] == 0


def test_a_baseline_watches_the_python_shield_of_the_other_arms(kbrl):
    write_ledge()
    Path("two.toml").write_text('env = "ledge.py:Ledge"\narms = [{}, {allowed = "ledge.py:safe"}]')
    kbrl(f"sweep two.toml --seeds 0 -n 100 {SHORT} --out sweep")
    table = results("sweep").set_index("method")
    episodes = pd.read_csv(Path("sweep", table.folder["none"], "monitor.csv"), skiprows=1)
    assert episodes.r.sum() > 0
    assert list(episodes.violations) == list(episodes.r)
    assert table.violations["teach"] == 0


def test_vary_sweeps_a_wrappers_argument(kbrl):
    wrapper = "gymnasium.wrappers:FrameStackObservation(stack_size=9)"
    kbrl(
        f"sweep --env CartPole-v1 --env-wrapper {wrapper} --vary env_wrapper.stack_size:2,3 "
        f"--seeds 0 -n 60 {SHORT} --out sweep"
    )
    table = results("sweep")
    assert list(table.variant) == ["stack_size=2", "stack_size=3"]
    spaces = [json.loads(Path("sweep", name, "spaces.json").read_text()) for name in table.folder]
    assert ["[2, 4]" in json.dumps(spaces[0]), "[3, 4]" in json.dumps(spaces[1])] == [True, True]
