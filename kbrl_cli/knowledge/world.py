"""What the rule language knows of an environment."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from kbrl_cli.knowledge.components.space import ActionSpace


@dataclass(frozen=True)
class Array:
    """A number, whose shape is (), or a block of them."""

    shape: tuple[int, ...]
    dtype: str
    binary: bool = False
    """Whether every value is 0 or 1."""


@dataclass(frozen=True)
class Record:
    """The parts of a Dict or a Tuple, by key or position."""

    parts: tuple[tuple[str | int, Layout], ...]


Layout = Array | Record | None
"""How an observation is laid out. None stands for a part that holds no numbers, such as a graph."""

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
    """The ids of a Discrete space. Empty if the action has `components`."""
    vocabulary: tuple[str, str] | None = None
    """The name and text of the rule file that is loaded before the user's."""
    has_ram: bool = False
    reserved_counts: frozenset[str] = frozenset()
    raw: RawObservation = RawObservation()
    components: ActionSpace | None = None
    """The action space, unless it is Discrete."""


def actions_of(space: spaces.Space) -> tuple[range, ActionSpace | None]:
    """`World.actions` and `World.components`."""
    if isinstance(space, spaces.Discrete):
        return range(int(space.start), int(space.start + space.n)), None
    return range(0), ActionSpace.of(space)


def layout_of(space: spaces.Space) -> Layout:
    if isinstance(space, spaces.Dict):
        return Record(tuple((key, layout_of(part)) for key, part in space.spaces.items()))
    if isinstance(space, spaces.Tuple):
        return Record(tuple(enumerate(map(layout_of, space.spaces))))
    if isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return Array(tuple(map(int, space.shape or ())), str(space.dtype), _is_binary(space))
    if space.dtype is not None and space.dtype.kind in "US":
        return Array((), "str")
    return None


def _is_binary(space: spaces.Space) -> bool:
    if isinstance(space, spaces.Box):
        return space.dtype.kind != "f" and bool((space.low >= 0).all() and (space.high <= 1).all())
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        stop = space.start + (space.n if isinstance(space, spaces.Discrete) else space.nvec)
        return bool(np.all(space.start >= 0) and np.all(stop <= 2))
    return True
