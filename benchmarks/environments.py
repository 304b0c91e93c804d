"""Steps a second of the Atari environments, beside the bare emulator on the same actions."""

import time
from collections.abc import Callable

import gymnasium as gym
import numpy as np

from kbrl_cli.envs.atari import FRAME_SKIP, Atari

STEPS = 3000


def rate(env: Atari, step: Callable[[int], object]) -> float:
    env.reset(seed=0)
    assert isinstance(env.action_space, gym.spaces.Discrete)
    actions = np.random.default_rng(0).integers(env.action_space.n, size=STEPS).tolist()
    start = time.perf_counter()
    for action in actions:
        step(action)
        if env.ale.game_over():
            env.reset(seed=0)
    return STEPS / (time.perf_counter() - start)


def bare_rate(game: str) -> float:
    env = Atari(game)
    keys = env.ale.getMinimalActionSet()
    return rate(env, lambda action: [env.ale.act(keys[action]) for _ in range(FRAME_SKIP)])


def main() -> None:
    for game in ("pong", "breakout"):
        bare = bare_rate(game)
        print(f"{game:9}{'emulator':9}{bare:7,.0f} steps/s")
        for obs in ("objects", "ram", "pixels"):
            env = Atari(game, obs)
            ours = rate(env, env.step)
            print(f"{game:9}{obs:9}{ours:7,.0f} steps/s {ours / bare:5.0%}")


if __name__ == "__main__":
    main()
