"""The cases of `make bench` that time training alone: no start-up, compiling or evaluation."""

import tempfile
import tracemalloc
from dataclasses import replace
from functools import partial
from pathlib import Path

import environments
import numpy as np
from rows import BYTES, Case, Options, Row, Target, floor
from sides import (
    ROOT,
    Setup,
    our_rate,
    our_rate_without_compiler,
    our_run,
    rejax_rate,
    stock_model,
    stock_rate,
)

from kbrl_cli.envs.atari import Atari
from kbrl_cli.runs.settings import resolve

DQN = Setup(batch_size=64, train_freq=1)
SMALL_DQN = replace(DQN, net_arch=(20,), batch_size=32)
PPO, A2C = Setup(algo="ppo"), Setup(algo="a2c")
GRIDWORLD = replace(DQN, env="gridworld")
JOB_SHOP = replace(DQN, env=f"{ROOT}/examples/scheduling.py:JobShop")
PIXELS = Setup("pong", obs="pixels", net_arch=(), batch_size=32, train_freq=4)
WIDE = (256, 256)
FRAME_BYTES = 84 * 84


def describe(setup: Setup) -> str:
    settings = setup.hyperparams
    parts = [" ".join(filter(None, [setup.env.rpartition(":")[2], setup.obs])), setup.algo]
    parts.append("×".join(map(str, setup.net_arch)) or f"Nature CNN on {setup.device}")
    labels = {"batch_size": "batch", "train_freq": "train_freq", "n_quantiles": "quantiles"}
    parts += [f"{label} {settings[name]}" for name, label in labels.items() if name in settings]
    if setup.rules:
        parts.append(f"{setup.rules} ({setup.method})")
    return ", ".join(parts)


def beside_stock(setup: Setup, *targets: Target) -> Case:
    """A learner that SB3 lacks stands beside its DQN, and a run with rules beside a run without."""
    nearest = setup.algo in ("double-dqn", "dueling-dqn", "discrete-sac")
    stock = replace(setup.plain, algo="dqn") if nearest else setup.plain
    peer = "SB3" + "'s DQN, the nearest" * nearest + ", no rules" * bool(setup.rules)

    def case(options: Options) -> list[Row]:
        theirs, ours = stock_rate(stock, options.seconds), our_rate(setup, options.seconds)
        return [Row(describe(setup), ours, peer, theirs, target) for target in targets or [None]]

    return case


def beside_rejax(setup: Setup, target: Target | None, options: Options) -> list[Row]:
    theirs, compiling = rejax_rate(setup, options.seconds)
    peer = f"rejax, after {compiling:.0f} s of compiling"
    what = describe(setup) + f", replay of {setup.buffer_size:,}" * (setup.algo == "dqn")
    return [Row(what, our_rate(setup, options.seconds), peer, theirs, target)]


def without_compiler(setup: Setup, options: Options) -> list[Row]:
    theirs, ours = stock_rate(setup, options.seconds), our_rate_without_compiler(setup, options.seconds)
    return [Row(f"{describe(setup)}, no compiler", ours, "SB3", theirs)]


def objects(game: str, rules: str | None, options: Options) -> list[Row]:
    """With the network and the updates of the game's preset."""
    preset = resolve(env=game, obs="objects").hyperparams
    shape = {name: preset[name] for name in ("batch_size", "train_freq", "n_steps")}
    setup = Setup(game, obs="objects", net_arch=tuple(preset["net_arch"]), **shape)
    setup = replace(setup, rules=rules, method=rules and "teach")
    (row,) = beside_stock(setup)(options)
    return [row, Row(row.what, row.ours, "the bare emulator", environments.bare_rate(game), floor(0.6))]


def objects_alone(options: Options) -> list[Row]:
    env = Atari("pong", "objects")
    ours, bare = environments.rate(env, env.step), environments.bare_rate("pong")
    return [Row("pong objects, random actions, no learner", ours, "the bare emulator", bare, floor(0.6))]


def pixels(options: Options) -> list[Row]:
    target = floor(1.5) if options.device == "cpu" else Target("goal", 2)
    return beside_stock(replace(PIXELS, device=options.device), target)(options)


def replay_memory(options: Options) -> list[Row]:
    """All that NumPy has allocated once a learner with a whole buffer has been made."""

    def allocated() -> int:
        arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
        return sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces([arrays]).traces)

    size, seen = PIXELS.hyperparams["buffer_size"], []
    tracemalloc.start()
    try:
        with tempfile.TemporaryDirectory() as folder:
            short = {"max_episodes": 1, "max_episode_steps": 2, "compile": False}
            our_run(
                PIXELS, size, Path(folder, "run"), on_progress=lambda _: seen.append(allocated()), **short
            )
        with PIXELS.make_env() as env:
            tracemalloc.clear_traces()
            _kept = stock_model(PIXELS, env)
            theirs = allocated()
    finally:
        tracemalloc.stop()
    if max(seen) < size * FRAME_BYTES:
        raise RuntimeError("NumPy holds less than a frame a step, so the replay was not measured")
    what = f"pong pixels, replay of {size:,} steps"
    return [Row(what, max(seen), "SB3's default buffer", theirs, floor(6), BYTES)]


def advised(setup: Setup, method: str, rules: str = "cartpole.bc") -> Case:
    return beside_stock(replace(setup, rules=rules, method=method))


GROUPS: dict[str, dict[str, Case]] = {
    "learners": {
        "dqn-20": beside_stock(SMALL_DQN, floor(15), Target("goal", 25)),
        "dqn-64x64": beside_stock(DQN, floor(10)),
        **{algo: beside_stock(replace(DQN, algo=algo)) for algo in ("double-dqn", "dueling-dqn")},
        "discrete-sac": beside_stock(replace(DQN, algo="discrete-sac")),
        "qrdqn-8": beside_stock(replace(DQN, algo="qrdqn", n_quantiles=8), floor(5)),
        "qrdqn-200": beside_stock(Setup(algo="qrdqn"), floor(5)),
        "a2c": beside_stock(A2C, floor(8)),
        "ppo": beside_stock(PPO, floor(10)),
    },
    "wide": {
        "dqn-256x256": beside_stock(replace(DQN, net_arch=WIDE), floor(1.5)),
        "ppo-256x256": beside_stock(replace(PPO, net_arch=WIDE), floor(1.5)),
    },
    "rejax": {
        "rejax-dqn-20": partial(beside_rejax, SMALL_DQN, None),
        "rejax-dqn-64x64": partial(beside_rejax, DQN, Target("goal", 2)),
        # rejax's DQN slows down as its buffer grows, so this is near its best.
        "rejax-dqn-short-replay": partial(beside_rejax, replace(DQN, buffer_size=1000), Target("goal", 2)),
        "rejax-ppo": partial(beside_rejax, PPO, floor(1)),
    },
    "methods": {
        **{f"dqn-{method}": advised(DQN, method) for method in ("teach", "override", "mask", "explore")},
        "dqn-shield": advised(GRIDWORLD, "mask", "gridworld.bc"),
        **{f"ppo-{method}": advised(PPO, method) for method in ("teach", "override", "mask")},
    },
    "environments": {
        "gridworld": beside_stock(GRIDWORLD, floor(10)),
        "taxi": beside_stock(replace(DQN, env="Taxi-v4"), floor(12)),
        "acrobot": beside_stock(replace(DQN, env="Acrobot-v1")),
        "job-shop": beside_stock(JOB_SHOP),
        "job-shop-shield": beside_stock(replace(JOB_SHOP, rules="scheduling.bc", method="mask"), floor(8)),
    },
    "atari": {
        "pong-no-learner": objects_alone,
        "pong-objects": partial(objects, "pong", None),
        "pong-objects-teach": partial(objects, "pong", "pong.bc"),
        "breakout-objects": partial(objects, "breakout", None),
        "pong-pixels": pixels,
        "pong-pixels-memory": replay_memory,
    },
    "no-compiler": {
        "no-compiler-dqn-20": partial(without_compiler, SMALL_DQN),
        "no-compiler-dqn-64x64": partial(without_compiler, DQN),
        "no-compiler-ppo": partial(without_compiler, PPO),
    },
}
