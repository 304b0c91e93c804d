"""Worker processes, for the local sweep and for each Dask worker.

A run always has a process to itself. Learners draw from global generators, which Dask's threads would
share, and a run that crashes its process then takes no other with it.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, Literal

from kbrl_cli.runs.interrupts import INTERRUPTED
from kbrl_cli.sweeps import worker
from kbrl_cli.sweeps.worker import Tell, receive, send

_ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_POLL_SECONDS = 0.1
_STDERR = 2

SIGNALLED = "its worker process was stopped by a signal"


@dataclass(frozen=True)
class Job:
    """A run as plain data, which can travel to another machine.

    A `trial` is a run that keeps no replay once finished, and gives only warnings. `rules` trains nothing:
    the rules alone play `final_episodes` episodes. A run ends at a checkpoint once it is past `pause_after`.
    """

    name: str
    settings: dict[str, Any]
    command: list[str]
    kind: Literal["run", "trial", "rules"] = "run"
    pause_after: int | None = None


class Worker:
    def __init__(self) -> None:
        # A killed process cannot remove its temporary files, such as PyTorch's unpacked kernels.
        self._scratch = tempfile.mkdtemp(prefix="kbrl-")
        self._connection, theirs = Pipe()
        with theirs:
            # -P keeps the current folder, which may be someone else's, from shadowing installed modules.
            # In a session of its own it hears no Ctrl-C but ours, and can be killed with all its children.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", worker.__name__, str(theirs.fileno()), self._scratch],
                stdin=subprocess.DEVNULL,
                stdout=_STDERR,
                pass_fds=[theirs.fileno()],
                env=os.environ | _ONE_THREAD | {"TMPDIR": self._scratch},
                start_new_session=True,
            )
        self._spent = False
        self._code: dict[str, str] = {}

    @property
    def usable(self) -> bool:
        return not self._spent and self._process.poll() is None

    def suits(self, job: Job) -> bool:
        """Python imports a file once, so a process cannot serve two versions of the user's code."""
        return all(self._code.get(name, digest) == digest for name, digest in job.settings["code"].items())

    def run(self, job: Job, folder: Path, tell: Tell, should_stop: Callable[[], bool]) -> str | None:
        """The cause of failure, or "" on success, or None if `should_stop` or a signal stopped the run."""
        send(self._connection, asdict(job) | {"folder": str(folder)})
        self._code |= job.settings["code"]
        stopping = False
        with suppress(EOFError, ConnectionError):
            while True:
                if not stopping and should_stop():
                    stopping = self._spent = True
                    send(self._connection, "stop")
                if self._connection.poll(_POLL_SECONDS):
                    kind, value = receive(self._connection)
                    if kind == "ended":
                        return str(value)
                    tell(kind, value)
                elif self._process.poll() is not None:
                    # A process that the user's environment forked can hold the connection open.
                    break
        code = self._process.wait()
        return None if code in (INTERRUPTED, -signal.SIGTERM) else _cause_of_death(code)

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        shutil.rmtree(self._scratch, ignore_errors=True)


def _cause_of_death(code: int) -> str:
    if code >= 0:
        return f"its worker process exited with status {code}"
    hint = ", perhaps for lack of memory" if code == -signal.SIGKILL else ""
    return f"its worker process died of signal {-code} ({signal.strsignal(-code)}){hint}"


class Pool:
    """As many workers as there are threads that call `run`. They are started on demand and kept."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: dict[Worker, float] = {}  # since when
        self._busy: set[Worker] = set()

    def run(self, job: Job, folder: Path, tell: Tell, should_stop: Callable[[], bool]) -> str | None:
        """As `Worker.run`."""
        try:
            chosen = self._borrow(job)
        except OSError as error:
            return f"no worker process could be started: {error}"
        reusable = False
        try:
            outcome = chosen.run(job, folder, tell, should_stop)
            reusable = chosen.usable
            return outcome
        finally:
            if not reusable:
                chosen.kill()
            with self._lock:
                self._busy.remove(chosen)
                if reusable:
                    self._idle[chosen] = time.monotonic()

    def _borrow(self, job: Job) -> Worker:
        with self._lock:
            chosen = self._idle.popitem()[0] if self._idle else Worker()
            if not (chosen.usable and chosen.suits(job)):
                chosen.kill()
                chosen = Worker()
            self._busy.add(chosen)
            return chosen

    def end_idle(self, seconds: float = 0) -> None:
        """End the workers that have had no job for this long."""
        with self._lock:
            for idle, since in list(self._idle.items()):
                if time.monotonic() - since >= seconds:
                    del self._idle[idle]
                    idle.kill()

    def end_all(self) -> None:
        with self._lock:
            for busy in self._busy:
                busy.kill()
        self.end_idle()
