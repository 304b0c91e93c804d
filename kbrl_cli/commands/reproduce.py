"""`kbrl reproduce`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kbrl_cli.commands import output
from kbrl_cli.commands.options import Jobs, Json, Scheduler, comma_list
from kbrl_cli.commands.progress import progress
from kbrl_cli.commands.sweep import run_with_progress
from kbrl_cli.errors import RunError, UserError

if TYPE_CHECKING:
    from kbrl_cli.reproduce.study import Study
    from kbrl_cli.reproduce.summary import Summary
    from kbrl_cli.sweeps.plan import Arm


def _of_advice(name: str, what: str) -> Any:
    return typer.Option(f"--{name}", metavar=f"{name.upper()},", help=f"Of `advice`, only these: {what}.")


def reproduce(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME ...|all]", help="With none, they are listed.")
    ] = None,
    scale: Annotated[
        str, typer.Option(metavar="default|paper", help="`paper` runs Atari on pixels, at full length.")
    ] = "default",
    quick: Annotated[bool, typer.Option("--quick", help="A smoke run, with no verdicts.")] = False,
    seeds: Annotated[str | None, typer.Option(metavar="0-9,", help="In place of the experiment's.")] = None,
    part: Annotated[str | None, _of_advice("part", "design, held-out or atari")] = None,
    task: Annotated[str | None, _of_advice("task", "tasks, such as taxi")] = None,
    algo: Annotated[str | None, _of_advice("algo", "learners")] = None,
    method: Annotated[str | None, _of_advice("method", "methods")] = None,
    grade: Annotated[str | None, _of_advice("grade", "good, partial, flawed, harmful or one-wrong")] = None,
    ablate: Annotated[
        bool, typer.Option("--ablate", help="Of `advice`, also `teach` without each part.")
    ] = False,
    no_run: Annotated[bool, typer.Option("--no-run", help="Only summarise the finished runs.")] = False,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Holds a folder for each; by default kbrl-runs/reproduce."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Run the papers' experiments or the advice benchmark, and summarise them. The same command resumes."""
    from kbrl_cli.reproduce.advice_tasks import Selection
    from kbrl_cli.reproduce.study import studies

    texts = part, task, algo, method, grade
    parts, tasks, algos, methods, grades = [comma_list(text.lower()) if text else [] for text in texts]
    selection = Selection(parts, tasks, algos, methods, grades, ablate)
    chosen = [replace(study, selection=selection) for study in studies(names, scale, quick)]
    if (any(texts) or ablate) and (no_run or not all(study.spec.tasks for study in chosen)):
        raise UserError(
            "--part, --task, --algo, --method, --grade and --ablate choose the runs that "
            "`kbrl reproduce advice` makes: name no other experiment, and leave out --no-run"
        )
    if not names:
        _list(chosen, as_json)
        return

    from kbrl_cli.reproduce.summary import summarise
    from kbrl_cli.runs.naming import DEFAULT_ROOT
    from kbrl_cli.sweeps.driver import machines

    # Whatever is wrong with the options should show now, and not after hours of other experiments.
    plans = [[] if no_run else study.arms(None if seeds is None else comma_list(seeds)) for study in chosen]
    with machines(jobs, scheduler):
        pass

    results: dict[str, Any] = {}
    failures = []
    for study, arms in zip(chosen, plans, strict=True):
        folder = (out or DEFAULT_ROOT / "reproduce") / study.folder_name
        output.note(f"{study.folder_name}: {study.experiment.description}")
        if no_run and not folder.is_dir():
            raise UserError(f"there is no {folder} to summarise: give the --out that the runs had")
        failed = 0 if no_run else _run(study, arms, folder, jobs, scheduler)
        results[study.name] = {"folder": folder, "smoke": study.quick, "failed": failed}
        if failed:
            failures.append(f"{failed:,} runs failed, and {folder / 'results.csv'} has the causes.")
        if no_run or failed < sum(len(arm.seeds) for arm in arms):
            summary = summarise(study, folder)
            results[study.name] |= summary.about | {
                name: getattr(summary, name) for name in ("table", "more_tables", "claims", "runs")
            }
            if not as_json:
                _show(summary, folder)
    if as_json:
        output.print_json({"experiments": results})
    if failures:
        raise RunError(" ".join([*failures, "The same command tries them again."]))


def _run(study: Study, arms: list[Arm], folder: Path, jobs: int | None, scheduler: str | None) -> int:
    """Gives the number of runs that failed."""
    from kbrl_cli.reproduce.controllers import run_trials
    from kbrl_cli.sweeps.manifest import with_stored_arms

    if study.spec.tasks:
        arms = with_stored_arms(folder, arms, study.variant)
    if study.spec.layout == "controllers":
        with progress(folder) as show:
            run_trials(arms, folder, show)
        return 0
    if study.spec.layout == "timing":
        output.note("note: this one is timed, so it runs here, one run at a time. Keep the machine idle")
        jobs, scheduler = 1, None
    return len(run_with_progress(arms, folder, jobs, scheduler).errors)


def _list(chosen: list[Study], as_json: bool) -> None:
    minutes = {study.name: None if study.pixels else study.spec.minutes for study in chosen}
    if as_json:
        listed = {
            s.name: {"description": s.experiment.description, "minutes": minutes[s.name]} for s in chosen
        }
        output.print_json({"experiments": listed})
        return
    rows = (
        [
            study.name,
            "not timed" if study.pixels else f"{minutes[study.name]:g}",
            study.experiment.description,
        ]
        for study in chosen
    )
    output.print_table(["name", "minutes", "experiment"], rows)
    print("\nTimes are for two cores. Run one with `kbrl reproduce NAME`, or all with `kbrl reproduce all`.")


def _show(summary: Summary, folder: Path) -> None:
    from kbrl_cli.reproduce.claims import RULE

    for place, table in enumerate(summary.tables):
        output.print_table(table.header, table.rows, None if place else summary.about["description"])
        print()
    print(summary.about["note"])
    if summary.claims:
        print(RULE)
    print(f"Tables, plots and every run's figures: {folder}\n", flush=True)
