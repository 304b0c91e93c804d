"""Checked expressions as pieces of Python, and the parts of the state that they read."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

from kbrl_cli.knowledge.checking import runtime
from kbrl_cli.knowledge.checking.codegen import Code, fold
from kbrl_cli.knowledge.diagnostics import Span, did_you_mean, listing, mistake
from kbrl_cli.knowledge.world import Array, Layout, Record

Kind = Literal["number", "condition", "constant"]
_LONGEST = 150  # characters of code, past which it becomes a step: Python's parser limits nesting


@dataclass(frozen=True, slots=True)
class Value:
    kind: Kind
    code: str
    known: Any = None
    """The value, if it is the same in every state."""


class Values:
    """Builds values, working out at once those that need no state."""

    def __init__(self, code: Code) -> None:
        self.code = code

    def fixed(self, value: bool | int | float | str, span: Span) -> Value:
        if isinstance(value, str):
            return Value("constant", self.code.constant(value), value)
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
                return self.fixed(fold(code), span)
            except (ArithmeticError, runtime.UndefinedError) as error:
                raise mistake(runtime.reason(error), span, "in every state") from None
        return Value(kind, self.code.slot(code, span) if len(code) > _LONGEST else f"({code})")

    def named(self, value: Value, span: Span) -> Value:
        """`value` as a step of its own, so that it is computed once, and a fault points at `span`."""
        return value if value.known is not None else Value(value.kind, self.code.slot(value.code, span))

    def not_nan(self, value: Value, span: Span) -> Value:
        """Comparisons, `min` and `max` would hide a NaN, so what they are given passes through here."""
        if value.known is not None:
            return value
        checked = f"x if (x := {value.code}) == x else not_a_number()"
        return Value("number", self.code.slot(checked, span))

    def chain(self, kind: Kind, separator: str, operands: list[Value], span: Span) -> Value:
        """`a + b + ...` or the like, in groups, so that a long one is no deep one."""
        while len(operands) > 1:
            groups = [operands[at : at + 16] for at in range(0, len(operands), 16)]
            operands = [self.make(kind, separator.join(["{}"] * len(group)), group, span) for group in groups]
        return operands[0]


@dataclass(frozen=True, slots=True)
class StatePart:
    """`obs`, `raw_obs`, `ram` or `info` with the keys given so far. With enough keys it is a number."""

    code: str
    layout: Layout
    keys: tuple[str, ...] = ()
    is_untyped: bool = False
    """No space describes it, so its keys are checked as it is read."""

    def at(self, key: Value, span: Span) -> "StatePart":
        if key.kind == "condition":
            raise mistake("an index must be a number or a key", span, "this is true or false")
        if self.is_untyped:
            return replace(self, keys=(*self.keys, key.code))
        if isinstance(self.layout, Record):
            parts = dict(self.layout.parts)
            if key.known not in parts:
                remedy = did_you_mean(str(key.known), map(str, parts)) or f"choose from {listing(parts)}"
                raise mistake(f"the observation has no part `{span.text}`", span, help=remedy)
            code = key.code if key.kind == "constant" else int(key.known)
            return StatePart(f"{self.code}[{code}]", parts[key.known])
        if self.layout is None or len(self.keys) == len(self.layout.shape):
            held = "text or a sequence" if self.layout is None else "a single number"
            raise mistake("one index too many", span, f"what it indexes is {held}", "leave the index out")
        size = self.layout.shape[len(self.keys)]
        if key.known is None:
            return replace(self, keys=(*self.keys, f"position({key.code}, {size})"))
        if key.kind == "constant" or not 0 <= key.known < size or key.known != int(key.known):
            remedy = f"the indices here are 0 to {size - 1}"
            raise mistake(f"index {key.known!r} is out of range", span, help=remedy)
        return replace(self, keys=(*self.keys, str(int(key.known))))

    def read(self, code: Code, span: Span) -> Value:
        keys = ", ".join(self.keys)
        if self.is_untyped and (keys or self.code != "info"):
            return Value("number", code.slot(f"plain(entry({self.code}, {keys}))", span))
        if isinstance(self.layout, Array) and len(self.keys) == len(self.layout.shape):
            array = code.slot(f"block({self.code}, {self.layout.shape}, {self.layout.dtype!r})", span)
            return Value("number", code.slot(f"{array}[{keys or '()'}]", span))
        if isinstance(self.layout, Array):
            missing = self.layout.shape[len(self.keys) :]
            label, example = f"an array of shape {missing}", "[0]" * len(missing)
        elif isinstance(self.layout, Record) and self.layout.parts:
            keys_here = [key for key, _ in self.layout.parts]
            label, example = f"it has the parts {listing(keys_here)}", f"[{keys_here[0]!r}]".replace("'", '"')
        elif self.is_untyped:
            label, example = "a dictionary", '["key"]'
        else:
            raise mistake(f"`{span.text}` is not a number", span, "rules cannot read text or sequences")
        raise mistake(f"`{span.text}` is not a single number", span, label, f"write `{span.text}{example}`")
