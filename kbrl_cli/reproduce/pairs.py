"""Each learner without and with rules, as in KB-DRL's Figs. 4 to 6."""

from pathlib import Path

import numpy as np
import pandas as pd

from kbrl_cli.reading import reading
from kbrl_cli.reports.history import Curve
from kbrl_cli.reports.report import Report
from kbrl_cli.reports.tables import MISSING
from kbrl_cli.reproduce.claims import NOT_COMPARABLE
from kbrl_cli.reproduce.findings import (
    Findings,
    curve_figures,
    grouped,
    mean_text,
    per_run,
    runs_in,
    unsolved_text,
)
from kbrl_cli.reproduce.panels import Panel, draw_panels
from kbrl_cli.reproduce.study import Study


def evaluations(study: Study, report: Report) -> Findings:
    """Measured on the agent's evaluations, by step."""
    groups = grouped(report.figures, "algo", study.arm_name)
    runs = per_run(groups, curve_figures)
    panels = [
        Panel(group, {name: arm.history.returns for name, arm in arms.items()})
        for group, arms in groups.items()
    ]
    return Findings(runs, _table(study, runs), draw_panels(panels, "training steps", "evaluation return"))


def training(study: Study, report: Report) -> Findings:
    """Measured on the returns of training, by episode."""
    groups = grouped(report.figures, "algo", study.arm_name)
    played = {
        arm: [_training_returns(report.folder / run.folder) for run in arm.done]
        for arms in groups.values()
        for arm in arms.values()
    }
    # Better play makes longer episodes, and so fewer. Arms are compared on those that every run has.
    shared = {
        arm: min(len(returns) for rival in arms.values() for returns in played[rival])
        for arms in groups.values()
        for arm in arms.values()
    }
    runs = per_run(
        groups,
        lambda arm: {
            "early": [returns.head(_tenth(shared[arm])).mean() for returns in played[arm]],
            "throughout": [returns.head(shared[arm]).mean() for returns in played[arm]],
            "late": [returns.tail(_tenth(len(returns))).mean() for returns in played[arm]],
            "episodes": arm.values("episodes"),
            "shared_episodes": shared[arm],
        },
    )
    seen = "objects" if study.on_objects else "pixels"
    panels = [
        Panel(f"{group}, on {seen}", {name: _smoothed(played[arm]) for name, arm in arms.items()})
        for group, arms in groups.items()
    ]
    return Findings(runs, _table(study, runs), draw_panels(panels, "training episodes", "training return"))


def _tenth(episodes: int) -> int:
    return max(1, episodes // 10)


def _training_returns(run: Path) -> pd.Series:
    with reading(run / "monitor.csv"):
        return pd.read_csv(run / "monitor.csv", skiprows=1, usecols=["r"], dtype=float)["r"]


def _smoothed(played: list[pd.Series]) -> list[Curve]:
    """Running means, as far as the arm's run with the fewest episodes goes."""
    count = min(map(len, played))
    means = [returns.head(count).rolling(max(1, count // 20), min_periods=1).mean() for returns in played]
    return [Curve(np.arange(1, count + 1), mean.to_numpy()) for mean in means if count]


def _table(study: Study, runs: pd.DataFrame) -> list[dict[str, str]]:
    spec, table = study.spec, []
    for figure, measure in spec.measures.items():
        for group in runs["group"].unique():
            printed = spec.paper.get(figure, {}).get(group)
            if printed and study.on_objects:
                printed += f" (pixels: {NOT_COMPARABLE})"
            row = {"measure": measure, "learner": group, "paper": printed or MISSING}
            for name in spec.names.values():
                own = runs_in(runs, group, name)
                unsolved = unsolved_text(own) if figure == "steps_to_goal" else ""
                row[name] = mean_text(own[figure], spec.digits, study.limits(figure)) + unsolved
            table.append(row)
    return table
