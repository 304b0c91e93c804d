"""One-step tasks whose best action is known, and quick to learn."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Guess(gym.Env):
    """The right action is 2 where x > 0.5, else 1 where y > x, else 0. Forbidden steps are counted."""

    observation_space = spaces.Box(-1, 1, (3,))
    action_space = spaces.Discrete(3)
    forbidden = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.draw(), {}

    def draw(self):
        self.obs = self.np_random.uniform(-1, 1, 3).astype(np.float32)
        return self.obs

    def reward(self, action, x, y, z):
        Guess.forbidden += action == 0 and z > 0.8
        return action == (2 if x > 0.5 else int(y > x))

    def step(self, action):
        reward, self.steps = float(self.reward(action, *self.obs)), self.steps + 1
        return self.draw(), reward, self.steps == 10, False, {}


class Dials(Guess):
    """The first dial should follow x, and the second y."""

    def __init__(self, size=3):
        self.action_space = spaces.MultiDiscrete([size, size])

    def reward(self, action, x, y, z):
        return int(action[0] == 2 * (x > 0)) + int(action[1] == (y > 0))
