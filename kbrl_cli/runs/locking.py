"""One writer for a folder at a time."""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import SoftFileLock, Timeout

from kbrl_cli.errors import UserError

LOCK, MARKER = ".lock", ".in-use"


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """The system releases an flock when its process dies, so a killed run never blocks the next.

    Some clusters' file systems have no flock. There the lock is a file, which may outlive its process.
    """
    with ExitStack() as stack:
        try:
            file = stack.enter_context((folder / LOCK).open("ab"))
        except PermissionError as error:
            raise UserError(f"cannot write to {folder}: {error.strerror}") from None
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Closing would not release it while a process that the environment forked lives on.
            stack.callback(fcntl.flock, file, fcntl.LOCK_UN)
        except BlockingIOError:
            raise UserError(
                f"another kbrl is writing to {folder}: wait for it, or give another --out"
            ) from None
        except OSError:
            try:
                stack.enter_context(SoftFileLock(folder / MARKER).acquire(blocking=False))
            except Timeout:
                raise UserError(
                    f"{folder} is marked as in use, and its file system has no flock, so the mark may be "
                    f"that of a killed process. If no kbrl is writing there, remove {folder / MARKER}"
                ) from None
        yield
