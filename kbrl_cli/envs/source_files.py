"""Finds the user's own source files behind a `module:name` or `file.py:name`, by reading their imports."""

import ast
import importlib.util
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from itertools import islice
from pathlib import Path

_INSTALLED = {"site-packages", "dist-packages"}
# The text before `:name` or `:name(arguments)`. A path may itself hold colons and parentheses.
_TARGET = re.compile(r"(.*?\.py|[\w.]+)(?:[:(].*)?", re.DOTALL)
# As in gymnasium.register(entry_point="package.module:Class").
_ENTRY_POINT = re.compile(r"([\w.]+):\w+")


def source_files(targets: Iterable[str]) -> dict[Path, str]:
    """Each file, with a name for it that does not depend on where the project lies."""
    found: dict[Path, str] = {}
    for target in targets:
        if (match := _TARGET.fullmatch(target)) is None:
            continue
        if not match[1].endswith(".py"):
            folder = Path.cwd()
            pending = list(_module_files(match[1], folder))
        else:
            file = Path(match[1]).expanduser().resolve()
            folder, pending = file.parent, [(file, file.name)] if file.is_file() else []
        while pending:
            path, name = pending.pop()
            if path not in found:
                found[path] = name
                for module in _imported(path, package=".".join(name.split("/")[:-1])):
                    pending += _module_files(module, folder)
    return found


def _module_files(module: str, folder: Path) -> Iterator[tuple[Path, str]]:
    """The user's files that importing `module` runs: those of its packages, and its own."""
    parts = module.split(".")
    if parts[0] in ("", "__main__", "kbrl_cli") or parts[0] in sys.stdlib_module_names:
        return
    spec = None
    with suppress(ValueError):  # a module that a program made up has no spec
        spec = importlib.util.find_spec(parts[0]) or PathFinder.find_spec(parts[0], [str(folder)])
    if spec is None:
        return
    places = [Path(place) for place in spec.submodule_search_locations or [spec.origin or ""]]
    roots = [place.parent for place in places if not _INSTALLED & set(place.parts)]
    for depth in range(1, len(parts) + 1):
        stem = "/".join(parts[:depth])
        files = ((root / name, name) for root in roots for name in (f"{stem}/__init__.py", f"{stem}.py"))
        yield from islice(((path.resolve(), name) for path, name in files if path.is_file()), 1)


def _imported(path: Path, package: str) -> Iterator[str]:
    """What the file may import, anywhere in it. `from a import b` gives `a.b`, since `b` may be a module."""
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError, ValueError:  # importing the file reports this
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                with suppress(ImportError):
                    source = importlib.util.resolve_name("." * level + (module or ""), package)
                    yield from (f"{source}.{alias.name}" for alias in names)
            case ast.Constant(value=str(text)) if entry_point := _ENTRY_POINT.fullmatch(text):
                yield entry_point[1]
            case ast.Call(
                func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(module))],
            ):
                yield module
