"""The cases of `make bench` that time whole runs of `kbrl train`, with a warm cache."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

from rows import PERCENT, SECONDS, Case, Options, Row, Target, floor

HIGHWAY = "--env highway-fast-v0 --gym-packages highway_env --algo ppo --eval-episodes 2 --no-compile"


def timed(arguments: str) -> tuple[float, dict[str, Any], str]:
    """From typing the command to its end: the seconds, the summary and the evaluations."""
    with tempfile.TemporaryDirectory() as folder:
        run, start = Path(folder, "run"), time.perf_counter()
        command = [sys.executable, "-m", "kbrl_cli", "train", *arguments.split(), "--json", "--out", run]
        printed = subprocess.run(command, capture_output=True, check=True).stdout
        return time.perf_counter() - start, json.loads(printed), (run / "eval.csv").read_text()


def overhead(arguments: str, options: Options) -> list[Row]:
    timed(f"{arguments} -n 512")  # fills the cache
    seconds, summary, _ = timed(arguments)
    what = f"`kbrl train {arguments}`: all but training, of {seconds:.1f} s"
    return [
        Row(what, 100 * (1 - summary["train_seconds"] / seconds), target=Target("limit", 25), unit=PERCENT)
    ]


def slow_simulator(options: Options) -> list[Row]:
    pinned, cores = os.sched_getaffinity(0), sorted(options.cores)[-2:]
    os.sched_setaffinity(0, cores)
    try:
        (one, alone, expected), (two, together, found) = (timed(f"{HIGHWAY} -n 1024 -j {j}") for j in (1, 2))
    finally:
        os.sched_setaffinity(0, pinned)
    if found != expected:
        raise RuntimeError("the two runs' evaluations differ")
    what, peer = f"highway-fast-v0, ppo, 1,024 steps on {len(cores)} cores", "`--jobs 1`"
    return [
        Row(
            f"{what}, training", together["train_seconds"], peer, alone["train_seconds"], floor(1.7), SECONDS
        ),
        Row(f"{what}, the whole command", two, peer, one, unit=SECONDS),
    ]


GROUPS: dict[str, dict[str, Case]] = {
    "answers": {
        **{
            f"overhead-{env.lower()}-{algo}": partial(overhead, f"--env {env}-v{version} --algo {algo}")
            for env, version in (("Acrobot", 1), ("MountainCar", 0))
            for algo in ("dqn", "ppo")
        },
        "slow-simulator": slow_simulator,
    }
}
