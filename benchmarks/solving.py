"""The cases of `make bench` that time a solved task, beside RL Zoo's own training script."""

import os
import re
import subprocess
import sys
import tempfile
import time
from functools import partial

import gymnasium as gym
from answers import timed
from rows import SECONDS, Case, Options, Row, floor

TASKS = ("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "LunarLander-v3")
SEEDS = range(3)
# The Zoo's own interval is 25,000 steps, in which it could solve a task several times over.
ZOO = "-m rl_zoo3.train --eval-freq 5000 --eval-episodes 5 --num-threads 1 --device cpu --verbose 1"
EVALUATION = re.compile(r"Eval num_timesteps=\d+, episode_reward=(\S+)")


def zoo_seconds(algo: str, env: str, seed: int, goal: float) -> tuple[float, bool]:
    """Until an evaluation first reaches the goal, or else the run ends; and whether one did."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-u", *f"{ZOO} --algo {algo} --env {env} --seed {seed}".split()]
        start, environment = time.perf_counter(), os.environ | {"PYTHONWARNINGS": "ignore"}
        with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as zoo:
            assert zoo.stdout is not None
            solved = any(float(seen[1]) >= goal for seen in map(EVALUATION.match, zoo.stdout) if seen)
            seconds = time.perf_counter() - start
            if solved:
                zoo.kill()
            elif zoo.wait():
                raise RuntimeError(f"RL Zoo failed on {env}")
    return seconds, solved


def our_seconds(algo: str, env: str, seed: int, goal: float) -> tuple[float, bool]:
    """The whole command, which also confirms the goal on fresh episodes and scores its last model."""
    seconds, summary, _ = timed(f"--algo {algo} --env {env} --seed {seed} --goal={goal} --stop-at-goal")
    return seconds, summary["steps_to_goal"] is not None


def solving(algo: str, ratio: float, options: Options) -> list[Row]:
    rows = []
    for env in TASKS:
        goal = gym.spec(env).reward_threshold
        assert goal is not None
        timed(f"--algo {algo} --env {env} -n 512")  # fills the cache
        (ours, solved), (theirs, solved_by_zoo) = (
            map(sum, zip(*(side(algo, env, seed, goal) for seed in SEEDS), strict=True))
            for side in (our_seconds, zoo_seconds)
        )
        what = f"{env} to {goal:g} with {algo}, solved on {solved} of {len(SEEDS)} seeds"
        peer = f"RL Zoo, solved on {solved_by_zoo}"
        rows.append(Row(what, ours / len(SEEDS), peer, theirs / len(SEEDS), unit=SECONDS))
    ours, theirs = sum(row.ours for row in rows), sum(row.theirs or 0 for row in rows)
    return [*rows, Row(f"all {len(TASKS)} with {algo}", ours, "RL Zoo", theirs, floor(ratio), SECONDS)]


GROUPS: dict[str, dict[str, Case]] = {
    "solving": {"solving-dqn": partial(solving, "dqn", 10), "solving-ppo": partial(solving, "ppo", 5)}
}
