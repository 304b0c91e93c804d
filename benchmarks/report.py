"""The time and memory of `kbrl report` on 2,000 simulated runs: 35 tasks, 5 arms each, 11 or 12 seeds."""

import itertools
import resource
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SIMULATED = runpy.run_path(str(Path(__file__).parents[1] / "tests/reports/simulated.py"))
ENVS = ("cartpole", "cartpole-v2", "gridworld", "pong", "breakout")
ALGOS = ("dqn", "double-dqn", "dueling-dqn", "qrdqn", "a2c", "ppo", "discrete-sac")
METHODS = {"none": 7000, "teach": 1500, "override": 4000, "mask": 5000, "explore": 7000}


def timed(runs: int) -> tuple[float, int]:
    """The command's seconds, and the number of plot files that it wrote."""
    rng = np.random.default_rng(0)
    plan = itertools.islice(itertools.product(range(runs), ENVS, ALGOS, METHODS), runs)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        planned = [
            SIMULATED["write_run"](
                folder,
                seed,
                METHODS[method] * rng.lognormal(0, 0.3),
                env=env,
                algo=algo,
                method=method,
                rules="none" if method == "none" else f"{env}.bc",
            )
            for seed, env, algo, method in plan
        ]
        SIMULATED["write_sweep"](folder, planned)
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "kbrl_cli", "report", name], check=True, stdout=subprocess.DEVNULL
        )
        return time.perf_counter() - start, len(list(folder.glob("report/*.p[nd][gf]")))


def main(runs: int = 2000) -> None:
    seconds, plots = timed(runs)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{runs} runs, {plots} plot files: {seconds:.1f} s "
        f"({usage.ru_utime + usage.ru_stime:.1f} s of CPU), {usage.ru_maxrss / 1024:.0f} MB at most"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
