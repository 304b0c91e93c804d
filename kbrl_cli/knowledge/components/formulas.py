"""Conditions on `act` as trees, so that a search can see their sums, comparisons and connectives."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from typing import Any

from kbrl_cli.knowledge.components.space import Number
from kbrl_cli.knowledge.diagnostics import Span

Parameters = tuple[Any, ...]
"""All that the conditions of a rule file read from one state."""
Evaluator = Callable[[Sequence[Number] | Mapping[int, Number], Parameters], Any]
"""Takes the values of an action, of which it needs only those in the formula's scope."""

COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
OPERATORS: dict[str, Callable[..., Any]] = {
    **COMPARISONS,
    "not": operator.not_,
    "neg": operator.neg,
    "abs": abs,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "sum": lambda *terms: reduce(operator.add, terms),
    "min": lambda *terms: min(terms),
    "max": lambda *terms: max(terms),
    "if": lambda test, then, otherwise: then if test else otherwise,
    "in": lambda item, items: item in items,
    "item": operator.getitem,
    "pick": lambda index, *options: options[index],
}


@dataclass(frozen=True, eq=False)
class Formula:
    """A number or a condition. `op` is a key of OPERATORS, `and`, `or`, `act`, or a function's name.

    Without `operands`, nothing is known of it but what `evaluate` gives for an action's values.
    """

    op: str
    scope: tuple[int, ...]
    """The components that it reads, in order."""
    build: Callable[[], Evaluator]
    operands: tuple[Formula, ...] = ()
    reads: tuple[int, ...] = ()
    """The parameters that it reads."""
    apply: Callable[..., Any] | None = None
    """Gives its value from those of its operands."""
    span: Span | None = None
    size: int = 1
    """How many formulas it is made of, each as often as it is used."""
    depth: int = 1

    @cached_property
    def evaluate(self) -> Evaluator:
        return self.build()

    @cached_property
    def negation(self) -> Formula:
        return self.operands[0] if self.op == "not" else compound("not", self)

    @cached_property
    def disjuncts(self) -> tuple[Formula, ...]:
        """Conditions of which this is the `or`, each over as few components as can be."""
        if len(self.scope) > 1 and self.op == "or":
            return tuple(part for each in self.operands for part in each.disjuncts)
        if len(self.scope) > 1 and self.op == "not" and (inner := self.operands[0]).op == "and":
            return tuple(part for each in inner.operands for part in each.negation.disjuncts)
        return (self,)

    @cached_property
    def ops(self) -> frozenset[str]:
        return frozenset([self.op]).union(*(each.ops for each in self.operands))

    def comparisons(self) -> Iterator[Formula]:
        if self.op in COMPARISONS and self.scope:
            yield self
        for each in self.operands:
            yield from each.comparisons()

    def settled(self, parameters: Parameters) -> Formula:
        """With each `act[i]` whose `i` depends on the state replaced by the component that it is now."""
        if "pick" not in self.ops:
            return self
        if self.op == "pick" and not (index := self.operands[0]).scope:
            return self.operands[1 + index.evaluate((), parameters)].settled(parameters)
        return compound(self.op, *(each.settled(parameters) for each in self.operands), apply=self.apply)


def compound(op: str, *operands: Formula, apply: Callable[..., Any] | None = None) -> Formula:
    if op in ("and", "or") and len(operands) == 1:
        return operands[0]
    function = apply or OPERATORS.get(op)

    def build() -> Evaluator:
        parts = [each.evaluate for each in operands]
        if op == "if":
            return lambda act, state: parts[1 if parts[0](act, state) else 2](act, state)
        if function is not None:
            return lambda act, state: function(*[part(act, state) for part in parts])
        join = all if op == "and" else any
        return lambda act, state: join(part(act, state) for part in parts)

    scope, reads = union(each.scope for each in operands), union(each.reads for each in operands)
    span = next((each.span for each in operands if each.span), None)
    size, depth = 1 + sum(each.size for each in operands), 1 + max(each.depth for each in operands)
    return Formula(op, scope, build, operands, reads, function, span, size, depth)


def opaque(scope: Iterable[int], evaluate: Evaluator) -> Formula:
    return Formula("", tuple(scope), lambda: evaluate)


def constant(value: Any) -> Formula:
    return opaque((), lambda *_: value)


@lru_cache(maxsize=1024)
def component(at: int) -> Formula:
    return Formula("act", (at,), lambda: lambda act, _: act[at])


@lru_cache(maxsize=4096, typed=True)
def equals(at: int, value: Number) -> Formula:
    operands = component(at), constant(value)
    return Formula("==", (at,), lambda: lambda act, _: act[at] == value, operands, (), operator.eq)


@lru_cache(maxsize=1024)
def among(at: int, values: frozenset[Number]) -> Formula:
    return opaque((at,), lambda act, _: act[at] in values)


def is_hashable(value: object) -> bool:
    """Parameters are not, if one is an array or could not be computed."""
    try:
        hash(value)
    except Exception:
        return False
    return True


def union(groups: Iterable[Iterable[int]]) -> tuple[int, ...]:
    return tuple(sorted(set[int]().union(*groups)))


def clusters(formulas: Iterable[Formula]) -> list[tuple[tuple[int, ...], list[Formula]]]:
    """The formulas in groups that share no component, each after the components that it reads."""
    leader: dict[int, int] = {}

    def find(at: int) -> int:
        while (above := leader.setdefault(at, at)) != at:
            leader[at] = at = leader[above]
        return at

    formulas = list(formulas)
    for formula in formulas:
        for at in formula.scope[1:]:
            leader[find(at)] = find(formula.scope[0])
    groups: dict[int, list[Formula]] = {}
    for formula in formulas:
        groups.setdefault(find(formula.scope[0]) if formula.scope else -1, []).append(formula)
    return [(union(each.scope for each in group), group) for group in groups.values()]
