"""Small environments for the tests of actions with components and of images. They count for themselves."""

from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def note(name):
    with Path(name).open("a") as file:
        file.write(".")


class Warehouse(gym.Env):
    """Orders of 0 to 5 of each product, which earn their prices. The first observation is the room."""

    max_steps = 5

    def __init__(self, products=10):
        self.action_space = spaces.MultiDiscrete([6] * products)
        self.observation_space = spaces.Box(-1, 3 * products, (1 + products,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action):
        assert action in self.action_space
        if action.sum() > self.state[0]:
            note("overfilled")
        reward = float(action @ self.state[1:])
        return self._observe(), reward, False, False, {}

    def _observe(self):
        products = len(self.action_space)
        room, prices = self.np_random.integers(3 * products), self.np_random.uniform(-1, 1, products)
        self.state = np.array([room, *prices], np.float32)
        return self.state


SPACES = {
    "binary": spaces.MultiBinary((2, 2)),
    "offset": spaces.MultiDiscrete([3, 9, 4], start=[-1, 5, 0], dtype=np.int32),
    "box": spaces.Box(-2, 2, (1,)),
    "integers": spaces.Box(0, 4, (3,), np.int64),
    "nested": spaces.Dict(
        gear=spaces.Discrete(3, start=1), rest=spaces.Tuple([spaces.Box(0, 1, (2,)), spaces.MultiBinary(1)])
    ),
    "unbounded": spaces.Box(-np.inf, np.inf, (2,)),
    "text": spaces.Text(4),
    "huge": spaces.MultiBinary(10**6),
}


class Strict(gym.Env):
    """Fails on anything that is not in its action space."""

    max_steps = 7

    def __init__(self, kind):
        self.action_space, self.observation_space = SPACES[kind], spaces.Box(0, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(2, np.float32), {}

    def step(self, action):
        assert action in self.action_space, action
        return self.np_random.random(2, np.float32), 1.0, False, False, {}


class Masked(Strict):
    """Only one value of each component is legal, which pays."""

    def __init__(self, size):
        self.action_space, self.observation_space = spaces.MultiDiscrete([2, size, 3]), spaces.Box(0, 1, (2,))

    def action_masks(self):
        return np.concatenate([np.arange(n) == 1 for n in self.action_space.nvec])

    def step(self, action):
        if (action != 1).any():
            note("illegal")
        return super().step(action)


class Code(gym.Env):
    """Pays only if three dials sum to the number shown, so each choice depends on those before it."""

    def __init__(self):
        self.action_space, self.observation_space = spaces.MultiDiscrete([5, 5, 5]), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = int(self.np_random.integers(3))
        return self.shown, {}

    def step(self, action):
        return self.shown, float(action.sum() == 3 + 3 * self.shown), True, False, {}


IMAGES = {
    "stack": spaces.Box(0, 255, (2, 36, 36, 1), np.uint8),
    "float": spaces.Box(0, 1, (36, 36, 3)),
    "bytes": spaces.Box(0, 255, (36, 36, 1), np.uint8),
}


class Camera(gym.Env):
    """Pays for the action that says whether the image is bright and, if shown, whether a number is large."""

    def __init__(self, kind, number=False, dials=0):
        self.image, self.number = IMAGES[kind], number
        parts = spaces.Dict(view=self.image, speed=spaces.Box(-np.inf, np.inf, (1,)))
        self.observation_space = parts if number else self.image
        self.action_space = spaces.MultiDiscrete([4] * dials) if dials else spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bright, self.fast = self.np_random.integers(2, size=2) * [1, self.number]
        view = (self.image.high * self.bright).astype(self.image.dtype)
        speed = np.array([5000 + self.fast], np.float32)
        self.obs = {"view": view, "speed": speed} if self.number else view
        return self.obs, {}

    def step(self, action):
        return self.obs, float(np.ravel(action)[0] == 2 * self.bright + self.fast), True, False, {}
