"""`kbrl eval`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from kbrl_cli.commands import output
from kbrl_cli.commands.options import (
    ENV_OPTIONS,
    PYTHON_RULE_OPTIONS,
    Best,
    Episodes,
    Json,
    Mode,
    OptionalEnv,
    Rules,
    RunFolder,
    Seed,
    takes,
)

if TYPE_CHECKING:
    from kbrl_cli.runs.evaluation import Scores

DEFAULT_EPISODES = 10


@takes(ENV_OPTIONS, PYTHON_RULE_OPTIONS)
def eval(
    folder: RunFolder = None,
    mode: Mode = None,
    best: Best = False,
    episodes: Episodes = None,
    seed: Seed = None,
    env: OptionalEnv = None,
    rules: Rules = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Score a trained agent, or rules with no learner.

    --rules and --allowed put a new shield on a trained agent.

    A run's folder never imports code by itself: name its Python again, with the flags that trained it.
    """
    from kbrl_cli.runs.players import choose_player

    who = choose_player(folder, env, rules, mode, best, **options)
    scores = who.score(episodes or DEFAULT_EPISODES, seed or 0)
    if as_json:
        output.print_json(
            asdict(scores) | {"env": who.settings.env, "obs": who.settings.obs, "mode": who.mode}
        )
    else:
        output.print_fields(_result(scores), who.title)


def _result(scores: Scores) -> dict[str, object]:
    return {
        "mean return": output.figure(scores.mean_return, 2),
        "std of return": output.figure(scores.std_return, 2),
        "episodes": scores.episodes,
        "cut off": output.counted(scores.truncated, "episode") if scores.truncated else None,
        "violations": scores.violations,
        "forbidden choices": output.share_of_steps(scores.forbidden_choices),
        **scores.counts,
    }
