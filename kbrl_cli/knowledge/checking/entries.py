"""What generated code calls to read values that no space describes: numbers, text, Enums and sets."""

from collections.abc import Collection, Mapping
from enum import Enum
from math import isfinite
from typing import Any
from zlib import crc32

import numpy as np

from kbrl_cli.knowledge.checking.runtime import Fault, Number, UndefinedError, not_a_number, position, squash


def entry(info: Any, *keys: Any) -> Any:
    """`info[key][key]...`. No space describes `info`, so its keys are checked as it is read."""
    for key in keys:
        try:
            info = info[key if type(key) is str else _key(key, info)]
        except LookupError, TypeError, ValueError:
            if isinstance(info, Mapping) and (found := [each for each in info if _match(key, each)]):
                info = info[found[0]]
                continue
            known = ", ".join(map(repr, info)) if isinstance(info, Mapping) else ""
            raise UndefinedError(f"`info` has no key {key!r}" + (known and f" (it has {known})")) from None
    return info


class FromEnd(int):
    """An index that was written with a minus sign."""


def _key(key: Any, container: Any) -> Any:
    return (
        key if isinstance(container, Mapping) else position(plain(key), len(container), type(key) is FromEnd)
    )


def plain(value: Any) -> Number:
    """An entry as a number."""
    if type(value) is int or type(value) is float:
        return value
    if (number := _number(value)) is None:
        raise UndefinedError(f"this is {_described(value)}, not a number")
    return number


def truth(value: Any) -> bool:
    """An entry as a condition."""
    if type(value) is bool:
        return value
    if (number := _number(value)) not in (0, 1):
        raise UndefinedError(f"this is {_described(value)}, not true or false")
    return bool(number)


def same(a: Any, b: Any) -> bool:
    if type(a) is str and type(b) is str:
        return a == b
    if (equal := _match(a, b)) is None:
        raise UndefinedError(f"cannot compare {_described(a)} with {_described(b)}")
    if not equal:
        _check_member(a, b)
        _check_member(b, a)
    return equal


def contains(items: Any, item: Any) -> bool:
    """As Python's `in`: among a collection's items or a dictionary's keys, or within a text."""
    if type(items) is Fault:
        items.fail()
    if items is None:
        return False
    if (whole := _text(items)) is not None and not isinstance(items, Enum | np.ndarray):
        if (part := _text(item)) is None:
            raise UndefinedError(f"cannot look for {_described(item)} in {_described(items)}")
        return part in whole
    if not isinstance(items, Collection | Enum):
        raise UndefinedError(f"this is {_described(items)}, not a set, a list or a text")
    if isinstance(items, np.ndarray):
        listed = list(items.flat)
    else:
        listed = list(items) if isinstance(items, Collection) else [items]  # a Flag holds its members
    found = {_match(each, item) for each in listed}
    if found == {None}:
        raise UndefinedError(f"cannot look for {_described(item)} in {_described(items)}")
    if True not in found and listed and all(type(each) is type(listed[0]) for each in listed):
        _check_member(listed[0], item)
    return True in found


def member(family: Mapping[tuple, Any], *args: Any) -> Any:
    """The value of a family, or of a table with keys, for arguments that the state gives."""
    try:
        return family[args]
    except KeyError, TypeError:
        for key, value in family.items():
            if all(map(_match, args, key, strict=False)):
                return value
    raise UndefinedError(f"this is not defined for {', '.join(map(str, args))}")


def frozen(value: Any) -> Any:
    """An entry that can be kept, though the environment may change its own."""
    return value.copy() if isinstance(value, np.ndarray | list | set | dict) else value


def encoded(value: Any) -> float:
    """A remembered entry as one input: a number squashed, and anything else as a digest from 0 to 1."""
    if (number := _number(value)) is not None:
        return squash(number)
    items = value if isinstance(value, Collection) and not isinstance(value, str) else [value]
    return crc32(repr(sorted(map(str, items))).encode()) / 2**32


def readable(value: Any) -> Any:
    """A value as JSON can hold it, with the shortest digits of a float32: 0.7, not 0.699999988."""
    if isinstance(value, Enum):
        return value.name
    if type(value) is bool or value is None:
        return value
    if (number := _number(value)) is not None:
        return number if isinstance(number, int) else float(str(number)) if isfinite(number) else str(number)
    if (text := _text(value)) is not None and not isinstance(value, np.ndarray):
        return str(text)
    return sorted(map(readable, value), key=str) if isinstance(value, Collection) else str(value)


def _match(a: Any, b: Any) -> bool | None:
    """Whether two entries are equal; None if they are of kinds that cannot be."""
    x, y = _number(a), _number(b)
    if a is None or b is None:
        return a is b
    if isinstance(a, Enum) and isinstance(b, Enum):
        return a is b
    if x is not None and y is not None:
        return bool(x == y) if x == x and y == y else not_a_number()
    for one, other in ((a, b), (b, a)):
        if isinstance(one, Enum) and (text := _text(other)) is not None:
            return text.lower() == str(one.name).lower() or text == _text(one.value)
    texts = _text(a), _text(b)
    return None if None in texts else texts[0] == texts[1]


def _check_member(value: Any, other: Any) -> None:
    """The misspelt name of an Enum's member would quietly never be equal."""
    if not isinstance(value, Enum) or isinstance(other, Enum):
        return
    members = type(value).__members__
    if (text := _text(other)) is not None and not any(_match(each, text) for each in members.values()):
        raise UndefinedError(f"`{type(value).__name__}` has no member {text!r} (it has {', '.join(members)})")


def _unwrapped(value: Any) -> Any:
    if type(value) is Fault:
        value.fail()
    value = value.value if isinstance(value, Enum) else value
    if isinstance(value, np.generic | np.ndarray) and value.size == 1:
        return value.flat[0] if value.dtype.kind == "f" else value.item()
    return value


def _number(value: Any) -> Number | None:
    value = _unwrapped(value)
    return value if isinstance(value, np.floating) else value + 0 if isinstance(value, int | float) else None


def _text(value: Any) -> str | None:
    value = _unwrapped(value)
    return (
        value.decode(errors="replace")
        if isinstance(value, bytes)
        else value
        if isinstance(value, str)
        else None
    )


def _described(value: Any) -> str:
    if isinstance(value, Enum) or value is None:
        return repr(value) if value is None else f"`{type(value).__name__}.{value.name}`"
    if (text := _text(value)) is not None:
        return f"the text {text[:40]!r}"
    return f"a {type(value).__name__}" if (number := _number(value)) is None else f"the number {number}"


NAMESPACE = {
    each.__name__: each for each in (entry, FromEnd, plain, truth, same, contains, member, frozen, encoded)
}
