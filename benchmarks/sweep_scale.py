"""How time and memory grow with the number of runs, each so short that it is nearly all overhead.

python benchmarks/sweep_scale.py [--runs 2000] [--jobs 1]

Overhead is all of a sweep's time but the runs' `train_seconds`: start-up, evaluation, saving and the report.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import sweep_harness as harness

SWEEP = "--env cartpole --rules none,cartpole.bc --method override -n 50 --eval-episodes 1 --no-compile"
ARMS = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "sweep")
        seeds = f"0-{options.runs // ARMS - 1}"
        began = time.time()
        sweep = harness.start([*SWEEP.split(), "--seeds", seeds, "--jobs", options.jobs, "--out", out])
        samples = sample_memory(sweep)
        status, said = harness.finish(sweep)
        seconds = time.time() - began
        if status != 0:
            sys.exit(said)

        summaries = list(out.glob("*/summary.json"))
        ends = sorted(path.stat().st_mtime for path in summaries)
        print("runs done  seconds  sweep MB  largest worker MB")
        for quarter in range(1, 5):
            done = len(ends) * quarter // 4
            _, parent, worker = max(sample for sample in samples if sample[0] <= ends[done - 1])
            print(f"{done:9,}  {ends[done - 1] - began:7.1f}  {parent / 1e6:8.0f}  {worker / 1e6:17.0f}")
        training = sum(json.loads(path.read_bytes())["train_seconds"] for path in summaries)
        print(f"overhead: {(seconds * options.jobs - training) / len(ends):.3f} s a run")
        print(f"peak memory of the sweep's own process: {max(sample[1] for sample in samples) / 1e6:.0f} MB")

        began = time.time()
        subprocess.run([sys.executable, "-m", "kbrl_cli", "report", out], check=True, capture_output=True)
        print(f"kbrl report: {time.time() - began:.1f} s")


def sample_memory(sweep: psutil.Popen) -> list[tuple[float, int, int]]:
    """Until the sweep ends: the time, its resident bytes, and those of its largest worker."""
    samples = []
    while sweep.poll() is None:
        with suppress(psutil.NoSuchProcess):
            workers = [worker.memory_info().rss for worker in harness.workers_of(sweep)]
            samples.append((time.time(), sweep.memory_info().rss, max(workers, default=0)))
        time.sleep(0.5)
    return samples


if __name__ == "__main__":
    main()
