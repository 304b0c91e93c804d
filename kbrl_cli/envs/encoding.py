"""Turns an observation of any space into the one array that a network takes."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, cast

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from kbrl_cli.envs.conversion import conversion_of
from kbrl_cli.envs.images import ImageReader, ImageWithNumbers, is_byte_image, is_image
from kbrl_cli.errors import UserError, unknown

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
    """Flattens in Gymnasium's order, and appends the rules' memory and room for an action's choices.

    An image becomes channel-first, and any numbers go beneath it (see `ImageWithNumbers`). `frame_stack`
    says that an image's channels are consecutive frames (see `is_frame_stack`).
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        obs_keys: Sequence[str] = (),
        memory_size: int = 0,
        frame_stack: bool = False,
        flat_images: bool = False,
        choice_size: int = 0,
    ) -> None:
        self._recipe = observation_space, obs_keys, memory_size, frame_stack, flat_images
        self.frame_stack, self.memory_size, self.choice_size = frame_stack, memory_size, choice_size
        self._joined = observation_space if isinstance(observation_space, ImageWithNumbers) else None
        parts = _select(observation_space if self._joined is None else self._joined.parts, obs_keys)
        self.notices = [
            f"{part.name} is text, so the network does not see it" for part in parts if _is_text(part.space)
        ]
        self.parts = parts = [part for part in parts if not _is_text(part.space)]
        if not parts:
            raise UserError("the observation has only text: turn it into numbers with --env-wrapper")
        test = is_byte_image if flat_images and self._joined is None else is_image
        self.images = [
            (part, ImageReader(cast(spaces.Box, part.space))) for part in parts if test(part.space)
        ]
        self.space = self._plan_flat([part for part in parts if not test(part.space)])
        self._is_vector = (
            isinstance(observation_space, spaces.Box)
            and observation_space.shape == self.space.shape
            and not self.images
        )
        if self.images:
            self.space = (
                ImageWithNumbers(self._plan_image(), self.space) if self._size else self._plan_image()
            )

    @staticmethod
    def of(env: gym.Env, obs_keys: Sequence[str] = (), memory_size: int = 0) -> Encoder:
        flat_images = conversion_of(env).flat_images
        return Encoder(env.observation_space, obs_keys, memory_size, is_frame_stack(env), flat_images)

    def with_room_for(self, choice_size: int) -> Encoder:
        """An encoder whose last `choice_size` numbers are 0, for `with_choices` to fill."""
        return self if choice_size == self.choice_size else Encoder(*self._recipe, choice_size)

    @property
    def is_image(self) -> bool:
        return bool(self.images)

    @property
    def is_one_hot(self) -> bool:
        """Whether a Discrete observation is all that there is."""
        return not self.images and [end - first for *_, first, end in self._one_hots] == [self._size]

    def encode(self, obs: Any, memory: np.ndarray | None = None) -> np.ndarray:
        if self._is_vector:
            return np.asarray(obs, np.float32)
        if not self.images:
            return self._numbers(obs, memory)
        if self._joined is not None:
            obs = self._joined.split(obs)
        images = [reader.read(part.pick(obs)) for part, reader in self.images]
        image = images[0] if len(images) == 1 else np.concatenate(images)
        space = self.space
        return space.join(image, self._numbers(obs, memory)) if isinstance(space, ImageWithNumbers) else image

    def with_choices(self, encoded: np.ndarray, choices: np.ndarray) -> np.ndarray:
        """A copy of `encoded` that ends in `choices`."""
        if isinstance(self.space, ImageWithNumbers):
            image, numbers = self.space.split(encoded).values()
            numbers[-self.choice_size :] = choices
            return self.space.join(image, numbers)
        return np.concatenate((encoded[: -self.choice_size], choices))

    def without_choices(self, encoded: np.ndarray) -> np.ndarray:
        """What an encoder with no room for choices makes of the same observation."""
        if not self.choice_size:
            return encoded
        if not isinstance(self.space, ImageWithNumbers):
            return encoded[: -self.choice_size]
        image, numbers = self.space.split(encoded).values()
        plain = self._plain.space
        return (
            plain.join(image, numbers[: -self.choice_size]) if isinstance(plain, ImageWithNumbers) else image
        )

    @cached_property
    def _plain(self) -> Encoder:
        return self.with_room_for(0)

    def _numbers(self, obs: Any, memory: np.ndarray | None) -> np.ndarray:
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
            out[self._memory_span] = memory
        return out

    def _plan_flat(self, parts: list[_Part]) -> spaces.Box:
        for part in parts:
            if not part.space.is_np_flattenable:
                raise UserError(
                    f"{part.name} is a {type(part.space).__name__} space, which has no fixed size: "
                    "leave it out with --obs-keys, or convert it with --env-wrapper"
                )
        sizes = [spaces.flatdim(part.space) for part in parts]
        self._memory_span = slice(sum(sizes), sum(sizes) + self.memory_size)
        self._size = self._memory_span.stop + self.choice_size
        if self._size > MAX_INPUTS:
            raise UserError(
                f"the observation makes {self._size:,} inputs, and the limit is {MAX_INPUTS:,}: "
                "shrink it with --obs-keys or --env-wrapper"
            )
        self._one_hots: list[tuple[_Part, int, int, int]] = []
        self._arrays: list[tuple[_Part, slice]] = []
        self._others: list[tuple[_Part, slice]] = []
        low, high = np.full(self._size, -np.inf), np.full(self._size, np.inf)
        low[self._memory_span.stop :], high[self._memory_span.stop :] = 0, 1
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

    def _plan_image(self) -> spaces.Box:
        (first, reader), *others = self.images
        space = reader.space
        for part, other in others:
            if (other.space.shape[1:], other.space.dtype) != (space.shape[1:], space.dtype):
                raise UserError(
                    f"{first.name} and {part.name} are images of different sizes or types: "
                    "choose with --obs-keys, or make them alike with --env-wrapper"
                )
        low, high = (
            np.concatenate([getattr(each.space, end) for _, each in self.images]) for end in ("low", "high")
        )
        return spaces.Box(low, high, dtype=low.dtype.type)


def is_frame_stack(env: gym.Env) -> bool:
    """Whether each observation is the last one with its oldest channel dropped and a new one added."""
    from kbrl_cli.envs.atari_views import Pixels

    # Any other wrapper might change the frames.
    while isinstance(env, gym.wrappers.TimeLimit):
        env = env.env
    return isinstance(getattr(env, "view", None), Pixels)


def _select(space: spaces.Space, keys: Sequence[str]) -> list[_Part]:
    parts = list(leaves(space))
    if not keys:
        return parts
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        raise UserError(f"--obs-keys needs a Dict or Tuple observation, and this is a {type(space).__name__}")
    known = {str(part.path[0]) for part in parts}
    for key in keys:
        if key not in known:
            raise unknown("observation key", key, known)
    return [part for part in parts if str(part.path[0]) in keys]


def leaves(space: spaces.Space, path: tuple[str | int, ...] = ()) -> Iterator[_Part]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, child in children:
            yield from leaves(child, (*path, key))
    else:
        yield _Part(path, space)


def _is_text(space: spaces.Space) -> bool:
    # By dtype, to include other libraries' spaces such as MiniGrid's mission.
    return space.dtype is not None and space.dtype.kind in "US"
