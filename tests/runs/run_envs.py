"""Environments that the tests of runs name as a user would: `run_envs.py:Shelves`."""

import os
import signal
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Shelves(gym.Env):
    """Empty each full shelf. Reaching for an empty one is illegal: it is written down, and raises."""

    max_steps = 6
    action_space, observation_space = spaces.Discrete(5), spaces.MultiBinary(5)

    def action_masks(self):
        return self.full.astype(bool)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.full = np.zeros(5, np.int8)
        self.full[self.np_random.choice(5, 3, replace=False)] = 1
        return self.full.copy(), {}

    def step(self, action):
        if not self.full[action]:
            Path("illegal").touch()
            raise ValueError(f"shelf {action} is empty")
        self.full[action] = 0
        return self.full.copy(), float(action * self.full.sum()), not self.full.any(), False, {}


class Crates(Shelves):
    """The same, but an illegal move is only written down, and costs 1."""

    def step(self, action):
        try:
            return super().step(action)
        except ValueError:
            return self.full.copy(), -1.0, False, False, {}


class Dial(gym.Env):
    """Three settings, of which 2 is unsafe: each use of it adds a line to the file `unsafe`."""

    max_steps = 5
    action_space, observation_space = spaces.Discrete(3), spaces.Box(0, 1, (2,))

    def __init__(self, unit=1.0):
        self.unit = unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(2, np.float32), {}

    def step(self, action):
        if action == 2:
            with Path("unsafe").open("a") as file:
                file.write("x")
        return self.np_random.random(2, np.float32), self.unit * (1 + action), False, False, {}


def low_settings(obs, info):
    return {0, 1}


class Seasons(Dial):
    """Pays more after its fortieth episode, which no observation shows."""

    episodes = 0

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        self.unit = 1.0 + (self.episodes > 40)
        return super().reset(seed=seed)


class Unseeded(Dial):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int.from_bytes(os.urandom(4)))


class Fragile(Dial):
    """Goes wrong at this copy's step `at`, for as long as there is a file named `broken`."""

    def __init__(self, how="raise", at=150):
        super().__init__()
        self.how, self.at, self.steps = how, at, 0

    def step(self, action):
        self.steps += 1
        if self.steps == self.at and Path("broken").exists():
            if self.how == "raise":
                raise ConnectionError("the simulator went away")
            if self.how == "exit":
                sys.exit(0)
            if self.how == "deaf":  # as native code is, which does not return to Python for a signal
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
            print("hung", flush=True)
            time.sleep(3600)
        return super().step(action)


class Insurer(gym.Env):
    """One step, which pays 1 but now and then costs 100. The mean is -1.02."""

    max_steps = 1
    action_space, observation_space = spaces.Discrete(2), spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, -100.0 if self.np_random.random() < 0.02 else 1.0, True, False, {}


class OpenShelves(gym.Env):
    """Shelves with its legal moves in the observation."""

    max_steps = 6
    action_space, observation_space = spaces.Discrete(5), spaces.Dict(action_mask=spaces.MultiBinary(5))

    def __init__(self):
        self.shelves = Shelves()

    def reset(self, *, seed=None, options=None):
        return {"action_mask": self.shelves.reset(seed=seed)[0]}, {}

    def step(self, action):
        obs, *rest = self.shelves.step(action)
        return {"action_mask": obs}, *rest
