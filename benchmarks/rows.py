"""One comparison of `make bench`, and the timing that all of them share."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

SECONDS, BYTES, PERCENT, STEPS_A_SECOND = "s", "bytes", "%", "steps/s"


@dataclass(frozen=True)
class Options:
    seconds: float  # how long each side is timed for
    device: str  # where both sides train on pixels
    cores: frozenset[int]  # all that may be used, of which only a case with two jobs gets more than one


class Target(NamedTuple):
    kind: str  # a "floor" or a "goal" for the ratio, or a "limit" on our own figure
    value: float


@dataclass(frozen=True)
class Row:
    what: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    target: Target | None = None
    unit: str = STEPS_A_SECOND

    @property
    def ratio(self) -> float | None:
        """Above 1 where kbrl does better, whatever the unit."""
        if self.theirs is None:
            return None
        return self.theirs / self.ours if self.unit in (SECONDS, BYTES) else self.ours / self.theirs

    @property
    def met(self) -> bool | None:
        if self.target is None:
            return None
        if self.target.kind == "limit":
            return self.ours <= self.target.value
        assert self.ratio is not None
        return self.ratio >= self.target.value


Case = Callable[[Options], list[Row]]


def floor(ratio: float) -> Target:
    return Target("floor", ratio)


def rate(work: Callable[[int], tuple[float, float]], unit: int, seconds: float) -> float:
    """Steps a second in one piece of work that takes about `seconds`.

    `work(size)` gives the steps it made and its seconds, and `size` is a multiple of `unit`. The
    first piece never counts, since it pays for whatever is done only once.
    """
    size = unit
    _, took = work(size)
    while True:
        size = unit * math.ceil(size * seconds / took / unit)
        steps, took = work(size)
        if took >= 0.6 * seconds:
            return steps / took
