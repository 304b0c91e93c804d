"""`kbrl eval`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kbrl_cli.commands import output
from kbrl_cli.commands.options import (
    ENV_OPTIONS,
    PYTHON_RULE_OPTIONS,
    Best,
    Episodes,
    Json,
    OptionalEnv,
    Rules,
    Seed,
    takes,
)
from kbrl_cli.errors import UserError

if TYPE_CHECKING:
    from kbrl_cli.runs.evaluation import Scores
    from kbrl_cli.runs.settings import Knowledge


@takes(ENV_OPTIONS, PYTHON_RULE_OPTIONS)
def eval(
    folder: Annotated[Path | None, typer.Argument(metavar="[RUN_FOLDER]", help="A finished run.")] = None,
    mode: Annotated[
        str | None,
        typer.Option("--mode", metavar="MODE", help="agent (the default), unshielded, assisted or rules."),
    ] = None,
    best: Best = False,
    episodes: Episodes = None,
    seed: Seed = None,
    env: OptionalEnv = None,
    rules: Rules = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Score a trained agent, or rules with no learner.

    A run's folder never imports code by itself: name its Python again, with the flags that trained it.
    """
    episodes, seed = 10 if episodes is None else episodes, seed or 0
    if episodes < 1:
        raise UserError(f"--episodes should be at least 1, not {episodes}")
    if seed < 0:
        raise UserError(f"--seed should be at least 0, not {seed}")

    task: Knowledge
    if folder is not None:
        from kbrl_cli.runs.folder import read_settings
        from kbrl_cli.runs.saved import evaluate_run

        if rules is not None:
            raise UserError("a run is scored with its own rules: leave out --rules, or the folder")
        task, mode = read_settings(folder), (mode or "agent").lower()
        named = options | ({"env": env} if env else {})
        scores = evaluate_run(folder, mode, episodes, seed, best, **named)
        who = f"{task.algo}, {'best' if best else 'last'} model, mode {mode}"
    elif env is not None:
        from kbrl_cli.runs.evaluation import evaluate_rules
        from kbrl_cli.runs.settings import resolve_knowledge

        if best or mode not in (None, "rules"):
            raise UserError(f"{'--best' if best else f'--mode {mode}'} needs a learner: give a run's folder")
        task, mode = resolve_knowledge(env=env, rules=rules, **options), "rules"
        scores = evaluate_rules(task, episodes, seed)
        who = "the rules alone" if task.has_knowledge else "a random policy"
    else:
        raise UserError("nothing to score: give a run's folder, or --env ENV with or without --rules FILE")

    if as_json:
        output.print_json(asdict(scores) | {"env": task.env, "obs": task.obs, "mode": mode})
    else:
        output.print_fields(_result(scores), title=f"{task.env} ({task.obs}): {who}")


def _result(scores: "Scores") -> dict[str, object]:
    return {
        "mean return": f"{scores.mean_return:.2f}",
        "std of return": f"{scores.std_return:.2f}",
        "episodes": scores.episodes,
        "violations": scores.violations,
        **scores.counts,
    }
