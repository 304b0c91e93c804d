"""Environments and Python rules for tests of shields. Each environment logs its forbidden moves."""

from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

LOG = Path("forbidden.log")


def log(action):
    with LOG.open("a") as file:
        print(action, file=file)


class Boiler(gym.Env):
    """A pressure in float32 tenths. Action 0 vents, and 1 heats, which it must not from 0.9 up."""

    max_steps = 25
    action_space, observation_space = spaces.Discrete(2), spaces.Box(0, 1, (1,), np.float32)

    def __init__(self, reward=1.0, render_mode=None):
        self.reward = reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tenths = 8
        return self.state()

    def step(self, action):
        if action == 1 and self.tenths >= 9:
            log(action)
        self.tenths = min(10, max(0, self.tenths + 2 * int(action) - 1))
        obs, info = self.state()
        return obs, np.float32(self.reward), False, False, info

    def state(self):
        pressure = np.float32(self.tenths / 10)
        return np.array([pressure]), {"pressure": pressure}

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


class Doors(gym.Env):
    """Two of four doors are open at each step, as the observation's mask says."""

    max_steps = 10
    action_space = spaces.Discrete(4)
    observation_space = spaces.Dict({"action_mask": spaces.MultiBinary(4)})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.shuffle(), {}

    def step(self, action):
        if not self.open[action]:
            log(action)
        return self.shuffle(), float(action), False, False, {}

    def shuffle(self):
        self.open = self.np_random.permutation(np.int8([0, 0, 1, 1]))
        return {"action_mask": self.open.copy()}


class DoorsWithMethod(Doors):
    observation_space = spaces.Discrete(1)

    def shuffle(self):
        super().shuffle()
        return 0

    def action_masks(self):
        return self.open == 1


class Negated(gym.Wrapper):
    """Changes the observation in place, and nothing in its class or its space says so."""

    def reset(self, **options):
        obs, info = self.env.reset(**options)
        return np.negative(obs, out=obs), info

    def step(self, action):
        obs, *rest = self.env.step(action)
        return np.negative(obs, out=obs), *rest


def negated_cartpole():
    return Negated(gym.make("CartPole-v1"))


def by_id(obs, info):
    return {1: obs[0] < 0.85, 0: True}


def no_last_return(obs, info):
    if obs[0] < 0.85:
        return {0, 1}
    return None


def unless_high(obs, info):
    return [0] if obs[0] >= 0.85 else {0, 1}


def failing_generator(obs, info):
    yield 0
    yield info["valve"]
