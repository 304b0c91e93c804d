"""What generated code calls, and how it carries a fault to the place where it matters.

Integers are Python's, which do not wrap. Floats stay the NumPy scalars that the environment gave, so
that they compare and round as in the user's own code: a float32 0.7 is `>= 0.7`.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

Number = int | float | np.floating


@dataclass(slots=True)
class Episode:
    """What expressions read besides the state."""

    memory: dict[int, Any] = field(default_factory=dict)
    action: int | None = None
    act: tuple[Number, ...] = ()
    """The values of the action last executed."""
    parameters: tuple[Any, ...] = ()
    """What conditions on `act` read from the state last decided, if memory depends on them."""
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

    def __reduce__(self) -> tuple[Any, ...]:
        return Fault, (FaultError(*self.cause), 0)

    __deepcopy__ = None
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


def as_amount(value: Number) -> int | float:
    """What a count adds. A float32 total would lose small amounts."""
    return value if type(value) is int else float(finite(value))


def as_input(value: Number) -> float:
    """A feature or a potential, which is stored as a float32."""
    if -3e38 < (number := float(value)) < 3e38:
        return number
    finite(number)
    raise OverflowError


def divisor(value: Number) -> Number:
    """NumPy would only warn of a division by zero."""
    if not value:
        raise ZeroDivisionError
    return value


def whole(value: Number) -> int:
    if finite(value) != int(value):
        raise UndefinedError(f"this is {value}, where an integer is needed")
    return int(value)


def position(value: Number, size: int, from_end: bool = False) -> int:
    """`value` as an index. Only one `from_end` may be negative, or `obs[x - 1]` would wrap round."""
    if not -size * from_end <= value < size or value != int(value):
        raise UndefinedError(f"index {value} is not one of {-size * from_end} to {size - 1}")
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


def widened(vector: np.ndarray | memoryview) -> Any:
    """A float32 vector as a list of Python's floats. Any other stays as it is."""
    return vector.tolist() if isinstance(vector, np.ndarray) and vector.dtype == np.float32 else vector


def _as_array(value: Any, dtype: str) -> np.ndarray:
    """A list takes the space's precision if that changes no number, as after `obs.tolist()`."""
    array = np.asarray(value)
    if dtype in ("float32", "float16") and array.dtype == np.float64 and not hasattr(value, "dtype"):
        with np.errstate(over="ignore"):
            narrow = array.astype(dtype)
        return narrow if np.array_equal(narrow, array, equal_nan=True) else array
    return array


def bounded(value: Any) -> Any:
    """Python's integers have no limit, so state that doubles at each step would fill the memory."""
    return float(value) if type(value) is int and abs(value) >= 2**63 else value


def squash(value: Number) -> float:
    """A remembered number of any size, in a range that suits a network."""
    return math.copysign(math.log1p(min(abs(float(value)), 1e30)), value)


NAMESPACE = {
    function.__name__: function
    for function in (
        *(
            __import__,  # for C code that imports as it runs, as NumPy's warnings do. No rule can name it
            Exception,
            Fault,
            bytes,
            bool,
            float,
            int,
            type,
            len,
            list,
            tuple,
            np.ndarray,
            np.asarray,
            divisor,
            not_a_number,
            raw_unknown,
        ),
        *(finite, as_amount, as_input, whole, position, block, widened, bounded, squash),
    )
}
