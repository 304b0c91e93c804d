"""Every learner learns, under every method and in every environment."""

import math

import pandas as pd
import pytest

from kbrl_cli import load_agent, train
from kbrl_cli.algos.hyperparams import ALGOS, EPSILON_GREEDY, ON_POLICY
from kbrl_cli.errors import RunError
from kbrl_cli.injection.methods import METHODS
from kbrl_cli.runs.saved import evaluate_run

KEYS = """
action turn(K) := K for K in 0..2.
fluent lock(L) := obs == L for L in 0..2.
turn(2) if lock(0).
turn(0) if lock(1).
turn(1) if lock(2).
"""
# A random walk falls into a trap within a few steps.
TRAPS = ".T..\nST.T\n...G"


def quick(algo):
    shared = {"learning_rate": 0.01, "gamma": 0.9}
    return shared | (
        {"ent_coef": 0.01, "n_envs": 2} if algo in ON_POLICY else {"batch_size": 64, "n_steps": 2}
    )


def table(summary, name):
    return pd.read_csv(summary["folder"] / name, comment="#")


@pytest.mark.parametrize("algo", ALGOS)
def test_a_delayed_reward_is_learnt(run, algo):
    summary = run(algo, "Locks", quick(algo), steps=3000, eval_freq=250, goal=1, stop_at_goal=True)
    assert table(summary, "eval.csv").mean_return[0] == 0
    assert summary["final_return"] == 1


@pytest.mark.parametrize(
    ("algo", "method"), [(a, m) for a in ALGOS for m in METHODS if m != "explore" or a in EPSILON_GREEDY]
)
def test_no_trap_is_entered_behind_the_shield(run, algo, method):
    rules = "-walk(D) if at(trap, D).\nwalk(right).\ncount trapped := reward < -100."
    world = {"env": "gridworld", "env_kwargs": {"map": TRAPS}, "max_episode_steps": 20}
    summary = run(algo, method=method, rules="traps.bc", rules_text=rules, steps=64, **world)
    evaluations = table(summary, "eval.csv")
    if method == "none":
        assert summary["violations"] == summary["counts"]["trapped"] > 0
    else:
        assert summary["violations"] == summary["counts"]["trapped"] == 0
        assert not evaluations.trapped.any() and not evaluations.violations.any()
        assert set(evaluations["mode"]) - {"confirm"} == {"agent", "final", "assisted", "rules", "random"}


@pytest.mark.parametrize("algo", ALGOS)
@pytest.mark.parametrize(
    ("env", "obs", "rules"),
    [
        ("cartpole", None, "cartpole.bc"),
        ("cartpole-v2", None, "cartpole-v2-cloud.bc"),
        ("gridworld", None, "gridworld.bc"),
        *((game, obs, f"{game}.bc") for game in ("pong", "breakout") for obs in ("objects", "pixels")),
    ],
)
def test_every_learner_updates_in_every_environment(make, algo, env, obs, rules):
    short = {"n_steps": 4} if algo in ON_POLICY else {"learning_starts": 2, "train_freq": 4, "batch_size": 4}
    short |= {"batch_size": 4, "n_epochs": 1} if algo == "ppo" else {}
    learner = make(algo, env, short, obs=obs, rules=rules)
    before = learner.optimiser.weights.clone()
    learner.advance(8)
    assert learner.optimiser.steps >= 2 and all(map(math.isfinite, learner.optimiser.statistics().values()))
    assert 0 < (learner.optimiser.weights - before).abs().max() < 1


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_clone_makes_advice_stick_with_no_reward_to_learn_from(run, algo):
    def keys(method):
        settings = {"env_kwargs": {"prize": 0}, "rules_text": KEYS, "steps": 160}
        agent = load_agent(run(algo, "Locks", quick(algo), method=method, **settings)["folder"])
        return [agent.act(lock) for lock in range(3)]

    assert keys("clone") == [2, 0, 1] != keys("override")


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_teach_withdraws_reversed_advice(run, doors, algo):
    """Door 3 pays most, and door 0 nothing."""
    settings = {"steps": 1000, "eval_freq": 100, "eval_episodes": 10, "allowed": "none"}
    summary = run(algo, "Doors", quick(algo), **settings, **doors("go(0)."))
    progress, finals = (
        table(summary, "progress.csv").tail(3),
        table(summary, "eval.csv").groupby("mode").last(),
    )
    assert (progress.teach_weight == 0).all() and progress.advice_rate.mean() < 0.1
    assert finals.mean_return["rules"] == 0 and finals.mean_return["agent"] > 10


@pytest.mark.parametrize("prize", [math.nan, math.inf])
def test_a_reward_that_is_no_number_is_named(make, prize):
    task = make("dqn", "Locks", env_kwargs={"prize": str(prize)}).tasks[0]
    with pytest.raises(RunError, match=f"gave a reward of {prize}"):
        for key in (2, 0, 1):
            task.step(key)


@pytest.mark.parametrize("algo", ["dqn", "discrete-sac", "ppo"])
def test_a_taught_shield_holds_unshielded(run, doors, tiny_envs, algo):
    """Door 3 pays most even when it is closed, so rewards never teach an agent to shun it."""

    def violations(method):
        settings = {"env_kwargs": {"view": "multi"}, "steps": 800, **doors("-go(A) if closed(A).")}
        folder = run(algo, "Doors", quick(algo), method=method, allowed="none", **settings)["folder"]
        return evaluate_run(folder, "unshielded", episodes=40, env=f"{tiny_envs}:Doors").violations

    assert violations("teach") == 0 < violations("override")


def test_an_unknown_environment_trains_with_nothing_but_its_name(tmp_path):
    summary = train("Acrobot-v1", steps=30, max_episode_steps=10, compile=False, out=tmp_path / "run")
    assert (summary["steps"], summary["method"], summary["violations"]) == (30, "none", None)
