"""What two arms are compared on: the samples behind each finding, where the arms allow them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from kbrl_cli.errors import UserError, unknown
from kbrl_cli.reports.arms import ArmResults
from kbrl_cli.reports.settings import differing
from kbrl_cli.reports.statistics import Difference

COUNT_PREFIX = "count_"
STEPS, AREA, FINAL, CAPPED = "steps_to_goal", "area", "final_return", "final_return_up_to_goal"
_RETURNS = (FINAL, "best_return", AREA)
_TO_GOAL = (STEPS, "episodes_to_goal")
_OF_THE_SHIELD = ("violations", "dead_ends", "forbidden_choices")
METRICS = (*_RETURNS, *_TO_GOAL, *_OF_THE_SHIELD, "train_seconds")


@dataclass(frozen=True)
class Measure:
    """The arm's `name` less the reference's. For `ratio` it is the logarithm of a speed-up."""

    name: str
    difference: Difference
    ratio: bool = False


@dataclass(frozen=True)
class Metric:
    """A figure that the user asked to compare on."""

    name: str
    higher_is_better: bool

    def values(self, arm: ArmResults) -> np.ndarray:
        if self.name.startswith(COUNT_PREFIX):
            return arm.counts(self.name.removeprefix(COUNT_PREFIX))
        if self.name in _TO_GOAL:
            return arm.to_goal(self.name.removesuffix("_to_goal"))
        return arm.areas if self.name == AREA else arm.values(self.name)


def find_metric(text: str, arms: Iterable[ArmResults]) -> Metric:
    """`text` is NAME, NAME:higher or NAME:lower. Higher is better for returns, and lower for all else."""
    name, _, way = text.partition(":")
    counts = {count for arm in arms for count in arm.count_names}
    names = {count: COUNT_PREFIX + count for count in counts}
    names |= {full: full for full in (*names.values(), *METRICS)}
    if name not in names:
        raise unknown("metric", name, [*METRICS, *counts])
    if way not in ("", "higher", "lower"):
        raise UserError(f"--metric {text} should say which is better: {name}:higher or {name}:lower")
    return Metric(names[name], way == "higher" if way else names[name] in _RETURNS)


def learning(arm: ArmResults, reference: ArmResults) -> Measure | None:
    """Steps to a goal that most runs of one arm reached, or else the area under the curve."""
    sides = arm, reference
    timed = arm.goal == reference.goal and any(side.reached.any() for side in sides)
    if timed and not all(side.median_is_censored("steps") for side in sides):
        return _speedup(arm, reference)
    return area(arm, reference) or (_speedup(arm, reference) if timed else None)


def _speedup(arm: ArmResults, reference: ArmResults) -> Measure:
    sides = arm, reference
    steps = [side.to_goal("steps") for side in sides]
    intervals = [
        side.settings.get("eval_freq") for side in sides if side.settings.get("eval_unit") == "steps"
    ]
    if len(set(intervals)) == 2 and all(isinstance(each, int) and each > 0 for each in intervals):
        # The arm that is evaluated more often would otherwise be seen at the goal sooner.
        coarser = max(map(int, filter(None, intervals)))
        steps = [np.ceil(each / coarser) * coarser for each in steps]
    # An untrained network can meet a low goal. It counts as half of the steps to the first evaluation.
    marks = np.concatenate([*steps, *(curve.steps for side in sides for curve in side.history.returns)])
    most = max(1, min(side.budget for side in sides))
    least = float(marks[marks > 0].min(initial=most)) / 2
    own, other = (-np.log(each.clip(least, most)) for each in steps)
    return Measure(STEPS, Difference(own, other, (math.log(least), math.log(most))), ratio=True)


def area(arm: ArmResults, reference: ArmResults) -> Measure | None:
    if not _stop_alike(arm, reference):
        return None
    horizon = max(1, min(arm.budget, reference.budget, max(arm.longest, reference.longest)))
    own, other = (
        side.areas if side.horizon == horizon else side.areas_to(horizon) for side in (arm, reference)
    )
    return Measure(AREA, Difference(own, other, _limits(arm, reference))) if len(own) and len(other) else None


def ending(arm: ArmResults, reference: ArmResults) -> Measure | None:
    """The final returns. How far a run that stops at the goal overshoots it says nothing, so is cut off."""
    if not _end_alike(arm, reference):
        return None
    cap = arm.goal if arm.stops and arm.goal is not None else math.inf
    own, other = (side.values(FINAL).clip(max=cap) for side in (arm, reference))
    return Measure(CAPPED if arm.stops else FINAL, Difference(own, other, _limits(arm, reference)))


def measure(metric: Metric, arm: ArmResults, reference: ArmResults) -> Measure | None:
    if metric.name in (FINAL, AREA):
        return (ending if metric.name == FINAL else area)(arm, reference)
    names = differing(arm.settings, reference.settings)
    if metric.name in _TO_GOAL:
        comparable = arm.goal is not None and not names & {"goal", "steps", "max_episodes"}
    else:
        comparable = _end_alike(arm, reference)
    if metric.name in _OF_THE_SHIELD and names & {"rules_text", "constants", "allowed"}:
        comparable = False
    own, other = metric.values(arm), metric.values(reference)
    if not comparable or not np.isfinite(np.concatenate([own, other])).all():
        return None
    difference = Difference(own, other, _limits(arm, reference)) if metric.name in _RETURNS else None
    return Measure(metric.name, difference or Difference(own, other))


def _stop_alike(arm: ArmResults, reference: ArmResults) -> bool:
    """A run that stopped had no chance to go higher, or to collapse."""
    return arm.stops == reference.stops and (not arm.stops or arm.goal == reference.goal)


def _end_alike(arm: ArmResults, reference: ArmResults) -> bool:
    lengths = differing(arm.settings, reference.settings) & {"steps", "max_episodes"}
    return _stop_alike(arm, reference) and not lengths


def _limits(arm: ArmResults, reference: ArmResults) -> tuple[float, float]:
    return min(arm.limits[0], reference.limits[0]), max(arm.limits[1], reference.limits[1])
