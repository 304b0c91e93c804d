"""How far a sweep has got, as told by its workers."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

logger = logging.getLogger("kbrl")


@dataclass(frozen=True)
class SweepProgress:
    """`share` also counts the part of each unfinished run that is done."""

    total: int
    done: int
    failed: int
    share: float


class Tracker:
    """May be called from any thread."""

    def __init__(self, total: int, done: int, on_progress: Callable[[SweepProgress], None] | None) -> None:
        self.errors: dict[str, str] = {}
        self._total, self._done = total, done
        self._on_progress = on_progress
        self._running: dict[str, float] = {}
        self._ended: set[str] = set()
        self._said: set[str] = set()
        self._lock = threading.Lock()

    def hear(self, name: str, kind: str, value: Any) -> None:
        """A worker's message about the run `name`."""
        with self._lock:
            if kind == "notice":
                self._say_once(value, value)
            elif kind == "progress" and name not in self._ended:
                self._running[name] = value
                self._publish()

    def end(self, name: str, error: str) -> None:
        with self._lock:
            self._ended.add(name)
            self._running.pop(name, None)
            if error:
                self.errors[name] = error
                self._say_once(error, f"{name} failed: {error}")
            else:
                self._done += 1
            self._publish()

    def _say_once(self, subject: str, message: str) -> None:
        if subject not in self._said:
            self._said.add(subject)
            logger.warning("%s", message)

    def _publish(self) -> None:
        if self._on_progress:
            share = (self._done + len(self.errors) + sum(self._running.values())) / self._total
            self._on_progress(SweepProgress(self._total, self._done, len(self.errors), share))
