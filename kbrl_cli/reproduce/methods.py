"""Teach beside the papers' methods, no rules and the rules alone, on each environment."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from kbrl_cli.envs.catalog import is_atari
from kbrl_cli.reading import read_json, reading
from kbrl_cli.reports.arms import ArmResults
from kbrl_cli.reports.comparison import ENDING, LEARNING
from kbrl_cli.reports.report import Report
from kbrl_cli.reports.tables import MISSING, effect, overview, p_value
from kbrl_cli.reproduce.findings import Findings, curve_figures, grouped, mean_text, number, per_run, runs_in
from kbrl_cli.reproduce.limits import limits
from kbrl_cli.reproduce.panels import Panel, draw_panels
from kbrl_cli.reproduce.study import Study
from kbrl_cli.runs.folder import write_json
from kbrl_cli.runs.saved import evaluate_run

STICKY = "sticky.json"
_STICKY_GAMES = 3
_STICKINESS = {"repeat_action_probability": 0.25}
_ALONE = "rules alone"


class _Sticky(BaseModel):
    mean_return: float


def methods(study: Study, report: Report) -> Findings:
    # The baseline, then ours, then the paper's.
    arms = sorted(report.figures, key=lambda arm: (arm.key.method != "none", arm.key.method != "teach"))
    groups = grouped(arms, "env", study.arm_name)
    runs = per_run(groups, lambda arm: _figures(arm, report.folder))
    reported, digits = overview_cells(report), study.spec.digits

    table, panels = [], []
    for group, own in groups.items():
        first = next(iter(own.values()))
        title = f"{group} ({first.key.subject.obs})" if is_atari(first.key.subject.env) else group
        task = f"{title}, {number(first.horizon)} steps"
        possible = limits("final_return", first.settings)
        for name, arm in own.items():
            figures, cells = runs_in(runs, group, name), reported[arm]
            table.append(
                {"task": task, "arm": name}
                | {
                    key: cells.get(key, MISSING)
                    for key in ("seeds", "steps to goal", "learning", "ending", "verdict")
                }
                | {
                    "area under curve": mean_text(figures["area"], digits, possible),
                    "best model": mean_text(figures["best_return"], digits, possible),
                    "sticky actions": mean_text(figures["sticky_return"], digits, possible),
                }
            )
        alone = runs.loc[(runs["group"] == group) & (runs["arm"] == "teach"), "rules_return"].dropna()
        levels = {}
        if len(alone):
            cells = {"task": task, "arm": _ALONE, "seeds": str(len(alone))}
            table.append(
                dict.fromkeys(table[0], MISSING) | cells | {"best model": mean_text(alone, digits, possible)}
            )
            levels[_ALONE] = alone.mean()
        panels.append(Panel(title, {name: arm.history.returns for name, arm in own.items()}, levels))
    return Findings(runs, table, draw_panels(panels, "training steps", "return, with advice off"))


def overview_cells(report: Report) -> dict[ArmResults, dict[str, str]]:
    """Each arm's row of the report's first table, with its findings. The sweep must have no ablations."""
    table = overview(report.figures)
    rows = (dict(zip(table.header, row, strict=True)) for row in table.rows)
    cells = dict(zip(report.figures, rows, strict=True))
    for arm, row in report.figures.items():
        for kind in (LEARNING, ENDING):
            if size := effect(row, kind):
                p = f"p = {p_value(row[f'{kind}_p'])}".replace("= <", "<")
                cells[arm][kind] = f"{row[kind]}: {size.replace('-', '−')}, {p}"
    return cells


def _figures(arm: ArmResults, folder: Path) -> dict[str, Any]:
    alone, atari = arm.history.finals["rules"], is_atari(arm.key.subject.env)
    return {
        **curve_figures(arm),
        "best_return": arm.values("best_return"),
        "sticky_return": [sticky_return(folder / run.folder, run.seed) for run in arm.done]
        if atari
        else np.nan,
        "rules_return": alone if len(alone) == len(arm.done) else np.nan,
        "violations": arm.values("violations"),
    }


def sticky_return(run: Path, seed: int) -> float:
    """The best model's score under sticky actions, which it has not trained with. It is played once."""
    path = run / STICKY
    if not path.exists():
        scores = evaluate_run(run, episodes=_STICKY_GAMES, seed=seed, best=True, env_kwargs=_STICKINESS)
        write_json(path, asdict(scores))
    with reading(path):
        return _Sticky.model_validate(read_json(path)).mean_return
