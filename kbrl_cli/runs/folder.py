"""A run's folder: its settings, one writer at a time, and files that are whole or absent."""

import json
import logging
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from kbrl_cli.atomic import remove_unfinished, write_bytes
from kbrl_cli.errors import UserError
from kbrl_cli.reading import read_json, reading
from kbrl_cli.runs.locking import LOCK, holding
from kbrl_cli.runs.matching import changed_defaults, continuation, mismatches
from kbrl_cli.runs.migration import FORMAT_VERSION, FORMATS, stored_settings
from kbrl_cli.runs.naming import default_folder
from kbrl_cli.runs.settings import RunSettings

log = logging.getLogger("kbrl")

CONFIG, RULES, SUMMARY = "config.json", "rules.bc", "summary.json"

_LIBRARIES = ("kbrl", "torch", "stable-baselines3", "sb3-contrib", "gymnasium", "ale-py", "clingo", "numpy")


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def read_versioned(path: Path) -> dict[str, Any]:
    content = read_json(path)
    if "format" not in content:
        raise UserError(f"{path} was not written by kbrl: it has no `format`")
    if content["format"] not in FORMATS:
        raise UserError(
            f"{path} has format {content['format']!r}, and this kbrl reads up to {FORMAT_VERSION}"
        )
    return content


def contents(folder: Path) -> list[Path]:
    """What a folder holds, without its lock, unfinished writes and other hidden files."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


@contextmanager
def locked(folder: Path, marker: str) -> Iterator[None]:
    """Be the one writer of a folder that is new, empty, or known as ours by holding the file `marker`."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _refuse_foreign(folder, marker)
    except FileExistsError, NotADirectoryError:
        raise UserError(f"cannot make the folder {folder}: a file is in the way") from None
    except PermissionError as error:
        raise UserError(f"cannot write to {folder}: {error.strerror}") from None
    with holding(folder):
        remove_unfinished(folder)
        yield


def _refuse_foreign(folder: Path, marker: str) -> None:
    if (folder / marker).exists():
        read_versioned(folder / marker)  # many a project has a config.json of its own
    elif contents(folder):
        raise UserError(f"{folder} holds other files, and no {marker}: give an empty or new folder as --out")
    for path in folder.rglob("*"):
        # Someone else's folder could otherwise point a write at any file of ours.
        if path.is_symlink():
            raise UserError(f"{path} is a symbolic link, and kbrl does not write through one: remove it")


def find_folder(settings: RunSettings) -> Path:
    """The default folder of a command: that of its stored run, whose name may be older than the defaults."""
    folder = default_folder(settings)
    if folder.exists():
        return folder
    words, _digest, seed = folder.name.rsplit("-", 2)
    for other in sorted(folder.parent.glob(f"{words}-*-{seed}")):
        with suppress(UserError):
            stored = read_settings(other)
            if (going_on := continuation(stored, settings)) and going_on.steps == stored.steps:
                return other
    return folder


def is_finished(folder: Path, settings: RunSettings) -> bool:
    """Whether the run in `folder` has ended, and `settings` asks for no more steps."""
    if not (folder / SUMMARY).is_file():
        return False
    try:
        return read_json(folder / CONFIG)["settings"]["steps"] >= settings.steps
    except UserError, KeyError, TypeError:
        return True  # it cannot go on, and what reads the folder will say why


@contextmanager
def claim(folder: Path, settings: RunSettings, command: list[str] | None = None) -> Iterator[RunSettings]:
    """Hold `folder` for a run, new or stored, and give the settings under which it goes on."""
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    with locked(folder, CONFIG):
        if (folder / CONFIG).exists():
            settings = _adopt(folder, settings)
        else:
            config = {"command": command or sys.argv, "versions": _versions()}
            write_json(folder / CONFIG, _described(settings) | config)
        if settings.rules_text is not None and not (folder / RULES).exists():
            write_text(folder / RULES, settings.rules_text)
        try:
            yield settings
        except UserError:
            if made and {path.name for path in contents(folder)} <= {CONFIG, RULES}:
                _remove_unstarted(made)
            raise


def _remove_unstarted(made: list[Path]) -> None:
    """A mistake found before the first step leaves no folder, which would refuse the corrected command."""
    for name in (RULES, CONFIG, LOCK):
        (made[0] / name).unlink(missing_ok=True)
    with suppress(OSError):
        for path in made:
            path.rmdir()


def _adopt(folder: Path, asked: RunSettings) -> RunSettings:
    stored = read_settings(folder)
    settings = continuation(stored, asked)
    if settings is None:
        raise other_settings(folder, mismatches(stored, asked))
    if kept := changed_defaults(stored, asked):
        log.info("%s keeps the defaults of the kbrl that began it: %s.", folder, "; ".join(kept))
    if stored.code != settings.code:
        log.warning("%s has no record of your code, so it is taken to be unchanged until now.", folder)
        config = read_json(folder / CONFIG)
        config["settings"]["code"] = settings.code
        write_json(folder / CONFIG, config)
    return settings


def update_config(folder: Path, settings: RunSettings) -> None:
    """Record that a run has gone on for longer, or under a later release."""
    config = read_json(folder / CONFIG)
    if (config["format"], config["settings"]["steps"]) != (FORMAT_VERSION, settings.steps):
        later = [*config.get("continued", []), {"steps": settings.steps, "versions": _versions()}]
        write_json(folder / CONFIG, config | _described(settings) | {"continued": later})


def _described(settings: RunSettings) -> dict[str, Any]:
    values = settings.model_dump(mode="json")
    return {"format": FORMAT_VERSION, "origin": values.pop("origin"), "settings": values}


def other_settings(folder: Path, found: list[str]) -> UserError:
    return UserError(f"{folder} was made with other settings ({'; '.join(found[:3])}): give another --out")


def read_settings(folder: Path) -> RunSettings:
    """The settings of a saved run. Nothing that they name is imported or opened."""
    path = folder / CONFIG
    if not path.is_file():
        raise UserError(f"{folder} is not a run's folder: {_why_no_run(folder)}")
    config = read_versioned(path)
    content = config.get("settings")
    if isinstance(content, dict) and "origin" in config:
        content = content | {"origin": config["origin"]}
    with reading(path):
        try:
            return stored_settings(content, config["format"])
        except UserError as error:
            raise UserError(f"{path}: {error}") from None


def _why_no_run(folder: Path) -> str:
    if not folder.exists():
        return "there is no such folder"
    if not folder.is_dir():
        return "it is a file" + f"; give its folder, {folder.parent}" * (folder.parent / CONFIG).is_file()
    inside = min(folder.glob(f"*/{CONFIG}"), default=None)
    return f"name one of the runs in it, such as {inside.parent}" if inside else f"it has no {CONFIG}"


@cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}}
