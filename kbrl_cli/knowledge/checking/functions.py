"""The language's functions of numbers, as generated code calls them. A float32 stays one, as in NumPy."""

import builtins
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kbrl_cli.knowledge.checking.runtime import Number, UndefinedError, finite, not_a_number, whole

_NARROW = (np.float32, np.float16)


def sqrt(value: Number) -> Number:
    if value < 0:
        raise UndefinedError(f"the square root of a negative number, {value:g}")
    return np.sqrt(value) if type(value) in _NARROW else math.sqrt(value)


def sin(value: Number) -> Number:
    return np.sin(finite(value)) if type(value) in _NARROW else math.sin(value)


def cos(value: Number) -> Number:
    return np.cos(finite(value)) if type(value) in _NARROW else math.cos(value)


def exp(value: Number) -> Number:
    return np.exp(value) if type(value) in _NARROW else math.exp(value)


def log(value: Number) -> Number:
    if value <= 0:
        raise UndefinedError(f"the logarithm of {value:g}, which is not above 0")
    return np.log(value) if type(value) in _NARROW else math.log(value)


def atan2(y: Number, x: Number) -> Number:
    function: Any = np.arctan2 if type(y) in _NARROW or type(x) in _NARROW else math.atan2
    return function(y + 0, x + 0)


def sign(value: Number) -> int:
    return 1 if value > 0 else -1 if value < 0 else 0 if value == 0 else not_a_number()


def clip(value: Number, low: Number, high: Number) -> Number:
    if low <= value <= high:
        return value
    if low > high:
        raise UndefinedError(f"the lower limit, {low:g}, is above the upper, {high:g}")
    return low if value < low <= high else high if value > high >= low else not_a_number()


def floor(value: Number) -> int:
    return math.floor(finite(value))


def ceil(value: Number) -> int:
    return math.ceil(finite(value))


def round(value: Number, digits: Number | None = None) -> Number:
    if digits is None:
        return builtins.round(finite(value))
    return builtins.round(finite(value), max(-30, min(whole(digits), 30)))  # type: ignore[return-value]


def best(choose: Callable[..., int], values: tuple[Number | None, ...], results: tuple[Any, ...]) -> Any:
    """The result beside the first value that `min` or `max` chooses. A filter leaves None for the rest."""
    if not (places := [at for at, value in enumerate(values) if value is not None]):
        raise UndefinedError("its `if` leaves nothing to choose from: guard it with `any(...)`")
    return results[choose(places, key=values.__getitem__)]


NAMESPACE: dict[str, Any] = {
    each.__name__: each
    for each in (
        abs,
        min,
        max,
        sqrt,
        sin,
        cos,
        exp,
        log,
        atan2,
        sign,
        clip,
        floor,
        ceil,
        round,
        best,
        math.log1p,
    )
} | {"inf": math.inf}
