"""The same task in other units."""

import gymnasium as gym
import numpy as np


def in_units(env: gym.Env, scale: float, bounded: bool) -> gym.Env:
    """Inputs become scale · (x + 3), and rewards scale · r."""
    space = env.observation_space
    assert isinstance(space, gym.spaces.Box)
    low, high = (scale * (end + 3) for end in (space.low, space.high))
    shown = gym.spaces.Box(low, high) if bounded else gym.spaces.Box(-np.inf, np.inf, space.shape)
    env = gym.wrappers.TransformObservation(env, lambda obs: scale * (obs + 3), shown)
    return gym.wrappers.TransformReward(env, lambda reward: scale * float(reward))
