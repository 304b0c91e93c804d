"""The values that one setting may take: a range such as `1e-4..1e-2`, or choices between commas."""

import math
import re
from dataclasses import dataclass
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from kbrl_cli import literals
from kbrl_cli.algos.hyperparams import FALLING
from kbrl_cli.errors import UserError

_LOG_RATIO = 8  # a range whose ends are this many times apart is searched on a log scale
_DISCOUNTS = ("gamma", "gae_lambda", "decay")  # what counts in these is the distance from 1
_FEWEST_WHOLE_VALUES = 6  # `-1..1` for a constant hardly means three values
_DIGITS = 3


@dataclass(frozen=True)
class Listed:
    """Optuna draws their positions, since it takes no lists as values."""

    values: list[Any]

    @property
    def distribution(self) -> BaseDistribution:
        return CategoricalDistribution(range(len(self.values)))

    @property
    def centre(self) -> int:
        return 0

    @property
    def extremes(self) -> list[Any]:
        return self.values

    def value(self, drawn: float) -> Any:
        return self.values[int(drawn)]


@dataclass(frozen=True)
class Interval:
    """With `from_one`, the ends and the draws are distances below 1. With `falling`, values are `lin_X`."""

    low: float
    high: float
    whole: bool = False
    falling: bool = False
    from_one: bool = False

    @property
    def log(self) -> bool:
        return 0 < _LOG_RATIO * self.low <= self.high

    @property
    def distribution(self) -> BaseDistribution:
        if self.whole:
            return IntDistribution(int(self.low), int(self.high), log=self.log)
        return FloatDistribution(self.low, self.high, log=self.log)

    @property
    def centre(self) -> float:
        centre = math.sqrt(self.low) * math.sqrt(self.high) if self.log else (self.low + self.high) / 2
        return round(centre) if self.whole else centre

    @property
    def extremes(self) -> list[Any]:
        return [self.value(self.low), self.value(self.high)]

    def value(self, drawn: float) -> Any:
        """Rounded, so that the value that was tried is one that a person can read and type."""
        if self.whole:
            return int(drawn)
        size = min(drawn, self.high - self.low) if self.log else self.high - self.low
        number = min(max(round(drawn, _DIGITS - 1 - math.floor(math.log10(size))), self.low), self.high)
        if self.from_one:
            return round(1 - number, 12)
        return f"{FALLING}{number}" if self.falling else number


Range = Listed | Interval


def parse_range(name: str, text: str, current: Any) -> Range:
    """The range that `text` gives to the setting `name`, whose present value says if it is whole."""
    if ".." not in text:
        if not (values := literals.alternatives(text)):
            raise UserError(f"--tune {name}:{text} lists no value")
        return Listed(values)

    first, _, last = text.partition("..")
    ends = [end.removeprefix(FALLING) for end in (first, last)]
    try:
        low, high = map(float, ends)
    except ValueError:
        low = high = math.nan
    if not 0 < high - low < math.inf:
        raise UserError(f"--tune {name}:{text} is no range: write the lower number first, as in 0.1..10")
    if isinstance(current, bool | list):
        raise UserError(f"`{name}` is no number: list its choices between commas")

    if name.startswith("rules."):
        written_whole = all(re.fullmatch(r"-?\d+", end) for end in ends)
        whole = isinstance(current, int) and written_whole and high - low + 1 >= _FEWEST_WHOLE_VALUES
    else:
        whole = isinstance(current, int) or name == "exploration_steps"
    if whole and not (low.is_integer() and high.is_integer()):
        raise UserError(f"`{name}` is a whole number, and so must be both ends of {text}")
    if name in _DISCOUNTS and high < 1:
        return Interval(1 - high, 1 - low, from_one=True)
    return Interval(low, high, whole, falling=FALLING in text)
