"""A state or a list of fluents, as a user types it for `kbrl explain`."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from kbrl_cli.errors import UserError, unknown
from kbrl_cli.knowledge.checking.program import Program
from kbrl_cli.knowledge.parsing.source import make_source
from kbrl_cli.knowledge.world import Array, Layout, Record
from kbrl_cli.literals import literal

_FLUENT = re.compile(r'[^\s,.()]+(?:\s*\((?:"[^"]*"|[^()"])*\))?|[^\s,.]')


def read_numbers(text: str) -> list[int | float]:
    """Between commas or spaces, with any brackets, so that a printed array can be pasted."""
    numbers: list[int | float] = []
    for word in re.findall(r"[^\s,\[\]()]+", make_source("--state", text).text):
        try:
            numbers.append(int(word) if re.fullmatch(r"[-+]?[0-9]{1,18}", word) else float(word))
        except ValueError:
            raise UserError(f"--state takes numbers such as 0,0,-0.1,0.2, and `{word}` is not one") from None
    return numbers


def read_state(text: str, layout: Layout) -> Any:
    """Numbers, which fill the observation in order, or a dictionary for a Dict space."""
    if text.lstrip().startswith("{"):
        return literal(text)
    numbers = read_numbers(text)
    if len(numbers) != (size := _size(layout)):
        raise UserError(f"--state has {len(numbers)} numbers, but an observation has {size}")
    return _fill(layout, iter(numbers))


def with_precision_of(example: Any, typed: Any) -> Any:
    """`typed` in the floats that the environment gave in `example`, so that it rounds as in play."""
    if isinstance(example, Mapping) and isinstance(typed, Mapping):
        return {key: with_precision_of(example.get(key), value) for key, value in typed.items()}
    if isinstance(example, tuple | list) and isinstance(typed, tuple | list) and len(example) == len(typed):
        return type(typed)(map(with_precision_of, example, typed, strict=True))
    if isinstance(example, np.ndarray | np.generic) and example.dtype.kind == "f":
        # What holds no numbers is left for the rules to refuse.
        with suppress(ValueError, TypeError, OverflowError), np.errstate(over="ignore"):
            return np.asarray(typed, example.dtype)[()]
    return typed


def _size(layout: Layout) -> int:
    if isinstance(layout, Record):
        return sum(_size(part) for _, part in layout.parts)
    return math.prod(layout.shape) if layout and layout.dtype != "str" else 0


def _fill(layout: Layout, numbers: Iterator[int | float]) -> Any:
    if isinstance(layout, Record):
        parts = {key: _fill(part, numbers) for key, part in layout.parts}
        return tuple(parts.values()) if 0 in parts else parts
    if isinstance(layout, Array) and layout.dtype != "str":
        return np.array([next(numbers) for _ in range(_size(layout))]).reshape(layout.shape)[()]
    return ""


def read_fluents(text: str, program: Program) -> bytes:
    """The state in which the fluents of `text` are true, and all others false."""
    declared = {member.pattern.key for member in program.expressions.names.of_kind("fluent")}
    declared |= {each.pattern.key for each in program.observed}
    by_spelling = {_spelling(key): key for key in declared}
    true = set()
    for fluent in _FLUENT.findall(make_source("--fluents", text).text):
        if _spelling(fluent) not in by_spelling:
            if not declared:
                raise UserError(f"unknown fluent `{fluent}`: this file declares none, so give --state")
            raise unknown("fluent", fluent, declared)
        true.add(by_spelling[_spelling(fluent)])
    return bytes(each.pattern.key in true for each in program.observed)


def _spelling(fluent: str) -> str:
    return re.sub(r"\(t\)$|,t(?=\)$)", "", "".join(fluent.split()))
