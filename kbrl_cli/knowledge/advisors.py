"""Python functions as advice and as a shield."""

from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from kbrl_cli.knowledge.components import answers
from kbrl_cli.knowledge.components.formulas import among
from kbrl_cli.knowledge.diagnostics import StateError
from kbrl_cli.knowledge.world import World

Function = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class PythonRule:
    """`--advisor` or `--allowed`, as something that can be pickled."""

    target: str
    is_shield: bool
    load: Callable[[Any], Function]
    """Gives the function for an environment, or for None."""

    def __str__(self) -> str:
        return f"--{'allowed' if self.is_shield else 'advisor'} {self.target}"

    def bind(self, env: Any, world: World) -> Callable[[Any, Any], frozenset[int]]:
        """A function of `(obs, info)` that gives the ids that this advises, or forbids."""
        function, actions, everything = self.load(env), world.actions, frozenset(world.actions)

        def speak(obs: Any, info: Any) -> frozenset[int]:
            answer = function(obs, {} if info is None else info)
            if answer is None:
                if not self.is_shield:
                    return frozenset()
                raise StateError(
                    f"{self} returned None: a shield must return the allowed actions in every state, "
                    f"if only as `range({actions.start}, {actions.stop})`"
                )
            try:
                ids = ids_of(answer, actions)
                if not ids <= everything:
                    raise ValueError(
                        f"the ids are {actions[0]} to {actions[-1]}, and not {min(ids - everything)}"
                    )
            except ValueError as error:
                raise StateError(f"{self} returned {_short(answer)}: {error}") from None
            return everything - ids if self.is_shield else ids

        return speak

    def bind_components(self, env: Any, world: World) -> Callable[[Any, Any], tuple[answers.Answer, ...]]:
        """Like `bind`, where actions are conditions: gives those that this advises, or forbids."""
        if (space := world.components) is None:
            ids = self.bind(env, world)
            return lambda obs, info: ((among, (0, said)),) if (said := ids(obs, info)) else ()
        function = self.load(env)

        def speak(obs: Any, info: Any) -> tuple[answers.Answer, ...]:
            answer = function(obs, {} if info is None else info)
            try:
                if self.is_shield:
                    return answers.forbidden(answer, space, str(self), ids_of)
                return answers.advised(answer, space)
            except ValueError as error:
                raise StateError(f"{self} returned {_short(answer)}: {error}") from None

        return speak


def ids_of(answer: Any, actions: range) -> frozenset[int]:
    """The ids in an answer: one id, a collection of them, or a mask with an entry for each action."""
    if isinstance(answer, Mapping):
        if answer.keys() != set(actions):
            raise ValueError(f"a dictionary is a mask, and needs each id from {actions[0]} to {actions[-1]}")
        return ids_in_mask([answer[id_] for id_ in actions], actions)
    is_collection = isinstance(answer, Iterable) and not isinstance(answer, str | bytes | bytearray)
    items = list(answer) if is_collection and not hasattr(answer, "shape") else None
    array = np.asarray(answer if items is None else items)
    kind = array.dtype.kind
    if array.size == 0 and is_collection:
        return frozenset()
    if kind in "biuf" and array.ndim == 1 and not isinstance(answer, Set) and _is_mask(array, actions):
        return ids_in_mask(array, actions)
    has_booleans = items is not None and not {bool, np.bool_}.isdisjoint(map(type, items))
    if kind not in "iu" or array.ndim > 1 or has_booleans or isinstance(answer, bytearray):
        raise ValueError(f"it must return an id, a list of ids, or a mask of {len(actions)} booleans")
    return frozenset(array.ravel().tolist())


def ids_in_mask(mask: Any, actions: range) -> frozenset[int]:
    array = np.asarray(mask)
    if array.shape != (len(actions),):
        raise ValueError(f"a mask needs an entry for each of the {len(actions)} actions")
    if array.dtype.kind not in "biuf" or not _is_binary(array):
        raise ValueError("a mask holds booleans, or zeros and ones")
    return frozenset((np.flatnonzero(array) + actions.start).tolist())


def has_nan(state: Any) -> bool:
    if isinstance(state, np.ndarray):
        return state.dtype.kind == "f" and bool(np.isnan(state).any())
    if isinstance(state, Mapping | tuple | list):
        return any(map(has_nan, state.values() if isinstance(state, Mapping) else state))
    return isinstance(state, float | np.floating) and bool(np.isnan(state))


def _is_binary(array: np.ndarray) -> bool:
    return array.dtype.kind == "b" or bool(((array == 0) | (array == 1)).all())


def _is_mask(array: np.ndarray, actions: range) -> bool:
    """Whether this was meant as a mask, even if of the wrong length."""
    if array.dtype.kind in "bf":
        return True
    if not _is_binary(array):
        return False
    if len(array) != len(actions):
        return len(array) > len(set(array.tolist()))  # ids would not repeat
    # Gymnasium's masks are int8.
    if sorted(array.tolist()) == list(actions) and array.dtype.kind == "i" and array.itemsize > 1:
        raise ValueError("that may be ids or a mask, so return a set of ids, or a mask of booleans")
    return True


def _short(answer: Any) -> str:
    text = " ".join(repr(answer).split())
    return text if len(text) < 80 else f"{text[:80]}..."
