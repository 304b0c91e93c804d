"""What commands print. Results go to standard output; notices, progress and errors to standard error."""

import io
import json
import logging
import math
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    from rich.console import Console

_json_stream: ContextVar[TextIO] = ContextVar("json_stream")
_UNLIMITED_WIDTH = 10_000


def console(*, stderr: bool = False) -> Console:
    """A console on which users' text stays text, and which breaks no line that goes to a file or pipe."""
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _UNLIMITED_WIDTH
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    from rich.table import Table

    table = Table(box=None, pad_edge=False, show_header=any(header))
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    screen = console()
    if title:
        screen.print(title, style="bold", soft_wrap=True)
    with screen.capture() as drawn:
        screen.print(table)
    for line in drawn.get().splitlines():
        print(line.rstrip())


def print_fields(fields: Mapping[str, object], title: str | None = None) -> None:
    """Names and values in two columns, without the values that are None."""
    print_table(("", ""), [(name, value) for name, value in fields.items() if value is not None], title)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def figure(value: float, decimals: int = 1) -> str:
    """A return, with three significant digits where the decimals would show fewer."""
    fixed = value == 0 or abs(value) >= 10 ** (2 - decimals) or (abs(value) >= 1 and value % 1 == 0)
    return f"{value:.{decimals}f}" if fixed else f"{value:#.3g}"


def share_of_steps(share: float | None) -> str | None:
    return f"{100 * share:.3g}% of steps" if share else None


def print_json(result: Mapping[str, Any]) -> None:
    """The one object of `--json`. NaN and infinity, which JSON lacks, become null."""
    print(json.dumps(_plain(result)), file=_json_stream.get(sys.stdout))


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return os.fspath(value) if isinstance(value, os.PathLike) else value


@contextmanager
def stdout_kept_for_json() -> Iterator[None]:
    """Send to standard error whatever else is printed, by a user's environment or a child process too."""
    held = io.StringIO()
    token = _json_stream.set(held)
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)
        _json_stream.reset(token)
        sys.stdout.write(held.getvalue())


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def print_error(error: BaseException) -> None:
    note(f"error: {error}")


class _Notices(logging.Handler):
    """Looks standard error up for each message, since a progress bar replaces it to stay below them."""

    def emit(self, record: logging.LogRecord) -> None:
        note(f"note: {record.getMessage()}")


def show_notices() -> None:
    logger = logging.getLogger("kbrl")
    logger.setLevel(logging.INFO)
    if not any(isinstance(handler, _Notices) for handler in logger.handlers):
        logger.addHandler(_Notices())
