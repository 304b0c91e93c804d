"""The cases of `make bench` that time whole commands: their start, a sweep and a report."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import report
import sweep_throughput
from rows import SECONDS, Case, Options, Row, Target
from sides import our_rate, stock_rate
from training import DQN

TRAIN = [sys.executable, "-m", "kbrl_cli", "train", "--env", "cartpole", "--rules", "cartpole.bc", "-n", "10"]
STOCK_SCRIPT = """
import sys, stable_baselines3 as sb3
sb3.DQN("MlpPolicy", "CartPole-v1", device="cpu").learn(1)
print("step 1", file=sys.stderr)
"""
STARTS = 3
SWEEP_RUNS, SWEEP_STEPS = 6, 20_000
REPORT_RUNS = 200


def lines_until_first_step(command: Sequence[object], **variables: str) -> list[tuple[float, str]]:
    """What a command says on standard error, and when, up to the line that reports a step."""
    start = time.perf_counter()
    with subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | variables,
    ) as process:
        assert process.stderr is not None
        lines = [(time.perf_counter() - start, line) for line in process.stderr]
    steps = [number for number, (_, line) in enumerate(lines) if re.search(r"\bstep \d", line)]
    if process.returncode or not steps:
        raise RuntimeError("".join(line for _, line in lines))
    return lines[: steps[0] + 1]


def our_start(**variables: str) -> list[tuple[float, str]]:
    with tempfile.TemporaryDirectory() as folder:
        lines = lines_until_first_step([*TRAIN, "--out", Path(folder, "run")], **variables)
        if not json.loads(Path(folder, "run/summary.json").read_bytes())["compiled"]:
            raise RuntimeError("the update was not compiled: `kbrl train` says why")
    return lines


@cache
def stock_start() -> float:
    command = [sys.executable, "-c", STOCK_SCRIPT]
    return statistics.median(lines_until_first_step(command)[-1][0] for _ in range(STARTS))


def warm_start(options: Options) -> list[Row]:
    our_start()  # fills the cache
    ours = statistics.median(our_start()[-1][0] for _ in range(STARTS))
    what = f"`kbrl train` to its first step, warm, median of {STARTS}"
    return [Row(what, ours, "an SB3 script", stock_start(), Target("limit", 3), SECONDS)]


def cold_start(options: Options) -> list[Row]:
    # PyTorch keeps compiled headers and probes of the processor in the temporary folder.
    with tempfile.TemporaryDirectory() as empty:
        lines = our_start(KBRL_CACHE_DIR=empty, TORCHINDUCTOR_CACHE_DIR=empty, TMPDIR=empty)
    told = [seconds for seconds, line in lines if "Compiling" in line]
    if not told:
        raise RuntimeError("a cold start did not say that it was compiling")
    what = f"`kbrl train` to its first step, with PyTorch's cache empty too; a message at {told[0]:.1f} s"
    return [Row(what, lines[-1][0], "an SB3 script", stock_start(), Target("limit", 25), SECONDS)]


@cache
def sweep_rate(jobs: int) -> float:
    settings = [f"{name}:{value}" for name, value in DQN.hyperparams.items()]
    arguments = ["--hyperparams", *settings, "-n", SWEEP_STEPS, "--seeds", f"0-{SWEEP_RUNS // 2 - 1}"]
    with tempfile.TemporaryDirectory() as folder:
        seconds, _ = sweep_throughput.timed([*arguments, "--jobs", jobs], Path(folder, "sweep"))
    return SWEEP_RUNS * SWEEP_STEPS / seconds


def sweep(options: Options) -> list[Row]:
    our_rate(DQN, options.seconds)  # fills the cache
    what = f"all of `kbrl sweep`, {SWEEP_RUNS} runs of {SWEEP_STEPS:,} steps and their report, one job"
    return [Row(what, sweep_rate(1), "SB3, training alone", stock_rate(DQN, options.seconds))]


def sweep_with_two_jobs(options: Options) -> list[Row]:
    (alone,), pinned = sweep(options), os.sched_getaffinity(0)
    cores = sorted(options.cores)[-2:]
    os.sched_setaffinity(0, cores)
    try:
        what = alone.what.replace("one job", f"two jobs on {len(cores)} cores")
        return [Row(what, sweep_rate(2), "one job on one core", alone.ours)]
    finally:
        os.sched_setaffinity(0, pinned)


def reporting(options: Options) -> list[Row]:
    seconds, plots = report.timed(REPORT_RUNS)
    return [Row(f"`kbrl report` on {REPORT_RUNS} simulated runs, {plots} plot files", seconds, unit=SECONDS)]


GROUPS: dict[str, dict[str, Case]] = {
    "start": {"start-warm": warm_start, "start-cold": cold_start},
    "sweeps": {"sweep": sweep, "sweep-two-jobs": sweep_with_two_jobs, "report": reporting},
}
