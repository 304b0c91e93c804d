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
)
from kbrl_cli.commands.progress import progress
from kbrl_cli.errors import UserError

if TYPE_CHECKING:
    from kbrl_cli.runs.run import Progress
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
    as_json: Json = False,
    **options: Any,
) -> None:
    """Train one agent. The same command again resumes it."""
    from kbrl_cli.runs.folder import SUMMARY, claim
    from kbrl_cli.runs.naming import default_folder
    from kbrl_cli.runs.settings import resolve

    settings = resolve(env=env, algo=algo, rules=rules, method=method, seed=seed, **options)
    folder = out or default_folder(settings)
    with claim(folder, settings), progress(folder) as show:
        from kbrl_cli.runs.run import execute

        summary = execute(settings, folder, lambda now: show(now.step / now.total, _status(now)))
    try:
        result = _result(summary)
    except (KeyError, TypeError, ValueError):
        raise UserError(f"{folder / SUMMARY} is damaged: remove it to make this run again") from None
    if as_json:
        output.print_json({**summary, "folder": folder})
    else:
        output.print_fields({**result, "folder": folder}, _title(settings))


def _status(now: "Progress") -> str:
    parts = [f"step {now.step:,}"]
    if now.mean_return is not None:
        parts.append(f"return {now.mean_return:.1f}")
    if now.eval_return is not None:
        parts.append(f"eval {now.eval_return:.1f}")
    if now.advice_rate is not None:
        parts.append(f"advice {now.advice_rate:.0%}")
    return "  ".join(parts)


def _title(settings: "RunSettings") -> str:
    sources = [settings.rules] * (settings.rules != "none")
    sources += [f"--{name} {value}" for name in ("advisor", "allowed") if (value := getattr(settings, name))]
    known = f"{', '.join(sources)} ({settings.method})" if sources else "no rules"
    return f"{settings.algo} on {settings.env} ({settings.obs}) with {known}, seed {settings.seed}"


def _result(summary: dict[str, Any]) -> dict[str, object]:
    fields: dict[str, object] = {
        "final return": f"{summary['final_return']:.1f} with no advice",
        "best model": f"{summary['best_return']:.1f} on fresh episodes",
    }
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
        "dead ends": summary["dead_ends"] or None,
        **summary["counts"],
        "inexact": None if summary["exact"] else "the environment did not repeat its episode on resuming",
    }


def _span(steps: int, episodes: int) -> str:
    return f"{output.counted(steps, 'step')}, {output.counted(episodes, 'episode')}"
