"""Turns an observation of any space into the one array that a network takes."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from kbrl_cli.errors import UserError, unknown

# The smallest image that the DQN paper's convolutions fit. Anything smaller is a grid of numbers.
MIN_IMAGE_SIDE = 36
MAX_INPUTS = 100_000


class _Part(NamedTuple):
    """A leaf of a Dict or Tuple space, and the keys that lead to it."""

    path: tuple[str | int, ...]
    space: spaces.Space

    @property
    def name(self) -> str:
        return "obs" + "".join(f'["{key}"]' if isinstance(key, str) else f"[{key}]" for key in self.path)

    def pick(self, obs: Any) -> Any:
        for key in self.path:
            obs = obs[key]
        return obs


class Encoder:
    """Flattens in Gymnasium's order and appends the rules' memory; an image becomes channel-first.

    `frame_stack` says that an image's channels are consecutive frames (see `is_frame_stack`).
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        obs_keys: Sequence[str] = (),
        memory_size: int = 0,
        frame_stack: bool = False,
    ) -> None:
        self.frame_stack, self.memory_size = frame_stack, memory_size
        parts = _select(observation_space, obs_keys)
        self.notices = [
            f"{part.name} is text, so the network does not see it" for part in parts if _is_text(part.space)
        ]
        parts = [part for part in parts if not _is_text(part.space)]
        if not parts:
            raise UserError("the observation has only text: turn it into numbers with --env-wrapper")
        self._image = next((part for part in parts if is_image(part.space)), None)
        self.space = self._plan_image(self._image, parts) if self._image else self._plan_flat(parts)
        self._is_vector = (
            isinstance(observation_space, spaces.Box)
            and observation_space.shape == self.space.shape
            and self._image is None
        )

    @property
    def is_image(self) -> bool:
        return self._image is not None

    def encode(self, obs: Any, memory: np.ndarray | None = None) -> np.ndarray:
        if self._is_vector:
            return np.asarray(obs, np.float32)
        if self._image is not None:
            return self._channels_first(np.asarray(self._image.pick(obs), np.uint8))
        out = np.zeros(self._size, np.float32)
        for part, at, first, end in self._one_hots:
            value = part.pick(obs)
            if not first <= value < end:
                raise UserError(f"{part.name} is {value}, which is outside its space {part.space}")
            out[at + int(value) - first] = 1.0
        for part, span in self._arrays:
            out[span] = np.asarray(part.pick(obs)).ravel()
        for part, span in self._others:
            out[span] = np.asarray(spaces.flatten(part.space, part.pick(obs)))
        if self.memory_size:
            assert memory is not None, "these rules have memory, which the network must be given"
            out[-self.memory_size :] = memory
        return out

    def _plan_flat(self, parts: list[_Part]) -> spaces.Box:
        for part in parts:
            if not part.space.is_np_flattenable:
                raise UserError(
                    f"{part.name} is a {type(part.space).__name__} space, which has no fixed size: "
                    "leave it out with --obs-keys, or convert it with --env-wrapper"
                )
        sizes = [spaces.flatdim(part.space) for part in parts]
        self._size = sum(sizes) + self.memory_size
        if self._size > MAX_INPUTS:
            raise UserError(
                f"the observation makes {self._size:,} inputs, and the limit is {MAX_INPUTS:,}: "
                "shrink it with --obs-keys or --env-wrapper"
            )
        self._one_hots: list[tuple[_Part, int, int, int]] = []
        self._arrays: list[tuple[_Part, slice]] = []
        self._others: list[tuple[_Part, slice]] = []
        low, high = np.full(self._size, -np.inf), np.full(self._size, np.inf)
        at = 0
        for part, size in zip(parts, sizes, strict=True):
            span = slice(at, at + size)
            # The two common spaces skip Gymnasium's dispatch, which costs more than a GridWorld step.
            if isinstance(part.space, spaces.Discrete):
                self._one_hots.append((part, at, int(part.space.start), int(part.space.start) + size))
            else:
                (self._arrays if isinstance(part.space, spaces.Box) else self._others).append((part, span))
            flat = spaces.flatten_space(part.space)
            assert isinstance(flat, spaces.Box)
            low[span], high[span] = flat.low, flat.high
            at += size
        # A float64 bound past float32's range means "unbounded", which is what it overflows to.
        with np.errstate(over="ignore"):
            return spaces.Box(low.astype(np.float32), high.astype(np.float32))

    def _plan_image(self, image: _Part, parts: list[_Part]) -> spaces.Box:
        if len(parts) > 1:
            raise UserError(
                f"{image.name} is an image, and a network takes either one image or numbers: "
                "choose with --obs-keys, or convert the observation with --env-wrapper"
            )
        if self.memory_size:
            raise UserError(
                "these rules have memory (prev, did, once or within), which cannot be added to an image: "
                "use numbers as the observation (on Atari, --obs ram or --obs objects)"
            )
        assert image.space.shape is not None
        return spaces.Box(0, 255, self._channels_first(np.empty(image.space.shape, np.uint8)).shape, np.uint8)

    @staticmethod
    def _channels_first(image: np.ndarray) -> np.ndarray:
        if image.ndim == 2:
            return image[None]
        return image if image.shape[0] <= image.shape[2] else np.ascontiguousarray(image.transpose(2, 0, 1))


def is_frame_stack(env: gym.Env) -> bool:
    """Whether each observation is the last one with its oldest channel dropped and a new one added."""
    from kbrl_cli.envs.atari_views import Pixels

    # Any other wrapper might change the frames.
    while isinstance(env, gym.wrappers.TimeLimit):
        env = env.env
    return isinstance(getattr(env, "view", None), Pixels)


def _select(space: spaces.Space, keys: Sequence[str]) -> list[_Part]:
    parts = list(_leaves(space, ()))
    if not keys:
        return parts
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        raise UserError(f"--obs-keys needs a Dict or Tuple observation, and this is a {type(space).__name__}")
    known = {str(part.path[0]) for part in parts}
    for key in keys:
        if key not in known:
            raise unknown("observation key", key, known)
    return [part for part in parts if str(part.path[0]) in keys]


def _leaves(space: spaces.Space, path: tuple[str | int, ...]) -> Iterator[_Part]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, child in children:
            yield from _leaves(child, (*path, key))
    else:
        yield _Part(path, space)


def _is_text(space: spaces.Space) -> bool:
    # By dtype, to include other libraries' spaces such as MiniGrid's mission.
    return space.dtype is not None and space.dtype.kind in "US"


def is_image(space: spaces.Space) -> bool:
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8 or len(space.shape) not in (2, 3):
        return False
    shape = space.shape
    sides = shape if len(shape) == 2 else shape[1:] if shape[0] <= shape[2] else shape[:2]
    return min(sides) >= MIN_IMAGE_SIDE and bool((space.high == 255).all())
