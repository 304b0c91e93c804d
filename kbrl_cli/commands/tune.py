"""`kbrl tune`."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kbrl_cli import literals
from kbrl_cli.commands import output
from kbrl_cli.commands.options import (
    ENV_OPTIONS,
    PYTHON_RULE_OPTIONS,
    TRAINING_OPTIONS,
    Episodes,
    Jobs,
    Json,
    Out,
    Scheduler,
    several,
    takes,
    whole,
)
from kbrl_cli.commands.progress import progress
from kbrl_cli.commands.sweep import GRID_OPTIONS, ExperimentFile, experiment_in, experiment_of
from kbrl_cli.errors import RunError, UserError, unknown

if TYPE_CHECKING:
    from kbrl_cli.sweeps.tuning.tuner import Tuned, Winner

DEFAULT_TRIALS, DEFAULT_EPISODES = 50, 20
_MODES = ("agent", "rules")
_GRID_OPTIONS = GRID_OPTIONS | {
    "env": several(metavar="ENV,", help="Environments; one set of settings is sought for them all."),
    "seeds": several("--seeds", "--seed", metavar="0-9,", help="Those to test winners on; 0-4 by default."),
}


@takes(_GRID_OPTIONS, TRAINING_OPTIONS, ENV_OPTIONS, PYTHON_RULE_OPTIONS)
def tune(
    file: ExperimentFile = None,
    ranges: Annotated[
        list[str] | None,
        typer.Option(
            "--tune", metavar="KEY:LOW..HIGH ...", help="What to tune: gamma:0.9..0.999 rules.tol:0,0.1."
        ),
    ] = None,
    default_ranges: Annotated[
        bool, typer.Option("--default-ranges", help="Keep the default ranges beside those of --tune.")
    ] = False,
    mode: Annotated[
        str, typer.Option("--mode", metavar="MODE", help="`rules` tunes constants with no learner.")
    ] = "agent",
    trials: Annotated[int | None, whole(least=1, help=f"For each arm; {DEFAULT_TRIALS} by default.")] = None,
    minutes: Annotated[float | None, typer.Option(metavar="M", help="About how long it may take.")] = None,
    episodes: Episodes = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    out: Out = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Search for the best settings, write them as a preset, and test them on unseen seeds."""
    try:
        from kbrl_cli.sweeps.tuning import tuner
    except ModuleNotFoundError as error:
        raise UserError(f"tune needs its extra: pip install '.[tune]' ({error})") from None
    from kbrl_cli.sweeps.driver import machines
    from kbrl_cli.sweeps.tuning.plan import fixed_names, plan_searches, starting_arms
    from kbrl_cli.sweeps.tuning.record import Budget, default_folder

    if mode.lower() not in _MODES:
        raise unknown("mode", mode, _MODES)
    if minutes is not None and not 0 < minutes < math.inf:
        raise UserError(f"--minutes should be a positive number, not {minutes}")
    alone = mode.lower() == "rules"
    experiment = experiment_in(file)
    named = {
        *options,
        *(name.partition(".")[0] for grid in (experiment, *experiment.arms) for name in grid.choices),
    }
    if alone and named & {"algo", "method", "hyperparams"}:
        raise UserError("--mode rules has no learner: leave out --algo, --method and --hyperparams")
    if episodes or (alone and "final_episodes" not in named):
        options.setdefault("final_episodes", episodes or options.get("eval_episodes", DEFAULT_EPISODES))

    flags = experiment_of(options)
    fixed = fixed_names(experiment, flags)
    given = literals.pairs(ranges or [], "--tune", str)
    searches = plan_searches(starting_arms(experiment, flags), given, fixed, default_ranges, alone)
    folder = out or default_folder(searches, alone)
    budget = Budget(trials=trials or (None if minutes else DEFAULT_TRIALS), minutes=minutes)
    with machines(jobs, scheduler) as where, progress(folder) as show:
        tuned = tuner.tune(searches, folder, where, budget, show, alone, fixed)

    _report(tuned, {"folder": folder}, as_json)
    if tuned.errors:
        failed = output.counted(len(tuned.errors), "run")
        raise RunError(f"{failed} of the winners failed. The same command tries them again.")


def _report(tuned: Tuned, about: dict[str, Any], as_json: bool) -> None:
    from kbrl_cli.commands.report import show
    from kbrl_cli.reports.report import write_report
    from kbrl_cli.sweeps.tuning.search import task_names

    report = write_report(tuned.sweep) if tuned.sweep and any(w.returns for w in tuned.winners) else None
    figures = [_figures(winner, tuned.sweep is None) for winner in tuned.winners]
    if as_json:
        main = next((own for own in figures if own["rules"] != "none"), figures[0])
        about |= {"best": main["best"], "preset": main["preset"], "tuned": figures, "sweep": tuned.sweep}
        output.print_json({**(report.as_json() if report else {}), **about})
        return
    for _, own in groupby(zip(tuned.winners, figures, strict=True), lambda pair: pair[0].preset):
        winners, tasks = zip(*own, strict=True)
        _show_winner(tasks, task_names([winner.arm for winner in winners]))
    if report:
        show(report)


def _figures(winner: Winner, rules_alone: bool) -> dict[str, Any]:
    search = winner.search
    statuses = Counter(trial.status for trial in search.trials)
    labels = {name: winner.arm.labels[name] for name in ("env", "obs", "algo", "rules", "method")}
    return labels | {
        **({"algo": None, "method": None} if rules_alone else {}),
        "best": winner.values,
        "start": search.start,
        "preset": winner.preset,
        "trial": winner.trial.number,
        "trials": len(search.trials),
        "pruned": statuses["pruned"],
        "failed": statuses["failed"],
        "returns": winner.returns,
        "start_returns": winner.start_returns,
    }


def _show_winner(tasks: Sequence[dict[str, Any]], names: list[str]) -> None:
    from kbrl_cli.injection.methods import BASELINE

    own, files = tasks[0], ", ".join(dict.fromkeys(task["rules"] for task in tasks))
    rules = "no rules" if own["method"] == BASELINE.name else f"{files} ({own['method'] or 'alone'})"
    envs = f"{len(tasks)} tasks" if tasks[1:] else own["env"]
    title = (
        f"{own['algo'] or 'the rules'} on {envs}, {rules}: "
        f"{output.counted(own['trials'], 'trial')}, {own['pruned']:,} pruned, {own['failed']:,} failed"
    )
    rows = [[name, own["start"][name], value] for name, value in own["best"].items()]
    for name, task in zip(names, tasks, strict=True):
        what = "return on unseen seeds" + f": {name}" * bool(tasks[1:])
        rows.append([what, _summary(task["start_returns"]), _summary(task["returns"])])
    output.print_table(["", "start", "tuned"], rows, title)
    print(f"Use them with --preset {own['preset']}\n")


def _summary(returns: list[float]) -> str:
    return f"{fmean(returns):.4g} ({min(returns):.4g} to {max(returns):.4g})" if returns else "failed"
