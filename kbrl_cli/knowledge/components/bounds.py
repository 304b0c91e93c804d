"""The least and the greatest value of a formula, as the components of an action are chosen in order.

A *partial value* is `(least, greatest, memo)`. The memo is None once the value is known. Otherwise it holds
just what later choices need, such as a running sum, so that a search can merge equal partial values.
"""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from math import inf
from typing import Any, NamedTuple, Protocol

import numpy as np

from kbrl_cli.knowledge.components.formulas import COMPARISONS, Formula, Parameters
from kbrl_cli.knowledge.components.space import Number
from kbrl_cli.knowledge.diagnostics import StateError

Partial = tuple[Any, Any, Any]
Domain = tuple[int, ...]
"""The indices that are open to one component."""

_ROUNDING = 2.0**-23
_PLAIN = (int, float, np.floating, np.integer, np.bool_, str)
_STEPS_KEPT = 4096
_FOLDS: dict[str, tuple[Callable[[Any, Any], Any], Any]] = {
    "sum": (operator.add, 0),
    "min": (min, inf),
    "max": (max, -inf),
    "and": (min, True),
    "or": (max, False),
}
_ORDERS = ("<", "<=", ">", ">=")
_RISING = {"sqrt", "exp", "floor", "round", "sign", "clip", "ceil", "log", "divisor"}
_KEEP_INTEGERS = {"neg", "abs", "*", "if", "pick"}


class LevelGrid(NamedTuple):
    """The actions to choose among, and the state."""

    values: Sequence[Sequence[Number]]
    domains: Sequence[Domain]
    parameters: Parameters


class Bounds(Protocol):
    start: Partial
    rounding: float
    """The relative error of arithmetic on its values: 0 for integers."""
    is_tight: bool
    """Whether some choices always reach both bounds, so that nothing needs to be searched."""

    def step(self, partial: Partial, at: int, index: int) -> Partial:
        """After choosing `index` for the component `at`, which the formula reads."""


def bounds_of(formula: Formula, grid: LevelGrid, is_condition: bool = True) -> Bounds:
    if formula.reads or len(formula.scope) <= 1:
        return _build(formula, grid, is_condition)
    return _stateless(formula, is_condition, *[(grid.values[at], grid.domains[at]) for at in formula.scope])


@lru_cache(maxsize=32)
def _stateless(formula: Formula, is_condition: bool, *choices: tuple[Sequence[Number], Domain]) -> Bounds:
    """For a formula that is the same in every state, as the sum of the components is."""
    values, domains = (dict(zip(formula.scope, each, strict=True)) for each in zip(*choices, strict=True))
    bounds = _build(formula, LevelGrid(values, domains, ()), is_condition)  # type: ignore[arg-type]
    if not bounds.rounding:
        bounds.step = lru_cache(_STEPS_KEPT)(bounds.step)  # type: ignore[method-assign]
    return bounds


def _build(formula: Formula, grid: LevelGrid, is_condition: bool) -> Bounds:
    unknown = (False, True, ()) if is_condition else (-inf, inf, ())
    if len(formula.scope) <= 1:
        return _Table(formula, grid, unknown)
    if not formula.operands:
        return _Opaque(formula, grid, unknown)
    logical = formula.op in ("and", "or", "not")
    operands = [
        bounds_of(each, grid, logical or (formula.op == "if" and (at == 0 or is_condition)))
        for at, each in enumerate(formula.operands)
    ]
    if formula.op in _FOLDS:
        return _Fold(formula, operands)
    if formula.op in _ORDERS and not formula.operands[1].scope and operands[1].start[2] is None:
        return _Threshold(formula, *operands)
    return _Operation(formula, operands, unknown)


def _are_tight(formula: Formula, operands: list[Bounds]) -> bool:
    """Whether the operands reach their bounds, each by components of its own."""
    apart = sum(len(each.scope) for each in formula.operands) == len(formula.scope)
    return apart and all(each.is_tight for each in operands)


def _known(formula: Formula, act: Any, parameters: Parameters, unknown: Partial, memo: Any) -> Partial:
    """A fault leaves the value unknown, as does an array: the search then evaluates the whole condition."""
    try:
        value = formula.evaluate(act, parameters)
    except StateError:
        value = None
    return (value, value, None) if isinstance(value, _PLAIN) and value == value else (*unknown[:2], memo)


class _Table:
    """A formula that reads at most one component."""

    def __init__(self, formula: Formula, grid: LevelGrid, unknown: Partial) -> None:
        if formula.scope:
            (at,) = formula.scope
            values = grid.values[at]
            self._table = {
                i: _known(formula, {at: values[i]}, grid.parameters, unknown, i)
                if formula.op != "act"
                else (values[i], values[i], None)
                for i in grid.domains[at]
            }
        else:
            self._table = {0: _known(formula, (), grid.parameters, unknown, ())}
        lows, highs, memos = zip(*self._table.values(), strict=True)
        kinds = set(map(type, lows))
        self.rounding = 0.0 if kinds <= {int, bool} else 2.0**-10 if np.float16 in kinds else _ROUNDING
        self.start: Partial = unknown
        self.is_tight = set(memos) == {None} and str not in kinds
        if len(lows) == 1:
            self.start = lows[0], highs[0], memos[0]
        elif self.is_tight:
            low, high = min(lows), max(lows)
            self.start = low, high, None if low == high else ()

    def step(self, partial: Partial, at: int, index: int) -> Partial:
        return self._table[index]


class _Opaque:
    rounding, is_tight = _ROUNDING, False

    def __init__(self, formula: Formula, grid: LevelGrid, unknown: Partial) -> None:
        self._formula, self._grid, self.start = formula, grid, unknown

    def step(self, partial: Partial, at: int, index: int) -> Partial:
        chosen, scope = (*partial[2], self._grid.values[at][index]), self._formula.scope
        if at != scope[-1]:
            return partial[0], partial[1], chosen
        act = dict(zip(scope, chosen, strict=True))
        return _known(self._formula, act, self._grid.parameters, self.start, chosen)


class _Fold:
    """A sum, `min`, `max`, `and` or `or`. A step costs only as much as the operands that it touches."""

    def __init__(self, formula: Formula, operands: list[Bounds]) -> None:
        self._join, neutral = join, _ = _FOLDS[formula.op]
        self._operands, self._last = operands, formula.scope[-1]
        self._scopes = [frozenset(each.scope) for each in formula.operands]
        self.rounding = max(each.rounding for each in operands)
        # Floats are added in the order of the text, or the sum could differ from it in the last digit.
        self._in_order = formula.op == "sum" and self.rounding > 0
        self.is_tight = not self._in_order and _are_tight(formula, operands)
        self._starting: dict[int, tuple[tuple[int, Partial], ...]] = dict.fromkeys(formula.scope, ())
        for position, (operand, bounds) in enumerate(zip(formula.operands, operands, strict=True)):
            self._starting[(operand.scope or formula.scope)[0]] += ((position, bounds.start),)
        low = high = neutral
        if self._in_order:
            size = sum(max(abs(float(each.start[0])), abs(float(each.start[1]))) for each in operands)
            high = self.rounding * (len(operands) + 4) * size
            low = -high
        self._rest: dict[int, tuple[Any, Any]] = {}
        """The bounds of the operands that start after each component."""
        for at in reversed(formula.scope):
            self._rest[at] = low, high
            for _, (least, greatest, _) in self._starting[at]:
                low, high = join(low, least), join(high, greatest)
        self.start = _between(low, high, (neutral, 0, ()))

    def step(self, partial: Partial, at: int, index: int) -> Partial:
        total, joined, pending = partial[2]
        join, in_order, waiting = self._join, self._in_order, []
        low, high = self._rest[at]
        active = pending + self._starting[at]
        for position, part in sorted(active) if in_order and pending else active:
            if part[2] is not None and at in self._scopes[position]:
                part = self._operands[position].step(part, at, index)
            if part[2] is None and (position == joined or not in_order):
                total, joined = join(total, part[0]), joined + in_order
            else:
                waiting.append((position, part))
                low, high = join(low, part[0]), join(high, part[1])
        if at == self._last and not waiting:
            return _between(total, total, (total, joined, ()))
        return _between(join(low, total), join(high, total), (total, joined, tuple(waiting)))


def _between(low: Any, high: Any, memo: Any) -> Partial:
    if low < high:
        return low, high, memo
    return (low, high, None) if low == high else (-inf, inf, memo)  # NaN, as from inf - inf


class _Threshold:
    """`x < limit` or the like, where the limit is known: the usual shield, and so worth a short path."""

    rounding = 0.0

    def __init__(self, formula: Formula, operand: Bounds, limit: Bounds) -> None:
        self._compare, self._step, self._limit = COMPARISONS[formula.op], operand.step, limit.start[0]
        if isinstance(self._limit, np.floating) and not operand.rounding and abs(self._limit) < 2**10:
            self._limit = float(self._limit)  # which compares with integers alike, and sooner
        self.is_tight, self.start = operand.is_tight, self._verdict(operand.start)

    def step(self, partial: Partial, at: int, index: int) -> Partial:
        return self._verdict(self._step(partial[2], at, index))

    def _verdict(self, part: Partial) -> Partial:
        verdict = self._compare(part[0], self._limit)
        if verdict != self._compare(part[1], self._limit):
            return False, True, part
        return (True, True, None) if verdict else (False, False, None)


class _Operation:
    def __init__(self, formula: Formula, operands: list[Bounds], unknown: Partial) -> None:
        assert formula.apply is not None
        self._op, self._apply, self._unknown = formula.op, formula.apply, unknown
        self._readers: dict[int, list[tuple[int, Bounds]]] = {at: [] for at in formula.scope}
        for position, operand in enumerate(formula.operands):
            for at in operand.scope:
                self._readers[at].append((position, operands[position]))
        self.rounding = max(each.rounding for each in operands)
        if formula.op in COMPARISONS or formula.op == "not":
            self.rounding = 0.0
        elif formula.op not in _KEEP_INTEGERS:
            self.rounding = max(self.rounding, _ROUNDING)
        self.is_tight = formula.op in (*_ORDERS, "not", "neg") and _are_tight(formula, operands)
        self.start = self._combine(tuple(each.start for each in operands))

    def step(self, partial: Partial, at: int, index: int) -> Partial:
        parts = list(partial[2])
        for position, operand in self._readers[at]:
            if (part := parts[position])[2] is not None:
                parts[position] = operand.step(part, at, index)
        return self._combine(tuple(parts))

    def _combine(self, parts: tuple[Partial, ...]) -> Partial:
        try:
            for part in parts:
                if part[2] is not None:
                    low, high = self._interval(*parts)
                    break
            else:
                low = high = self._apply(*[part[0] for part in parts])
            if isinstance(low, _PLAIN) and low == high:
                return low, high, None
            if isinstance(low, _PLAIN) and low < high:
                return low, high, parts
        except Exception:
            pass
        return self._unknown[0], self._unknown[1], parts

    def _interval(self, a: Partial, *rest: Partial) -> tuple[Any, Any]:
        op, apply = self._op, self._apply
        if op in (">", ">="):
            return bool(apply(a[0], rest[0][1])), bool(apply(a[1], rest[0][0]))
        if op in ("<", "<="):
            return bool(apply(a[1], rest[0][0])), bool(apply(a[0], rest[0][1]))
        if op in ("==", "!="):
            apart = a[1] < rest[0][0] or a[0] > rest[0][1]
            return (op == "!=", op == "!=") if apart else (False, True)
        if op in ("not", "neg"):
            return apply(a[1]), apply(a[0])
        if op == "abs":
            return max(a[0], -a[1], 0), max(a[1], -a[0])
        if op == "*" or (op in ("/", "//") and not rest[0][0] <= 0 <= rest[0][1]):
            corners = [apply(x, y) for x in a[:2] for y in rest[0][:2]]
            if all(corner == corner for corner in corners):
                return min(corners), max(corners)
        elif op in ("if", "pick"):
            options = rest if a[2] is not None else [rest[not a[0] if op == "if" else a[0]]]
            return min(each[0] for each in options), max(each[1] for each in options)
        elif op in _RISING and (op == "clip" or all(each[2] is None for each in rest)):
            low = max(a[0], 0) if op == "sqrt" else a[0]
            return apply(low, *[each[0] for each in rest]), apply(a[1], *[each[1] for each in rest])
        return self._unknown[:2]
