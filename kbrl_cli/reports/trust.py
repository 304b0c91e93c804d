"""How far `teach` trusted each rule over training, and which rules it ended up doubting."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from kbrl_cli.reports.arms import ArmResults
from kbrl_cli.reports.baselines import listed
from kbrl_cli.reports.figures import identity
from kbrl_cli.reports.history import Curve, RuleHistory, mean_since_start
from kbrl_cli.reports.tables import Cells, Table, arm_names, table_of

DOUBT = 0.4  # a run doubts a rule whose last trust is below this
_SHARES_OF_TRAINING = (0.05, 0.25, 0.5)
_MOST_ROWS, _MOST_NOTES = 20, 5


def doubted(rules: Sequence[RuleHistory], run: int) -> list[RuleHistory]:
    """By the run at this place in the arm, the least trusted first."""
    last = {rule: rule.trust[run].values[-1] for rule in rules if run in rule.trust}
    return sorted((rule for rule in last if last[rule] < DOUBT), key=last.__getitem__)


@dataclass(frozen=True)
class TrustSummary:
    """`doubts` is the number of the arm's runs that doubted the rule."""

    arm: ArmResults
    rule: RuleHistory
    doubts: int

    @property
    def last(self) -> float:
        return fmean(curve.values[-1] for curve in self.rule.trust.values())

    @property
    def place(self) -> str:
        return f"{self.arm.key.rules}:{self.rule.line}" if self.rule.line else "Python"

    @property
    def doubts_text(self) -> str:
        return f"{self.doubts} of {len(self.rule.trust)}"


def rule_trusts(arms: Iterable[ArmResults]) -> list[TrustSummary]:
    """Arm by arm, the least trusted first. Ablated arms are left out."""
    found = []
    for arm in arms:
        rules = [rule for rule in arm.history.rules if rule.trust and not arm.whole]
        runs = {run for rule in rules for run in rule.trust}
        doubts = Counter(rule for run in runs for rule in doubted(rules, run))
        found += sorted((TrustSummary(arm, rule, doubts[rule]) for rule in rules), key=lambda each: each.last)
    return found


def trust_table(arms: Sequence[ArmResults], whole: bool = False) -> Table:
    """Of the least trusted rules, or of all. Above an arm's rules is the weight of its advice as a whole."""
    trusts, title = rule_trusts(arms), "Trust in each rule, from 0 to 1, over training"
    if not whole and len(trusts) > _MOST_ROWS:
        kept = {each.rule for each in sorted(trusts, key=lambda each: each.last)[:_MOST_ROWS]}
        title += f": the {_MOST_ROWS} least trusted of {len(trusts):,}"
        trusts = [each for each in trusts if each.rule in kept]
    names = arm_names([arm for arm in arms if not arm.whole])
    rows, shown = [], dict.fromkeys(each.arm for each in trusts)
    for arm in shown:
        name = names[arm] if len(names) > 1 else {}
        if arm.history.weights:
            cells: Cells = {"where": None, "rule": "(the weight of all advice)"}
            rows.append(name | cells | _over_time(arm.history.weights))
        rows += [
            name
            | {"where": each.place, "rule": each.rule.text}
            | _over_time(each.rule.trust.values())
            | {"runs that doubt it": each.doubts_text}
            for each in trusts
            if each.arm is arm
        ]
    return table_of(title, rows)


def _over_time(curves: Iterable[Curve]) -> Cells:
    """Means over runs, at shares of each run's own length."""
    shares = np.array([*_SHARES_OF_TRAINING, 1])
    means = mean_since_start(
        (Curve(curve.steps / max(1, curve.steps[-1]), curve.values) for curve in curves), shares
    )
    titles = [*(f"at {share:.0%}" for share in _SHARES_OF_TRAINING), "at the end"]
    return {
        title: None if mean is None else f"{mean:.2f}"
        for title, mean in zip(titles, means.tolist(), strict=True)
    }


def trust_notes(arms: Sequence[ArmResults]) -> Iterator[str]:
    found = sorted((each for each in rule_trusts(arms) if each.doubts), key=lambda each: each.last)
    for each in found[:_MOST_NOTES]:
        yield (
            f"This rule may be wrong: {each.place}, `{each.rule.text}` Its trust ended below {DOUBT} in "
            f"{each.doubts_text} runs of {listed([each.arm], arms)}."
        )
    if len(found) > _MOST_NOTES:
        yield f"So may {len(found) - _MOST_NOTES} more: see the tables of trust."


def trust_json(arms: Sequence[ArmResults]) -> list[dict[str, Any]]:
    return [
        identity(each.arm)
        | {"line": each.rule.line, "text": each.rule.text, "last_trust": each.last}
        | {
            "runs": len(each.rule.trust),
            "doubted_by": each.doubts,
            "steps": each.rule.ends.astype(int).tolist(),
        }
        | {"trust": mean_since_start(each.rule.trust.values(), each.rule.ends).tolist()}
        | {"teach_weight": mean_since_start(each.arm.history.weights, each.rule.ends).tolist()}
        for each in rule_trusts(arms)
    ]
