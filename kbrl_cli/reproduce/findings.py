"""What every layout makes of an experiment's folder, and the parts that they share."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from kbrl_cli.reports import statistics
from kbrl_cli.reports.arms import ArmResults
from kbrl_cli.reports.statistics import Estimate, Limits
from kbrl_cli.reports.tables import MISSING

# As the papers write them, in the order of their tables.
TITLES = {
    "dqn": "DQN",
    "double-dqn": "Double DQN",
    "dueling-dqn": "Dueling DQN",
    "qrdqn": "QR-DQN",
    "a2c": "A2C",
    "ppo": "PPO",
    "discrete-sac": "discrete SAC",
    "cartpole": "CartPole",
    "cartpole-v2": "CartPole-v2",
    "gridworld": "GridWorld",
    "pong": "Pong",
    "breakout": "Breakout",
}

# A group is a row of a table and a panel of a plot. Each has its arms by name.
Groups = dict[str, dict[str, ArmResults]]


@dataclass(frozen=True)
class Findings:
    """`runs` has a row a run: its `group`, `arm` and `seed`, and its figures. `table` is text."""

    runs: pd.DataFrame
    table: list[dict[str, str]]
    plot: bytes | None = None
    notes: list[str] = field(default_factory=list)
    more_tables: list[list[dict[str, str]]] = field(default_factory=list)
    # The columns of `runs` that name an arm, and the options that select these runs.
    arm_columns: tuple[str, ...] = ("group", "arm")
    options: str = ""


def grouped(arms: Iterable[ArmResults], axis: str, name: Callable[[str, str], str]) -> Groups:
    """The arms that have finished runs, by their "algo" or "env"."""
    groups: Groups = {title: {} for title in TITLES.values()}
    for arm in arms:
        if arm.done:
            value = getattr(arm.key.subject, axis)
            groups.setdefault(TITLES.get(value, value), {})[name(arm.key.rules, arm.key.method)] = arm
    return {title: own for title, own in groups.items() if own}


def curve_figures(arm: ArmResults) -> dict[str, Any]:
    """What each run's evaluations came to."""
    return {
        "steps_to_goal": arm.to_goal("steps"),
        "solved": arm.reached,
        "area": arm.areas if len(arm.areas) else float("nan"),
        "final_return": arm.values("final_return"),
    }


def per_run(groups: Groups, figures: Callable[[ArmResults], Mapping[str, Any]]) -> pd.DataFrame:
    """`figures` gives an arm's columns, each with a value for every finished run."""
    return pd.concat(
        [
            pd.DataFrame(
                {"group": group, "arm": name, "seed": [run.seed for run in arm.done], **figures(arm)}
            )
            for group, arms in groups.items()
            for name, arm in arms.items()
        ],
        ignore_index=True,
    )


def runs_in(runs: pd.DataFrame, group: str, arm: str) -> pd.DataFrame:
    return runs[(runs["group"] == group) & (runs["arm"] == arm)]


def number(value: float, digits: int = 0) -> str:
    return f"{value:z,.{digits}f}".replace("-", "−")


def estimate_text(estimate: Estimate, digits: int) -> str:
    if estimate.low is None or estimate.high is None:
        return number(estimate.value, digits)
    value, low, high = (number(each, digits) for each in (estimate.value, estimate.low, estimate.high))
    return f"{value} ({low} to {high})"


def mean_text(values: pd.Series, digits: int, limits: Limits) -> str:
    sample = values.dropna().to_numpy(float)
    return estimate_text(statistics.mean(sample, limits), digits) if len(sample) else MISSING


def unsolved_text(runs: pd.DataFrame) -> str:
    unsolved = len(runs) - int(runs["solved"].sum())
    return f"; {unsolved} unsolved" * bool(unsolved)
