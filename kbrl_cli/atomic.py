"""Files that are whole or absent, whenever the process dies or the disk fills."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

_UNFINISHED = ".*.kbrl-tmp"


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete and on the disk."""
    unfinished = path.with_name(_UNFINISHED.replace("*", f"{path.name}.{secrets.token_hex(4)}"))
    try:
        with unfinished.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    except OSError as error:
        # A failed write names no file, and "No space left on device" should say where.
        if error.errno and not error.filename:
            error.filename = str(path)
        raise
    finally:
        unfinished.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_write(path) as file:
        file.write(content)


def remove_unfinished(folder: Path) -> None:
    """Remove what killed writers left. Only for the holder of the folder's lock."""
    for leftover in folder.glob(_UNFINISHED):
        leftover.unlink()
