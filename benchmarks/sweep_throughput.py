"""The same compiled sweep with one job and with two. It needs two idle cores.

python benchmarks/sweep_throughput.py [--steps 20000] [--seeds 0-3]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import sweep_harness as harness

SWEEP = "--env cartpole --algo dqn --rules none,cartpole.bc --method override --eval-freq 5000"


def timed(arguments: list[object], out: Path) -> tuple[float, float]:
    """Seconds for the whole command, and from its start to the end of its last run."""
    began = time.time()
    command = [sys.executable, "-m", "kbrl_cli", "sweep", *SWEEP.split(), *map(str, arguments), "--out", out]
    subprocess.run(command, check=True, capture_output=True)
    return time.time() - began, max(path.stat().st_mtime for path in out.glob("*/summary.json")) - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", default="20000")
    parser.add_argument("--seeds", default="0-3")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        timed(["-n", 1000, "--seeds", 0, "--jobs", 1], Path(scratch, "fills-the-kernel-cache"))
        folders = {jobs: Path(scratch, str(jobs)) for jobs in (1, 2)}
        one, two = (
            timed(["-n", options.steps, "--seeds", options.seeds, "--jobs", jobs], out)
            for jobs, out in folders.items()
        )
        for what, alone, together in zip(("whole command", "without the report"), one, two, strict=True):
            print(f"{what}: {alone:.1f} s with one job, {together:.1f} s with two, {alone / together:.2f}×")
        if harness.tables(folders[1]) != harness.tables(folders[2]):
            sys.exit("the two sweeps gave different results")
        print("their CSV files are the same, apart from times")


if __name__ == "__main__":
    main()
