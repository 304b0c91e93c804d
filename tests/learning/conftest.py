from contextlib import ExitStack
from itertools import count
from pathlib import Path

import gymnasium as gym
import pytest
import torch

from kbrl_cli import train
from kbrl_cli.algos.build import LEARNERS
from kbrl_cli.algos.hyperparams import EPSILON_GREEDY, ON_POLICY, combine
from kbrl_cli.envs.imports import import_object
from kbrl_cli.runs.models import make_learner
from kbrl_cli.runs.settings import resolve
from kbrl_cli.runs.tasks import open_tasks

ENVS = Path(__file__).with_name("tiny_envs.py")

DOOR_NAMES = """
action go(A) := A + {start} for A in 0..3.
fluent closed(A) := info["closed"] == A for A in 0..3.
fluent good(A) := info["good"] == A for A in 0..3.
"""


def small(algo):
    if algo in ON_POLICY:
        return {"n_steps": 16} | ({"batch_size": 16, "n_epochs": 2} if algo == "ppo" else {})
    replay = {"buffer_size": 500, "learning_starts": 20, "batch_size": 16, "train_freq": 8}
    replay |= {"target_update_interval": 10, "tau": 1.0}
    if algo in EPSILON_GREEDY:
        replay |= {"exploration_steps": 100, "exploration_final_eps": 0.1}
    return replay | ({"n_quantiles": 5} if algo == "qrdqn" else {})


def options_for(algo="dqn", env="Doors", hyperparams=None, **options):
    """A tiny eager run in which nothing is left to the presets, so that tuning them changes no test."""
    chosen = combine(algo, small(algo) | {"net_arch": [16], "learning_rate": 1e-3}, hyperparams or {})
    place = {"env": f"{ENVS}:{env}", "max_episode_steps": 7} if env in ("Doors", "Locks") else {"env": env}
    run = {"steps": 120, "eval_freq": 1000, "eval_episodes": 1, "p0": 0.7, "decay_steps": 5000, "seed": 0}
    return {"algo": algo, "hyperparams": chosen, "compile": False, "device": "cpu"} | run | place | options


@pytest.fixture
def options():
    return options_for


@pytest.fixture
def tiny_envs():
    return ENVS


@pytest.fixture
def new_env():
    return lambda **kwargs: gym.wrappers.TimeLimit(import_object(f"{ENVS}:Doors")(**kwargs), 7)


@pytest.fixture
def model_for():
    """Makes one of our classes, as a script would."""

    def model(algo, env, **settings):
        replay = {"learning_starts": 10, "train_freq": 8, "buffer_size": 99}
        small = {"n_steps": 8} if algo in ON_POLICY else replay
        small |= {"batch_size": 8, "n_epochs": 1} if algo == "ppo" else {}
        small |= {"policy_kwargs": {"n_quantiles": 3}} if algo == "qrdqn" else {}
        return LEARNERS[algo]("MlpPolicy", env, compile=False, seed=0, device="cpu", **small, **settings)

    return model


@pytest.fixture
def weights():
    return lambda model: torch.cat([parameter.detach().flatten() for parameter in model.policy.parameters()])


@pytest.fixture
def doors():
    """The options that give Doors these rules: by default, shun the closed door and take the good one."""

    def knowledge(rules="-go(A) if closed(A).\ngo(A) if good(A).", start=0):
        return {"rules": "doors.bc", "rules_text": DOOR_NAMES.format(start=start) + rules}

    return knowledge


@pytest.fixture
def make():
    """Makes a learner that is ready to `advance`."""
    with ExitStack() as stack:

        def learner_for(*args, **kwargs):
            settings = resolve(**options_for(*args, **kwargs))
            tasks = open_tasks(settings, settings.hyperparams["n_envs"], settings.method != "none")
            learner = make_learner(settings, stack.enter_context(tasks))
            learner.prepare(settings.steps)
            learner.start_episodes()
            return learner

        yield learner_for


@pytest.fixture
def run(tmp_path):
    """Trains in a new folder, and gives the summary with that `folder` as a path."""
    numbers = count()

    def trained(*args, **kwargs):
        kwargs.setdefault("out", tmp_path / f"run-{next(numbers)}")
        return train(**options_for(*args, **kwargs)) | {"folder": kwargs["out"]}

    return trained
