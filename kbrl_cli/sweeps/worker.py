"""The process that makes one run after another, so that imports and kernels are paid for once.

It speaks JSON with its owner, a `pool.Worker`, over the connection whose descriptor is its argument.
It hears a job or `"stop"`, and says `[kind, value]`: `progress`, `notice`, and at last `ended`.
"""

import faulthandler
import json
import logging
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from kbrl_cli.envs.imports import describe
from kbrl_cli.errors import RunError, UserError
from kbrl_cli.runs.interrupts import INTERRUPTED, stop_on_signals

if TYPE_CHECKING:
    from kbrl_cli.runs.run import Progress

Tell = Callable[[str, Any], None]

TRACEBACK = "error.txt"
_SECONDS_BETWEEN_REPORTS = 0.5


def send(connection: Connection, message: Any) -> None:
    """Send if the other side is there. That it is gone is noticed where messages are received."""
    with suppress(OSError):
        connection.send_bytes(json.dumps(message).encode())


def receive(connection: Connection) -> Any:
    return json.loads(connection.recv_bytes())


def _run(job: dict[str, Any], tell: Tell) -> None:
    from kbrl_cli.runs.folder import claim, write_text
    from kbrl_cli.runs.run import execute
    from kbrl_cli.runs.settings import RunSettings

    due = time.monotonic() + _SECONDS_BETWEEN_REPORTS

    def report(now: "Progress") -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _SECONDS_BETWEEN_REPORTS
            tell("progress", now.step / now.total)

    settings, folder = RunSettings.model_validate(job["settings"]), Path(job["folder"])
    with claim(folder, settings, job["command"]):
        (folder / TRACEBACK).unlink(missing_ok=True)
        try:
            execute(settings, folder, report)
        except Exception:
            with suppress(OSError):
                write_text(folder / TRACEBACK, traceback.format_exc())
            raise


def _error_of(job: dict[str, Any], tell: Tell) -> str:
    try:
        _run(job, tell)
    except (UserError, RunError, OSError) as error:
        return str(error) or describe(error)
    except (Exception, SystemExit) as error:
        return describe(error)
    return ""


def _listen(connection: Connection, jobs: "SimpleQueue[dict[str, Any]]") -> None:
    with suppress(EOFError, OSError):
        while True:
            message = receive(connection)
            if message == "stop":
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
            else:
                jobs.put(message)
    # The owner died. End at once, with any compiler we started: its successor may want our run's lock.
    os.killpg(os.getpid(), signal.SIGKILL)


class _Forward(logging.Handler):
    def __init__(self, tell: Tell) -> None:
        super().__init__()
        self._tell = tell

    def emit(self, record: logging.LogRecord) -> None:
        self._tell("notice", record.getMessage())


def _tell(connection: Connection, kind: str, value: Any) -> None:
    send(connection, [kind, value])


def main() -> None:
    connection = Connection(int(sys.argv[1]))
    os.set_inheritable(connection.fileno(), False)
    tell = partial(_tell, connection)
    faulthandler.enable()
    stop_on_signals()
    logging.getLogger("kbrl").setLevel(logging.INFO)
    logging.getLogger("kbrl").addHandler(_Forward(tell))

    jobs: SimpleQueue[dict[str, Any]] = SimpleQueue()
    with suppress(KeyboardInterrupt):
        threading.Thread(target=_listen, args=(connection, jobs), daemon=True).start()
        while True:
            tell("ended", _error_of(jobs.get(), tell))
    # Not sys.exit, which would wait for any thread that a user's environment has left running.
    os._exit(INTERRUPTED)


if __name__ == "__main__":
    main()
