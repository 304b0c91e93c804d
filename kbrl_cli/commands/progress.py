"""A progress bar on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path

from kbrl_cli.commands import output

# Called with the share of the work that is done, from 0 to 1, and a few words on the state of things.
Show = Callable[[float, str], None]

_SECONDS_BETWEEN_LINES = 10


class TimeLeft:
    """Estimates from the pace since the first report, so that start-up and resumed work do not count."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._first: tuple[float, float] | None = None

    def describe(self, share: float) -> str:
        now = self._clock()
        start, done_before = self._first = self._first or (now, share)
        if not done_before < share < 1:
            return ""
        seconds = (now - start) * (1 - share) / (share - done_before)
        return f"{timedelta(seconds=round(seconds))} left"


@contextmanager
def progress(folder: Path) -> Iterator[Show]:
    """Show the progress of work that is kept in `folder`."""
    try:
        with _bar() if sys.stderr.isatty() else nullcontext(_lines()) as show:
            yield show
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(f"The same command resumes from {folder}")
        raise


@contextmanager
def _bar() -> Iterator[Show]:
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = BarColumn(bar_width=20), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
    time_left = TimeLeft()
    with Progress(*columns, console=output.console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("starting", total=1)
        yield lambda share, text: bar.update(
            task, completed=share, description=f"{text}  {time_left.describe(share)}"
        )


def _lines() -> Show:
    time_left = TimeLeft()
    due = 0.0

    def show(share: float, text: str) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _SECONDS_BETWEEN_LINES
            output.note(f"{share:4.0%}  {text}  {time_left.describe(share)}".rstrip())

    return show
