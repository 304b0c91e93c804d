"""Runs grouped into arms, which differ only in their seeds."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kbrl_cli.reports.history import History, read_history
from kbrl_cli.reports.manifest import Settings, planned_settings
from kbrl_cli.reports.results import Result
from kbrl_cli.reports.settings import arm_settings, task_of
from kbrl_cli.reports.statistics import UNLIMITED, Limits


class Subject(NamedTuple):
    """What a section of the report or a plot is about."""

    env: str
    obs: str
    algo: str

    def __str__(self) -> str:
        return f"{self.algo} on {self.env}" + (f" ({self.obs})" if self.obs else "")


class ArmKey(NamedTuple):
    subject: Subject
    rules: str
    method: str
    variant: str
    without: str


@dataclass(eq=False)
class ArmResults:
    """The figures are of the finished runs. So is the history, unless none has finished."""

    key: ArmKey
    runs: list[Result]
    history: History
    settings: Settings = field(default_factory=dict)
    # For an ablated arm, the same with all of its rules.
    whole: ArmResults | None = None
    # The steps that its curve's area spans: those of the longest run on its task, within its own budget.
    horizon: int = 1
    # The lowest and highest return that any evaluation on its task gave.
    limits: Limits = UNLIMITED

    @property
    def label(self) -> str:
        _, rules, method, variant, without = self.key
        name = "no rules" if method == "none" else method if rules == "none" else f"{rules} ({method})"
        return ", ".join(filter(None, [name, variant, without and f"without {without}"]))

    @cached_property
    def done(self) -> list[Result]:
        return [run for run in self.runs if run.status == "done"]

    @property
    def goal(self) -> float | None:
        return self.done[0].goal if self.done else None

    def values(self, figure: str) -> np.ndarray:
        """One of `Result`'s figures for each finished run, NaN where it has none."""
        return np.array([getattr(run, figure) for run in self.done], dtype=float)

    def counts(self, name: str) -> np.ndarray:
        return np.array([run.counts.get(name, np.nan) for run in self.done], dtype=float)

    @cached_property
    def count_names(self) -> list[str]:
        return sorted({name for run in self.done for name in run.counts})

    @cached_property
    def reached(self) -> np.ndarray:
        """For each finished run, whether it reached the goal. Those that did not are censored."""
        return ~np.isnan(self.values("steps_to_goal"))

    def to_goal(self, unit: str) -> np.ndarray:
        """Each run's "steps" or "episodes" to the goal. A censored run counts as its whole length."""
        return np.where(self.reached, self.values(f"{unit}_to_goal"), self.values(unit))

    def median_is_censored(self, unit: str) -> bool:
        """Whether the median would be higher had the censored runs gone on."""
        counted = self.to_goal(unit)
        return bool(np.median(np.where(self.reached, counted, np.inf)) > np.median(counted))

    @cached_property
    def longest(self) -> int:
        return max([1, *(run.steps or 0 for run in self.done)])

    @cached_property
    def budget(self) -> int:
        """The steps that a run was allowed."""
        allowed = self.settings.get("steps")
        return allowed if isinstance(allowed, int) else self.longest

    @cached_property
    def stops(self) -> bool:
        """Whether its runs stop at the goal."""
        early = (self.values("steps") <= self.values("steps_to_goal")) & (self.values("steps") < self.budget)
        return self.goal is not None and bool(self.settings.get("stop_at_goal", early.any()))

    @property
    def older_format(self) -> bool:
        """Whether it has runs of format 1, whose summaries lack `stopped_at_goal`."""
        return any(run.stopped_at_goal is None for run in self.done)

    @cached_property
    def areas(self) -> np.ndarray:
        return self.areas_to(self.horizon)

    def areas_to(self, horizon: int) -> np.ndarray:
        """The area under each finished run's curve. It is empty if a curve is missing."""
        curves = self.history.returns if len(self.history.returns) == len(self.done) else []
        return np.array([curve.area(horizon) for curve in curves])

    def returns_seen(self) -> np.ndarray:
        seen = [self.values("final_return"), self.values("best_return")]
        pooled = np.concatenate(
            [*seen, *self.history.finals.values(), *(curve.values for curve in self.history.returns)]
        )
        return pooled[np.isfinite(pooled)]


def group_arms(folder: Path, results: Iterable[Result], notes: list[str]) -> list[ArmResults]:
    """The arms with their histories and settings, subject by subject."""
    seeds: dict[ArmKey, dict[int, Result]] = defaultdict(dict)
    for run in sorted(results, key=lambda run: (run.status != "done", run.seed)):
        key = ArmKey(Subject(run.env, run.obs, run.algo), run.rules, run.method, run.variant, run.without)
        first = seeds[key].setdefault(run.seed, run)
        if first is not run:
            notes.append(f"Left out: {run.folder} repeats the settings and seed of {first.folder}.")

    arms, planned = {}, planned_settings(folder)
    for key in sorted(seeds, key=_order):
        runs = list(seeds[key].values())
        shown = [run for run in runs if run.status == "done"] or runs
        history = read_history([folder / run.folder for run in shown], key.method != "none", notes)
        arms[key] = ArmResults(key, runs, history, arm_settings(folder, runs, planned))
    for key, arm in arms.items():
        if key.without:
            arm.whole = arms.get(key._replace(without=""))
    set_scales(arms.values())
    return list(arms.values())


def set_scales(arms: Iterable[ArmResults]) -> None:
    """Give the arms of each task their `horizon` and `limits`."""
    tasks = defaultdict(list)
    for arm in arms:
        tasks[task_of(arm.settings)].append(arm)
    for own in tasks.values():
        seen = np.concatenate([arm.returns_seen() for arm in own])
        longest: dict[Subject, int] = defaultdict(int)
        for arm in own:
            longest[arm.key.subject] = max(longest[arm.key.subject], arm.longest)
        for arm in own:
            arm.horizon = max(arm.longest, min(arm.budget, longest[arm.key.subject]))
            arm.limits = (float(seen.min()), float(seen.max())) if len(seen) else UNLIMITED


def _order(key: ArmKey) -> tuple[object, ...]:
    return (
        *(key.subject, _natural(key.variant)),
        *(key.method != "none", key.rules, key.method, _natural(key.without)),
    )


def _natural(text: str) -> list[object]:
    """Sorts line 9 before line 10."""
    return [float(part) if odd % 2 else part for odd, part in enumerate(re.split(r"(\d+\.?\d*)", text))]
