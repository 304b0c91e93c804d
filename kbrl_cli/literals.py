"""Values as people type them on a command line. They are parsed, never evaluated."""

import ast
from collections.abc import Callable, Iterable
from decimal import Decimal, InvalidOperation
from typing import Any

from kbrl_cli.errors import UserError

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_MAX_DIGITS = 18


def whole_number(text: str | int) -> int:
    """`100000`, `100_000` or `1e5`."""
    try:
        number = Decimal(text)
    except InvalidOperation:
        raise ValueError(f"`{text}` is not a whole number") from None
    if not number.is_finite() or number != number.to_integral_value():
        raise ValueError(f"`{text}` is not a whole number")
    if number.adjusted() >= _MAX_DIGITS:
        raise ValueError(f"`{text}` is too large")
    return int(number)


def literal(text: str) -> Any:
    """A Python literal, `dict(key=value)` as RL Zoo writes it, or else a bare word such as `8x8`."""
    try:
        return _value(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        if _has_brackets_or_quotes(text):
            raise UserError(
                f"`{text}` is not a literal: write a number, a word, 'text', [a, list] or dict(key=value), "
                "and put quotes around a value that holds spaces"
            ) from None
        return text


def written(value: Any) -> str:
    """The text that `literal` reads as `value`."""
    is_word = (
        isinstance(value, str) and value and not _has_brackets_or_quotes(value) and literal(value) == value
    )
    return value if is_word else repr(value)


def alternatives(text: str) -> list[Any]:
    """Literals between commas: `0.9,0.99`, `4x4,8x8` or `[64],[64,64]`."""
    if _has_brackets_or_quotes(text):
        return list(literal(f"[{text}]"))
    return [literal(word) for word in text.split(",") if word]


def _has_brackets_or_quotes(text: str) -> bool:
    return any(mark in text for mark in "()[]{}'\"")


def pairs(items: Iterable[str], flag: str, read: Callable[[str], Any] = literal) -> dict[str, Any]:
    """`["gamma:0.9", "net_arch:[64,64]"]` as a dictionary. `flag` names the option in messages."""
    result: dict[str, Any] = {}
    for item in items:
        key, colon, text = item.partition(":")
        if not (key.replace(".", "_").isidentifier() and colon and text):
            raise UserError(f"{flag} takes key:value pairs such as gamma:0.9, not `{item}`")
        if key in result:
            raise UserError(f"{flag} gives `{key}` twice")
        result[key] = read(text)
    return result


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Name(id=word):
            return _WORDS.get(word.lower(), word)
        case ast.Attribute(value=owner, attr=name):
            return f"{_value(owner)}.{name}"
        # Settings are stored as JSON, which has no tuples: a list now equals what is read back later.
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {_value(key): _value(value) for key, value in zip(keys, values, strict=True)}
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=named) if all(k.arg for k in named):
            return {keyword.arg: _value(keyword.value) for keyword in named}
        case ast.Constant() | ast.UnaryOp():
            value = ast.literal_eval(node)
            if isinstance(value, int | float | str | None):
                return value
    raise ValueError("not a literal")
