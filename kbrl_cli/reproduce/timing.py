"""The time that an interval of training takes, without and with rules: KB-DRL's Table 2 and Fig. 7."""

from pathlib import Path

import numpy as np

from kbrl_cli.reports.history import Curve
from kbrl_cli.reports.report import Report
from kbrl_cli.reports.saved import read_columns
from kbrl_cli.reproduce.findings import Findings, grouped, mean_text, number, per_run, runs_in
from kbrl_cli.reproduce.panels import Panel, draw_panels
from kbrl_cli.reproduce.study import Study
from kbrl_cli.sweeps.origin import read_origins


def timing(study: Study, report: Report) -> Findings:
    spec = study.spec
    groups = grouped(report.figures, "env", study.arm_name)
    times = {
        arm: [_intervals(report.folder / run.folder) for run in arm.done]
        for arms in groups.values()
        for arm in arms.values()
    }
    runs = per_run(groups, lambda arm: {"milliseconds": [curve.values.mean() for curve in times[arm]]})
    # Runs of one seed follow one another, so their ratio is spared any slow drift of the machine.
    plain = runs["milliseconds"].where(runs["arm"] == spec.names["none"])
    paired = plain.groupby([runs["group"], runs["seed"]]).transform("first")
    runs["added_percent"] = (100 * (runs["milliseconds"] / paired - 1)).where(plain.isna())

    table, panels = [], []
    for group, arms in groups.items():
        for name, arm in arms.items():
            pooled = np.concatenate([curve.values for curve in times[arm]])
            title = f"{group}, {number(np.diff(times[arm][0].steps)[0])} steps"
            table.append(
                {
                    "task": title,
                    "arm": name,
                    "paper's mean": spec.paper[group][name],
                    "max": number(pooled.max(), spec.digits),
                    "min": number(pooled.min(), spec.digits),
                    "mean": mean_text(
                        runs_in(runs, group, name)["milliseconds"], spec.digits, study.limits("milliseconds")
                    ),
                    "sd": number(pooled.std(ddof=1), spec.digits),
                }
            )
        panels.append(Panel(title, {name: times[arm] for name, arm in arms.items()}))

    notes = []
    if any(origin.jobs != 1 for origin in read_origins(report.folder)):
        notes.append("These runs were not made one at a time, so they disturbed one another's times.")
    if not all(run.compiled for arm in times for run in arm.done):
        notes.append("The update was not compiled, which makes the rules' share of the time look smaller.")
    return Findings(runs, table, draw_panels(panels, "training steps", "milliseconds"), notes)


def _intervals(run: Path) -> Curve:
    """Milliseconds between evaluations. The first interval holds the warm-up, and is left out."""
    progress = read_columns(run / "progress.csv", {"step": float, "seconds": float})
    return Curve(progress["step"][1:], 1000 * np.diff(progress["seconds"]))
