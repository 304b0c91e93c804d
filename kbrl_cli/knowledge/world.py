"""What the rule language knows of an environment."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gymnasium import spaces


@dataclass(frozen=True)
class Array:
    """A number, whose shape is (), or a block of them."""

    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Record:
    """The parts of a Dict or a Tuple, by key or position."""

    parts: tuple[tuple[str | int, "Layout"], ...]


Layout = Array | Record | None
"""How an observation is laid out. None stands for a part that holds no numbers, such as text."""

RAM = Array((128,), "uint8")


@dataclass(frozen=True)
class RawObservation:
    """The unwrapped environment's observation."""

    layout: Layout = None
    has_space: bool = False
    """If not, as where the environment's code is absent, the layout is unknown."""
    may_differ: bool = False
    """Whether wrappers may make the observation something else."""
    source: Callable[[Any], Any] | None = None
    """Gives, for an environment, what holds it as `observation`; None if it is the observation itself."""


@dataclass(frozen=True)
class World:
    """Hashable, unlike Gymnasium's spaces, so that compiled rule files can be cached by it."""

    name: str
    observation: Layout
    actions: range
    vocabulary: tuple[str, str] | None = None
    """The name and text of the rule file that is loaded before the user's."""
    has_ram: bool = False
    reserved_counts: frozenset[str] = frozenset()
    raw: RawObservation = RawObservation()


def layout_of(space: spaces.Space) -> Layout:
    if isinstance(space, spaces.Dict):
        return Record(tuple((key, layout_of(part)) for key, part in space.spaces.items()))
    if isinstance(space, spaces.Tuple):
        return Record(tuple(enumerate(map(layout_of, space.spaces))))
    if isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return Array(tuple(map(int, space.shape or ())), str(space.dtype))
    return None
