"""How far each rule is trusted, as judged by the preferences that the learner has from rewards alone."""

from collections.abc import Sequence

import numpy as np

from kbrl_cli.knowledge.decision import Decision

# A rule's position, the indices that it advises, and the other allowed ones.
Contest = tuple[int, list[int], list[int]]
_MOST_KEPT = 1000
# Keeps an advised action above 0 in a mask, which is how losses tell that it is advised.
_LEAST = 1e-6


class RuleTrust:
    """Where a rule advises, its best action leads or trails the best of the n others. Its trust is

        min(1, Σ (n·lead⁺ + prior) / Σ lead⁻),

    with later steps counting for more. So it is near 1 unless the rule does worse than a guess.
    """

    STATE = ("_gains", "_losses", "_trusts")

    def __init__(self, n_rules: int, recency: float) -> None:
        self._gains, self._losses = [0.0] * n_rules, [0.0] * n_rules
        self._trusts, self._recency = [1.0] * n_rules, recency
        self._contests: dict[Decision, list[Contest]] = {}

    def judged(self) -> list[float | None]:
        """Each rule's trust, or None where it has never advised one action against another."""
        sums = zip(self._trusts, self._gains, self._losses, strict=True)
        return [trust if gain or loss else None for trust, gain, loss in sums]

    def observe(self, decision: Decision, scores: Sequence[float], step: int, prior: float) -> None:
        """`scores` are the learner's own preferences, in logits."""
        weight, score = (step + 1) ** self._recency, scores.__getitem__
        gains, losses = self._gains, self._losses
        for rule, advised, others in self._contests_of(decision):
            if others:
                lead = max(map(score, advised)) - max(map(score, others))
                gains[rule] += weight * (prior + (lead > 0) * lead * len(others))
                losses[rule] -= weight * (lead < 0) * lead
                self._trusts[rule] = 1.0 if gains[rule] >= losses[rule] else gains[rule] / losses[rule]

    def masks(self, decision: Decision) -> np.ndarray:
        """The decision's, in which each advised action has the trust of its most trusted rule."""
        contests, trusts = self._contests_of(decision), self._trusts
        for rule, _, _ in contests:
            if trusts[rule] < 1:
                break
        else:
            return decision.masks
        masks = decision.masks.copy()
        for rule, advised, _ in sorted(contests, key=lambda contest: trusts[contest[0]]):
            for index in advised:
                masks[1, index] = max(trusts[rule], _LEAST)
        return masks

    def _contests_of(self, decision: Decision) -> list[Contest]:
        if (contests := self._contests.get(decision)) is None:
            if len(self._contests) == _MOST_KEPT:
                self._contests.clear()
            contests = self._contests[decision] = []
            for rule, ids in decision.fired:
                if advised := {id_ - decision.ids.start for id_ in ids & decision.advised}:
                    others = [index for index in decision.allowed_indices if index not in advised]
                    contests.append((rule, sorted(advised), others))
        return contests
