"""Break a sweep at a random moment, run the same command again, and compare with an unbroken sweep.

python benchmarks/sweep_faults.py [--trials 21] [--seed 0]
"""

import argparse
import random
import sys
import tempfile
import time
from contextlib import nullcontext
from itertools import cycle, islice
from pathlib import Path

import sweep_harness as harness

SWEEP = (
    "--env gridworld --algo dqn,ppo --rules none,gridworld.bc --seeds 0-1 -n 900 --eval-freq 300 "
    "--max-episode-steps 60 --no-compile --hyperparams batch_size:32 net_arch:[16]"
)
LOCAL_FAULTS = {
    "kill -9": harness.kill_sweep,
    "kill -9, workers too": harness.kill_everything,
    "Ctrl-C": harness.press_ctrl_c,
    "killed worker": harness.kill_worker,
    "full disk": harness.fill_disk,
}
KILLED_DASK_WORKER, KILLED_DASK_CLIENT = "killed Dask worker", "kill -9 on Dask"


def has_started(root: Path) -> bool:
    """Whether a run has its folder, here or on a Dask worker."""
    return any(root.rglob("config.json"))


def unbroken(root: Path) -> tuple[dict, float]:
    """Its tables, and the seconds from the start of its first run to the end of its last."""
    harness.complete([*SWEEP.split(), "--jobs", 2, "--out", root])
    first = min(path.stat().st_mtime for path in root.glob("*/config.json"))
    last = max(path.stat().st_mtime for path in root.glob("*/summary.json"))
    return harness.tables(root), last - first


def trial(fault: str, root: Path, delay: float, expected: dict) -> tuple[str, list[str]]:
    """What the fault left, and what is wrong."""
    out = root / "sweep"
    with nullcontext() if fault in LOCAL_FAULTS else harness.dask_cluster(root / "dask") as cluster:
        where = ["--scheduler", cluster.address] if cluster else ["--jobs", 2]
        command = [*SWEEP.split(), *where, "--out", out]
        sweep = harness.start(command)
        harness.wait_until(lambda: has_started(root), "the first run")
        time.sleep(delay)

        finished = harness.finished_runs(out)
        owners = cluster.workers if cluster else [sweep]
        children = [child for owner in owners for child in owner.children(recursive=True)]
        if fault == KILLED_DASK_WORKER:
            owners[0].kill()
        else:
            LOCAL_FAULTS.get(fault, harness.kill_sweep)(sweep)
        status, said = harness.finish(sweep)

        problems = [f"corrupt: {path.name}" for path in harness.corrupt_files(out)]
        problems += ["a traceback"] * ("Traceback" in said)
        try:
            harness.wait_until(lambda: not any(map(harness.alive, children)), "workers", 15 if cluster else 2)
        except TimeoutError:
            problems.append("a stray process")
        finished = harness.finished_runs(out) | finished
        left = f"exit {status:3}, {len(finished)} runs done, {len(list(out.glob('*/*.npz')))} checkpoints"
        harness.complete(command)

    problems += ["a finished run changed"] * (not finished.items() <= harness.finished_runs(out).items())
    problems += ["other results"] * (harness.tables(out) != expected)
    problems += [f"left over: {path.name}" for path in out.rglob(".*") if path.name != ".lock"]
    return left, problems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=21)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    moments = random.Random(options.seed)
    faults = islice(cycle([*LOCAL_FAULTS, KILLED_DASK_WORKER, KILLED_DASK_CLIENT]), options.trials)

    bad = 0
    with tempfile.TemporaryDirectory() as scratch:
        expected, seconds = unbroken(Path(scratch, "unbroken"))
        for number, fault in enumerate(faults):
            delay = moments.uniform(0, seconds)
            left, problems = trial(fault, Path(scratch, str(number)), delay, expected)
            bad += bool(problems)
            print(f"{fault:21} at {delay:4.1f} s  {left}  {'; '.join(problems) or 'recovered'}", flush=True)
    print(f"{options.trials - bad} of {options.trials} trials ended with the results of the unbroken sweep")
    sys.exit(bool(bad))


if __name__ == "__main__":
    main()
