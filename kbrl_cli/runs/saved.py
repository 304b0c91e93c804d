"""Opening a finished run, which may be someone else's: it gets no code imported by itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from kbrl_cli.envs.make import imports_of
from kbrl_cli.errors import UserError
from kbrl_cli.injection.task import Task
from kbrl_cli.runs.evaluation import Player, Scores, episode_seeds, evaluate, player_for
from kbrl_cli.runs.folder import read_settings
from kbrl_cli.runs.settings import RunSettings
from kbrl_cli.runs.tasks import open_tasks
from kbrl_cli.seeding import Stream

# The options that name code. The rest of those given, such as `env_kwargs`, change the environment.
_CODE_OPTIONS = ("env", "gym_packages", "env_wrapper", "advisor", "allowed")


class Opened(NamedTuple):
    settings: RunSettings
    task: Task
    player: Player


def approved(settings: RunSettings, named: dict[str, Any]) -> RunSettings:
    """`settings`, with the code that the user has named in place of what the folder names."""
    functions = [name for name in (settings.advisor, settings.allowed) if name not in (None, "env")]
    code = {*imports_of(settings), *functions}
    missing = []
    for option in _CODE_OPTIONS:
        value = getattr(settings, option)
        names = [name for name in (value if isinstance(value, list) else [value]) if name in code]
        if names and not named.get(option):
            missing += [f"--{option.replace('_', '-')} {name}" for name in names]
    if missing:
        raise UserError(
            "this run needs code that kbrl imports only when you name it. "
            f"If you trust it, add: {' '.join(missing)}"
        )
    changes = {option: value for option, value in named.items() if value is not None}
    if "env" in changes and settings.env not in code:
        raise UserError(f"this run's environment is {settings.env}: leave out --env")
    if "env_kwargs" in changes:
        changes["env_kwargs"] = settings.env_kwargs | changes["env_kwargs"]
    return settings.model_copy(update=changes)


@contextmanager
def open_run(
    folder: Path, mode: str = "agent", best: bool = False, render_mode: str | None = None, **named: Any
) -> Iterator[Opened]:
    """A run's environment, and its last or best model as the player of `mode`."""
    settings = approved(read_settings(folder), named)
    from kbrl_cli.runs.models import BEST_MODEL, MODEL, load_learner

    with open_tasks(settings, 1, render_mode=render_mode) as (task,):
        learner = load_learner(settings, task, folder / (BEST_MODEL if best else MODEL))
        yield Opened(settings, task, player_for(mode, settings, learner.scores))


def evaluate_run(
    folder: Path, mode: str = "agent", episodes: int = 10, seed: int = 0, best: bool = False, **named: Any
) -> Scores:
    """Score a saved run on episodes that neither its training nor its learning curve has seen."""
    with open_run(folder, mode, best, **named) as (settings, task, player):
        seeds = episode_seeds(seed, Stream.USER_EPISODES, episodes)
        return evaluate(player, [task], seeds, settings.eval_max_steps)
