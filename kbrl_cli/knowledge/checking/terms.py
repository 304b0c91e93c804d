"""Rules once their names are resolved: what the checks produce and the translation reads."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import prod
from typing import Literal

from kbrl_cli.knowledge.parsing import syntax

Ground = int | str
"""An integer or a constant such as `left`."""
Signature = tuple[str, int]


@dataclass(frozen=True)
class Var:
    name: str


@dataclass(frozen=True)
class Operation:
    operator: str
    operands: tuple[Term, ...]


Term = Ground | Var | Operation
ANYTHING = Var("_")


@dataclass(frozen=True)
class Pattern:
    """A fluent or an action, with variables or without."""

    name: str
    args: tuple[Term, ...] = ()

    def __str__(self) -> str:
        return self.name + (f"({', '.join(map(term_text, self.args))})" if self.args else "")

    @property
    def key(self) -> str:
        """As clingo prints it."""
        return self.name + (f"({','.join(map(term_text, self.args))})" if self.args else "")

    @property
    def signature(self) -> Signature:
        return self.name, len(self.args)

    @property
    def is_ground(self) -> bool:
        return all(isinstance(arg, Ground) for arg in self.args)

    def overlaps(self, other: Pattern) -> bool:
        """Whether the two may mean the same thing."""
        return self.signature == other.signature and all(
            a == b or not (isinstance(a, Ground) and isinstance(b, Ground))
            for a, b in zip(self.args, other.args, strict=True)
        )


class Patterns:
    """Patterns of one signature. Ground ones are found by hashing, which keeps long files linear."""

    def __init__(self) -> None:
        self._ground: dict[Pattern, None] = {}
        self._open: dict[Pattern, None] = {}
        self._found: dict[Pattern, list[Pattern]] = {}
        self.constants: set[tuple[int, Ground]] = set()
        """Each argument that occurs, with its position."""

    def add(self, pattern: Pattern) -> None:
        (self._ground if pattern.is_ground else self._open)[pattern] = None
        self.constants.update((at, arg) for at, arg in enumerate(pattern.args) if isinstance(arg, Ground))
        self._found.clear()

    def all(self) -> list[Pattern]:
        return [*self._ground, *self._open]

    def overlapping(self, pattern: Pattern) -> list[Pattern]:
        if pattern.is_ground:
            return [pattern] * (pattern in self._ground) + list(filter(pattern.overlaps, self._open))
        shape = Pattern(pattern.name, tuple(a if isinstance(a, Ground) else ANYTHING for a in pattern.args))
        if shape not in self._found:
            self._found[shape] = list(filter(shape.overlaps, self.all()))
        return self._found[shape]


@dataclass(frozen=True)
class VariableComparison:
    """A comparison of variables, which clingo makes while grounding."""

    operators: tuple[str, ...]
    operands: tuple[Term, ...]


@dataclass(frozen=True)
class Condition:
    """One part of a rule's body or default."""

    claim: Pattern | VariableComparison | bool
    negated: bool
    in_default: bool
    observed: bool
    node: syntax.Node

    @property
    def variables(self) -> set[str]:
        if isinstance(self.claim, bool):
            return set()
        return variables_in(self.claim.args if isinstance(self.claim, Pattern) else self.claim.operands)


@dataclass(frozen=True)
class CheckedRule:
    kind: Literal["advice", "shield", "derived"]
    head: Pattern
    conditions: tuple[Condition, ...]
    ranges: tuple[tuple[str, range | list[Ground]], ...]
    node: syntax.Rule
    link: int | None = None
    """Its number in the file's `else` chains, if an `else` rule follows it."""
    follows: int | None = None
    """For an `else` rule, the `link` of the advice rule above it."""

    def bound_by(self, conditions: Iterable[Condition]) -> set[str]:
        """The variables that get their values from the head, from `for`, or from `conditions`."""
        positive = [c for c in conditions if not c.negated and (c.observed or not c.in_default)]
        patterns = [c.claim for c in positive if isinstance(c.claim, Pattern)]
        patterns += [self.head] * (self.kind != "derived")
        bound = {arg.name for pattern in patterns for arg in pattern.args if isinstance(arg, Var)}
        bound |= {variable for variable, _ in self.ranges}
        equations = [c.claim for c in positive if isinstance(c.claim, VariableComparison)]
        sides = [each.operands[::step] for each in equations if each.operators == ("==",) for step in (1, -1)]
        while (
            solved := {a.name for a, b in sides if isinstance(a, Var) and variables_in([b]) <= bound} - bound
        ):
            bound |= solved
        return bound - {ANYTHING.name}


def variables_in(terms: Iterable[Term]) -> set[str]:
    found = set()
    for term in terms:
        if isinstance(term, Var):
            found.add(term.name)
        elif isinstance(term, Operation):
            found |= variables_in(term.operands)
    return found


def largest(term: Term, domains: Mapping[str, list[Ground] | None]) -> int:
    """A bound on the size of `term` and its parts. A variable whose values are unknown counts as 1."""
    if isinstance(term, Operation):
        sizes = [largest(operand, domains) for operand in term.operands]
        return prod(sizes) if term.operator == "*" else sum(sizes)
    values = domains[term.name] or [] if isinstance(term, Var) else [term]
    return max([1, *(abs(value) for value in values if isinstance(value, int))])


def term_text(term: Term) -> str:
    """A term as clingo reads it."""
    if isinstance(term, Var):
        return term.name
    if not isinstance(term, Operation):
        return str(term)
    a, *rest = map(term_text, term.operands)
    if not rest:
        return f"|{a}|" if term.operator == "abs" else f"(-{a})"
    (b,) = rest
    # Clingo's division rounds towards zero, and ours rounds down, in rules as in expressions.
    remainder = f"(({a}\\{b}+{b})\\{b})"
    return {"mod": remainder, "//": f"(({a}-{remainder})/{b})"}.get(
        term.operator, f"({a} {term.operator} {b})"
    )
