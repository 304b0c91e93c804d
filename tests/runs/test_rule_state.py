"""The rules' state, features and summed counts, through a run's life."""

from pathlib import Path

import gymnasium as gym
import pandas as pd
import pytest

from kbrl_cli import load_agent

FILE = """let lefts := prev(lefts) + (1 if did(move(left)) else 0).
let side := "right" if pole_angle > 0.02 else "left" if pole_angle < -0.02 else prev(side, "none").
-move(left) if lefts >= 3.
move(D) if side == D.
else move(left) if since(pole_velocity > 0) > 1 & step > 0.
feature lean := 10 * pole_angle.
progress := -abs(lean).
count half := 0.5 * reward.
"""


@pytest.fixture(autouse=True)
def rule_file(project):
    Path("my.bc").write_text(FILE)


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_state_survives_a_stop_within_an_episode(tiny, algo):
    options = {"algo": algo, "rules": "my.bc", "method": "override"}
    tiny("cartpole", "whole", **options)
    tiny("cartpole", stop=100, **options)
    assert tiny("cartpole", **options)["exact"]
    resumed, whole = (
        pd.read_csv(f"{run}/monitor.csv", skiprows=1).drop(columns="t") for run in ("run", "whole")
    )
    assert 100 not in whole.step.tolist() and resumed.equals(whole) and (whole.half == whole.l / 2).all()
    assert Path("run/eval.csv").read_text() == Path("whole/eval.csv").read_text()


def test_a_loaded_agent_keeps_to_the_budget_in_each_episode(tiny):
    Path("my.bc").write_text(FILE + "-move(right) if lefts < 3.")
    tiny("cartpole", rules="my.bc", method="override", steps=64)
    agent, env = load_agent("run"), gym.make("CartPole-v1")
    obs = env.reset(seed=0)[0]
    for _ in range(2):
        agent.reset()
        assert [agent.act(obs) for _ in range(6)] == [0, 0, 0, 1, 1, 1]


def test_a_baseline_gets_the_state_and_not_the_features(tiny):
    inputs = {}
    for method in ("none", "override"):
        tiny("cartpole", method, rules="my.bc", method=method, steps=64)
        inputs[method] = load_agent(method)._task.encoder.space.shape[0]
    assert inputs == {"none": 4 + 7, "override": 4 + 8}
