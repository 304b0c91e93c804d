"""Real `kbrl sweep` processes, a real Dask cluster on loopback, and faults to inflict on them.

The sweep benchmarks and the sweep tests share this. It needs Linux.
"""

import csv
import json
import os
import resource
import signal
import subprocess
import sys
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

TIME_COLUMNS = {"t", "seconds", "train_seconds"}
PATIENCE_SECONDS = 300
WORKER_MODULE = "kbrl_cli.sweeps.worker"


def start(
    arguments: Sequence[object],
    cwd: Path | None = None,
    checkpoint_seconds: float = 0.1,
    command: str = "sweep",
) -> psutil.Popen:
    """`kbrl sweep` or `tune`, leading a process group as in a terminal, and with frequent checkpoints."""
    return psutil.Popen(
        [sys.executable, "-m", "kbrl_cli", command, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd=cwd,
        env=os.environ | {"KBRL_CHECKPOINT_SECONDS": str(checkpoint_seconds)},
        start_new_session=True,
    )


def finish(sweep: psutil.Popen) -> tuple[int, str]:
    """Its exit status and output. Its workers share that output, so this times out if one outlives it."""
    said, _ = sweep.communicate(timeout=PATIENCE_SECONDS)
    return sweep.returncode, said


def complete(arguments: Sequence[object], cwd: Path | None = None) -> str:
    status, said = finish(start(arguments, cwd))
    if status != 0:
        raise RuntimeError(f"the sweep exited with {status}:\n{said}")
    return said


def wait_until(condition: Callable[[], object], what: str, seconds: float = PATIENCE_SECONDS) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.02)


def alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def workers_of(owner: psutil.Process) -> list[psutil.Process]:
    found = []
    for child in owner.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if WORKER_MODULE in child.cmdline():
                found.append(child)
    return found


def tables(folder: Path) -> dict[str, list[dict[str, str]]]:
    """The rows of results.csv and of every run's CSV files, without their times."""
    paths = [folder / "results.csv", *folder.glob("*-seed*/*.csv")]
    return {
        str(path.relative_to(folder)): [
            {name: cell for name, cell in row.items() if name not in TIME_COLUMNS} for row in _rows(path)
        ]
        for path in paths
    }


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(line for line in file if not line.startswith("#")))


def finished_runs(folder: Path) -> dict[Path, bytes]:
    """A summary holds the run's time, so a run that is made again has another."""
    return {path: path.read_bytes() for path in folder.glob("*-seed*/summary.json")}


def corrupt_files(folder: Path) -> list[Path]:
    paths = [path for pattern in ("[!.]*", "[!.]*/[!.]*") for path in folder.glob(pattern)]
    return [path for path in paths if path.is_file() and not _whole(path)]


def _whole(path: Path) -> bool:
    try:
        if path.suffix == ".json":
            json.loads(path.read_bytes())
        elif path.suffix in (".zip", ".npz"):
            with zipfile.ZipFile(path) as archive:
                return archive.testzip() is None
        elif path.suffix == ".csv":
            complete_rows = all(None not in row and None not in row.values() for row in _rows(path))
            return complete_rows and path.read_bytes().endswith(b"\n")
    except ValueError, zipfile.BadZipFile:
        return False
    return path.stat().st_size > 0


@dataclass(frozen=True)
class DaskCluster:
    address: str
    workers: list[psutil.Popen]


@contextmanager
def dask_cluster(folder: Path, workers: int = 2) -> Iterator[DaskCluster]:
    """`dask scheduler` and `dask worker` processes, working in `folder`, far from any rule file."""
    folder.mkdir(parents=True)
    contact = folder / "scheduler.json"
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    started: list[psutil.Popen] = []

    def dask(*arguments: object) -> None:
        command = [sys.executable, "-m", "dask", *map(str, arguments), "--scheduler-file", contact, *loopback]
        with (folder / f"dask-{len(started)}.log").open("w") as log:
            started.append(psutil.Popen(command, cwd=folder, stdout=log, stderr=log))

    try:
        dask("scheduler", "--port", 0)
        for _ in range(workers):
            dask("worker", "--nthreads", 1, "--no-nanny", "--local-directory", folder)
        logs = [folder / f"dask-{number + 1}.log" for number in range(workers)]
        wait_until(lambda: all("Registered to" in log.read_text() for log in logs), "Dask's workers")
        yield DaskCluster(json.loads(contact.read_bytes())["address"], started[1:])
    finally:
        for process in reversed(started):
            with suppress(psutil.NoSuchProcess):
                process.kill()
            process.wait()


def kill_sweep(sweep: psutil.Process) -> None:
    sweep.kill()


def kill_everything(sweep: psutil.Process) -> None:
    for process in [sweep, *sweep.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def press_ctrl_c(sweep: psutil.Process) -> None:
    os.killpg(sweep.pid, signal.SIGINT)


def kill_worker(sweep: psutil.Process) -> None:
    for worker in workers_of(sweep)[:1]:
        worker.kill()


def fill_disk(sweep: psutil.Process, room: int = 300) -> None:
    """From now on the kernel cuts off each file at `room` bytes and fails the write, as on a full disk."""
    for process in [sweep, *sweep.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.rlimit(resource.RLIMIT_FSIZE, (room, room))
