"""Each arm's figures as plain numbers: the rows of arms.csv and of `--json`, and the source of the tables."""

from typing import Any

import numpy as np

from kbrl_cli.reports import statistics
from kbrl_cli.reports.arms import Arm
from kbrl_cli.reports.comparison import Comparison
from kbrl_cli.reports.statistics import Estimate

Figures = dict[str, Any]
OTHER_MODES = ("unshielded", "assisted", "rules")
COUNT_PREFIX = "count_"


def identity(arm: Arm) -> Figures:
    key = arm.key._asdict()
    return key.pop("task")._asdict() | key


def arm_figures(arm: Arm) -> Figures:
    """A figure that the arm lacks is left out."""
    statuses = [run.status for run in arm.runs]
    figures = identity(arm) | {status: statuses.count(status) for status in ("done", "failed", "pending")}
    if not arm.done:
        return figures
    finals = arm.values("final_return")
    figures |= _estimate("final_return", statistics.mean(finals))
    figures["final_return_iqm"] = statistics.interquartile_mean(finals)
    if len(arm.areas):
        figures |= _estimate("area", statistics.mean(arm.areas))
    if arm.goal is not None or arm.reached.any():
        figures |= {"goal": arm.goal, "censored": int((~arm.reached).sum())}
        for unit in ("steps", "episodes"):
            figures[f"median_{unit}_to_goal"] = float(np.median(arm.to_goal(unit)))
            figures[f"mean_{unit}_to_goal"] = float(arm.to_goal(unit).mean())

    averaged = {
        name: arm.values(name) for name in ("best_return", "violations", "dead_ends", "train_seconds")
    }
    averaged |= {f"{mode}_return": np.array(arm.history.finals[mode]) for mode in OTHER_MODES}
    for name in sorted({name for run in arm.done for name in run.counts}):
        averaged[COUNT_PREFIX + name] = np.array([run.counts.get(name, np.nan) for run in arm.done])
    return figures | {
        name: float(np.nanmean(each)) for name, each in averaged.items() if not np.isnan(each).all()
    }


def comparison_figures(comparison: Comparison) -> Figures:
    return {
        "against": comparison.reference.label,
        **_estimate("speedup", comparison.speedup),
        "speedup_bound": comparison.speedup_bound,
        **_estimate("final_gain", comparison.final_gain),
        **_estimate("area_gain", comparison.area_gain),
        "probability_of_improvement": comparison.probability_of_improvement,
        "verdict": comparison.verdict,
        "ends_lower": comparison.ends_lower,
        "provisional": comparison.provisional,
    }


def _estimate(name: str, estimate: Estimate | None) -> Figures:
    if estimate is None:
        return {}
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
