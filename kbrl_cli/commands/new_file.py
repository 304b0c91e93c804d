"""The file that a command is about to write, which replaces another only on request."""

import os
from pathlib import Path
from typing import Annotated

import typer

from kbrl_cli.errors import UserError

Force = Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")]


def check_new_file(path: Path, force: bool) -> None:
    if path.is_dir():
        raise UserError(f"{path} is a folder: name a file")
    if not path.parent.is_dir():
        raise UserError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path.parent, os.W_OK):
        raise UserError(f"cannot write {path}: the folder {path.parent} is read-only")
    if os.path.lexists(path) and not force:
        raise UserError(f"{path} already exists, and is left as it is: name another file, or give --force")
