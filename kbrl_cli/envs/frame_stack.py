"""Stacks observations as SB3's VecFrameStack does. Run folders name this module and its class."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from kbrl_cli.envs.images import is_byte_image


class FrameStack(gym.wrappers.TransformObservation):
    """The last `n_stack` observations, oldest first, with zeros before an episode's start.

    Arrays are joined along their last axis, and images along their channels.
    """

    def __init__(self, env: gym.Env, n_stack: int) -> None:
        stacked = gym.wrappers.FrameStackObservation(env, n_stack, padding_type="zero")
        one, space = env.observation_space, stacked.observation_space
        join = _joiner(one)
        if isinstance(space, spaces.Box):
            low, high = np.minimum(join(space.low), 0), np.maximum(join(space.high), 0)
            space = spaces.Box(low, high, dtype=low.dtype.type)
        super().__init__(stacked, join, space)


def _joiner(space: gym.Space) -> Callable[[Any], Any]:
    if (
        not isinstance(space, spaces.Box)
        or not space.shape
        or (is_byte_image(space) and len(space.shape) == 2)
    ):
        return lambda frames: frames
    channels_first = is_byte_image(space) and space.shape[0] <= space.shape[2]
    return partial(np.concatenate, axis=0 if channels_first else -1)
