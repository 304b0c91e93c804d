"""`kbrl train`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from kbrl_cli.commands import output
from kbrl_cli.commands.options import (
    ENV_OPTIONS,
    PYTHON_RULE_OPTIONS,
    TRAINING_OPTIONS,
    Env,
    Json,
    Out,
    Rules,
    Seed,
    takes,
    whole,
)
from kbrl_cli.commands.progress import progress
from kbrl_cli.cores import jobs_or_cores
from kbrl_cli.errors import UserError

if TYPE_CHECKING:
    from kbrl_cli.runs.progress import Progress
    from kbrl_cli.runs.settings import RunSettings


@takes(TRAINING_OPTIONS, ENV_OPTIONS, PYTHON_RULE_OPTIONS)
def train(
    env: Env,
    algo: Annotated[
        str | None, typer.Option(metavar="LEARNER", help="dqn by default; `kbrl list` names them all.")
    ] = None,
    rules: Rules = None,
    method: Annotated[
        str | None, typer.Option("--method", metavar="METHOD", help="What advice does; teach by default.")
    ] = None,
    seed: Seed = None,
    out: Out = None,
    jobs: Annotated[
        int | None, whole("--jobs", "-j", help="Cores for a slow simulator's copies; by default all.")
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Train one agent. The same command again resumes it, and a larger -n with the same --out goes on."""
    from kbrl_cli.runs.folder import SUMMARY, claim, find_folder
    from kbrl_cli.runs.settings import resolve

    settings = resolve(env=env, algo=algo, rules=rules, method=method, seed=seed, **options)
    folder, jobs = out or find_folder(settings), jobs_or_cores(jobs)
    with claim(folder, settings) as settings, progress(folder) as show:
        from kbrl_cli.runs.run import KEEP_ALONE, execute

        summary = execute(
            settings, folder, lambda now: show(now.step / now.total, _status(now)), KEEP_ALONE, jobs
        )
    try:
        result = _result(summary)
    except KeyError, TypeError, ValueError:
        raise UserError(f"{folder / SUMMARY} is damaged: remove it to make this run again") from None
    if as_json:
        output.print_json({**summary, "folder": folder})
    else:
        output.print_fields({**result, "folder": folder}, _title(settings))


def _status(now: Progress) -> str:
    parts = [f"step {now.step:,}"]
    if now.mean_return is not None:
        parts.append(f"return {output.figure(now.mean_return)}")
    if now.eval_return is not None:
        parts.append(f"eval {output.figure(now.eval_return)}")
    if now.advice_rate is not None:
        parts.append(f"advice {now.advice_rate:.0%}")
    return "  ".join(parts)


def _title(settings: RunSettings) -> str:
    sources = [settings.rules] * (settings.rules != "none")
    sources += [f"--{name} {value}" for name in ("advisor", "allowed") if (value := getattr(settings, name))]
    known = f"{', '.join(sources)} ({settings.method})" if sources else "no rules"
    return f"{settings.algo} on {settings.env} ({settings.obs}) with {known}, seed {settings.seed}"


def _result(summary: dict[str, Any]) -> dict[str, object]:
    fields: dict[str, object] = {
        "final return": f"{output.figure(summary['final_return'])} with no advice",
        "best model": f"{output.figure(summary['best_return'])} on fresh episodes",
    }
    if summary.get("truncated"):
        fields["cut off"] = f"{summary['truncated']:,} of {summary['final_episodes']:,} last episodes"
    if summary["goal"] is not None:
        fields[f"goal {summary['goal']:g}"] = (
            "not reached"
            if summary["steps_to_goal"] is None
            else f"reached after {_span(summary['steps_to_goal'], summary['episodes_to_goal'])}"
        )
    fields["trained"] = f"{_span(summary['steps'], summary['episodes'])}, {summary['train_seconds']:.1f} s"
    return {
        **fields,
        "violations": summary["violations"],
        "forbidden choices": output.share_of_steps(summary.get("forbidden_choices")),
        "dead ends": summary["dead_ends"] or None,
        **summary["counts"],
        "inexact": None if summary["exact"] else "it was resumed, and may differ from an unbroken run",
    }


def _span(steps: int, episodes: int) -> str:
    return f"{output.counted(steps, 'step')}, {output.counted(episodes, 'episode')}"
