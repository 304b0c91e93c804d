"""What the rules say in one state."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np

Fired = tuple[tuple[int, frozenset[int]], ...]


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class Decision:
    """The advised, forbidden and allowed actions of a state.

    An *id* is the environment's own number for an action, and an *index* is the id less the
    space's `start`. Decisions are shared between states, and compare and hash by identity.
    """

    advised: frozenset[int]
    forbidden: frozenset[int]
    allowed: frozenset[int]
    dead_end: bool
    advised_indices: tuple[int, ...]
    allowed_indices: tuple[int, ...]
    masks: np.ndarray
    """float32 (2, n), by index: row 0 is 1 where allowed, row 1 where advised. Never write to it."""
    fired: Fired
    """Each rule that fired: its position in `Rules.statements`, and the ids it advised or forbade."""

    @staticmethod
    def build(
        ids: range,
        advice: Iterable[int] = (),
        forbidden: Iterable[int] = (),
        fallback: Iterable[int] = (),
        fired: Fired = (),
    ) -> "Decision":
        """Let the shield beat the advice. `fallback` is what is allowed if every id is forbidden."""
        forbidden = frozenset(forbidden)
        rest = frozenset(ids) - forbidden
        allowed = rest or frozenset(fallback)
        advised = allowed.intersection(advice)
        allowed_indices, advised_indices = (sorted([a - ids.start for a in s]) for s in (allowed, advised))
        masks = np.zeros((2, len(ids)), np.float32)
        masks[0, allowed_indices] = masks[1, advised_indices] = 1
        return Decision(
            advised=advised,
            forbidden=forbidden,
            allowed=allowed,
            dead_end=not rest,
            advised_indices=tuple(advised_indices),
            allowed_indices=tuple(allowed_indices),
            masks=masks,
            fired=fired,
        )

    @staticmethod
    @cache
    def silent(n: int, start: int = 0) -> "Decision":
        """The decision that advises nothing and forbids nothing."""
        return Decision.build(range(start, start + n))
