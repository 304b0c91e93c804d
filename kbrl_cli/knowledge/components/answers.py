"""Reads what a Python advisor or shield returns, where an action has components."""

import math
from collections.abc import Callable, Mapping, Sequence, Set
from functools import lru_cache, partial
from typing import Any

import numpy as np

from kbrl_cli.errors import UserError
from kbrl_cli.knowledge.components.formulas import (
    Formula,
    among,
    component,
    compound,
    constant,
    equals,
    opaque,
)
from kbrl_cli.knowledge.components.space import ActionSpace, Number
from kbrl_cli.knowledge.diagnostics import StateError

MOST_TESTED = 50_000
"""The most actions for which a shield may be a test of whole actions."""

Answer = tuple[Callable[..., Formula], tuple[Any, ...]]
"""A function and its arguments, which unlike the formula that they give can be compared and pickled."""


def advised(answer: Any, space: ActionSpace) -> tuple[Answer, ...]:
    """`answer` is an action or a list of actions. None or NaN in one leaves that component unadvised."""
    answer = sorted(answer) if isinstance(answer, Set) else answer
    try:
        actions = [space.numbers(answer)]
    except UserError as error:
        if not isinstance(answer, list | tuple | np.ndarray) or not np.iterable(answer):
            raise ValueError(error) from None
        try:
            actions = [space.numbers(each) for each in answer]
        except UserError:
            raise ValueError(error) from None
    try:
        given = [
            tuple(
                (at, space.components[at].checked(x)) for at, x in enumerate(each) if x is not None and x == x
            )
            for each in actions
        ]
    except UserError as error:
        raise ValueError(error) from None
    if len(given) == 1:
        return tuple((equals, pair) for pair in given[0])
    return tuple((_all_equal, pairs) for pairs in given if pairs)


def forbidden(
    answer: Any, space: ActionSpace, name: str, ids_of: Callable[[Any, range], frozenset[int]]
) -> tuple[Answer, ...]:
    """`answer` is a test of an action, all components' masks in a row, or a list with an entry for each."""
    if callable(answer):
        if (size := math.prod(space.sizes)) > MOST_TESTED:
            raise ValueError(
                f"a test is tried on each action, of {size:,}, and the limit is {MOST_TESTED:,}: "
                "write the condition in a rule file, whose sums and comparisons can be searched"
            )
        # A new object each time, or a cache would take one test for the same in every state.
        return ((_fails, (partial(answer), space, name)),)
    entries = list(answer) if isinstance(answer, list | tuple) or np.ndim(answer) else []
    has_box = any(each.in_box for each in space.components)
    if len(entries) == sum(space.sizes) and all(map(np.isscalar, entries)) and not has_box:
        mask = np.array(entries)
        if not np.isin(mask, (0, 1)).all():
            raise ValueError("a mask holds booleans, or zeros and ones")
        entries = np.split(mask.astype(bool), np.cumsum(space.sizes)[:-1])
    if len(entries) != len(space) or any(map(np.isscalar, entries)):
        raise ValueError(
            f"it must return a function that tests an action, or a list with an entry for each of the "
            f"{len(space)} components: None, `(low, high)` for a Box, or else the allowed values or a mask"
        )
    found: list[Answer] = []
    for at, (each, entry) in enumerate(zip(space.components, entries, strict=True)):
        if entry is None:
            continue
        if each.in_box:
            bounds = np.asarray(entry)
            if bounds.shape != (2,) or bounds.dtype.kind not in "iuf" or np.isnan(bounds).any():
                raise ValueError(f"{each.name} is of a Box, so its entry is `(low, high)` or None")
            found.append((_outside, (at, *bounds.tolist())))
        else:
            values = range(each.low, each.high + 1)
            if stray := (allowed := ids_of(entry, values)).difference(values):
                raise ValueError(f"{each.name} is from {each.low} to {each.high}, and not {min(stray)}")
            found += [(among, (at, banned))] if (banned := frozenset(values) - allowed) else []
    return tuple(found)


def _all_equal(*pairs: tuple[int, Number]) -> Formula:
    return compound("and", *(equals(at, value) for at, value in pairs))


@lru_cache(maxsize=1024)
def _outside(at: int, low: float, high: float) -> Formula:
    return compound(
        "or", compound("<", component(at), constant(low)), compound(">", component(at), constant(high))
    )


def _fails(test: Callable[[Any], Any], space: ActionSpace, name: str) -> Formula:
    def evaluate(act: Sequence[Number] | Mapping[int, Number], _: object) -> bool:
        action = space.pack([act[at] for at in range(len(space))])
        try:
            verdict = test(action)
        except Exception as error:
            raise StateError(f"the test that {name} returned failed on {action}: {error!r}") from error
        if np.size(verdict) != 1 or np.asarray(verdict).dtype.kind != "b":
            raise StateError(f"the test that {name} returned gave {verdict!r}, where True or False is needed")
        return not verdict

    return opaque(range(len(space)), evaluate)
