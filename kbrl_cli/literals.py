"""Values as people type them on a command line. They are parsed, never evaluated."""

import ast
import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from itertools import pairwise
from typing import Any

from kbrl_cli.errors import UserError

_WORDS = {"true": True, "false": False, "none": None, "null": None, "inf": math.inf, "nan": math.nan}
_TAGS: dict[str, Callable[[Any], Any]] = {"__tuple__": tuple, "__dict__": dict, "__float__": float}
_MAX_DIGITS = 18
_NOT_A_LITERAL = (SyntaxError, ValueError, TypeError, RecursionError, MemoryError)
# A file's path may hold parentheses too, so the arguments are those that follow the object's name.
_CALL = re.compile(r"(.*?\.py:\w+|[\w.:]+)\s*(\(.*)", re.DOTALL)
# What sets a wrapper apart from a value such as dict(a=1) or np.array([1]).
_WRAPPER = re.compile(r"(?:[^'\"{\[(]+:\w+|[\w.]+\.[A-Z]\w*)\s*(?:\(.*\))?", re.DOTALL)
_TOKENS = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[,()\[\]{}]""")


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
    except _NOT_A_LITERAL:
        if _has_brackets_or_quotes(text):
            raise UserError(
                f"`{text}` is not a literal: write a number, a word, 'text', [a, list] or dict(key=value), "
                "and put quotes around a value that holds spaces"
            ) from None
        return text


def table(value: Any, name: str) -> dict[str, Any]:
    """A dictionary of keyword arguments, which may be written as its text, or be None if it is empty."""
    read = literal(value) if isinstance(value, str) else value
    if read is None:
        return {}
    if not isinstance(read, dict) or not all(isinstance(key, str) for key in read):
        raise UserError(f"setting `{name}` should be a dictionary, such as dict(key=value), not {value!r}")
    return dict(read)


def written(value: Any) -> str:
    """The text that `literal` reads as `value`."""
    is_word = (
        isinstance(value, str) and value and not _has_brackets_or_quotes(value) and literal(value) == value
    )
    return value if is_word else repr(value)


def alternatives(text: str) -> list[Any]:
    """Literals between commas: `0.9,0.99`, `4x4,8x8` or `[64],[64,64]`. A wrapper stays as its text."""
    return [_alternative(item) for item in comma_list(text)]


def _alternative(text: str) -> Any:
    if _WRAPPER.fullmatch(text):
        return text
    if text[0] + text[-1] == "[]" and any(map(_WRAPPER.fullmatch, wrappers := comma_list(text[1:-1]))):
        return wrappers
    return literal(text)


def comma_list(text: str) -> list[str]:
    """The items between those commas that are outside brackets and quotes."""
    depth, cuts = 0, [-1]
    for token in _TOKENS.finditer(text):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0] == "," and depth == 0:
            cuts.append(token.start())
    items = (text[start + 1 : end].strip() for start, end in pairwise([*cuts, len(text)]))
    return [item for item in items if item]


def split_call(text: str) -> tuple[str, list[Any], dict[str, Any]]:
    """`module:Name(1, size=2)` as its target and its literal arguments, of which there may be none."""
    if (match := _CALL.fullmatch(text.strip())) is None:
        return text.strip(), [], {}
    with suppress(*_NOT_A_LITERAL):
        match ast.parse(f"f{match[2]}", mode="eval").body:
            case ast.Call(func=ast.Name(), args=args, keywords=named):
                kwargs = {keyword.arg: _value(keyword.value) for keyword in named if keyword.arg}
                if len(kwargs) == len(named):
                    return match[1], [_value(arg) for arg in args], kwargs
    raise UserError(
        f"the arguments in `{text}` must be literals, each given once, as in Name(size=4, mode='a')"
    )


def join_call(target: str, args: list[Any], kwargs: dict[str, Any]) -> str:
    """The inverse of `split_call`."""
    arguments = [*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())]
    return f"{target}({', '.join(arguments)})" if arguments else target


def to_json(value: Any) -> Any:
    """`value` with a tagged object for each thing that JSON lacks: tuples, other keys than text, inf, nan."""
    match value:
        case tuple():
            return {"__tuple__": to_json(list(value))}
        case list():
            return [to_json(item) for item in value]
        case dict() if all(isinstance(key, str) and key not in _TAGS for key in value):
            return {key: to_json(item) for key, item in value.items()}
        case dict():
            return {"__dict__": [to_json(list(pair)) for pair in value.items()]}
        case float() if not math.isfinite(value):
            return {"__float__": str(value)}
    return value


def from_json(value: Any) -> Any:
    """The inverse of `to_json`. A value with no tagged object in it stays as it is."""
    if isinstance(value, list):
        return [from_json(item) for item in value]
    if not isinstance(value, dict):
        return value
    content = {key: from_json(item) for key, item in value.items()}
    if len(content) == 1 and (tag := next(iter(content))) in _TAGS:
        try:
            return _TAGS[tag](content[tag])
        except TypeError as error:
            raise ValueError(f"{value} is no stored value: {error}") from None
    return content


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
        case ast.List(elts=items):
            return [_value(item) for item in items]
        case ast.Tuple(elts=items):
            return tuple(_value(item) for item in items)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Name(id=word)) if word.lower() == "inf":
            return -math.inf
        case ast.Dict(keys=keys, values=values):
            return {_value(key): _value(value) for key, value in zip(keys, values, strict=True)}
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=named) if all(k.arg for k in named):
            return {keyword.arg: _value(keyword.value) for keyword in named}
        case ast.Constant() | ast.UnaryOp():
            value = ast.literal_eval(node)
            if isinstance(value, int | float | str | None):
                return value
    raise ValueError("not a literal")
