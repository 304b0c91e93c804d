"""The benchmark's folder as one table, with a row for each finished run."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from kbrl_cli.injection.methods import BASELINE
from kbrl_cli.reports.history import Curve, read_history
from kbrl_cli.reports.results import Result
from kbrl_cli.reports.tables import one_line
from kbrl_cli.reports.trust import doubted
from kbrl_cli.reproduce.advice_tasks import GRADES, MAIN_LEARNERS, PARTS, TEACH, AdviceTask
from kbrl_cli.reproduce.findings import TITLES
from kbrl_cli.reproduce.panels import Panel, draw_panels

NO_RULES = "no rules"
_FIGURES = {"seed", "steps", "steps_to_goal", "stopped_at_goal", "final_return", "rules_return"}


def read_runs(
    tasks: Mapping[str, AdviceTask], folder: Path, results: Sequence[Result]
) -> tuple[pd.DataFrame, bytes]:
    """The rows of runs.csv, and a plot of `teach` against no rules.

    `doubted` is the first rule that the run's report names.
    """
    names = {Path(task.env).name: name for name, task in tasks.items()}
    grades = {
        (name, file.name): grade
        for name, task in tasks.items()
        for grade, file in task.rule_files(name).items()
    }
    rows = []
    panels: dict[tuple[int, str, str], dict[str, list[Curve]]] = {}
    for run in results:
        name = names.get(Path(run.env).name, "")
        grade = NO_RULES if run.method == BASELINE.name else grades.get((name, Path(run.rules).name))
        if run.status != "done" or not name or grade is None:
            continue
        method = f"{run.method} {run.variant}".strip()
        row = {"part": tasks[name].part, "task": name, "algo": run.algo, "method": method, "grade": grade}
        row |= run.model_dump(include=_FIGURES) | {"doubted": ""}
        if method in (BASELINE.name, TEACH):
            history = read_history([folder / run.folder], method == TEACH, [])
            row["doubted"] = next((one_line(rule.text) for rule in doubted(history.rules, 0)), "")
            if grade in (NO_RULES, *GRADES) and run.algo in MAIN_LEARNERS:
                place = PARTS.index(tasks[name].part), name, run.algo
                curves = panels.setdefault(place, {each: [] for each in (NO_RULES, *GRADES)})
                curves[grade] += history.returns
        rows.append(row)
    shown = [
        Panel(f"{name}, {TITLES.get(algo, algo)}", curves, {"goal": tasks[name].goal}, tasks[name].floor)
        for (_, name, algo), curves in sorted(panels.items())
    ]
    plot = draw_panels(shown, "training steps", "return, with advice off", 4, log=True) if shown else b""
    return pd.DataFrame(rows), plot
