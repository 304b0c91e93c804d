"""Small environments and wrappers, each with one habit of those that people bring."""

import os
import random
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Shift(gym.Env):
    """Twelve steps that pay 1 each. The observation is the time."""

    max_steps = 40
    observation_space, action_space = spaces.Box(-99, 99, (1,)), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        return self.observe(), 1.0, self.time >= 12, False, {}

    def observe(self):
        return np.float32([self.time])


class Tipped(gym.RewardWrapper):
    def __init__(self, env, tip=3):
        super().__init__(env)
        self.tip = tip

    def reward(self, reward):
        return reward + self.tip


class Twice(gym.Wrapper):
    """Repeats each action, and reports only the second reward."""

    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


class WarmUp(gym.Wrapper):
    def reset(self, **options):
        self.env.reset(**options)
        obs, *_, info = self.env.step(0)
        return obs, info


class Thirds(gym.Wrapper):
    """Ends an episode every four steps, and resets the environment only when that has ended."""

    over = True

    def reset(self, **options):
        if self.over:
            self.obs, _ = self.env.reset(**options)
        return self.obs, {}

    def step(self, action):
        self.obs, reward, self.over, truncated, info = self.env.step(action)
        return self.obs, reward, self.obs[0] % 4 == 0, truncated, info


class ResetsAtOnce(gym.Wrapper):
    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        return self.env.reset()[0] if terminated else obs, reward, terminated, truncated, info


class Halved(gym.ObservationWrapper):
    def observation(self, obs):
        obs /= 2
        return obs


class Centred(gym.ObservationWrapper):
    total = count = 0

    def observation(self, obs):
        self.total, self.count = self.total + obs, self.count + 1
        return obs - self.total / self.count


class Noisy(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.noise = np.random.default_rng(7)

    def observation(self, obs):
        return obs + self.noise.random(1, np.float32)


CITY = {"time": 0, "users": 0}


class Traffic(Shift):
    """Its clock belongs to the process."""

    time = property(lambda self: CITY["time"], lambda self, value: CITY.update(time=value))


class BlindTraffic(Traffic):
    def observe(self):
        return np.zeros(1, np.float32)


class RandomTraffic(Traffic):
    def observe(self):
        return np.float32([random.random()])


class Licensed(Shift):
    def __init__(self):
        assert not CITY["users"], "one licence a process"
        CITY["users"] += 1

    def close(self):
        CITY["users"] -= 1


class Junction(Traffic):
    """A shared simulator in which the legal moves change with the time. Illegal ones go in a file."""

    reward_threshold = 11

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def action_masks(self):
        return np.arange(3) != self.time % 3

    def step(self, action):
        if not self.action_masks()[action]:
            Path("illegal").touch()
        return *super().step(action)[:4], {"lock": threading.Lock(), "process": os.getpid()}

    def render(self):
        return np.full((2, 2, 3), self.time, np.uint8)


class Fragile(Shift):
    """Action 0 raises, action 1 crashes the process, and action 2 hangs."""

    def step(self, action):
        if action == 0:
            raise KeyError("no such road")
        if action == 1:
            os._exit(7)
        print(os.getpid(), flush=True)
        time.sleep(600)


class Careless(Shift):
    """Draws its observations from a generator that reset does not seed."""

    def __init__(self, source="global"):
        generators = {"fresh": np.random.default_rng(), "fixed": np.random.default_rng(1)}
        self.generator = generators.get(source, np.random)

    def observe(self):
        return np.float32([self.generator.random()])


class School(Shift):
    """Each episode pays more than the one before and, if it `shows`, looks different too."""

    def __init__(self, shows=False):
        self.level, self.shows = 0, shows

    def reset(self, **options):
        self.level += 1
        return super().reset(**options)

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.level, *rest

    def observe(self):
        return np.float32([self.np_random.random() + self.level * self.shows])


AT_IMPORT = np.random.random()


class Generated(Shift):
    """Its constructor draws the task."""

    def __init__(self, source):
        self.layout = {
            "numpy": np.random.random,
            "python": random.random,
            "fresh": lambda: np.random.default_rng().random(),
            "own": lambda: self.np_random.random(),
            "import": lambda: AT_IMPORT,
            "system": random.SystemRandom().random,
        }[source]()

    def observe(self):
        return np.float32([self.layout])


class Board(Shift):
    """The legal moves are in the observation."""

    observation_space = spaces.Dict({"time": Shift.observation_space, "action_mask": spaces.MultiBinary(3)})

    def observe(self):
        return {"time": np.float32([self.time]), "action_mask": np.int8(np.arange(3) != self.time % 3)}


class Mirrored(gym.ActionWrapper):
    def action(self, action):
        return 2 - action


class Fewer(gym.Wrapper):
    action_space = spaces.Discrete(2)


class Ledger(Shift):
    """Accepts only the very values that the tests give it."""

    def __init__(self, window, fees, cap):
        assert (window, fees, cap) == ((2, (3,)), {1: [0.5]}, np.inf)


class Stock(Shift):
    observation_space = spaces.Box(0, np.inf, (2,), np.int64)

    def observe(self):
        return np.int64([self.time, 1])


def hill():
    return gym.make("MountainCar-v0")


def normalised():
    return gym.wrappers.NormalizeReward(Shift())


class Slow(gym.Env):
    """A random walk of random length, whose steps take a while. It notes the processes that step it."""

    max_steps = 20
    observation_space = spaces.Box(-99, 99, (2,))

    def __init__(self, components=False, handle=False):
        self.action_space = spaces.MultiDiscrete([7] * 4) if components else spaces.Discrete(3)
        self.info = {"lock": threading.Lock()} if handle else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.normal(size=2).astype(np.float32)
        return self.place, self.info

    def step(self, action):
        time.sleep(0.0011)
        Path(f"stepped-{os.getpid()}").touch()
        self.place = self.place + np.float32([np.mean(action) - 1, self.np_random.normal()])
        return self.place, -abs(self.place[0]), self.np_random.random() < 0.2, False, self.info


class Slowed(gym.Wrapper):
    def step(self, action):
        time.sleep(0.0011)
        return self.env.step(action)
