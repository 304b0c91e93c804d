"""Speed-ups and final returns, from rows of runs.csv that are of one learner."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from kbrl_cli.injection.methods import BASELINE
from kbrl_cli.reports import statistics
from kbrl_cli.reports.statistics import Difference, Estimate
from kbrl_cli.reproduce.advice_tasks import GRADES, TEACH
from kbrl_cli.reproduce.findings import number


@dataclass(frozen=True)
class Ratio:
    """`log` is of the ratio. It counts the runs above and below the line that never reached the goal."""

    log: Estimate
    censored_above: int
    censored_below: int

    @property
    def estimate(self) -> Estimate:
        value, *ends = vars(self.log).values()
        return Estimate(math.exp(value), *(None if end is None else math.exp(end) for end in ends))

    @property
    def short_text(self) -> str:
        marks = {(True, False): "≥ ", (False, True): "≤ ", (True, True): "~", (False, False): ""}
        return f"{marks[self.censored_above > 0, self.censored_below > 0]}{_digits(self.estimate.value)}×"

    @property
    def text(self) -> str:
        low, high = self.estimate.low, self.estimate.high
        return self.short_text + (
            "" if low is None or high is None else f" ({_digits(low)} to {_digits(high)})"
        )


def _digits(ratio: float) -> str:
    return number(ratio, 2 if ratio < 9.995 else 1 if ratio < 99.95 else 0)


def arm(runs: pd.DataFrame, method: str, grade: str) -> pd.DataFrame:
    """The baseline is the same for every grade."""
    return runs[(runs["method"] == method) & ((runs["grade"] == grade) | (method == BASELINE.name))]


def log_steps(runs: pd.DataFrame, least: float) -> np.ndarray:
    """A run that never reached the goal counts as its whole length, and none as fewer than `least` steps."""
    steps = runs["steps_to_goal"].astype(float).fillna(runs["steps"])
    return np.log(steps.clip(lower=least).to_numpy(float))


def censored(runs: pd.DataFrame) -> int:
    return int(runs["steps_to_goal"].isna().sum())


def steps_ratio(above: pd.DataFrame, below: pd.DataFrame, least: float) -> Ratio | None:
    """The geometric mean of one arm's steps to the goal over another's, with Welch's interval over seeds."""
    if above.empty or below.empty:
        return None
    log = Difference(log_steps(above, least), log_steps(below, least)).estimate()
    return Ratio(log, censored(above), censored(below))


def speedup(runs: pd.DataFrame, rival: str, least: float, grades: Sequence[str] = GRADES) -> Ratio | None:
    """That of `teach` over `rival`: a geometric mean over grades, then over tasks.

    The interval is Student's over tasks, so it holds the seeds' noise too, and needs only one seed.
    """
    by_task = []
    for _, own in runs.groupby("task"):
        pairs = (steps_ratio(arm(own, rival, grade), arm(own, TEACH, grade), least) for grade in grades)
        if ratios := [ratio for ratio in pairs if ratio]:
            by_task.append(ratios)
    if not by_task:
        return None
    logs = np.array([np.mean([ratio.log.value for ratio in ratios]) for ratios in by_task])
    pooled = [ratio for ratios in by_task for ratio in ratios]
    return Ratio(
        statistics.mean(logs), sum(r.censored_above for r in pooled), sum(r.censored_below for r in pooled)
    )


def costs(runs: pd.DataFrame, grade: str, least: float) -> dict[str, Ratio]:
    """By task, the steps that `teach` needs over those with no rules."""
    ratios = {
        str(task): steps_ratio(arm(own, TEACH, grade), arm(own, BASELINE.name, grade), least)
        for task, own in runs.groupby("task")
    }
    return {task: ratio for task, ratio in ratios.items() if ratio}


def final_return(runs: pd.DataFrame, method: str, grade: str) -> float:
    """The mean, or NaN. Runs that stopped at the goal say nothing of how they would have ended."""
    own = arm(runs, method, grade)
    return math.nan if own["stopped_at_goal"].any() else float(own["final_return"].mean())


def rules_return(runs: pd.DataFrame, grade: str) -> float:
    return float(runs.loc[runs["grade"] == grade, "rules_return"].astype(float).mean())


def leads(runs: pd.DataFrame, rival: str | None, grades: Sequence[str]) -> Iterator[tuple[str, str, float]]:
    """Each task and grade, with the final return of `teach` less that of `rival`, or of the rules alone."""
    for task, own in runs.groupby("task"):
        for grade in grades:
            other = final_return(own, rival, grade) if rival else rules_return(own, grade)
            if not math.isnan(lead := final_return(own, TEACH, grade) - other):
                yield str(task), grade, lead
