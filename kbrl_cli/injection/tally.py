"""How often each rule fired, overrode the agent, and agreed with it."""

from collections import Counter
from typing import Any

import numpy as np

from kbrl_cli.knowledge.decision import Decision
from kbrl_cli.knowledge.rules import Rules

_MOST_PENDING = 30_000


class Tally:
    """Lists steps as they come, which is quick, and counts them by rule only when asked."""

    STATE = ("totals",)

    def __init__(self, rules: Rules | None = None) -> None:
        self._forbids = [rule.forbids for rule in rules.statements] if rules is not None else []
        self._first_id = rules.program.world.actions.start if rules is not None else 0
        self._totals = np.zeros((len(self._forbids), 3), np.int64)
        self._pending: list[Any] = []  # decision, proposed, action, decision, ...

    def add(self, decision: Decision, proposed: int, action: int) -> None:
        """One step's `proposed` and executed `action`, both indices."""
        self._pending += decision, proposed, action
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
        pending = self._pending
        kinds = Counter(zip(pending[::3], pending[1::3], pending[2::3], strict=True))
        for (decision, proposed, action), steps in kinds.items():
            for position, ids in decision.fired:
                # An `asp` block may forbid some of its ids and advise the others.
                banned = ids & decision.forbidden if self._forbids[position] else frozenset()
                advised = ids - banned
                agreed, obeyed = (
                    id_ in advised if advised else id_ not in banned
                    for id_ in (proposed + self._first_id, action + self._first_id)
                )
                self._totals[position] += (steps, steps * (obeyed and not agreed), steps * agreed)
        pending.clear()
