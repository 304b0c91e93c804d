"""Running a sweep's jobs on Dask workers that share no disk with us: folders travel out and back.

A long run is made in legs. Each ends with a checkpoint that comes home, so that a lost worker, or a
batch system's time limit, costs one leg at most.
"""

import logging
import secrets
import shutil
import tempfile
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

from distributed import Client, Future, KilledWorker, Status, as_completed, get_worker

from kbrl_cli.atomic import write_bytes
from kbrl_cli.envs.imports import describe
from kbrl_cli.errors import RunError, UserError
from kbrl_cli.runs.folder import CONFIG, contents, locked
from kbrl_cli.sweeps.pool import SIGNALLED, Job, Pool

logger = logging.getLogger("kbrl")

Files = dict[str, bytes]

_CONNECT_SECONDS = 10
_IDLE_SECONDS = 5
# How often in a row a leg may be lost: where its run may be the cause, and in all.
_MOST_SUSPECT_LOSSES, _MOST_LOSSES = 3, 100


class Cluster:
    def __init__(self, address: str) -> None:
        try:
            self._client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UserError(f"no Dask scheduler answers at {address}: {error}") from None
        self.leg_seconds = 20 * 60.0
        self._topic = ""
        self._began_on: dict[str, str] = {}  # for each run, the address of its latest worker
        self._losses: Counter[str] = Counter()
        self._suspect_losses: Counter[str] = Counter()

    def close(self) -> None:
        # If the scheduler died, the client logs a traceback for the attempt to reconnect that this ends.
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
        self._client.close()

    def slots(self) -> int:
        return max(1, self._client.scheduler_info()["total_threads"])

    def fit(self, needs: Sequence[int]) -> None:
        """Refuse runs that need these bytes if some worker that is there now could not hold its share."""
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        if needs and not workers:
            logger.warning("the scheduler has no workers yet: waiting for one")
        largest = sorted(needs, reverse=True)
        for address, worker in workers.items():
            need, limit = sum(largest[: worker["nthreads"]]), worker["memory_limit"]
            if limit and need > limit:
                raise UserError(
                    f"the worker {address} may use {limit / 2**30:,.1f} GiB of memory, and its runs need "
                    f"{need / 2**30:,.1f} GiB: give it more memory or fewer threads, or lower buffer_size"
                )

    def run(
        self, jobs: Sequence[Job], folder: Path, hear: Callable[[str, str, Any], None]
    ) -> Generator[tuple[str, str]]:
        def on_event(event: tuple[float, list[Any]]) -> None:
            name, kind, value = event[1]
            if kind == "began":
                self._began_on[name] = value
            hear(name, kind, value)

        self._topic = f"kbrl-{secrets.token_hex(8)}"
        self._client.subscribe_topic(self._topic, on_event)
        waiting: dict[Future, Job] = {}
        arrivals = as_completed(loop=self._client.loop)

        def start_leg(job: Job, priority: int) -> None:
            future = self._submit(job, _pack(folder / job.name), priority)
            waiting[future] = job
            arrivals.add(future)

        started = 0
        while started < len(jobs) or waiting:
            if started < len(jobs):
                job, started = jobs[started], started + 1
                try:
                    start_leg(job, priority=-started)
                except UserError as error:
                    yield job.name, str(error)
                continue
            future = next(arrivals)
            job = waiting.pop(future)
            outcome = self._bring_home(future, folder / job.name)
            if outcome is None:
                start_leg(job, priority=1)
            else:
                yield job.name, outcome

    def _submit(self, job: Job, files: Files, priority: int) -> Future:
        with warnings.catch_warnings():
            # A checkpoint has to be part of its task: data that is scattered instead dies with a worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            key = f"{job.name}-{secrets.token_hex(8)}"
            return self._client.submit(
                _run_leg, job, files, self._topic, self.leg_seconds, key=key, priority=priority
            )

    def _bring_home(self, future: Future, folder: Path) -> str | None:
        """The cause of failure, or "" on success, or None if the run needs another leg."""
        name = folder.name
        try:
            outcome, files = future.result()
            _replace(folder, files)
        except KilledWorker as loss:
            address = loss.last_worker.address
            suspect = self._began_on.get(name) == address and not self._closed_in_order(address)
            cause = f"one Dask worker after another died while it ran, the last at {address}"
            return self._after_loss(name, suspect, f"{cause}: their logs may say why")
        except CancelledError:
            raise RunError("the Dask scheduler dropped this sweep: the same command resumes it") from None
        except Exception as error:
            return describe(error)
        finally:
            future.release()
        if outcome == SIGNALLED:  # A batch system signals every process of a job that it ends.
            return self._after_loss(name, True, outcome)
        del self._losses[name], self._suspect_losses[name]
        return outcome

    def _after_loss(self, name: str, suspect: bool, cause: str) -> str | None:
        """None to try again. Dask itself blames every task that was waiting on a worker that closed."""
        self._losses[name] += 1
        self._suspect_losses[name] += suspect
        hopeless = self._suspect_losses[name] >= _MOST_SUSPECT_LOSSES or self._losses[name] >= _MOST_LOSSES
        return cause if hopeless else None

    def _closed_in_order(self, address: str) -> bool:
        return any(event.get("action") == "closing-worker" for _, event in self._client.get_events(address))


def _pack(folder: Path) -> Files:
    if not folder.exists():
        return {}
    with locked(folder, CONFIG):
        paths = [path for top in contents(folder) for path in (top, *top.rglob("*")) if path.is_file()]
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _unpack(folder: Path, files: Files) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_bytes(folder / name, content)


def _replace(folder: Path, files: Files) -> None:
    """Swap whole folders, so that a checkpoint never stands beside the tables of another leg."""
    if not files:
        return
    staging = folder.with_name(".arriving")
    shutil.rmtree(staging, ignore_errors=True)
    try:
        _unpack(staging / "new", files)
        with locked(folder, CONFIG):
            folder.rename(staging / "old")
            (staging / "new").rename(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


# The rest runs on the Dask workers.

_pool = Pool()


def _run_leg(job: Job, files: Files, topic: str, seconds: float) -> tuple[str | None, Files]:
    """The outcome, as `Pool.run` gives it, and the run's folder."""
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    deadline, stopped = float("inf"), False

    def tell(kind: str, value: Any) -> None:
        nonlocal deadline
        if kind == "progress":
            # From the first step on, so that a slow start cannot use up every leg.
            deadline = min(deadline, time.monotonic() + seconds)
        worker.log_event(topic, [job.name, kind, worker.address if kind == "began" else value])

    def should_stop() -> bool:
        nonlocal stopped
        # Dask cannot end a task's thread when its client leaves. It only marks the task.
        abandoned = task.state == "cancelled" or worker.status in (Status.closing, Status.closed)
        stopped = abandoned or time.monotonic() > deadline
        return stopped

    with tempfile.TemporaryDirectory(dir=worker.local_directory) as scratch:
        folder = Path(scratch, job.name)
        _unpack(folder, files)
        outcome = _pool.run(job, folder, tell, should_stop)
        _end_idle_workers_soon()
        return SIGNALLED if outcome is None and not stopped else outcome, _pack(folder)


def _end_idle_workers_soon() -> None:
    """A sweep that was killed could not say that it has no more jobs."""
    timer = threading.Timer(_IDLE_SECONDS, _pool.end_idle, [_IDLE_SECONDS])
    timer.daemon = True
    timer.start()
