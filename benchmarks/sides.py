"""The same training done by kbrl, by stock SB3 and by rejax."""

import json
import multiprocessing
import os
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import sb3_contrib
import stable_baselines3 as sb3
from rows import rate
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger

from kbrl_cli import train
from kbrl_cli.algos.hyperparams import EPSILON_GREEDY, ON_POLICY, combine
from kbrl_cli.envs.config import EnvConfig
from kbrl_cli.envs.make import make_env, resolve_env

ROOT = Path(__file__).parents[1]
REJAX_PYTHON = ROOT / ".venv-rejax/bin/python"
STOCK = {"dqn": sb3.DQN, "qrdqn": sb3_contrib.QRDQN, "a2c": sb3.A2C, "ppo": sb3.PPO}


@dataclass(frozen=True)
class Setup:
    """A task and a learner. What is None has SB3's default."""

    env: str = "cartpole"
    algo: str = "dqn"
    obs: str | None = None
    net_arch: tuple[int, ...] = (64, 64)
    buffer_size: int = 10_000
    batch_size: int | None = None
    train_freq: int | None = None
    n_steps: int | None = None
    n_quantiles: int | None = None
    rules: str | None = None
    method: str | None = None
    device: str = "cpu"

    @property
    def differences(self) -> dict[str, Any]:
        """From SB3's defaults, as its constructors take them."""
        settings = _given(self, "batch_size", "train_freq", "n_steps")
        if self.algo not in ON_POLICY:
            # Warm-up makes no updates, and a random action calls no network, so either would flatter
            # the side with the shorter run.
            settings |= {"learning_starts": 0, "buffer_size": self.buffer_size}
        if self.algo in EPSILON_GREEDY:
            settings |= {"exploration_initial_eps": 0.05, "exploration_final_eps": 0.05}
        return settings | {"policy_kwargs": {"net_arch": list(self.net_arch), **_given(self, "n_quantiles")}}

    @property
    def hyperparams(self) -> dict[str, Any]:
        """Every setting, so that the preset has no say."""
        return combine(self.algo, {}, self.differences)

    @property
    def unit(self) -> int:
        """Steps that hold a whole number of updates."""
        return self.hyperparams["n_steps"] if self.algo == "ppo" else 20 if self.obs == "pixels" else 100

    @property
    def plain(self) -> Setup:
        return replace(self, rules=None, method=None)

    def make_env(self) -> gym.Env:
        return make_env(resolve_env(EnvConfig(env=self.env, obs=self.obs)))


def _given(setup: Setup, *names: str) -> dict[str, Any]:
    return {name: getattr(setup, name) for name in names if getattr(setup, name) is not None}


def our_run(setup: Setup, steps: int, out: Path, **options: Any) -> dict[str, Any]:
    """A run with next to no evaluation, in which advice does not fade."""
    return train(
        setup.env,
        **_given(setup, "algo", "obs", "rules", "method", "device"),
        **{"decay": 1.0, "eval_freq": steps, "eval_episodes": 1, "eval_max_steps": 1} | options,
        hyperparams=setup.hyperparams,
        steps=steps,
        out=out,
    )


@cache
def our_rate(setup: Setup, seconds: float, compiled: bool = True) -> float:
    def work(steps: int) -> tuple[float, float]:
        with tempfile.TemporaryDirectory() as folder:
            summary = our_run(setup, steps, Path(folder, "run"))
        if summary["compiled"] != (compiled and setup.device == "cpu"):
            raise RuntimeError(f"the run's summary says that `compiled` is {summary['compiled']}")
        return summary["steps"], summary["train_seconds"]

    return rate(work, setup.unit, seconds)


def our_rate_without_compiler(setup: Setup, seconds: float) -> float:
    """In a new process with an empty cache, so that no kernel from before is at hand."""
    with (
        tempfile.TemporaryDirectory() as empty,
        patch.dict(os.environ, CXX="no-such-compiler", KBRL_CACHE_DIR=empty),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        return pool.submit(our_rate, setup, seconds, compiled=False).result()


def stock_model(setup: Setup, env: gym.Env) -> BaseAlgorithm:
    is_dict = isinstance(env.observation_space, gym.spaces.Dict)
    policy = "CnnPolicy" if setup.obs == "pixels" else "MultiInputPolicy" if is_dict else "MlpPolicy"
    model = STOCK[setup.algo](policy, env, seed=0, device=setup.device, **setup.differences)
    model.set_logger(Logger(None, []))
    return model


def pace_of(model: BaseAlgorithm, unit: int, seconds: float, callback: BaseCallback | None = None) -> float:
    def work(steps: int) -> tuple[float, float]:
        first, start = model.num_timesteps, time.perf_counter()
        model.learn(steps, callback, reset_num_timesteps=False)
        return model.num_timesteps - first, time.perf_counter() - start

    return rate(work, unit, seconds)


@cache
def stock_rate(setup: Setup, seconds: float) -> float:
    with setup.make_env() as env:
        return pace_of(stock_model(setup, env), setup.unit, seconds)


def rejax_rate(setup: Setup, seconds: float) -> tuple[float, float]:
    """Also the seconds of compiling, which the rate leaves out."""
    script = Path(__file__).with_name("rejax_side.py")
    command = [REJAX_PYTHON, script, setup.algo, json.dumps(setup.hyperparams), str(seconds)]
    said = subprocess.check_output(
        command, env=os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONWARNINGS": "ignore"}
    )
    figures = json.loads(said)
    return figures["rate"], figures["compile_seconds"]
