"""What generated code calls, and how it carries a fault to the place where it matters.

Integers are Python's, which do not wrap. Floats stay the NumPy scalars that the environment gave, so
that they compare and round as in the user's own code: a float32 0.7 is `>= 0.7`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

Number = int | float | np.floating

_NARROW = (np.float32, np.float16)


@dataclass(slots=True)
class Episode:
    """What expressions read besides the state."""

    memory: dict[int, Any] = field(default_factory=dict)
    action: int | None = None
    reward: Number = 0.0
    terminated: bool = False
    truncated: bool = False


class FaultError(Exception):
    """A value that could not be computed was needed. Its arguments are the reason and the slot."""


class Fault:
    """Stands in for a value that could not be computed, and raises on any use.

    Each value is computed once, ahead of its uses. So that `x != 0 and ratio > 1` still guards
    `let ratio := 1 / x`, a failure counts only when something depends on it.
    """

    def __init__(self, error: Exception, slot: int) -> None:
        self.cause = error.args if isinstance(error, FaultError) else (reason(error), slot)

    def fail(self, *_: object) -> NoReturn:
        raise FaultError(*self.cause)

    __array_ufunc__ = None  # so that a NumPy scalar leaves its operators to us
    __bool__ = __index__ = __float__ = __abs__ = __neg__ = __getitem__ = __hash__ = __getattr__ = fail
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = fail
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = fail
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = fail


def reason(error: Exception) -> str:
    if isinstance(error, ZeroDivisionError):
        return "division by zero"
    if isinstance(error, OverflowError):
        return "a number is too large"
    if isinstance(error, UndefinedError):
        return str(error)
    return f"cannot compute this ({type(error).__name__}: {error})"


class UndefinedError(Exception):
    """A failure that is already in the author's terms."""


def not_a_number() -> NoReturn:
    raise UndefinedError("this is NaN (not a number)")


def raw_unknown() -> NoReturn:
    raise UndefinedError(
        "this reads the observation from beneath the wrappers, which is not known here: "
        "load the rules or the agent with the wrapped environment itself, and reset it after that"
    )


def finite(value: Number) -> Number:
    if not math.isfinite(value):
        raise UndefinedError(f"this is {value}, where a finite number is needed".replace("nan", "NaN"))
    return value


def as_input(value: Number) -> float:
    """A feature or a potential, which is stored as a float32."""
    if -3e38 < (number := float(value)) < 3e38:
        return number
    finite(number)
    raise OverflowError


def sqrt(value: Number) -> Number:
    if value < 0:
        raise UndefinedError(f"the square root of a negative number, {value:g}")
    return np.sqrt(value) if type(value) in _NARROW else math.sqrt(value)


def sin(value: Number) -> Number:
    return np.sin(finite(value)) if type(value) in _NARROW else math.sin(value)


def cos(value: Number) -> Number:
    return np.cos(finite(value)) if type(value) in _NARROW else math.cos(value)


def divisor(value: Number) -> Number:
    """NumPy would only warn of a division by zero."""
    if not value:
        raise ZeroDivisionError
    return value


def position(value: Number, size: int) -> int:
    """`value` as an index. A negative one is a fault, or `obs[x - 1]` would wrap round at the edge."""
    if not 0 <= value < size or value != int(value):
        raise UndefinedError(f"index {value} is not one of 0 to {size - 1}")
    return int(value)


def block(value: Any, shape: tuple[int, ...], dtype: str) -> np.ndarray | memoryview:
    """`value` as something to index. `dtype` is the space's. A memoryview gives Python's integers."""
    array = value if type(value) is np.ndarray else _as_array(value, dtype)
    if array.shape != shape:
        raise UndefinedError(
            f"the environment's space says shape {shape}, but the state has shape {array.shape}"
        )
    actual = array.dtype
    if actual.kind not in "iub":
        return array
    return (array if actual.isnative else array.astype(actual.newbyteorder())).data


def _as_array(value: Any, dtype: str) -> np.ndarray:
    """A list takes the space's precision if that changes no number, as after `obs.tolist()`."""
    array = np.asarray(value)
    if dtype in ("float32", "float16") and array.dtype == np.float64 and not hasattr(value, "dtype"):
        with np.errstate(over="ignore"):
            narrow = array.astype(dtype)
        return narrow if np.array_equal(narrow, array, equal_nan=True) else array
    return array


def entry(info: Any, *keys: Any) -> Any:
    """`info[key][key]...`. No space describes `info`, so its keys are checked as it is read."""
    for key in keys:
        try:
            info = info[key if type(key) is str or isinstance(info, Mapping) else position(key, len(info))]
        except (LookupError, TypeError):
            known = ", ".join(map(repr, info)) if isinstance(info, Mapping) else ""
            raise UndefinedError(f"`info` has no key {key!r}" + (known and f" (it has {known})")) from None
    return info


def plain(value: Any) -> Number:
    """An entry of `info` as a number."""
    if type(value) is int or type(value) is float:
        return value
    if isinstance(value, np.generic | np.ndarray) and value.size == 1:
        if value.dtype.kind == "f":
            return value.flat[0]  # type: ignore[return-value]
        value = value.item()
    if not isinstance(value, int | float):
        raise UndefinedError(f"this is a {type(value).__name__}, not a number")
    return value + 0


def member(family: dict[tuple, Any], *args: Any) -> Any:
    if args not in family:
        raise UndefinedError(f"this is not defined for {', '.join(map(str, args))}")
    return family[args]


def squash(value: Number) -> float:
    """A remembered number of any size, in a range that suits a network."""
    return math.copysign(math.log1p(min(abs(float(value)), 1e30)), value)


NAMESPACE = {
    function.__name__: function
    for function in (
        *(Exception, Fault, abs, min, max, bytes, bool, float, sin, cos, divisor),
        *(not_a_number, raw_unknown, finite, sqrt, position, block, entry, plain, member, squash, as_input),
    )
}
