"""Training steps a second on CartPole-v1, beside stock SB3 with the same settings, on one core.

    python benchmarks/training.py [CASE ...]

Both sides make runs of the same length, after a short one that is not timed. Neither side's time
holds start-up, compiling or evaluation.
"""

import argparse
import logging
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import sb3_contrib
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.logger import Logger

from kbrl_cli import train
from kbrl_cli.algos import kernel
from kbrl_cli.algos.hyperparams import combine

ENV = "CartPole-v1"
STEPS = 4096  # two of PPO's rollouts
LEAST_SECONDS = 2  # runs are repeated until they have taken this long
STOCK = {"dqn": sb3.DQN, "qrdqn": sb3_contrib.QRDQN, "a2c": sb3.A2C, "ppo": sb3.PPO}

# The learner, and where its settings differ from SB3's defaults.
SETTINGS: dict[str, tuple[str, dict[str, Any]]] = {
    "dqn-20": ("dqn", {"train_freq": 1, "batch_size": 32, "policy_kwargs": {"net_arch": [20]}}),
    "dqn-64x64": ("dqn", {"train_freq": 1, "batch_size": 64}),
    "ppo": ("ppo", {}),
    "a2c": ("a2c", {}),
    "qrdqn": ("qrdqn", {}),
    "qrdqn-10": ("qrdqn", {"train_freq": 1, "batch_size": 64, "policy_kwargs": {"n_quantiles": 10}}),
}
NO_COMPILER = "-no-compiler"
CASES = [*SETTINGS, f"dqn-20{NO_COMPILER}", f"dqn-64x64{NO_COMPILER}"]


def stock_seconds(name: str, steps: int) -> float:
    algo, settings = SETTINGS[name]
    # SB3 adds to the `policy_kwargs` that it is given.
    settings = settings | {"policy_kwargs": dict(settings.get("policy_kwargs", {}))}
    model = STOCK[algo]("MlpPolicy", ENV, seed=0, device="cpu", **settings)
    model.set_logger(Logger(None, []))
    start = time.perf_counter()
    model.learn(steps)
    return time.perf_counter() - start


def our_seconds(name: str, compiler: bool, steps: int) -> float:
    algo, settings = SETTINGS[name]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        if not compiler:  # nor any kernel from before, on disk or in this process
            stack.enter_context(patch.dict(os.environ, CXX="no-such-compiler", KBRL_CACHE_DIR=folder))
            stack.enter_context(patch.dict(kernel._loaded, clear=True))
        hyperparams = combine(algo, {}, settings)  # every setting, so that the preset has no say
        summary = train(
            ENV,
            algo=algo,
            hyperparams=hyperparams,
            steps=steps,
            eval_freq=steps,
            eval_episodes=1,
            out=Path(folder, "run"),
        )
    if summary["compiled"] != compiler:
        raise SystemExit(f"{name} could not be compiled: `kbrl train` says why")
    return summary["train_seconds"]


def rate(seconds_for: Callable[[int], float]) -> float:
    seconds_for(200)
    times = [seconds_for(STEPS)]
    while sum(times) < LEAST_SECONDS:
        times.append(seconds_for(STEPS))
    return STEPS * len(times) / sum(times)


@cache
def stock_rate(name: str) -> float:
    return rate(partial(stock_seconds, name))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; all by default")
    cases = parser.parse_args().cases or CASES
    if stray := set(cases) - set(CASES):
        parser.error(f"unknown case {min(stray)}: choose from {', '.join(CASES)}")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    logging.getLogger("kbrl").setLevel(logging.ERROR)

    print(f"{'steps a second':24}{'SB3':>8}{'kbrl':>9}{'ratio':>8}")
    for case in cases:
        name = case.removesuffix(NO_COMPILER)
        stock, ours = stock_rate(name), rate(partial(our_seconds, name, name == case))
        print(f"{case:24}{stock:8,.0f}{ours:9,.0f}{ours / stock:7.1f}×", flush=True)


if __name__ == "__main__":
    main()
