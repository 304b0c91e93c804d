"""Runs grouped into arms, which differ only in their seeds, and what each arm is compared with."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kbrl_cli.reports.history import History, read_history
from kbrl_cli.reports.results import Result


class Task(NamedTuple):
    """What a table's section or a plot is about."""

    env: str
    obs: str
    algo: str

    def __str__(self) -> str:
        return f"{self.algo} on {self.env}" + (f" ({self.obs})" if self.obs else "")


class ArmKey(NamedTuple):
    task: Task
    rules: str
    method: str
    variant: str
    without: str


@dataclass(eq=False)
class Arm:
    """The figures are of the finished runs. So is the history, unless none has finished."""

    key: ArmKey
    runs: list[Result]
    history: History
    baseline: "Arm | None" = None
    # For an ablated arm, the same with all of its rules.
    whole: "Arm | None" = None
    # The steps of the longest run among the arms that are compared with one another.
    horizon: int = 1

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

    @property
    def stopped_early(self) -> bool:
        steps = self.values("steps")
        return bool(((steps <= self.values("steps_to_goal")) & (steps < self.horizon)).any())

    @cached_property
    def areas(self) -> np.ndarray:
        """The area under each finished run's curve. It is empty if a curve is missing."""
        curves = self.history.returns if len(self.history.returns) == len(self.done) else []
        return np.array([curve.area(self.horizon) for curve in curves])


def group_arms(folder: Path, results: Iterable[Result], notes: list[str]) -> list[Arm]:
    """The arms with their histories, task by task, each baseline ahead of the arms that it serves."""
    seeds: dict[ArmKey, dict[int, Result]] = defaultdict(dict)
    for run in sorted(results, key=lambda run: (run.status != "done", run.seed)):
        key = ArmKey(Task(run.env, run.obs, run.algo), run.rules, run.method, run.variant, run.without)
        first = seeds[key].setdefault(run.seed, run)
        if first is not run:
            notes.append(f"Left out: {run.folder} repeats the settings and seed of {first.folder}.")

    arms = {}
    for key in sorted(seeds, key=_order):
        runs = list(seeds[key].values())
        shown = [run for run in runs if run.status == "done"] or runs
        history = read_history([folder / run.folder for run in shown], key.method != "none", notes)
        arms[key] = Arm(key, runs, history)
    _link(arms)
    return list(arms.values())


def _order(key: ArmKey) -> tuple[object, ...]:
    return key.task, _natural(key.variant), key.method != "none", key.rules, key.method, _natural(key.without)


def _natural(text: str) -> list[object]:
    """Sorts line 9 before line 10."""
    return [float(part) if odd % 2 else part for odd, part in enumerate(re.split(r"(\d+\.?\d*)", text))]


def _settings(variant: str) -> frozenset[str]:
    return frozenset(filter(None, re.split(r", (?=[\w.]+=)", variant)))


def _baseline(own: frozenset[str], baselines: list[tuple[frozenset[str], Arm]]) -> Arm | None:
    """The one that shares most settings and has no other. It lacks those, like p0, that need rules."""
    if fitting := [(settings, arm) for settings, arm in baselines if settings <= own]:
        return max(fitting, key=lambda pair: len(pair[0]))[1]
    # An experiment may give each arm a label of its own, which parts no arm from its only baseline.
    labelled = [arm for settings, arm in baselines if all(pair.startswith("arm=") for pair in settings - own)]
    return labelled[0] if len(labelled) == 1 else None


def _link(arms: dict[ArmKey, Arm]) -> None:
    baselines = defaultdict(list)
    for key, arm in arms.items():
        if key.method == "none":
            baselines[key.task].append((_settings(key.variant), arm))

    families = defaultdict(list)
    for key, arm in arms.items():
        if key.method != "none":
            arm.baseline = _baseline(_settings(key.variant), baselines[key.task])
        if key.without:
            arm.whole = arms.get(key._replace(without=""))
        families[key.task, (arm.baseline or arm).key.variant].append(arm)
    for family in families.values():
        horizon = max([1, *(run.steps or 0 for arm in family for run in arm.done)])
        for arm in family:
            arm.horizon = horizon
