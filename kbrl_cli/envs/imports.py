"""Imports the Python code that a user names: an environment, a wrapper, an advisor."""

import hashlib
import importlib
import importlib.util
import sys
import traceback
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from kbrl_cli.envs.source_files import source_files
from kbrl_cli.errors import UserError, unknown


def import_object(target: str) -> Any:
    """The object named by `module:name` or `file.py:name`."""
    source, _, name = target.rpartition(":")
    if not source or not name.isidentifier():
        raise UserError(f"`{target}` names no Python object: write `module:name` or `file.py:name`")
    module = import_module(source)
    if not hasattr(module, name):
        public = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        raise UserError(f"{source}: {unknown('name', name, public)}")
    return getattr(module, name)


def import_module(source: str) -> ModuleType:
    """The module with this dotted name, or in this `.py` file. Each is run once in a process."""
    from kbrl_cli.envs.fixed_draws import fixed_draws

    path = Path(source).expanduser()
    is_file = source.endswith(".py")
    if is_file and not path.is_file():
        raise UserError(f"no such file: {source}")
    # Python looks beside a script, but not in the folder that a command was typed in.
    folder = str(path.resolve().parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        with fixed_draws():
            return _import_file(path.resolve()) if is_file else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise UserError(f"cannot import {source}: {describe(error)}") from error


def fingerprint(targets: Iterable[str]) -> dict[str, str]:
    """A digest of each of the user's source files behind these targets, by its place within its project.

    A target is a module or a file, with or without `:name` and arguments. Nothing is run.
    """
    digests: dict[str, list[str]] = {}
    for path, name in source_files(targets).items():
        digests.setdefault(name, []).append(_digest(path.read_bytes().replace(b"\r\n", b"\n")))
    return {name: "+".join(sorted(found)) for name, found in sorted(digests.items())}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def describe(error: BaseException) -> str:
    """An exception from a user's code in one line, with the place where it was raised."""
    text = f"{type(error).__name__}: {error}"
    place = None if isinstance(error, SyntaxError | ImportError) else place_of(error)
    return f"{text} ({place})" if place else text


def place_of(error: BaseException) -> str | None:
    """The file and line at which `error` was raised, here or in an environment's own process."""
    frames = traceback.extract_tb(error.__traceback__)
    here = f"{Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else None
    return getattr(error, "kbrl_place", here)


@contextmanager
def blame(what: str) -> Iterator[None]:
    """Reports an exception in an environment's own code as the user's mistake."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{what}: {describe(error)}") from error


def _import_file(path: Path) -> ModuleType:
    # Two files may share a stem with each other, or with an installed module.
    name = f"_kbrl_{path.stem}_{zlib.crc32(bytes(path)):08x}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
