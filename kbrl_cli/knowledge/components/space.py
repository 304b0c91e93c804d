"""Any action space as an ordered list of components, each with the values that a learner chooses among."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import spaces

from kbrl_cli.errors import UserError

LEVELS_OF_ONE, LEVELS_OF_SEVERAL = 11, 5
"""The default for each component of a Box, by how many such components the action has."""
WHOLE_UP_TO = 32
"""By default, a Box of integers with at most this many values keeps them all."""
MOST_COMPONENTS = 256
MOST_VALUES = 4096
_MOST_HALVINGS = 16
_HUGE = np.float64(1e18)  # a bound of this size stands for none

Levels = int | tuple[float, ...] | None
Path = tuple[str | int, ...]
Number = Any
"""A Python integer, or a NumPy float of the space's own precision."""


@dataclass(frozen=True)
class Component:
    """One number of an action. An *index* is a position in `values`, which rise."""

    path: Path
    values: tuple[Number, ...]
    low: Number
    high: Number
    dtype: str
    in_box: bool
    """If so it is a quantity, and the environment also takes what lies between `values`."""

    @property
    def name(self) -> str:
        """As a rule file writes it, such as `act["order"][2]`."""
        return name_of(self.path)

    @cached_property
    def is_float(self) -> bool:
        return np.dtype(self.dtype).kind == "f"

    @cached_property
    def has_gaps(self) -> bool:
        """Whether the environment takes values that are not among `values`."""
        return bool(self.low < self.high) if self.is_float else len(self.values) <= self.high - self.low

    def cast(self, value: Number) -> Number:
        """The nearest value that the environment takes."""
        value = min(max(value, self.low), self.high)
        return type(self.low)(value) if self.is_float else math.floor(value + 0.5)

    def checked(self, value: object) -> Number:
        """`value` clipped to a Box. Anything else that the environment does not take is an error."""
        if not isinstance(value, int | float) or math.isnan(value):
            raise UserError(f"{self.name} is {value!r}, where a number is needed")
        if (cast := self.cast(value)) != value and not self.in_box:
            raise UserError(f"{self.name} is {value}, and not one of {self.low} to {self.high}")
        return cast

    def nearest(self, value: float) -> int:
        """The index of the nearest of `values`."""
        return bisect_left(self._midpoints, float(value))

    @cached_property
    def _midpoints(self) -> list[float]:
        return [(float(below) + float(above)) / 2 for below, above in pairwise(self.values)]


def plain(value: Number) -> float:
    """As JSON can hold it, with the shortest digits of a float32: 0.7, not 0.699999988."""
    return value if isinstance(value, int) else float(str(value))


def name_of(path: Path) -> str:
    return "act" + "".join(f'["{key}"]' if isinstance(key, str) else f"[{key}]" for key in path)


@dataclass(frozen=True)
class _Block:
    """A Discrete, MultiDiscrete, MultiBinary or Box, whose components start at `start`."""

    start: int
    shape: tuple[int, ...]
    dtype: str
    is_discrete: bool


@dataclass(frozen=True)
class _Parts:
    parts: tuple[tuple[str | int, _Block | _Parts], ...]
    is_dict: bool


@dataclass(frozen=True)
class ActionSpace:
    """Hashable, unlike Gymnasium's spaces. Components are in the order of `gymnasium.spaces.flatten`.

    An *action* is what `env.step` takes. Its *values* are its numbers in order, in the environment's units.
    """

    components: tuple[Component, ...]
    tree: _Block | _Parts

    @staticmethod
    def of(space: spaces.Space, levels: Levels = None) -> ActionSpace:
        """`levels` is how many values each component of a Box has, or the values themselves."""
        count = len(levels) if isinstance(levels, tuple) else levels
        if count is not None and not 2 <= count <= MOST_VALUES:
            raise UserError(f"a Box needs 2 to {MOST_VALUES:,} levels, not {count}")
        if isinstance(levels, tuple) and not all(map(math.isfinite, levels)):
            raise UserError(f"levels must be finite numbers, not {levels}")
        components: list[Component] = []
        default = LEVELS_OF_ONE if _box_size(space) == 1 else LEVELS_OF_SEVERAL
        tree = _describe(space, (), levels, default, components)
        if not components:
            raise UserError(f"the action space {space} has no components")
        return ActionSpace(tuple(components), tree)

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        return tuple(len(component.values) for component in self.components)

    @cached_property
    def levels(self) -> tuple[tuple[Number, ...], ...]:
        return tuple(component.values for component in self.components)

    @cached_property
    def domains(self) -> tuple[tuple[int, ...], ...]:
        """Each component's indices."""
        return tuple(tuple(range(size)) for size in self.sizes)

    @cached_property
    def rest(self) -> tuple[Number, ...]:
        """The values nearest to zero."""
        return tuple(component.cast(0) for component in self.components)

    @cached_property
    def has_gaps(self) -> bool:
        return any(component.has_gaps for component in self.components)

    def __hash__(self) -> int:
        return hash(self.sizes)  # caches ask at every step

    def __len__(self) -> int:
        return len(self.components)

    def action(self, indices: Sequence[int]) -> Any:
        """The action with the value at each component's index."""
        return self.pack([each.values[index] for each, index in zip(self.components, indices, strict=True)])

    def indices(self, action: Any) -> tuple[int, ...]:
        """Each component's nearest index."""
        return tuple(map(Component.nearest, self.components, self.values(action), strict=True))

    def pack(self, values: Sequence[Number]) -> Any:
        """The action that has these values."""
        return _pack(self.tree, values)

    def text(self, values: Sequence[Number]) -> str:
        """Such as `[0.4, -1]` or `{order: [1, 2], price: 3}`."""
        return _text(self.tree, values)

    def values(self, action: Any) -> list[Number]:
        """The values of `action`, each `checked`."""
        return list(map(Component.checked, self.components, self.numbers(action), strict=True))

    def numbers(self, action: Any) -> list[Any]:
        """What `action` holds for each component, unchecked: None for a part that is None or left out."""
        return list(_unpack(self.tree, action, ()))


def _box_size(space: spaces.Space) -> int:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return sum(map(_box_size, space.values() if isinstance(space, spaces.Dict) else space))
    return math.prod(space.shape) if isinstance(space, spaces.Box) else 0


def _describe(
    space: spaces.Space, path: Path, levels: Levels, default: int, found: list[Component]
) -> _Block | _Parts:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        items = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        parts = tuple((key, _describe(part, (*path, key), levels, default, found)) for key, part in items)
        return _Parts(parts, isinstance(space, spaces.Dict))
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
        below, above = space.bounded_below & (low > -_HUGE), space.bounded_above & (high < _HUGE)
        if isinstance(levels, tuple):
            low, high = (np.where(below, low, min(levels)), np.where(above, high, max(levels)))
            low, high = low.astype(space.dtype), high.astype(space.dtype)
        elif not (below & above).all():
            raise UserError(
                f"the action space {space} is unbounded, so it cannot be cut into levels: "
                "list the values to choose among, as in `--levels -1,0,1`, or give it finite bounds"
            )
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        low = np.asarray(space.start, np.int64)
        high = low + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape, int), np.ones(space.shape, int)
    else:
        raise UserError(
            f"the action space {space} is not supported: use Discrete, MultiDiscrete, MultiBinary, Box, "
            "or a Dict or Tuple of them"
        )
    if len(found) + low.size > MOST_COMPONENTS:
        raise UserError(
            f"the action has at least {len(found) + low.size:,} components: the limit is {MOST_COMPONENTS}"
        )
    block = _Block(len(found), low.shape, str(space.dtype), isinstance(space, spaces.Discrete))
    for at in np.ndindex(low.shape):
        if in_box := isinstance(space, spaces.Box):
            values = _levels(low[at], high[at], levels, default)
        elif (size := int(high[at]) - int(low[at]) + 1) > MOST_VALUES and (path or not block.is_discrete):
            raise UserError(f"a component of the action has {size:,} values: the limit is {MOST_VALUES:,}")
        else:
            values = tuple(range(int(low[at]), int(high[at]) + 1))
        if not values:
            raise UserError(f"no level is a value of {name_of((*path, *at))}, from {low[at]} to {high[at]}")
        bounds = (bound if bound.dtype.kind == "f" else int(bound) for bound in (low[at], high[at]))
        found.append(Component((*path, *at), values, next(bounds), next(bounds), block.dtype, in_box))
    return block


def _levels(low: Any, high: Any, levels: Levels, default: int) -> tuple[Number, ...]:
    """Evenly spaced from `low` to `high`. Zero, which mostly means doing nothing, replaces its nearest."""
    is_float = low.dtype.kind == "f"
    if isinstance(levels, tuple):
        given = set(map(type(low), levels)) if is_float else {int(each) for each in levels if each % 1 == 0}
        return tuple(sorted(each for each in given if low <= each <= high))
    if not is_float and int(high) - int(low) < (levels or WHOLE_UP_TO):
        return tuple(range(int(low), int(high) + 1))
    steps = (levels or default) - 1
    # From the bounds as they were written, so that 0.3 is the float that a rule's `0.3` is.
    first, last = (float(str(bound)) for bound in (low, high))
    inner = [float(f"{(first * (steps - at) + last * at) / steps:.15g}") for at in range(1, steps)]
    if inner and low < 0 < high:
        inner[int(np.abs(inner).argmin())] = 0.0
    if levels is None and low == 0 and inner:
        # The bound of a quantity is often loose, so the first step is halved for as long as it is 2 or more.
        inner += [inner[0] / 2**times for times in range(1, _MOST_HALVINGS + 1) if inner[0] >= 2 * 2**times]
    values = {low, high, *map(type(low), inner)} if is_float else {int(low), int(high), *map(round, inner)}
    return tuple(sorted(values))


def _pack(tree: _Block | _Parts, values: Sequence[Number]) -> Any:
    if isinstance(tree, _Parts):
        parts = {key: _pack(part, values) for key, part in tree.parts}
        return parts if tree.is_dict else tuple(parts.values())
    if tree.is_discrete:
        return int(values[tree.start])
    return np.array(values[tree.start : tree.start + math.prod(tree.shape)], tree.dtype).reshape(tree.shape)


def _text(tree: _Block | _Parts, values: Sequence[Number]) -> str:
    if isinstance(tree, _Parts):
        parts = ", ".join(f"{key}: " * tree.is_dict + _text(part, values) for key, part in tree.parts)
        return f"{{{parts}}}" if tree.is_dict else f"({parts})"
    numbers = ", ".join(f"{each:.6g}" for each in values[tree.start : tree.start + math.prod(tree.shape)])
    return f"[{numbers}]" if tree.shape else numbers


def _unpack(tree: _Block | _Parts, action: Any, path: Path) -> Iterator[Any]:
    name = name_of(path) if path else "the action"
    if isinstance(tree, _Block):
        size = math.prod(tree.shape)
        array = np.asarray([None] * size if action is None else action, dtype=object)
        if array.size != size or (array.ndim > 1 and array.squeeze().shape != _squeezed(tree.shape)):
            raise UserError(f"{name} has shape {array.shape}, where the space has {tree.shape}")
        yield from (item.item() if isinstance(item, np.generic) else item for item in array.flat)
        return
    keys = [key for key, _ in tree.parts]
    if action is None:
        action = {}
    elif not tree.is_dict and isinstance(action, tuple | list | np.ndarray) and len(action) == len(keys):
        action = dict(enumerate(action))
    elif not (tree.is_dict and isinstance(action, dict) and action.keys() <= set(keys)):
        wanted = f"a dictionary with the keys {keys}" if tree.is_dict else f"a tuple of {len(keys)} parts"
        raise UserError(f"{name} must be {wanted}")
    for key, part in tree.parts:
        yield from _unpack(part, action.get(key), (*path, key))


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)
