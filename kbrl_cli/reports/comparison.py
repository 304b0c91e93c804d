"""One arm against another: the findings on learning and on the ending, and the verdict."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kbrl_cli.reports import measures
from kbrl_cli.reports.arms import ArmResults
from kbrl_cli.reports.measures import Measure, Metric
from kbrl_cli.reports.statistics import LEVEL, Estimate

CANNOT_TELL = "cannot tell"
LEARNING, ENDING, METRIC = "learning", "ending", "metric"
_WORDS = {LEARNING: {1: "sooner", -1: "slower"}, ENDING: {1: "higher", -1: "lower"}}
_WORDS[METRIC] = _WORDS[ENDING]
_VERDICTS = {(): CANNOT_TELL, (1,): "helps", (-1,): "hurts", (-1, 1): "mixed"}

Pair = tuple[ArmResults, ArmResults]


@dataclass(frozen=True)
class Evidence:
    """One test. The interval and the p-value allow for the other tests of its family."""

    measure: Measure
    effect: Estimate
    p: float
    # 1 or -1 where the difference is found to be positive or negative, and else 0.
    sign: int
    tests: int

    @property
    def seeds_needed(self) -> int | None:
        return None if self.sign else self.measure.difference.seeds_needed(self.tests)


@dataclass(frozen=True)
class Comparison:
    """`arm` against `reference`. What the two arms cannot be compared on has no evidence."""

    arm: ArmResults
    reference: ArmResults
    evidence: dict[str, Evidence]
    metric: Metric | None = None

    @property
    def kinds(self) -> tuple[str, ...]:
        """The findings that the verdict follows from."""
        return (METRIC,) if self.metric else (LEARNING, ENDING)

    def sign(self, kind: str) -> int:
        return self.evidence[kind].sign if kind in self.evidence else 0

    def finding(self, kind: str) -> str:
        return _WORDS[kind].get(self.sign(kind), CANNOT_TELL)

    @property
    def better(self) -> int:
        """The sign of a difference that favours the arm."""
        return -1 if self.metric and not self.metric.higher_is_better else 1

    @property
    def verdict(self) -> str:
        return _VERDICTS[tuple(sorted({self.better * self.sign(kind) for kind in self.kinds} - {0}))]

    @property
    def provisional(self) -> bool:
        """Runs that have failed or not finished may be the slow ones."""
        return any(len(side.done) < len(side.runs) for side in (self.arm, self.reference))

    @property
    def added_violations(self) -> float:
        """How many more violations a run of the reference has, or 0 where they were not counted."""
        added = self.reference.values("violations").mean() - self.arm.values("violations").mean()
        return float(np.nan_to_num(added))


def compare(family: Sequence[Pair], metric: Metric | None = None) -> list[Comparison]:
    """Compare arms with their references, so that the chance of any wrong finding is at most `LEVEL`.

    Each arm needs a finished run. The findings on a metric give the verdicts alone, so have their own level.
    """
    measured = []
    for pair in family:
        found = {LEARNING: measures.learning(*pair), ENDING: measures.ending(*pair)}
        found[METRIC] = measures.measure(metric, *pair) if metric else None
        measured.append({kind: measure for kind, measure in found.items() if measure})
    tests = Counter(
        kind == METRIC for own in measured for kind, measure in own.items() if measure.difference.testable
    )
    return [
        Comparison(
            *pair,
            {kind: _evidence(measure, tests[kind == METRIC] or 1) for kind, measure in own.items()},
            metric,
        )
        for pair, own in zip(family, measured, strict=True)
    ]


def _evidence(measure: Measure, tests: int) -> Evidence:
    effect, p = measure.difference.test(tests)
    sign = int(np.sign(effect.value)) if p < LEVEL else 0
    if measure.ratio:
        # Rounded, so that twice as fast is 2 after the logarithm too.
        effect = Estimate(*(round(math.exp(each), 12) for each in vars(effect).values() if each is not None))
    return Evidence(measure, effect, p, sign, tests)


def against_baselines(
    baselines: Mapping[ArmResults, ArmResults], metric: Metric | None
) -> dict[ArmResults, Comparison]:
    """An environment's comparisons are one family. Ablated arms form others, to cost the rest no power."""
    families = defaultdict(list)
    for arm, baseline in baselines.items():
        if arm.done and baseline.done:
            families[arm.key.subject.env, arm.whole].append((arm, baseline))
    return {each.arm: each for family in families.values() for each in compare(family, metric)}


def rank_rules(arms: Iterable[ArmResults], metric: Metric | None) -> dict[ArmResults, list[Comparison]]:
    """For each arm with ablations, itself against each of them, the rule that is worth most first."""
    families = defaultdict(list)
    for arm in arms:
        if arm.done and arm.whole and arm.whole.done:
            families[arm.whole].append((arm.whole, arm))
    return {
        whole: sorted(compare(family, metric), key=_worth, reverse=True) for whole, family in families.items()
    }


def _worth(comparison: Comparison) -> list[float]:
    """Violations prevented, then the findings, and then the sizes of the effects."""
    found = sum(comparison.better * comparison.sign(kind) for kind in comparison.kinds)
    if comparison.metric:
        own = comparison.evidence.get(METRIC)
        return [comparison.better * own.effect.value if own else -math.inf]
    # One rule's learning may be a speed-up and another's an area, and a probability suits both.
    chances = [each.measure.difference.probability_of_improvement for each in comparison.evidence.values()]
    gain = measures.area(comparison.arm, comparison.reference) or measures.ending(
        comparison.arm, comparison.reference
    )
    return [max(0, comparison.added_violations), found, sum(chances), gain.difference.value if gain else 0]
