"""Each arm's figures as plain numbers: the rows of arms.csv and of `--json`, and the source of the tables."""

from typing import Any

import numpy as np

from kbrl_cli.reports import measures, statistics
from kbrl_cli.reports.arms import ArmResults
from kbrl_cli.reports.comparison import ENDING, LEARNING, Comparison
from kbrl_cli.reports.measures import COUNT_PREFIX
from kbrl_cli.reports.statistics import Estimate

Figures = dict[str, Any]
# Only runs of format 1 have an `unshielded` evaluation.
OTHER_MODES = ("unshielded", "assisted", "rules", "random")
_AVERAGED = ("best_return", "violations", "dead_ends", "forbidden_choices", "train_seconds")


def identity(arm: ArmResults) -> Figures:
    key = arm.key._asdict()
    return key.pop("subject")._asdict() | key


def arm_figures(arm: ArmResults) -> Figures:
    """A figure that the arm lacks is left out."""
    statuses = [run.status for run in arm.runs]
    figures = identity(arm) | {status: statuses.count(status) for status in ("done", "failed", "pending")}
    if not arm.done:
        return figures
    finals = arm.values("final_return")
    figures |= _estimate("final_return", statistics.mean(finals, arm.limits))
    figures["final_return_iqm"] = statistics.interquartile_mean(finals)
    if len(arm.areas):
        figures |= _estimate("area", statistics.mean(arm.areas, arm.limits))
    if arm.goal is not None or arm.reached.any():
        figures |= {"goal": arm.goal, "censored": int((~arm.reached).sum())}
        for unit in ("steps", "episodes"):
            figures[f"median_{unit}_to_goal"] = float(np.median(arm.to_goal(unit)))
            figures[f"mean_{unit}_to_goal"] = float(arm.to_goal(unit).mean())

    averaged = {name: arm.values(name) for name in _AVERAGED}
    averaged |= {f"{mode}_return": np.array(arm.history.finals[mode]) for mode in OTHER_MODES}
    averaged |= {COUNT_PREFIX + name: arm.counts(name) for name in arm.count_names}
    figures |= {name: float(np.nanmean(each)) for name, each in averaged.items() if not np.isnan(each).all()}
    if np.nansum(played := arm.values("final_episodes")):
        figures["truncated_share"] = float(np.nansum(arm.values("truncated")) / np.nansum(played))
    return figures


def comparison_figures(comparison: Comparison) -> Figures:
    arm, reference = comparison.arm, comparison.reference
    elsewhere = f", {reference.key.subject}" * (reference.key.subject != arm.key.subject)
    figures: Figures = {"against": reference.label + elsewhere}
    for kind in dict.fromkeys([LEARNING, ENDING, *comparison.kinds]):
        figures[kind] = comparison.finding(kind)
        if own := comparison.evidence.get(kind):
            figures[f"{kind}_on"] = own.measure.name
            figures |= _estimate(f"{kind}_effect", own.effect)
            figures |= {f"{kind}_p": own.p, f"{kind}_seeds_needed": own.seeds_needed}
    if comparison.metric:
        figures["metric_name"] = comparison.metric.name
        figures["metric_better"] = "higher" if comparison.metric.higher_is_better else "lower"

    if learning := comparison.evidence.get(LEARNING):
        figures["probability_of_improvement"] = learning.measure.difference.probability_of_improvement
        if learning.measure.ratio:
            censored = not arm.reached.all(), not reference.reached.all()
            bound = {(True, False): "at most", (False, True): "at least"}.get(censored)
            figures |= _estimate("speedup", learning.effect) | {"speedup_bound": bound}
    if ending := comparison.evidence.get(ENDING):
        figures |= _estimate("final_gain", ending.effect)
    if learning and (area := measures.area(arm, reference)):
        figures |= _estimate("area_gain", area.difference.test(learning.tests)[0])
    return figures | {
        "verdict": comparison.verdict,
        "ends_lower": comparison.sign(LEARNING) > 0 > comparison.sign(ENDING),
        "provisional": comparison.provisional,
    }


def _estimate(name: str, estimate: Estimate) -> Figures:
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
