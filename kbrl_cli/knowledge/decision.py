"""What the rules say in one state."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from kbrl_cli.knowledge import limits

Fired = tuple[tuple[int, frozenset[int]], ...]


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class Decision:
    """The advised, forbidden and allowed actions of a state.

    An *id* is the environment's own number for an action, and an *index* is the id less the
    space's `start`. Decisions are shared between states, and compare and hash by identity.
    """

    advised: frozenset[int]
    forbidden: frozenset[int]
    unsafe: frozenset[int]
    """`forbidden`, and what the rules that are switched off would forbid."""
    allowed: frozenset[int]
    dead_end: bool
    advised_indices: tuple[int, ...]
    allowed_indices: tuple[int, ...]
    masks: np.ndarray
    """float32 (2, n), by index: row 0 is 1 where allowed, row 1 where advised. Never write to it."""
    fired: Fired
    """Each rule that fired: its position in `Rules.statements`, and the ids it advised or forbade."""
    ids: range
    advice: frozenset[int]
    """All that the rules advise, allowed or not."""
    fallback: frozenset[int]
    """What is allowed if every id is forbidden."""

    @staticmethod
    def build(
        ids: range,
        advice: Iterable[int] = (),
        forbidden: Iterable[int] = (),
        fallback: Iterable[int] = (),
        fired: Fired = (),
        unsafe: Iterable[int] = (),
    ) -> Decision:
        """Apply the shield to the advice. `unsafe` need not repeat what is `forbidden`."""
        advice, forbidden, fallback = frozenset(advice), frozenset(forbidden), frozenset(fallback)
        rest = frozenset(ids) - forbidden
        allowed = rest or fallback
        advised = allowed & advice
        allowed_indices, advised_indices = (sorted([a - ids.start for a in s]) for s in (allowed, advised))
        masks = np.zeros((2, len(ids)), np.float32)
        masks[0, allowed_indices] = masks[1, advised_indices] = 1
        return Decision(
            advised=advised,
            forbidden=forbidden,
            unsafe=forbidden if forbidden.issuperset(unsafe := frozenset(unsafe)) else forbidden | unsafe,
            allowed=allowed,
            dead_end=not rest,
            advised_indices=tuple(advised_indices),
            allowed_indices=tuple(allowed_indices),
            masks=masks,
            fired=fired,
            ids=ids,
            advice=advice,
            fallback=fallback,
        )

    @staticmethod
    @cache
    def silent(n: int, start: int = 0) -> Decision:
        """The decision that advises nothing and forbids nothing."""
        return Decision.build(range(start, start + n))

    def within(self, legal_ids: Iterable[int]) -> Decision:
        """This decision with every other id forbidden too.

        If that leaves nothing, it is a dead end, in which only the legal part of the fallback is allowed.
        """
        return _cached_restriction(len(self.ids))(self, frozenset(legal_ids))


def cache_size(n_actions: int, key_bytes: int = 0) -> int:
    """How many decisions fit in a cache. Each holds a few sets of ids."""
    return max(16, limits.CACHE_BYTES // (2000 + 200 * n_actions + key_bytes))


@cache
def _cached_restriction(n_actions: int) -> Callable[[Decision, frozenset[int]], Decision]:
    # An entry keeps two decisions alive, and the legal ids.
    return lru_cache(cache_size(3 * n_actions, 2000))(_restrict)


def _restrict(decision: Decision, legal: frozenset[int]) -> Decision:
    if not (illegal := frozenset(decision.ids) - legal):
        return decision
    forbidden, fallback = decision.forbidden | illegal, decision.fallback & legal
    return Decision.build(decision.ids, decision.advice, forbidden, fallback, decision.fired, decision.unsafe)
