"""The settings in sweep.json and config.json, as plain data. A missing or damaged file has none."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from kbrl_cli.errors import UserError
from kbrl_cli.reading import read_json

MANIFEST = "sweep.json"
Settings = dict[str, Any]


def planned_settings(sweep: Path) -> dict[str, Settings]:
    """By the name of each arm."""
    return {name: arm for name, arm in _section(sweep / MANIFEST, "arms").items() if isinstance(arm, dict)}


def run_settings(run: Path) -> Settings:
    return _section(run / "config.json", "settings")


def arm_of(run_folder: str) -> str:
    """The arm's name in the name of a sweep's run."""
    return run_folder.rpartition("-seed")[0]


def _section(path: Path, name: str) -> dict[str, Any]:
    with suppress(UserError):
        if isinstance(section := read_json(path).get(name), dict):
            return section
    return {}
