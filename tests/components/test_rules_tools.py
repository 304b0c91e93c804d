"""`check` and `explain`, where actions have components."""

import json
import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from kbrl_cli import train
from kbrl_cli.commands.app import app

DEPOT = '''
import gymnasium as gym
import numpy as np


class Depot(gym.Env):
    """Orders of three products, of which one each is sold a step. The last number is the room left."""

    observation_space = gym.spaces.Box(-99, 99, (4,))
    action_space = gym.spaces.MultiDiscrete([6, 6, 6])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.steps = self.np_random.integers(0, 3, 3), 0
        return self._observe(), {}

    def step(self, action):
        self.stock, self.steps = self.stock + action, self.steps + 1
        sold = np.minimum(self.stock, 1)
        self.stock -= sold
        return self._observe(), float(sold.sum() - 0.1 * self.stock.sum()), False, self.steps == 8, {}

    def _observe(self):
        return np.array([*self.stock, 8 - self.stock.sum()], np.float32)
'''
RULES = """let room := obs[3].
action restock(P) := act[P] == clip(3 - obs[P], 0, 5) for P in 0..2.
action overfill := sum(act[P] for P in 0..2) > room.
action idle := all(act[P] == 0 for P in 0..2).
restock(P) if obs[P] < 2.
else idle.
-overfill.
"""


@pytest.fixture
def kbrl(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "depot.py").write_text(DEPOT)

    def run(command, rules, *arguments, env="depot.py:Depot", code=0):
        (tmp_path / "my.bc").write_text(rules)
        result = CliRunner().invoke(app, [command, "my.bc", "--env", env, *arguments], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return run


def test_check_plays_whole_steps_under_the_shield(kbrl):
    result = kbrl("check", RULES + "count over := obs[3] < 0.", "--episodes", "5", "--json")
    assert (result["ok"], result["steps"]) == (True, 80)
    assert result["play"]["rules"]["mean_return"] > result["play"]["random"]["mean_return"]
    assert result["play"]["random"]["counts"] == {"over": 0}
    assert result["cancelled_advice"][0]["seen"]


def test_check_finds_conditions_that_say_nothing(kbrl):
    rules = "action a := act[0] == 7. action b := act[1] > 9. action c(V) := act[2] == V for V in 0..5.\n"
    rules += "a.\n-b.\nc(V)."
    result = kbrl("check", rules, "--episodes", "1", "--json")
    assert result["empty_advice"]
    assert result["advises_everything"]
    assert [rule["line"] for rule in result["never_fire"]] == [3]


@pytest.mark.parametrize(("fallback", "ok"), [("", False), ("fallback any.", True)])
def test_check_warns_of_a_dead_end_only_without_a_fallback(kbrl, fallback, ok):
    rules = f"action few := act[0] + act[1] < 9 + obs[0]. -few. {fallback}"
    result = kbrl("check", rules, "--episodes", "2", "--json")
    assert result["dead_ends"]
    assert result["ok"] is ok


def test_explain_shows_each_component_and_tries_an_action(kbrl):
    assert kbrl("explain", RULES, "--state", "0,1,3,5", "--action", "3,3,2").splitlines() == [
        "component  levels  allowed  advised",
        "act[0]     0 to 5  0 to 5   3",
        "act[1]     0 to 5  0 to 5   2",
        "act[2]     0 to 5  0 to 5",
        "An action that follows the advice: [3, 2, 0]",
        "",
        "line 5: restock(P) if obs[P] < 2.",
        "  advises restock(0), restock(1)",
        "    obs[P] < 2 for P = 0 is true: obs[0] = 0",
        "    obs[P] < 2 for P = 1 is true: obs[1] = 1",
        "    restock(0) is act[0] == clip(3 - obs[0], 0, 5): obs[0] = 0",
        "    restock(1) is act[1] == clip(3 - obs[1], 0, 5): obs[1] = 1",
        "",
        "line 6: else idle.",
        "  is not reached: line 5 gave advice",
        "",
        "line 7: -overfill.",
        "  forbids overfill",
        "    overfill is sum(act[P] for P in 0..2) > room: room = 5",
        "",
        "[3, 3, 2] is forbidden, by line 7.",
        "The nearest allowed action is [2, 2, 1].",
    ]


def test_explain_a_step_a_dead_end_and_fluents(kbrl):
    result = kbrl("explain", RULES, "--step", "2", "--json")
    assert all(x in each["allowed"] for x, each in zip(result["action"], result["components"], strict=True))
    assert "steps 0 to 7" in kbrl("explain", RULES, "--step", "8", code=2)
    assert "the file has no fallback" in kbrl("explain", RULES, "--state", "0,0,0,-1")
    assert "use --state" in kbrl("explain", RULES, "--fluents", "", code=2)
    assert "each of the 3 components" in kbrl("explain", RULES, "--step", "0", "--action", "1", code=2)
    rules = "fluent low := obs[0] < 1. action few := act[0] < 2. -few if low."
    assert kbrl("explain", rules, "--fluents", "low", "--json")["components"][0]["allowed"] == [2, 3, 4, 5]


def test_explain_gives_a_cloud_rules_control(kbrl):
    rules = "cloud any := (0, 1, 0). cloud push := (1.25, 0, 0). when obs[2] is any then action is push."
    result = kbrl("explain", rules, "--state", "1,0,0", "--json", env="Pendulum-v1")
    assert result["cloud_controls"] == {"act[0]": {"mean": 1.25, "deviation": 0}}
    assert (result["example"], result["components"][0]["advised"]) == ([1.25], [1.2])


def test_tools_on_a_discrete_condition_that_reads_the_state(kbrl):
    rules = "action push := act == (1 if obs[2] + obs[3] > 0 else 0). push."
    assert kbrl("explain", rules, "--state", "0,0,1,0", "--json", env="CartPole-v1")["advised"] == [1]
    result = kbrl("check", rules, "--episodes", "2", "--json", env="CartPole-v1")
    assert result["ok"]
    assert result["play"]["rules"]["mean_return"] > 200


def test_the_manuals_examples(kbrl):
    page = (Path(__file__).parents[2] / "docs" / "action-rules.md").read_text("utf-8")
    depot, pendulum = re.findall(r"```prolog\n(.*?)```", page, re.DOTALL)
    top, bottom = re.search(r"```\n(component.*?)\.\.\.\n(.*?)```", page, re.DOTALL).groups()
    shown = kbrl("explain", depot, "--state", "0,1,3,5", "--action", "3,3,2")
    assert top in shown
    assert bottom in shown
    assert kbrl("check", pendulum, "--episodes", "1", "--json", env="Pendulum-v1")["ok"]
    Path("mine.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    functions = ["--advisor", "mine.py:advise", "--allowed", "mine.py:allowed"]
    found = kbrl("explain", "let unused := 0.", *functions, "--state", "1,0,0,3", "--json")["components"]
    assert [(each["allowed"][-1], each["advised"]) for each in found] == [(3, [2]), (3, []), (3, [0])]


def test_explain_a_trained_agents_step(kbrl):
    Path("my.bc").write_text(RULES)
    train(
        "depot.py:Depot",
        rules="my.bc",
        method="override",
        steps=20,
        eval_episodes=1,
        compile=False,
        out="run",
    )
    explain = ["explain", "run", "--env", "depot.py:Depot"]
    result = CliRunner().invoke(app, [*explain, "--step", "1", "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    found = json.loads(result.stdout)
    first = [found["preferences"][f"act[0] = {value}"] for value in range(6)]
    assert found["wanted"][0] == first.index(max(first))
    assert found["action"][0] == max(found["components"][0]["allowed"], key=first.__getitem__)
    assert "proposed: [" in CliRunner().invoke(app, explain, catch_exceptions=False).stdout
