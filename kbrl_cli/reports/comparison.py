"""One arm against another: how much faster, how likely better, and the verdict."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from kbrl_cli.reports import statistics
from kbrl_cli.reports.arms import Arm
from kbrl_cli.reports.statistics import Estimate

Verdict = Literal["helps", "hurts", "cannot tell"]


@dataclass(frozen=True)
class Comparison:
    """`arm` against `reference`. Gains are the arm's figure less the reference's."""

    arm: Arm
    reference: Arm
    verdict: Verdict
    probability_of_improvement: float
    # None without a goal, or where both medians are censored. Where one is, it is only a bound.
    speedup: Estimate | None
    speedup_bound: Literal["at least", "at most"] | None
    final_gain: Estimate
    area_gain: Estimate | None
    # It learns sooner, yet the same test finds its final return lower.
    ends_lower: bool

    @property
    def provisional(self) -> bool:
        """Runs that have failed or not finished may be the slow ones."""
        return any(len(side.done) < len(side.runs) for side in (self.arm, self.reference))


def compare(arm: Arm, reference: Arm) -> Comparison:
    """Both arms need a finished run."""
    with_areas = bool(len(arm.areas) and len(reference.areas))
    merit, other_merit = _merits(arm, reference, with_areas)
    probability = statistics.probability_of_improvement(merit, other_merit)
    verdict: Verdict = "cannot tell"
    if statistics.differ(merit, other_merit):
        verdict = "helps" if probability > 0.5 else "hurts"

    speedup = None
    censored, reference_censored = (side.median_is_censored("steps") for side in (arm, reference))
    if not (censored and reference_censored):
        # An untrained network can meet a low goal at step 0.
        speedup = statistics.ratio_of_medians(
            *(side.to_goal("steps").clip(min=1) for side in (reference, arm))
        )
    bound: Literal["at least", "at most"] | None = None
    if censored != reference_censored:
        bound = "at most" if censored else "at least"

    finals = arm.values("final_return"), reference.values("final_return")
    return Comparison(
        arm,
        reference,
        verdict,
        probability,
        speedup,
        bound,
        final_gain=statistics.mean_difference(*finals),
        area_gain=statistics.mean_difference(arm.areas, reference.areas) if with_areas else None,
        ends_lower=verdict == "helps"
        and not (arm.stopped_early or reference.stopped_early)
        and statistics.probability_of_improvement(*finals) < 0.5
        and statistics.differ(*finals),
    )


def _merits(arm: Arm, reference: Arm, with_areas: bool) -> list[np.ndarray]:
    """Each run's place in one order of both arms' runs, higher being better.

    Reaching the goal sooner is better, and runs that never do come last, by the area under their
    curves. One order means one test, so the verdict errs at the test's level and no more.
    """
    sides = arm, reference
    reached = np.concatenate([side.reached for side in sides])
    steps = np.concatenate([side.to_goal("steps") for side in sides])
    scores = np.concatenate([side.areas if with_areas else side.values("final_return") for side in sides])
    keys = np.column_stack([reached, np.where(reached, -steps, scores)])
    places = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    return np.split(places, [len(arm.done)])


def against_baselines(arms: Iterable[Arm]) -> dict[Arm, Comparison]:
    return {
        arm: compare(arm, arm.baseline) for arm in arms if arm.done and arm.baseline and arm.baseline.done
    }


def rank_rules(arms: Iterable[Arm]) -> dict[Arm, list[Comparison]]:
    """For each arm with ablations, itself against each of them, the rule that is worth most first."""
    rankings = defaultdict(list)
    for arm in arms:
        if arm.done and arm.whole and arm.whole.done:
            rankings[arm.whole].append(compare(arm.whole, arm))
    return {whole: sorted(ranking, key=_worth, reverse=True) for whole, ranking in rankings.items()}


def _worth(comparison: Comparison) -> tuple[float, float]:
    # The probability is 1 for every rule that clearly matters, and the gain then tells them apart.
    return comparison.probability_of_improvement, (comparison.area_gain or comparison.final_gain).value
