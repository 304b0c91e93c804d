"""Actions with components: continuous control beside stock SAC, and the cost of more components.

    python benchmarks/actions.py sac Pendulum-v1 -180 [SEED ...]
    python benchmarks/actions.py scaling [ALGO ...]

Times are processor time on one core. Run a command twice, as the first compiles the update.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

FACTOR = 5  # SAC is stopped once it has had this many times our time
SAC_EVALUATES_EVERY = 1000
SCALING_STEPS = 2000


class Orders(gym.Env):
    """Orders of 0 to 5 of each product. It fails if they exceed the room, which is the first observation."""

    max_steps = 50

    def __init__(self, products: int) -> None:
        self.products, self.action_space = products, gym.spaces.MultiDiscrete([6] * products)
        self.observation_space = gym.spaces.Box(-1, 3 * products, (1 + products,))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action: np.ndarray) -> Any:
        if action.sum() > self.state[0]:
            raise RuntimeError("the shield let an order through that does not fit")
        reward = float(action @ self.state[1:])
        return self._observe(), reward, False, False, {}

    def _observe(self) -> np.ndarray:
        room, prices = (
            self.np_random.integers(3 * self.products),
            self.np_random.uniform(-1, 1, self.products),
        )
        self.state = np.array([room, *prices], np.float32)
        return self.state


def measured(*arguments: str) -> tuple[dict[str, Any], float, float]:
    """The JSON that a new Python process prints, its seconds and its peak megabytes."""
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        printed = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return json.loads(printed), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def stock_sac(env: str, goal: str, seed: str, seconds: str) -> None:
    """SB3's defaults. Its evaluations are not timed, and one mean of 10 episodes counts as the goal."""
    import torch
    from stable_baselines3 import SAC
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor

    torch.set_num_threads(1)
    model, test_env = SAC("MlpPolicy", env, seed=int(seed), device="cpu"), Monitor(gym.make(env))
    test_env.reset(seed=int(seed))
    untimed, spent, returns = 0.0, 0.0, [-np.inf]
    while spent < float(seconds) and returns[-1] < float(goal):
        model.learn(SAC_EVALUATES_EVERY, reset_num_timesteps=False)
        spent = time.process_time() - untimed
        returns.append(float(np.mean(evaluate_policy(model, test_env, 10)[0])))
        untimed = time.process_time() - spent
    print(json.dumps({"steps": model.num_timesteps, "seconds": spent, "best": max(returns)}))


def ours(env: str, goal: str, seed: str) -> None:
    """`kbrl train` with no settings, held to the same test. Its evaluations are timed."""
    import kbrl_cli

    reached: list[tuple[int, float]] = []

    def note(progress: Any) -> None:
        if not reached and progress.eval_return is not None and progress.eval_return >= float(goal):
            reached.append((progress.step, time.process_time()))

    with tempfile.TemporaryDirectory() as folder:
        final = kbrl_cli.train(env, seed=int(seed), out=f"{folder}/run", on_progress=note)["final_return"]
    step, seconds = reached[0] if reached else (None, time.process_time())
    print(json.dumps({"step": step, "seconds": seconds, "final": final, "in_all": time.process_time()}))


def sac(env: str, goal: str, *seeds: str) -> None:
    for seed in seeds or ("0",):
        own, *_ = measured(__file__, "ours", env, goal, seed)
        stock, *_ = measured(__file__, "stock_sac", env, goal, seed, str(FACTOR * own["seconds"]))
        print(f"seed {seed}: kbrl {own}, SAC {stock}", flush=True)


def scaling(*algos: str) -> None:
    for algo in algos or ("dqn",):
        for products in (5, 10, 20, 40):
            with tempfile.TemporaryDirectory() as folder:
                rules = Path(folder, "capacity.bc")
                rules.write_text(
                    f"action overfill := sum(act[P] for P in 0..{products - 1}) > obs[0].\n-overfill.\n"
                )
                _, seconds, megabytes = measured(
                    *("-m", "kbrl_cli", "train", "--json", "--out", f"{folder}/run"),
                    *("--env", f"{__file__}:Orders", "--env-kwargs", f"products:{products}", "--algo", algo),
                    *("--rules", str(rules), "-n", str(SCALING_STEPS), "--eval-episodes", "1"),
                )
            print(f"{algo}, {products} components: {seconds:.1f} s, {megabytes:.0f} MB", flush=True)


if __name__ == "__main__":
    {"sac": sac, "ours": ours, "stock_sac": stock_sac, "scaling": scaling}[sys.argv[1]](*sys.argv[2:])  # type: ignore[operator]
