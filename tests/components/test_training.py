"""Runs whose actions have components, from the command to the saved agent."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

from kbrl_cli import load_agent
from kbrl_cli.algos.hyperparams import ALGOS, EPSILON_GREEDY
from kbrl_cli.errors import UserError
from kbrl_cli.injection.methods import METHODS

WAREHOUSE, STRICT = "component_envs.py:Warehouse", "component_envs.py:Strict"
ENFORCING = [name for name, method in METHODS.items() if method.shields]


def rows(path):
    return list(csv.DictReader(line for line in Path(path).read_text().splitlines() if line[0] != "#"))


@pytest.mark.parametrize("kind", ["binary", "offset", "box", "integers", "nested"])
def test_every_space_trains_and_its_agent_gives_the_environments_actions(brief, envs, kind):
    summary = brief(STRICT, env_kwargs={"kind": kind}, steps=70)
    assert (summary["steps"], summary["episodes"], summary["final_return"]) == (70, 10, 7)
    assert {row["l"] for row in rows("run/monitor.csv")} == {"7"}
    assert load_agent("run").act(np.ones(2, np.float32)) in envs.SPACES[kind]


@pytest.mark.parametrize(
    ("algo", "method"),
    [*((algo, "teach") for algo in ALGOS), *(("dqn", method) for method in ENFORCING if method != "teach")],
)
def test_a_joint_shield_over_sixty_million_actions_is_never_violated(brief, capacity, algo, method):
    summary = brief(WAREHOUSE, algo=algo, method=method, rules=capacity(), steps=32)
    assert summary["violations"] == 0 and not Path("overfilled").exists()


def test_a_baseline_is_not_shielded_and_counts_what_the_environment_does(brief, capacity, envs):
    summary = brief(WAREHOUSE, method="none", rules=capacity())
    assert 0 < summary["violations"] < summary["steps"] and Path("overfilled").exists()


def test_a_new_shield_binds_a_trained_agent(brief, capacity, envs, command):
    brief(WAREHOUSE)
    Path("overfilled").unlink()
    scores = json.loads(command(f"eval run --env {WAREHOUSE} --rules {capacity()} --json").stdout)
    assert scores["violations"] == 0 and not Path("overfilled").exists()
    env, agent = envs.Warehouse(), load_agent("run", rules=capacity())
    observations = [env.reset(seed=seed)[0] for seed in range(30)]
    assert all(agent.act(obs).sum() <= obs[0] for obs in observations)
    assert any(load_agent("run").act(obs).sum() > obs[0] for obs in observations[:10])


@pytest.mark.parametrize("size", [4, 20])
def test_the_environments_own_masks_bind(brief, size):
    brief("component_envs.py:Masked", env_kwargs={"size": size})
    assert not Path("illegal").exists()


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_later_choices_learn_from_earlier_ones(brief, algo):
    own = {"train_freq": 2, "exploration_steps": 500, "batch_size": 64} if algo in EPSILON_GREEDY else {}
    settings = {"net_arch": [64], "learning_rate": 0.01, "novelty": 0} | own
    summary = brief("component_envs.py:Code", algo=algo, steps=1500, eval_freq=1500, hyperparams=settings)
    assert summary["final_return"] == 1 and summary["random_return"] < 0.3


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_a_resumed_run_equals_an_unbroken_one_even_within_a_round(brief, capacity, algo):
    options = {"algo": algo, "rules": capacity(), "hyperparams": {"n_envs": 3}, "steps": 50}
    brief(WAREHOUSE, out="whole", **options)
    brief(WAREHOUSE, stop=10, **options)
    brief(WAREHOUSE, **options)
    assert [row["r"] for row in rows("run/monitor.csv")] == [row["r"] for row in rows("whole/monitor.csv")]
    assert rows("run/eval.csv") == rows("whole/eval.csv")


def test_listed_levels_serve_an_unbounded_box_and_stay_with_the_run(brief, command):
    brief(STRICT, env_kwargs={"kind": "unbounded"}, levels=[-7.5, 20])
    assert set(load_agent("run").act(np.ones(2, np.float32))) <= {-7.5, 20}
    assert command(f"eval run --env {STRICT} --levels -7.5,20").exit_code == 0
    assert "leave out --levels" in command(f"eval run --env {STRICT} --levels 3").stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env_kwargs": {"kind": "unbounded"}}, "unbounded.*--levels"),
        ({"env_kwargs": {"kind": "text"}}, "not supported"),
        ({"env_kwargs": {"kind": "huge"}}, "1,000,000 components: the limit"),
        ({"env_kwargs": {"kind": "binary"}, "levels": 3}, "--levels is for a Box"),
        ({"env_kwargs": {"kind": "box"}, "levels": 1}, "needs 2 to"),
        ({"env_kwargs": {"kind": "box"}, "levels": "many"}, "--levels takes a count"),
    ],
)
def test_refusals_come_before_anything_is_written(brief, options, message):
    with pytest.raises(UserError, match=message):
        brief(STRICT, **options)
    assert not Path("run").exists()


def test_a_sweep_varies_the_levels(command):
    planned = command("sweep --env Pendulum-v1 --vary levels:3,5,[-2,2] --seeds 1 --dry-run --json")
    assert len({run["folder"] for run in json.loads(planned.stdout)["runs"]}) == 3
