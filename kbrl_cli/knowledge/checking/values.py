"""Checked expressions as pieces of Python."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from kbrl_cli.knowledge.checking import runtime
from kbrl_cli.knowledge.checking.codegen import Code
from kbrl_cli.knowledge.diagnostics import Span, mistake

Kind = Literal["number", "condition", "constant"]
"""A constant is text, whether written `"left"` or `left`."""
AS_NUMBER = "a condition as a number reads `(1 if c else 0)`"
_LONGEST = 150  # characters of code, past which it becomes a step: Python's parser limits nesting


@dataclass(frozen=True, slots=True)
class Value:
    kind: Kind
    code: str
    known: Any = None
    """The value, if it is the same in every state."""
    raw: str | None = None
    """For an entry that no space describes, its code as the environment gave it."""
    binary: bool = False
    """Whether its space holds only 0 and 1, so that it may stand as a condition."""
    options: frozenset[str | int] | None = None
    """The texts that it can be, unless the environment decides. An integer stands for those of a `prev`."""
    wide: tuple[str, str] | None = None
    """For an entry of a float32 array: its code as a Python float, and that of whether it was a float32."""


class Values:
    """Builds values, working out at once those that need no state."""

    def __init__(self, code: Code) -> None:
        self.code = code

    def fixed(self, value: bool | int | float | str, span: Span) -> Value:
        if isinstance(value, str):
            return Value("constant", self.code.constant(value), value, options=frozenset([value]))
        if isinstance(value, bool):
            return Value("condition", repr(value), value)
        if not math.isfinite(value):
            raise mistake("this number is too large", span, help="the limit is about 1e308")
        # Python's integers have no limit, so repeated squaring would never end.
        value = float(value) if abs(value) >= 2**63 else value
        return Value("number", f"({value!r})", value)

    def make(self, kind: Kind, template: str, operands: list[Value], span: Span) -> Value:
        code = template.format(*(operand.code for operand in operands))
        if all(operand.known is not None for operand in operands):
            try:
                return self.fixed(self.code.fold(code), span)
            except (ArithmeticError, runtime.UndefinedError) as error:
                raise mistake(runtime.reason(error), span, "in every state") from None
        return Value(kind, self.code.slot(code, span) if len(code) > _LONGEST else f"({code})")

    def named(self, value: Value, span: Span) -> Value:
        """`value` as a step of its own, so that it is computed once, and a fault points at `span`."""
        return value if value.known is not None else replace(value, code=self.code.slot(value.code, span))

    def converted(self, value: Value, kind: Kind, span: Span) -> Value:
        """`value` as one of `kind`, if its type leaves that open."""
        if kind == "condition" and (value.raw or value.binary):
            return Value(kind, self.code.slot(f"truth({value.raw or value.code})", span))
        return Value(kind, value.raw) if kind == "constant" and value.raw else value

    def alike(self, a: Value, b: Value, span: Span, message: str) -> tuple[Value, Value]:
        """Both as one kind. If they cannot be, `message` has a place for the kind of each."""
        a, b = self.converted(a, b.kind, span), self.converted(b, a.kind, span)
        if a.kind != b.kind:
            remedy = "" if "constant" in (a.kind, b.kind) else AS_NUMBER
            raise mistake(message.format(described(a), described(b)), span, help=remedy)
        return (a, b) if bool(a.raw) == bool(b.raw) else (replace(a, raw=None), replace(b, raw=None))

    def not_nan(self, value: Value, span: Span) -> Value:
        """Comparisons, `min` and `max` would hide a NaN, so what they are given passes through here."""
        if value.known is not None:
            return value
        checked = f"x if (x := {value.code}) == x else not_a_number()"
        return Value("number", self.code.slot(checked, span))

    def comparable(self, values: list[Value], spans: list[Span]) -> list[Value]:
        """The numbers that one comparison reads.

        A float32 compares with a constant as a Python float does with that constant rounded to a float32,
        in a third of the time.
        """
        wide = [value.wide for value in values if value.known is None]
        if len(wide) == 1 and wide[0] and all(abs(value.known or 0) < 2**53 for value in values):
            code, is_narrow = wide[0]
            if all(value.known is None for value in values[1:-1]):
                return [
                    self.not_nan(Value("number", code), span)
                    if value.known is None
                    else _rounded(value, is_narrow)
                    for value, span in zip(values, spans, strict=True)
                ]
        return [self.not_nan(value, span) for value, span in zip(values, spans, strict=True)]

    def chain(self, kind: Kind, separator: str, operands: list[Value], span: Span) -> Value:
        """`a + b + ...` or the like, in groups, so that a long one is no deep one."""
        while len(operands) > 1:
            groups = [operands[at : at + 16] for at in range(0, len(operands), 16)]
            operands = [self.make(kind, separator.join(["{}"] * len(group)), group, span) for group in groups]
        return operands[0]


def _rounded(constant: Value, is_narrow: str) -> Value:
    rounded = float(np.float32(constant.known))
    return Value(
        "number", f"({rounded!r}{f' if {is_narrow} else {constant.code}' * (rounded != constant.known)})"
    )


def untyped(code: Code, raw: str, span: Span) -> Value:
    """An entry that no space describes. It is a number unless its place asks for something else."""
    number = code.speed_up(code.slot(f"plain({raw})", span), f"x if type(x := {raw}) is int else plain(x)")
    return Value("number", number, raw=raw)


def described(value: Value) -> str:
    return {"number": "a number", "condition": "a condition", "constant": "text"}[value.kind]


def joined(values: Iterable[Value]) -> frozenset[str | int] | None:
    """The `options` of a value that is any of `values`."""
    options = [value.options for value in values]
    return None if None in options else frozenset().union(*filter(None, options))


def index_code(key: Value, size: int, span: Span, from_end: bool) -> str:
    """The code of an index into `size` items. Only one written `from_end` may be negative."""
    if key.known is None:
        if key.kind == "constant":
            raise mistake("a number is needed here", span, "this is text")
        return f"position({key.code}, {size}{', True' * from_end})"
    if key.kind == "constant" or not -size * from_end <= key.known < size or key.known != int(key.known):
        remedy = f"the indices here are 0 to {size - 1}"
        if key.kind == "number" and key.known < 0:
            remedy += f", or from the end, -1 to -{size}" if from_end else "; one from the end reads `[-1]`"
        raise mistake(f"index {key.known!r} is out of range", span, help=remedy)
    return str(int(key.known) % size)
