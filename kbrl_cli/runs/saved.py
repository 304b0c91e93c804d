"""Opening a finished run, which may be someone else's: it gets no code imported by itself."""

import logging
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from kbrl_cli.envs.imports import fingerprint
from kbrl_cli.errors import UserError
from kbrl_cli.injection.task import Task
from kbrl_cli.literals import split_call
from kbrl_cli.runs.evaluation import Player, Scores, episode_seeds, evaluate, player_for
from kbrl_cli.runs.folder import SUMMARY, read_settings
from kbrl_cli.runs.settings import RunSettings
from kbrl_cli.runs.shields import build_shield, own_rules_only, with_shield
from kbrl_cli.runs.tasks import open_tasks
from kbrl_cli.seeding import Stream

log = logging.getLogger("kbrl")

# The options that name code. The rest of those given, such as `env_kwargs`, change the environment.
_CODE_OPTIONS = ("env", "gym_packages", "env_wrapper", "advisor", "allowed")


class Opened(NamedTuple):
    settings: RunSettings
    task: Task
    player: Player


def approved(settings: RunSettings, named: dict[str, Any], shield: tuple[str, ...] = ()) -> RunSettings:
    """`settings`, with the code that the user has named in place of what the folder names.

    The options in `shield` count as named, but are left for the caller to apply.
    """
    code = settings.targets
    missing = []
    for option in _CODE_OPTIONS:
        value = getattr(settings, option)
        names = [name for name in (value if isinstance(value, list) else [value]) if name in code]
        if names and not named.get(option):
            missing += [f"--{option.replace('_', '-')} {shlex.quote(name)}" for name in names]
    if missing:
        raise UserError(
            "this run needs code that kbrl imports only when you name it. "
            f"If you trust it, add: {' '.join(missing)}"
        )
    changes = {option: value for option, value in named.items() if value is not None and option not in shield}
    if "env" in changes and settings.env not in code:
        raise UserError(f"this run's environment is {settings.env}: leave out --env")
    if "env_kwargs" in changes:
        changes["env_kwargs"] = settings.env_kwargs | changes["env_kwargs"]
    if "env_wrapper" in changes:  # one that is named without arguments keeps the run's
        own = {split_call(text)[0]: text for text in settings.env_wrapper}
        changes["env_wrapper"] = [own.get(text, text) for text in changes["env_wrapper"]]
    if "constants" in changes:
        changes["constants"] = settings.constants | changes["constants"]
    return settings.model_copy(update=changes)


@contextmanager
def open_run(
    folder: Path, mode: str = "agent", best: bool = False, render_mode: str | None = None, **named: Any
) -> Iterator[Opened]:
    """A run's environment, and its last or best model as the player of `mode`.

    `rules` and `allowed` give it a new shield, and `constants` go with the rule file that is in force.
    """
    rules, allowed = named.get("rules"), named.get("allowed")
    trained = approved(read_settings(folder), named, ("rules", "allowed", *["constants"] * bool(rules)))
    from kbrl_cli.runs.models import BEST_MODEL, MODEL, load_learner

    with open_tasks(own_rules_only(trained), 1, render_mode=render_mode) as (task,):
        learner = load_learner(trained, task, folder / (BEST_MODEL if best else MODEL))
        settings = with_shield(trained, task.rules, rules, allowed)
        if rules and named.get("constants"):
            settings = settings.model_copy(update={"constants": named["constants"]})
        if settings.constants and settings.rules_text is None:
            raise UserError("--set changes a rule file's constants, and this run has no rule file")
        note_if_unfinished(folder)
        _note_edited_code(settings)
        task = replace(
            task, rules=build_shield(settings, task.rules, task.env), legal_moves=settings.legal_moves
        )
        yield Opened(settings, task, player_for(mode, settings, learner.scores))


def note_if_unfinished(folder: Path) -> None:
    if not (folder / SUMMARY).exists():
        log.warning("%s has not finished: this is its model as it was when the run stopped.", folder)


def _note_edited_code(settings: RunSettings) -> None:
    now = fingerprint(settings.targets)
    if edited := [name for name, digest in settings.code.items() if now.get(name, digest) != digest]:
        log.warning("The code in %s has changed since this run was trained.", ", ".join(edited))


def evaluate_run(
    folder: Path, mode: str = "agent", episodes: int = 10, seed: int = 0, best: bool = False, **named: Any
) -> Scores:
    """Score a saved run on episodes that neither its training nor its learning curve has seen."""
    with open_run(folder, mode, best, **named) as (settings, task, player):
        seeds = episode_seeds(seed, Stream.USER_EPISODES, episodes)
        return evaluate(player, [task], seeds, settings.final_max_steps)
