"""Python functions as advice and as a shield."""

from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from kbrl_cli.knowledge.diagnostics import StateError

Function = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class PythonRule:
    """`--advisor` or `--allowed`, as something that can be pickled."""

    target: str
    is_shield: bool
    load: Callable[[], Function] | None
    """Gives the function. None stands for the environment's own mask."""

    def __str__(self) -> str:
        return f"--{'allowed' if self.is_shield else 'advisor'} {self.target}"

    def bind(self, env: Any, actions: range) -> Callable[[Any, Any], frozenset[int]]:
        """A function of `(obs, info)` that gives the ids that this advises, or forbids."""
        function = self.load() if self.load else _own_mask(env)
        everything = frozenset(actions)

        def speak(obs: Any, info: Any) -> frozenset[int]:
            answer = function(obs, {} if info is None else info)
            if answer is None:
                return frozenset()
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


def _own_mask(env: Any) -> Function:
    method = (
        env.get_wrapper_attr("action_masks")
        if env is not None and env.has_wrapper_attr("action_masks")
        else None
    )

    def mask(_obs: Any, info: Any) -> np.ndarray:
        if method is None and "action_mask" not in info:
            raise StateError(
                '--allowed env needs an `action_masks()` method, or `info["action_mask"]` at every step'
            )
        return np.asarray(info["action_mask"] if method is None else method(), dtype=bool)

    return mask


def ids_of(answer: Any, actions: range) -> frozenset[int]:
    """The ids in an answer: one id, a collection of them, or a mask with an entry for each action."""
    is_set = isinstance(answer, Set)
    array = np.asarray(
        list(answer) if isinstance(answer, Iterable) and not hasattr(answer, "shape") else answer
    )
    kind = array.dtype.kind
    if array.size == 0:
        return frozenset()
    if array.shape == (len(actions),) and kind in "biuf" and not is_set and _is_mask(array, actions):
        return frozenset((np.flatnonzero(array) + actions.start).tolist())
    if kind not in "iu" or array.ndim > 1:
        raise ValueError(f"it must return an id, a list of ids, None, or a mask of {len(actions)} booleans")
    return frozenset(array.ravel().tolist())


def _is_mask(array: np.ndarray, actions: range) -> bool:
    if array.dtype.kind == "b":
        return True
    if not ((array == 0) | (array == 1)).all():
        return False
    # With three or more actions, zeros and ones would repeat as ids. Gymnasium's masks are int8.
    if sorted(array.tolist()) == list(actions) and array.dtype.kind == "i" and array.itemsize > 1:
        raise ValueError("that may be ids or a mask, so return a set of ids, or a mask of booleans")
    return True


def _short(answer: Any) -> str:
    text = " ".join(repr(answer).split())
    return text if len(text) < 80 else f"{text[:80]}..."
