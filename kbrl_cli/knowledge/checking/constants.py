"""The constant `let`s of a file, which `--set` overrides."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from kbrl_cli.errors import UserError
from kbrl_cli.knowledge.checking.expressions import Expressions
from kbrl_cli.knowledge.checking.terms import Pattern
from kbrl_cli.knowledge.checking.values import Value
from kbrl_cli.knowledge.diagnostics import RuleError, did_you_mean, listing

Overrides = tuple[tuple[str, float], ...]


def as_overrides(constants: Mapping[str, float] | None) -> Overrides:
    """`constants` as plain numbers, in a form that can be a cache's key."""
    overrides = []
    for name, value in sorted((constants or {}).items()):
        number = value.item() if isinstance(value, np.generic) else value
        if type(number) not in (int, float) or not abs(number) < 1e308:
            raise UserError(f"the constant `{name}` must be set to a finite number, not {value!r}")
        overrides.append((name, number))
    return tuple(overrides)


def constants_of(expressions: Expressions) -> dict[str, float]:
    """Each `let` without arguments whose value is the same in every state, the vocabulary's included."""
    found = {}
    for member in expressions.names.of_kind("number"):
        if member.declaration.keyword != "let":
            continue
        # A vocabulary's definition need not fit the file's own unless it is used.
        with suppress(RuleError):
            value = None if member.pattern.args else expressions.definition(member, member.declaration.span)
            if isinstance(value, Value) and value.kind == "number" and value.known is not None:
                found[member.pattern.name] = value.known
    return found


def check_overrides(expressions: Expressions, constants: Mapping[str, float]) -> None:
    for name in expressions.overrides:
        if name not in constants:
            defined = Pattern(name) in expressions.names.members
            cause = "in the rules it is not a constant number" if defined else "the rules do not define it"
            remedy = f"choose from {listing(constants)}" if constants else "they have no constant `let`"
            raise UserError(f"cannot set `{name}`: {cause}; {did_you_mean(name, constants) or remedy}")
