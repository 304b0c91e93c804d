"""A run's folder: its settings, one writer at a time, and files that are whole or absent."""

import json
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from kbrl_cli.algos.hyperparams import ALGOS, combine
from kbrl_cli.atomic import remove_unfinished, write_bytes
from kbrl_cli.errors import UserError, unknown
from kbrl_cli.reading import read_json, reading
from kbrl_cli.runs.naming import identity
from kbrl_cli.runs.settings import RunSettings

FORMAT_VERSION = 1
CONFIG, RULES, SUMMARY = "config.json", "rules.bc", "summary.json"

_LOCK = ".lock"
_LIBRARIES = ("kbrl", "torch", "stable-baselines3", "sb3-contrib", "gymnasium", "ale-py", "clingo", "numpy")


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def read_versioned(path: Path) -> dict[str, Any]:
    content = read_json(path)
    if "format" not in content:
        raise UserError(f"{path} was not written by kbrl: it has no `format`")
    if content["format"] != FORMAT_VERSION:
        raise UserError(f"{path} has format {content['format']!r}, and this kbrl reads {FORMAT_VERSION}")
    return content


def contents(folder: Path) -> list[Path]:
    """What a folder holds, without its lock, unfinished writes and other hidden files."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


@contextmanager
def locked(folder: Path, marker: str) -> Iterator[None]:
    """Be the one writer of a folder that is new, empty, or known as ours by holding the file `marker`.

    The system releases the lock when its process dies, so a killed run never blocks the next.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _refuse_foreign(folder, marker)
        held = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise UserError(f"another kbrl is writing to {folder}: wait for it, or give another --out") from None
    except (FileExistsError, NotADirectoryError):
        raise UserError(f"cannot make the folder {folder}: a file is in the way") from None
    except PermissionError as error:
        raise UserError(f"cannot write to {folder}: {error.strerror}") from None
    with held:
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


@contextmanager
def claim(folder: Path, settings: RunSettings, command: list[str] | None = None) -> Iterator[None]:
    """Hold `folder` for the run with these settings, new or resumed."""
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    with locked(folder, CONFIG):
        if (folder / CONFIG).exists():
            refuse_other_settings(folder, settings)
        else:
            config = {"settings": settings.model_dump(mode="json"), "command": command or sys.argv}
            write_json(folder / CONFIG, {"format": FORMAT_VERSION, **config, "versions": _versions()})
        if settings.rules_text is not None and not (folder / RULES).exists():
            write_text(folder / RULES, settings.rules_text)
        try:
            yield
        except UserError:
            if made and {path.name for path in contents(folder)} <= {CONFIG, RULES}:
                _remove_unstarted(made)
            raise


def _remove_unstarted(made: list[Path]) -> None:
    """A mistake found before the first step leaves no folder, which would refuse the corrected command."""
    for name in (RULES, CONFIG, _LOCK):
        (made[0] / name).unlink(missing_ok=True)
    with suppress(OSError):
        for path in made:
            path.rmdir()


def refuse_other_settings(folder: Path, settings: RunSettings) -> None:
    if found := differences(identity(read_settings(folder)), identity(settings)):
        raise other_settings(folder, found)


def other_settings(folder: Path, found: list[str]) -> UserError:
    return UserError(f"{folder} was made with other settings ({'; '.join(found[:3])}): give another --out")


def differences(there: dict[str, Any], here: dict[str, Any]) -> list[str]:
    found = []
    for key in there | here:
        old, new = there.get(key), here.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            found += differences(old, new)
        elif old != new:
            brief = len(f"{old!r}{new!r}") < 60
            found.append(f"{key} is {old!r} there and {new!r} here" if brief else f"{key} differs")
    return found


def read_settings(folder: Path) -> RunSettings:
    """The settings of a saved run. Nothing that they name is imported or opened."""
    path = folder / CONFIG
    if not path.is_file():
        raise UserError(f"{folder} is not a run's folder: {_why_no_run(folder)}")
    with reading(path):
        settings = RunSettings.model_validate(read_versioned(path).get("settings"))
    # The learner's settings become its constructor's arguments, so only the known ones may pass.
    try:
        if settings.algo not in ALGOS:
            raise unknown("learner", settings.algo, ALGOS)
        return settings.model_copy(update={"hyperparams": combine(settings.algo, {}, settings.hyperparams)})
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
