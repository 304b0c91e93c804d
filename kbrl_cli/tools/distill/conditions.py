"""The conditions that a rule may have, with constants that are round from the start."""

import operator
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, pairwise
from math import floor, log10
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier

from kbrl_cli.runs.readings import Reading, distinct_readings

BINS = 64
MOST_INPUTS, MOST_PAIRED, MOST_SUMS = 48, 10, 360
FEW_VALUES = 12  # up to which a whole number may be compared with `==`
# What a condition costs a reader, where a named number against a constant costs 1.
UNNAMED, PAIRED, SCALED, MEMBER = 0.3, 0.3, 0.4, 0.15
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "in": lambda value, members: np.isin(value, members) if np.ndim(value) else value in members,
}


class Term(NamedTuple):
    """`first + factor * second` of a state's readings, or `abs(first)`."""

    first: int
    factor: float = 0.0
    second: int = 0
    absolute: bool = False

    @property
    def readings(self) -> tuple[int, ...]:
        return (self.first, self.second) if self.factor else (self.first,)

    def of(self, readings: Any) -> Any:
        """`readings` is one state's list, or an array with a row for each reading."""
        value = readings[self.first]
        if self.factor:
            return value + self.factor * readings[self.second]
        return abs(value) if self.absolute else value


class Predicate(NamedTuple):
    term: Term
    operator: str
    constant: float | tuple[float, ...]

    def holds(self, readings: Any) -> Any:
        return _OPERATORS[self.operator](self.term.of(readings), self.constant)


class CandidateConditions:
    """Terms over the readings that matter, each with the constants that cut it into bins.

    Sums of two readings follow INTERPRETER (Kohler et al. 2024), with factors for unlike units.
    """

    def __init__(self, columns: Sequence[Reading], readings: np.ndarray, actions: np.ndarray) -> None:
        """`readings` is (columns, states), and `actions` has the network's choice in each state."""
        self.columns = columns
        self._whole = (readings == readings.round()).all(1)
        inputs = _most_telling(_distinct(columns, readings), readings, actions)
        numbers = [at for at in inputs if columns[at].kind != "fluent"]
        paired = [at for at in numbers if len(np.unique(readings[at])) > 2][:MOST_PAIRED]
        terms = [Term(at) for at in inputs]
        terms += [Term(at, absolute=True) for at in paired if readings[at].min() < 0 < readings[at].max()]
        terms += self._sums(sorted(paired), readings)
        cuts = {term: _cuts(term.of(readings), self.is_whole(term)) for term in terms}
        self.terms = [term for term in terms if len(cuts[term])]
        self.cuts = [cuts[term] for term in self.terms]
        self.sizes = np.array([self._size(term) for term in self.terms])
        # Each value of these has a bin of its own, and maps to it here.
        self.values = {
            at: values
            for at, term in enumerate(self.terms)
            if self.is_whole(term)
            and len(values := np.unique(term.of(readings))) > 2
            and len(values) <= (2 * FEW_VALUES if term.factor else FEW_VALUES)
        }
        self.categories = [Term(at) for at in inputs if columns[at].kind == "category"]

    def bins(self, readings: np.ndarray) -> np.ndarray:
        """(states, terms): how many of its cuts each term has reached."""
        found = [
            np.searchsorted(cuts, t.of(readings), "right")
            for t, cuts in zip(self.terms, self.cuts, strict=True)
        ]
        return np.array(found, np.uint8).reshape(len(self.terms), readings.shape[1]).T.copy()

    def split(self, term: int, last_bin: int, below: bool) -> Predicate:
        return Predicate(self.terms[term], "<" if below else ">=", float(self.cuts[term][last_bin]))

    def size(self, predicate: Predicate) -> float:
        members = len(predicate.constant) if isinstance(predicate.constant, tuple) else 0
        return self._size(predicate.term) + MEMBER * members

    def is_whole(self, term: Term) -> bool:
        return term.factor % 1 == 0 and all(self._whole[at] for at in term.readings)

    def text(self, predicate: Predicate) -> str:
        term, sign, constant = predicate
        first, second = self.columns[term.first].text, self.columns[term.second].text
        if isinstance(constant, tuple):
            return f"{first} in {{{', '.join(map(number_text, constant))}}}"
        if self.columns[term.first].kind == "fluent":
            opposite = first.replace(" == ", " != ", 1) if " == " in first else f"-{first}"
            return opposite if sign == "<" else first
        if term.factor < 0 and constant == 1 and sign in ("<", ">=") and self.is_whole(term):
            sign, constant = {"<": "<=", ">=": ">"}[sign], 0
        if not term.factor:
            return f"{f'abs({first})' if term.absolute else first} {sign} {number_text(constant)}"
        scaled = second if abs(term.factor) == 1 else f"{number_text(abs(term.factor))} * {second}"
        if term.factor < 0 and constant == 0:
            return f"{first} {sign} {scaled}"
        return f"{first} {'-' if term.factor < 0 else '+'} {scaled} {sign} {number_text(constant)}"

    def _size(self, term: Term) -> float:
        unnamed = not all(self.columns[at].named for at in term.readings)
        compound = bool(term.factor) or term.absolute
        return 1 + UNNAMED * unnamed + PAIRED * compound + SCALED * (abs(term.factor) not in (0, 1))

    def _sums(self, inputs: list[int], readings: np.ndarray) -> Iterator[Term]:
        pairs = list(combinations(inputs, 2))
        # Evenly spread directions in the plane of the two, once each is divided by its deviation.
        count = min(20, MOST_SUMS // max(1, 2 * len(pairs)))
        slopes = np.tan(np.arange(1, count + 1) / (count + 1) * np.pi / 2)
        for first, second in pairs:
            ratio = readings[first].std() / readings[second].std()
            factors = {_round_factor(ratio * slope) for slope in slopes} | (
                {1.0} if 0.1 < ratio < 10 else set()
            )
            if all(self._whole[at] and np.ptp(readings[at]) <= FEW_VALUES for at in (first, second)):
                yield Term(first, -1.0, second)  # other sums of small integers only encode sets of states
                continue
            yield from (Term(first, sign * factor, second) for factor in sorted(factors) for sign in (-1, 1))


def number_text(value: float) -> str:
    return str(int(value)) if value % 1 == 0 and abs(value) < 1e15 else repr(float(value))


def _distinct(columns: Sequence[Reading], readings: np.ndarray) -> list[int]:
    kept = distinct_readings(readings)
    named = [at for at in kept if columns[at].named]

    def states(of: list[int]) -> int:
        return len(np.unique(readings[of].T, axis=0))

    # A state's number, where names take it apart, says nothing more and reads worse.
    return [
        at
        for at in kept
        if not (named and columns[at].kind == "category" and states([*named, at]) == states(named))
    ]


def _most_telling(inputs: list[int], readings: np.ndarray, actions: np.ndarray) -> list[int]:
    if len(inputs) <= MOST_PAIRED:
        return inputs
    forest = ExtraTreesClassifier(20, min_samples_leaf=10, max_features=0.3, random_state=0)
    importance = forest.fit(readings[inputs].T, actions).feature_importances_
    return [inputs[at] for at in np.argsort(-importance, kind="stable")[:MOST_INPUTS]]


def _round_factor(factor: float) -> float:
    exponent = floor(log10(factor))
    choices = [float(f"{digits}e{exponent}") for digits in (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10)]
    return min(choices, key=lambda choice: abs(log10(choice / factor)))


def _cuts(values: np.ndarray, whole: bool) -> np.ndarray:
    """Up to BINS - 1 constants, each the roundest number between two neighbouring quantiles."""
    marks = np.unique(values)
    if len(marks) > BINS:
        marks = np.unique(np.quantile(values, np.linspace(0.002, 0.998, BINS), method="lower"))
    cuts = np.unique([_roundest(low, high, whole) for low, high in pairwise(marks.tolist())])
    if whole:
        return cuts
    # A float32 that stands for the constant itself could fall on either side of it.
    near = np.isclose(values[:, None], cuts, rtol=1e-6, atol=1e-6 * values.std()) & (values[:, None] != cuts)
    return cuts[near.mean(0) < 0.002]


def _roundest(low: float, high: float, whole: bool) -> float:
    """The number with the fewest digits that is above `low`, and below `high` unless it is whole or 0."""
    if low < 0 <= high:
        return 0.0
    margin = 0 if whole else (high - low) / 100
    for digits in range(-floor(log10(high - low)) - 1, 340):
        if low + margin < (number := round((low + high + whole) / 2, digits)) <= high - margin:
            return number
    return high
