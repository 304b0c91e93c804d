"""Environments that the tests name as a user would: `tiny_envs.py:Doors`."""

import os
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Doors(gym.Env):
    """Four doors. The observation names a closed one and a good one, from 0; 4 is none.

    A step pays its door's number, so stored rewards say what was really executed.
    """

    VIEWS: ClassVar = {
        "box": (spaces.Box(0, 4, (2,)), lambda c, g: np.array([c, g], np.float32)),
        "discrete": (spaces.Discrete(25), lambda c, g: 5 * c + g),
        "shifted": (spaces.Discrete(25, start=3), lambda c, g: 5 * c + g + 3),
        "multi": (spaces.MultiDiscrete([5, 5]), lambda c, g: np.array([c, g])),
        "matrix": (spaces.Box(0, 4, (1, 2), np.float64), lambda c, g: np.array([[c, g]], np.float64)),
        "tuple": (spaces.Tuple([spaces.Discrete(5), spaces.Discrete(5)]), lambda c, g: (c, g)),
        "dict": (
            spaces.Dict(closed=spaces.Discrete(5), good=spaces.Box(0, 4, (1,)), note=spaces.Text(5)),
            lambda c, g: {"closed": c, "good": np.array([g], np.float32), "note": "hello"},
        ),
        "image": (
            spaces.Box(0, 255, (2, 36, 36), np.uint8),
            lambda c, g: (np.arange(2592).reshape(2, 36, 36) * (1 + 5 * c + g) % 256).astype(np.uint8),
        ),
    }

    def __init__(self, view="box", start=0, unseeded=False, extra=None):
        self.observation_space, self.show = self.VIEWS[view]
        self.action_space = spaces.Discrete(4, start=start)
        self.unseeded, self.extra = unseeded, extra or {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=int.from_bytes(os.urandom(4)) if self.unseeded else seed)
        return self._observe(ended=False)

    def step(self, action):
        assert self.action_space.contains(action)
        ended = bool(self.np_random.random() < 0.1)
        obs, info = self._observe(ended)
        return obs, float(action - self.action_space.start), ended, False, info

    def action_masks(self):
        return np.arange(4) != self.closed

    def _observe(self, ended):
        self.closed, good = self.np_random.integers(5, size=2).tolist()
        obs = self.show(self.closed, good)
        if self.unseeded:
            obs = obs + self.np_random.random(2, np.float32) / 2 * (obs < 4)
        return obs, {"closed": self.closed, "good": good, "ended": ended, **self.extra}


class Locks(gym.Env):
    """Three locks in a row, each with one right key of three. A wrong key ends the episode, and only
    the last lock pays, so the first ones can only be learnt through values or returns."""

    KEYS = (2, 0, 1)

    def __init__(self, prize=1.0):
        self.observation_space, self.action_space, self.prize = spaces.Discrete(4), spaces.Discrete(3), prize

    def reset(self, *, seed=None, options=None):
        self.opened = 0
        return 0, {}

    def step(self, action):
        right = action == self.KEYS[self.opened]
        self.opened += right
        won = self.opened == 3
        return self.opened, float(self.prize) if won else 0.0, won or not right, False, {}


def good_door(obs, info):
    return info["good"] if info["good"] < 4 else None


def open_doors(obs, info):
    return {0, 1, 2, 3} - {info["closed"]}
