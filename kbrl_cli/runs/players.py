"""Who plays for `eval`, `play` and `explain`: a saved run's agent, or rules with no learner."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kbrl_cli.envs.catalog import atari_game, builtin_name
from kbrl_cli.errors import UserError
from kbrl_cli.injection.task import Task
from kbrl_cli.runs.evaluation import RULES_ALONE, Player, Scores, evaluate_rules
from kbrl_cli.runs.failure import failing_as
from kbrl_cli.runs.folder import read_settings
from kbrl_cli.runs.saved import evaluate_run, open_run
from kbrl_cli.runs.settings import Knowledge, RunSettings, resolve_knowledge
from kbrl_cli.runs.tasks import open_tasks


@dataclass(frozen=True)
class RulesAlone:
    settings: Knowledge
    mode = "rules"

    @property
    def title(self) -> str:
        who = "the rules alone" if self.settings.has_knowledge else "a random policy"
        return f"{self.settings.env} ({self.settings.obs}): {who}"

    def score(self, episodes: int, seed: int) -> Scores:
        with failing_as("an episode"):
            return evaluate_rules(self.settings, episodes, seed)

    @contextmanager
    def open(self, render_mode: str | None = None) -> Iterator[tuple[Task, Player]]:
        with failing_as("the episode"), open_tasks(self.settings, 1, render_mode=render_mode) as (task,):
            yield task, RULES_ALONE


@dataclass(frozen=True)
class SavedAgent:
    """`named` has the options that the user gave, in place of the run's own."""

    folder: Path
    settings: RunSettings
    mode: str
    best: bool
    named: dict[str, Any]

    @property
    def title(self) -> str:
        model = f"{'best' if self.best else 'last'} model"
        return f"{self.settings.env} ({self.settings.obs}): {self.settings.algo}, {model}, mode {self.mode}"

    def score(self, episodes: int, seed: int) -> Scores:
        with failing_as("an episode"):
            return evaluate_run(self.folder, self.mode, episodes, seed, self.best, **self.named)

    @contextmanager
    def open(self, render_mode: str | None = None) -> Iterator[tuple[Task, Player]]:
        opening = open_run(self.folder, self.mode, self.best, render_mode, **self.named)
        with failing_as("the episode"), opening as (_, task, player):
            yield task, player


PlayerSource = RulesAlone | SavedAgent


def choose_player(
    folder: Path | None, env: str | None, rules: str | None, mode: str | None, best: bool, **options: Any
) -> PlayerSource:
    """The player that a command's options name, once they are known to go together."""
    mode = mode and mode.lower()
    if folder is not None:
        settings = read_settings(folder)
        return SavedAgent(
            folder, settings, mode or "agent", best, _changes(settings, env, options) | {"rules": rules}
        )
    if env is None:
        raise UserError("nothing to play: give a run's folder, or --env ENV with or without --rules FILE")
    if best or mode not in (None, "rules"):
        raise UserError(f"{'--best' if best else f'--mode {mode}'} needs a learner: give a run's folder")
    return RulesAlone(resolve_knowledge(env=env, rules=rules, **options))


def _changes(settings: RunSettings, env: str | None, options: dict[str, Any]) -> dict[str, Any]:
    for name in ("obs", "obs_keys"):
        if name in options and options[name] != getattr(settings, name):
            flag = f"--{name.replace('_', '-')}"
            raise UserError(f"a network sees the observation that it was trained on: leave out {flag}")
    if options.get("levels", settings.levels) != settings.levels:
        raise UserError("a network chooses among the levels that it was trained with: leave out --levels")
    changes = dict(options)
    # Naming the run's own environment changes nothing, unless it is code, which has to be named.
    if env and (":" in env or (builtin_name(env) or atari_game(env) or env).lower() != settings.env.lower()):
        changes["env"] = env
    if "max_episode_steps" in options:  # or the run's lower cap would still hold
        changes["final_max_steps"] = options["max_episode_steps"]
    return changes
