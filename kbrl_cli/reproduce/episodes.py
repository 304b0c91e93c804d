"""Episodes until the task is solved, by learner and discount: the cloud paper's Table 5."""

import numpy as np
import pandas as pd

from kbrl_cli.reports.arms import ArmResults
from kbrl_cli.reports.history import Curve
from kbrl_cli.reports.report import Report
from kbrl_cli.reproduce.findings import Findings, Groups, mean_text, number, per_run, runs_in, unsolved_text
from kbrl_cli.reproduce.panels import Panel, draw_panels
from kbrl_cli.reproduce.study import Study


def episodes(study: Study, report: Report) -> Findings:
    spec, discounts = study.spec, study.experiment.vary["hyperparams.gamma"]
    names = list(spec.names.values())
    found = {
        (arm.key.variant, study.arm_name(arm.key.rules, arm.key.method)): arm
        for arm in report.figures
        if arm.done
    }
    groups: Groups = {}
    for discount in discounts:
        for learner in spec.paper:
            variant = f"arm={learner}, gamma={discount}"
            own = {name: found[variant, name] for name in names if (variant, name) in found}
            groups[_group(learner, discount)] = own
    runs = per_run(groups, lambda arm: {"episodes": arm.to_goal("episodes"), "solved": arm.reached})

    table = []
    for learner, printed in spec.paper.items():
        table.append({"learner": learner, "source": "paper"} | printed)
        for discount in discounts:
            cells = {name: _cell(study, runs_in(runs, _group(learner, discount), name)) for name in names}
            table.append({"learner": learner, "source": f"ours, discount {discount}"} | cells)

    last = runs["episodes"].max()
    panels = [
        Panel(group, {name: [_solved(arm, last)] for name, arm in arms.items()})
        for group, arms in groups.items()
    ]
    plot = draw_panels(panels, "training episodes", "share of runs solved", len(spec.paper))
    return Findings(runs, table, plot)


def _group(learner: str, discount: float) -> str:
    return f"{learner}, discount {discount}"


def _cell(study: Study, runs: pd.DataFrame) -> str:
    if runs.empty:
        return "not run"
    counts = runs["episodes"]
    mean = mean_text(counts, 0, study.limits("episodes"))
    return f"{mean}; runs {number(counts.min())}–{number(counts.max())}{unsolved_text(runs)}"


def _solved(arm: ArmResults, last: float) -> Curve:
    counts = np.arange(last + 1)
    solved_at = np.where(arm.reached, arm.to_goal("episodes"), np.inf)
    return Curve(counts, (solved_at <= counts[:, None]).mean(1))
