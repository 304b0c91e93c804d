"""What earlier releases stored, read as today's data. All that is known of format 1 is here.

A release that changes a default or how anything learns raises `settings.RELEASE`. Stored runs then
keep their own defaults (see `matching`), and `learns_as_then` says which of them still go on exactly.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from kbrl_cli.algos.hyperparams import ALGOS, combine
from kbrl_cli.envs.catalog import is_atari
from kbrl_cli.errors import unknown
from kbrl_cli.runs.presets import preset
from kbrl_cli.runs.settings import RELEASE, RunSettings, SettingsOrigin, flat

FORMAT_VERSION = 2
FORMATS = (1, 2)


def stored_settings(content: Any, format: int) -> RunSettings:
    """The settings that were stored in this format. Nothing that they name is imported or opened."""
    settings = RunSettings.model_validate(content)
    # The learner's settings become its constructor's arguments, so only the known ones may pass.
    if settings.algo not in ALGOS:
        raise unknown("learner", settings.algo, ALGOS)
    settings = settings.model_copy(update={"hyperparams": combine(settings.algo, {}, settings.hyperparams)})
    return _settings_from_1(settings) if format == 1 else settings


def stored_checkpoint(content: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint's content, as this release writes it."""
    return content if "release" in content else _checkpoint_from_1(content)


def learns_as_then(release: int, settings: RunSettings) -> bool:
    """Whether this run goes on just as it would have under the release that wrote its checkpoint."""
    if release == 1:
        # Rules now compare float32 values as NumPy does, PPO is not taught its padding, and
        # emulators are restored in another way.
        return not settings.has_knowledge and not is_atari(settings.env)
    return release == RELEASE


def read_otherwise(stored: RunSettings, asked: RunSettings) -> set[str]:
    """The settings that differ only because an earlier release read the same words in another way."""
    if stored.origin.release != 1:
        return set()
    as_then = json.loads(json.dumps(asked.env_kwargs, default=repr))  # tuples were lists
    return {f"env_kwargs.{key}" for key, value in as_then.items() if stored.env_kwargs.get(key, ...) == value}


def stored_evaluation(row: list[Any], width: int) -> list[Any]:
    """A row of eval.csv, where today's have this `width`."""
    return row if len(row) == width else _evaluation_from_1(row)


def stored_firing(row: list[Any]) -> list[Any]:
    """A row of rules.csv, less the rule's line, kind and text. Format 1 had no trust."""
    return [*row, None][:7]


def make_room_for_head(saved: dict[str, Any], size: int) -> None:
    """Lengthen a checkpoint's weights to `size`, if it is from before `teach` had an advice head."""
    if saved["release"] == 1:
        run, optimiser = saved["run"], saved["run"]["learner"]["optimiser"]
        for owner, name in (
            (run, "best_weights"),
            *((optimiser, name) for name in ("weights", "first", "second")),
        ):
            owner[name] = np.pad(owner[name], (0, size - len(owner[name])))


def _evaluation_from_1(row: list[Any]) -> list[Any]:
    """It had no `truncated` and `forbidden_choices` before the counts."""
    return [*row[:7], None, None, *row[7:]]


def _settings_from_1(settings: RunSettings) -> RunSettings:
    """Format 1 had no sticky actions, legal moves or digests of code, and one cap for all evaluations."""
    defaults = _defaults_of_1(settings)
    defaulted = [key for key, value in flat(settings).items() if defaults.get(key, ...) == value]
    defaulted += ["legal_moves", "final_max_steps", "eval_growth", *([] if settings.code else ["code"])]
    kwargs = dict(settings.env_kwargs)
    if is_atari(settings.env) and "repeat_action_probability" not in kwargs:
        kwargs["repeat_action_probability"] = 0.0
        defaulted.append("env_kwargs.repeat_action_probability")
    origin = SettingsOrigin(release=1, defaulted=defaulted)
    return settings.model_copy(
        update={"env_kwargs": kwargs, "final_max_steps": settings.eval_max_steps, "origin": origin}
    )


def _defaults_of_1(settings: RunSettings) -> dict[str, Any]:
    """Format 1 does not say which settings were given, so those with these values count as not given."""
    defaults = preset(settings, settings.algo, _presets_of_1().__getitem__)
    hyperparams = combine(settings.algo, defaults.pop("hyperparams"), {})
    return (
        {"p0": 0.9, "decay": 1.0 if settings.method == "teach" else 0.5, "eval_max_steps": None}
        | {"final_episodes": settings.eval_episodes}
        | defaults
        | {f"hyperparams.{name}": value for name, value in hyperparams.items()}
    )


@cache
def _presets_of_1() -> dict[str, Any]:
    return json.loads(Path(__file__).with_name("format1_presets.json").read_text(encoding="utf-8"))


def _checkpoint_from_1(content: dict[str, Any]) -> dict[str, Any]:
    run = dict(content["run"])
    reached = run.pop("goal_reached")
    run["goal"] = {"reached": reached, "attempts": 0, "spent": 0}
    run["exact"] = run["exact"] and reached is None  # no fresh episodes had confirmed it
    run["updates_from"] = 0
    rows = [_evaluation_from_1(row) for row in run["records"]["evaluations"] if row[2] == "agent"]
    firings = [stored_firing(row) for row in run["records"]["firings"]]
    run["records"] = run["records"] | {"evaluations": rows, "firings": firings, "abandoned": []}
    return content | {"run": run, "release": 1, "steps": None, "mid_step": False, "open_totals": []}
