"""The names of runs' folders: the same for the same settings, and different for any others."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from kbrl_cli.algos.hyperparams import without_unused
from kbrl_cli.runs.settings import RunSettings

DEFAULT_ROOT = Path("kbrl-runs")
# A preset counts by the settings that it gave.
UNIDENTIFYING = {"tensorboard_log", "preset", "origin", "changes_observation"}


def identity(settings: RunSettings) -> dict[str, Any]:
    """The settings that decide a run's results. Of a rule file these are its name and text, not its place."""
    # Settings that came after the first release count only where they are used, so names stay as they were.
    added = "constants", "legal_moves", "code", "levels", "eval_growth"
    unused = {name for name in added if not getattr(settings, name)}
    if settings.final_max_steps == settings.eval_max_steps:
        unused.add("final_max_steps")
    values = settings.model_dump(mode="json", exclude=UNIDENTIFYING | unused)
    hyperparams = without_unused(settings.algo, values["hyperparams"])
    return values | {"rules": Path(settings.rules).name, "hyperparams": hyperparams}


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:10]


def slug(*words: str) -> str:
    """A short file name, safe on any system, from users' words."""
    return "-".join(re.sub(r"[^a-z0-9]+", "-", word.lower()).strip("-")[-30:] or "x" for word in words)


def arm_name(settings: RunSettings) -> str:
    """The same for settings that differ only in their seed, and different for any others."""
    knowledge = (Path(settings.rules).stem, settings.method) if settings.enforced else ()
    return f"{slug(settings.env, settings.algo, *knowledge)}-{digest(identity(settings) | {'seed': None})}"


def seeded_name(arm: str, seed: int) -> str:
    return f"{arm}-seed{seed}"


def split_seeded_name(name: str) -> tuple[str, int] | None:
    """The arm and seed, if `seeded_name` made this name."""
    match = re.fullmatch(r"(.+)-seed([0-9]+)", name)
    return (match[1], int(match[2])) if match else None


def run_name(settings: RunSettings) -> str:
    return seeded_name(settings.origin.arm or arm_name(settings), settings.seed)


def default_folder(settings: RunSettings) -> Path:
    return DEFAULT_ROOT / run_name(settings)
