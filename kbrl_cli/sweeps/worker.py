"""The process that makes one run after another, so that imports and kernels are paid for once.

It speaks JSON with its owner, a `pool.Worker`, over a connection. It hears a job or `"stop"`, and says
`[kind, value]`: `began`, `progress`, `notice`, and at last `ended`. Its arguments are that connection's
descriptor and its own temporary folder.
"""

import faulthandler
import json
import logging
import os
import shutil
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from kbrl_cli.envs.imports import describe
from kbrl_cli.errors import RunError, UserError
from kbrl_cli.runs.interrupts import INTERRUPTED, stop_on_signals

if TYPE_CHECKING:
    from kbrl_cli.runs.progress import Progress

Tell = Callable[[str, Any], None]

TRACEBACK, RULE_SCORES = "error.txt", "scores.json"
_SECONDS_BETWEEN_REPORTS = 0.5


def send(connection: Connection, message: Any) -> None:
    """Send if the other side is there. That it is gone is noticed where messages are received."""
    with suppress(OSError):
        connection.send_bytes(json.dumps(message).encode())


def receive(connection: Connection) -> Any:
    return json.loads(connection.recv_bytes())


class _Pause(KeyboardInterrupt):
    """Makes a run leave a checkpoint, as Ctrl-C does, but ends no process."""


def _run(job: dict[str, Any], tell: Tell) -> None:
    from kbrl_cli.runs.evaluation import evaluate_rules
    from kbrl_cli.runs.folder import claim, write_json, write_text
    from kbrl_cli.runs.run import execute
    from kbrl_cli.runs.settings import RunSettings
    from kbrl_cli.sweeps.user_code import refuse_other_code

    due = time.monotonic() + _SECONDS_BETWEEN_REPORTS

    def report(now: Progress) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _SECONDS_BETWEEN_REPORTS
            tell("progress", now.step / now.total)
        if job["pause_after"] is not None and now.step > job["pause_after"]:
            raise _Pause

    settings, folder = RunSettings.model_validate(job["settings"]), Path(job["folder"])
    # A trial gives its warnings as it begins. That it was paused and resumed is no news to the user.
    quiet = logging.ERROR if folder.exists() else logging.WARNING
    logging.getLogger("kbrl").setLevel(logging.INFO if job["kind"] == "run" else quiet)
    refuse_other_code(settings)
    with claim(folder, settings, job["command"]) as settings:
        (folder / TRACEBACK).unlink(missing_ok=True)
        tell("began", None)
        try:
            if job["kind"] == "rules":
                scores = evaluate_rules(settings, settings.final_episodes, settings.seed)
                write_json(folder / RULE_SCORES, asdict(scores))
            elif job["kind"] == "trial":
                execute(settings, folder, report, keep=0)
            else:
                execute(settings, folder, report)
        except _Pause:
            pass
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


def _listen(connection: Connection, jobs: SimpleQueue[dict[str, Any]], scratch: str) -> None:
    with suppress(EOFError, OSError):
        while True:
            message = receive(connection)
            if message == "stop":
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
            else:
                jobs.put(message)
    # The owner died. End at once, with any compiler we started: its successor may want our run's lock.
    shutil.rmtree(scratch, ignore_errors=True)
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
    connection, scratch = Connection(int(sys.argv[1])), sys.argv[2]
    os.set_inheritable(connection.fileno(), False)
    tell = partial(_tell, connection)
    faulthandler.enable()
    stop_on_signals()
    logging.getLogger("kbrl").addHandler(_Forward(tell))

    jobs: SimpleQueue[dict[str, Any]] = SimpleQueue()
    with suppress(KeyboardInterrupt):
        threading.Thread(target=_listen, args=(connection, jobs, scratch), daemon=True).start()
        while True:
            tell("ended", _error_of(jobs.get(), tell))
    shutil.rmtree(scratch, ignore_errors=True)  # The same signal may have ended the owner.
    # Not sys.exit, which would wait for any thread that a user's environment has left running.
    os._exit(INTERRUPTED)


if __name__ == "__main__":
    main()
