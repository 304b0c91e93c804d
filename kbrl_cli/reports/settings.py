"""An arm's settings, and what it means for two arms to differ in each."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kbrl_cli.injection.method_settings import MethodSettings
from kbrl_cli.reports.manifest import Settings, arm_of, run_settings
from kbrl_cli.reports.results import Result

# Returns and steps mean something else where one of these differs.
OF_THE_TASK = ("env", "env_kwargs", "gym_packages", "max_episode_steps", "eval_max_steps", "final_max_steps")
# Arms that differ in these are compared only when the user names the baseline.
OF_THE_PROTOCOL = ("obs", "env_wrapper", "goal", "stop_at_goal")
# A baseline is meant to differ in these.
OF_THE_RULES = (
    *("rules", "method", "without", "rules_text", "constants", "advisor", "allowed"),
    *("shield_mode", "p0", "decay", "decay_steps"),
    *MethodSettings.model_fields,
)
WITHOUT_EFFECT = ("seed", "tensorboard_log", "preset")
CODE = "code"


def arm_settings(folder: Path, runs: Sequence[Result], planned: Mapping[str, Settings]) -> Settings:
    """From a run's config.json or, before any run has finished, from the sweep's plan."""
    first = runs[0]
    known = first.model_dump(include={"env", "obs", "algo", "method"})
    intended = planned.get(arm_of(first.folder), {})
    if first.status == "done":
        known["goal"] = first.goal
    elif intended:
        return flattened(intended) | known
    saved = filter(None, (run_settings(folder / run.folder) for run in runs))
    return flattened(next(saved, intended)) | known


def flattened(settings: Settings) -> Settings:
    """With the learner's settings beside the others, and without those that change no result."""
    flat = {key: value for key, value in settings.items() if key not in WITHOUT_EFFECT}
    if isinstance(flat.get("hyperparams"), dict):
        flat |= flat.pop("hyperparams")
    return flat


def task_of(settings: Settings) -> str:
    """The same text for settings of the same task."""
    return json.dumps([settings.get(key) or None for key in OF_THE_TASK], sort_keys=True)


def apart_from_rules(settings: Settings) -> str:
    """The same text for an arm and a baseline that differs from it in nothing but the rules."""
    others = {name: _value(settings, name) for name in settings.keys() - {*OF_THE_RULES, CODE}}
    return json.dumps(others, sort_keys=True)


def differing(one: Settings, other: Settings) -> set[str]:
    """The names of the settings that differ. One that a format lacks counts as empty or off."""
    names = {name for name in one | other if name != CODE and _value(one, name) != _value(other, name)}
    # An arm with an advisor has more source files than its baseline, so only those of both count.
    code, other_code = one.get(CODE), other.get(CODE)
    if isinstance(code, dict) and isinstance(other_code, dict):
        names |= {CODE for file in code.keys() & other_code.keys() if code[file] != other_code[file]}
    return names


def _value(settings: Settings, name: str) -> Any:
    value = settings.get(name)
    return None if value is False or value in ("", [], {}) else value
