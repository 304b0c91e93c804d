"""How often each rule fired, overrode the agent, and agreed with it."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from kbrl_cli.knowledge.decision import Decision

_MOST_PENDING = 10_000


class Tally:
    """Counts steps by kind as they come, which is quick, and by rule only when asked."""

    STATE = ("totals",)

    def __init__(self, shields: Sequence[bool] = (), first_id: int = 0) -> None:
        """`shields` says of each rule whether it forbids, as opposed to advising."""
        self._shields, self._first_id = shields, first_id
        self._totals = np.zeros((len(shields), 3), np.int64)
        self._pending: Counter[tuple[Decision, int, int]] = Counter()

    def add(self, decision: Decision, wish: int, action: int) -> None:
        """A step in which the agent wanted `wish` and `action` was executed (both indices)."""
        self._pending[decision, wish, action] += 1
        if len(self._pending) > _MOST_PENDING:
            self._settle()

    @property
    def totals(self) -> np.ndarray:
        """(rules, 3): fired, overrode and agreed, since the last `take`."""
        self._settle()
        return self._totals

    @totals.setter
    def totals(self, totals: np.ndarray) -> None:
        self._totals = totals

    def take(self) -> list[list[int]]:
        totals = self.totals.tolist()
        self._totals[:] = 0
        return totals

    def _settle(self) -> None:
        for (decision, wish, action), steps in self._pending.items():
            for position, ids in decision.fired:
                forbids = self._shields[position]
                agreed, obeyed = ((index + self._first_id in ids) != forbids for index in (wish, action))
                self._totals[position] += (steps, steps * (obeyed and not agreed), steps * agreed)
        self._pending.clear()
