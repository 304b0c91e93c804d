"""`kbrl sweep`."""

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kbrl_cli import literals
from kbrl_cli.commands import output
from kbrl_cli.commands.options import (
    ENV_OPTIONS,
    PYTHON_RULE_OPTIONS,
    TRAINING_OPTIONS,
    Jobs,
    Json,
    Out,
    Scheduler,
    comma_list,
    several,
    takes,
)
from kbrl_cli.commands.progress import progress
from kbrl_cli.errors import RunError, UserError

if TYPE_CHECKING:
    from kbrl_cli.sweeps.driver import Outcome
    from kbrl_cli.sweeps.experiment import Experiment
    from kbrl_cli.sweeps.plan import Arm
    from kbrl_cli.sweeps.tracker import SweepProgress

GRID_OPTIONS = {
    "env": several(metavar="ENV,", help="Environments."),
    "algo": several(metavar="LEARNER,", help="Learners; dqn by default."),
    "rules": several(metavar="FILE,", help="Rule files; `none` is the baseline."),
    "method": several(metavar="METHOD,", help="What advice does; teach by default."),
    "seeds": several("--seeds", "--seed", metavar="0-9,", help="Seeds and ranges of seeds; 0-4 by default."),
}
ExperimentFile = Annotated[
    Path | None, typer.Argument(metavar="[EXPERIMENT.toml]", help="Flags take the place of its values.")
]


@takes(GRID_OPTIONS, TRAINING_OPTIONS, ENV_OPTIONS, PYTHON_RULE_OPTIONS)
def sweep(
    file: ExperimentFile = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY:A,B ...", help="To sweep: gamma:0.9,0.99 rules.tol:0,0.1."),
    ] = None,
    ablate: Annotated[bool, typer.Option("--ablate", help="Also run without each rule in turn.")] = False,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the runs, and start none.")] = False,
    out: Out = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Train every combination over seeds, and report. The same command again resumes it."""
    from kbrl_cli.sweeps.manifest import default_folder
    from kbrl_cli.sweeps.plan import plan

    options["vary"] = literals.pairs(vary or [], "--vary", literals.alternatives)
    flags = experiment_of({**options, "ablate": ablate})
    arms = plan(experiment_in(file), flags)
    folder = out or default_folder(arms, file.stem if file else None)
    if dry_run:
        _list_runs(arms, folder, as_json)
    else:
        _report(run_with_progress(arms, folder, jobs, scheduler), folder, as_json)


def experiment_in(file: Path | None) -> Experiment:
    from kbrl_cli.sweeps.experiment import Experiment, read_experiment

    if file is None:
        return Experiment()
    if file.suffix != ".toml" and not file.exists():
        raise UserError(
            f"`{file}` is no experiment file: several values go between commas, as in --algo dqn,ppo"
        )
    experiment = read_experiment(file)
    if experiment.reproduce.get("layout") == "controllers":
        raise UserError(f"{file} has no learner to train: run it with `kbrl reproduce {file.stem}`")
    if experiment.reproduce.get("tasks"):
        raise UserError(f"{file} has its tasks under [reproduce]: run it with `kbrl reproduce {file.stem}`")
    return experiment


def experiment_of(options: dict[str, Any]) -> Experiment:
    from kbrl_cli.sweeps.experiment import parse_experiment

    lists = {name: _split(options[name]) for name in (*GRID_OPTIONS, "obs") if name in options}
    return parse_experiment(options | lists)


def run_with_progress(arms: list[Arm], folder: Path, jobs: int | None, scheduler: str | None) -> Outcome:
    from kbrl_cli.sweeps.driver import machines, run_sweep
    from kbrl_cli.sweeps.origin import record_origin

    record = partial(record_origin, folder, jobs, scheduler)
    with machines(jobs, scheduler) as where, progress(folder) as show:
        return run_sweep(arms, folder, where, lambda now: show(now.share, _status(now)), record)


def _split(given: str | list[str]) -> list[str]:
    """At commas, but for those in the name of a file."""
    words = []
    for item in [given] if isinstance(given, str) else given:
        # Path.is_file would raise for a list that is too long to be a name.
        words += [item] if os.path.isfile(item) else comma_list(item)  # noqa: PTH113
    return words


def _status(now: SweepProgress) -> str:
    return f"{now.done:,} of {now.total:,} runs done" + (f", {now.failed:,} failed" if now.failed else "")


def _list_runs(arms: list[Arm], folder: Path, as_json: bool) -> None:
    from kbrl_cli.sweeps.driver import is_done, planned_runs
    from kbrl_cli.sweeps.manifest import continued_arms

    rows = [
        run.arm.labels
        | {"seed": run.seed, "steps": run.arm.settings.steps, "folder": run.name}
        | {"status": "done" if is_done(folder, run) else "pending"}
        for run in planned_runs(folder, continued_arms(folder, arms))
    ]
    if as_json:
        output.print_json({"folder": folder, "runs": rows})
        return
    columns = [name for name in rows[0] if name != "folder" and any(row[name] != "" for row in rows)]
    title = (
        f"{output.counted(len(rows), 'run')} in {output.counted(len(arms), 'arm')}, to be kept in {folder}"
    )
    output.print_table(columns, ([row[name] for name in columns] for row in rows), title)


def _report(outcome: Outcome, folder: Path, as_json: bool) -> None:
    from kbrl_cli.commands.report import show
    from kbrl_cli.reports.report import write_report

    if outcome.skipped:
        output.note(f"note: {outcome.skipped:,} of {outcome.runs:,} runs were already done")
    done = outcome.runs - len(outcome.errors)
    report = write_report(folder) if done else None
    if as_json:
        counts = {"runs": outcome.runs, "done": done, "failed": len(outcome.errors)}
        output.print_json({**(report.as_json() if report else {}), "folder": folder, **counts})
    elif report:
        show(report)
    if outcome.errors:
        raise RunError(
            f"{len(outcome.errors):,} of {outcome.runs:,} runs failed, and {folder / 'results.csv'} has the "
            "causes. The same command tries them again."
        )
