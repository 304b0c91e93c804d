"""The layout `advice`: all that a folder holds, whichever selections made it."""

from collections.abc import Sequence
from pathlib import Path

from kbrl_cli.reports.results import Result
from kbrl_cli.reproduce.advice.runs import read_runs
from kbrl_cli.reproduce.advice.tables import Tables
from kbrl_cli.reproduce.advice_tasks import PARTS
from kbrl_cli.reproduce.findings import Findings
from kbrl_cli.reproduce.study import Study


def advice(study: Study, folder: Path, results: Sequence[Result]) -> Findings:
    runs, plot = read_runs(study.spec.tasks, folder, results)
    tables = Tables(runs, study.spec.tasks, least=study.experiment.fixed["eval_freq"] / 2)
    found = [
        tables.targets(verdicts=not study.quick),
        tables.learners(),
        tables.steps(),
        tables.endings(),
        tables.ablations(),
    ]
    first, *more = filter(None, found)
    parts = [part for part in PARTS if (runs["part"] == part).any()]
    options = f" --part {','.join(parts)}" * (parts != list(PARTS[:2]))
    return Findings(runs, first, plot, [], more, ("task", "algo", "method", "grade"), options)
