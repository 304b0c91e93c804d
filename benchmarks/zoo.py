"""Stock Stable-Baselines3 and kbrl, each trained from the same entry of the installed RL Zoo's files.

python benchmarks/zoo.py [dqn:CartPole-v1 ...] [--seeds 0-4] [--jobs 2] [--out kbrl-runs/zoo]

Each side's last model plays the same number of fresh episodes, greedily. The same command again resumes.
The stock side reads the file by itself, so that a mistake in kbrl's reading cannot reach both.
"""

import argparse
import json
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.metadata import distribution
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import gymnasium as gym
import sb3_contrib
import stable_baselines3 as sb3
import torch
import yaml
from scipy.stats import ttest_ind
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize, sync_envs_normalization

from kbrl_cli import train
from kbrl_cli.atomic import write_bytes
from kbrl_cli.envs.imports import import_object
from kbrl_cli.envs.lookup import find_spec
from kbrl_cli.literals import literal, whole_number
from kbrl_cli.runs.saved import evaluate_run
from kbrl_cli.sweeps.experiment import parse_seeds

STOCK = {"dqn": sb3.DQN, "qrdqn": sb3_contrib.QRDQN, "a2c": sb3.A2C, "ppo": sb3.PPO}
CHEAPEST = ["dqn:CartPole-v1", "ppo:CartPole-v1", "a2c:CartPole-v1"]
SIDES = ("stock", "kbrl")
_NOT_THE_MODELS = ("n_timesteps", "n_envs", "normalize", "frame_stack", "env_wrapper")
_FRESH = 1_000_000  # added to a seed, so that no training environment has had it


def zoo_file(algo: str) -> Path:
    return Path(str(distribution("rl_zoo3").locate_file(f"rl_zoo3/hyperparams/{algo}.yml")))


def zoo_entries(algo: str) -> dict[str, dict[str, Any]]:
    return yaml.safe_load(zoo_file(algo).read_text(encoding="utf-8"))


def stock_env(entry: dict[str, Any], env_id: str, n_envs: int, seed: int) -> VecEnv:
    """In the Zoo's order: wrappers, normalisation, stacking."""
    find_spec(env_id)  # which registers Atari's and MiniGrid's ids
    names = entry.get("env_wrapper", [])

    def wrapped(env: gym.Env) -> gym.Env:
        for name in [names] if isinstance(names, str) else names:
            env = import_object(":".join(name.rsplit(".", 1)))(env)
        return env

    env = make_vec_env(partial(gym.make, env_id), n_envs, seed, wrapper_class=wrapped)
    if entry.get("normalize"):
        env = VecNormalize(env, gamma=entry.get("gamma", 0.99))
    return VecFrameStack(env, entry["frame_stack"]) if "frame_stack" in entry else env


def stock_model(algo: str, entry: dict[str, Any], env: VecEnv, **rest: Any) -> BaseAlgorithm:
    options = {key: value for key, value in entry.items() if key not in _NOT_THE_MODELS}
    for key, value in options.items():
        if str(value).startswith("lin_"):
            options[key] = LinearSchedule(float(value.removeprefix("lin_")), 0, 1)
    policy = options["policy_kwargs"] = literal(options.get("policy_kwargs", "{}"))
    if policy.get("optimizer_class") == "RMSpropTFLike":
        policy["optimizer_class"] = RMSpropTFLike
    return STOCK[algo](env=env, device="cpu", **options, **rest)


class Job(NamedTuple):
    algo: str
    env: str
    seed: int
    side: str
    steps: int | None
    episodes: int
    compile: bool

    @property
    def name(self) -> str:
        return f"{self.algo}-{self.env.replace('/', '-')}-{self.steps or 'full'}-{self.side}-seed{self.seed}"


def stock_score(job: Job) -> float:
    torch.set_num_threads(1)
    entries = zoo_entries(job.algo)
    entry = entries.get(job.env) or entries["atari" if "NoFrameskip" in job.env else "default"]
    env = stock_env(entry, job.env, entry.get("n_envs", 1), job.seed)
    model = stock_model(job.algo, entry, env, seed=job.seed).learn(job.steps or int(entry["n_timesteps"]))
    fresh = stock_env(entry, job.env, 1, job.seed + _FRESH)
    if isinstance(fresh, VecNormalize):
        sync_envs_normalization(env, fresh)
        fresh.training = False
    return float(evaluate_policy(model, fresh, job.episodes)[0])  # type: ignore[arg-type]


def kbrl_score(job: Job, folder: Path) -> float:
    options = {"algo": job.algo, "seed": job.seed, "steps": job.steps, "compile": job.compile}
    # The curve is not needed, and evaluations have no effect on training.
    train(job.env, preset=zoo_file(job.algo), eval_freq=10**9, device="cpu", out=folder, **options)
    return evaluate_run(folder, episodes=job.episodes, seed=job.seed).mean_return


def score(job: Job, out: Path) -> float:
    path = out / f"{job.name}-{job.episodes}-episodes.json"
    if not path.exists():
        began = time.process_time()
        mean = stock_score(job) if job.side == "stock" else kbrl_score(job, out / job.name)
        seconds = time.process_time() - began
        write_bytes(path, json.dumps({"mean_return": mean, "cpu_seconds": seconds}).encode())
        print(f"{job.name}: {mean:.1f} after {seconds:.0f} s", flush=True)
    return float(json.loads(path.read_text())["mean_return"])


def row(entry: str, stock: list[float], ours: list[float]) -> str:
    cells = [f"{fmean(side):.1f} ({min(side):.1f} to {max(side):.1f})" for side in (stock, ours)]
    difference = f"{fmean(ours) - fmean(stock):+.1f}"
    if len(set(stock)) > 1 or len(set(ours)) > 1:
        low, high = ttest_ind(ours, stock, equal_var=False).confidence_interval()
        difference += f" ({low:+.1f} to {high:+.1f})"
    return f"| {entry} | {len(stock)} | {' | '.join(cells)} | {difference} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("entries", nargs="*", default=CHEAPEST, metavar="ALGO:ID")
    parser.add_argument("--seeds", type=parse_seeds, default="0-4")
    parser.add_argument("--steps", type=whole_number, help="in place of the entry's length, for a trial")
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--no-compile", dest="compile", action="store_false")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("kbrl-runs/zoo"))
    options = parser.parse_args()
    entries = {entry: entry.split(":", 1) for entry in options.entries}
    if not all(len(parts) == 2 and parts[0] in STOCK for parts in entries.values()):
        parser.error(f"write an entry as ALGO:ID, with one of {', '.join(STOCK)}")

    jobs = {
        (entry, side, seed): Job(algo, env, seed, side, options.steps, options.episodes, options.compile)
        for seed in options.seeds
        for entry, (algo, env) in entries.items()
        for side in SIDES
    }
    options.out.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        scores = dict(zip(jobs, pool.map(partial(score, out=options.out), jobs.values()), strict=True))
    print("| Entry | Seeds | Stock SB3: mean (range) | kbrl | Difference (95% Welch interval) |")
    print("|---|---|---|---|---|")
    for entry in entries:
        print(row(entry, *([scores[entry, side, seed] for seed in options.seeds] for side in SIDES)))


if __name__ == "__main__":
    main()
