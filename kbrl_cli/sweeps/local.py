"""Running a sweep's jobs on this machine."""

import logging
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import accumulate
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import psutil

from kbrl_cli.cores import jobs_or_cores
from kbrl_cli.errors import UserError
from kbrl_cli.sweeps.pool import SIGNALLED, Job, Pool

logger = logging.getLogger("kbrl")

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def _free_memory() -> int:
    free = psutil.virtual_memory().available
    try:
        return min(free, int(_CONTAINER_LIMIT.read_text()))
    except OSError, ValueError:  # no container, or its limit is "max"
        return free


class ThisMachine:
    """Its worker processes last until `close`, so that the stages of a tuning share them."""

    def __init__(self, jobs: int | None = None) -> None:
        self._chosen = jobs is not None
        self._jobs = jobs_or_cores(jobs)
        self._pool = Pool()

    def close(self) -> None:
        self._pool.end_all()

    def slots(self) -> int:
        return self._jobs

    def fit(self, needs: Sequence[int]) -> None:
        """Refuse runs that need these bytes if they cannot fit in memory; by default, run fewer at once."""
        totals = list(accumulate(sorted(needs, reverse=True)[: self._jobs]))
        free = _free_memory()
        fitting = sum(total <= free for total in totals)
        if fitting == len(totals):
            return
        have = f"and {free / 2**30:,.1f} GiB is free"
        if not fitting:
            raise UserError(
                f"one run needs {totals[0] / 2**30:,.1f} GiB of memory, {have}: lower buffer_size"
            )
        shortage = f"{len(totals)} runs at once need {totals[-1] / 2**30:,.1f} GiB of memory, {have}"
        if self._chosen:
            raise UserError(f"{shortage}: give --jobs {fitting}, or lower buffer_size")
        logger.warning("%s: running %d at a time", shortage, fitting)
        self._jobs = fitting

    def run(
        self, jobs: Sequence[Job], folder: Path, hear: Callable[[str, str, Any], None]
    ) -> Generator[tuple[str, str]]:
        stop = threading.Event()
        ended: SimpleQueue[Future[tuple[str, str]]] = SimpleQueue()

        def run_one(job: Job) -> tuple[str, str]:
            outcome = self._pool.run(job, folder / job.name, partial(hear, job.name), stop.is_set)
            return job.name, SIGNALLED if outcome is None else outcome

        threads = ThreadPoolExecutor(self._jobs)
        started = finished = 0
        try:
            while finished < len(jobs):
                for job in jobs[started:]:
                    threads.submit(run_one, job).add_done_callback(ended.put)
                started, finished = len(jobs), finished + 1
                yield ended.get().result()
        finally:
            try:
                threads.shutdown(wait=False, cancel_futures=True)
                stop.set()
                # Wait for the checkpoints. A second Ctrl-C does not.
                threads.shutdown()
            except BaseException:
                self.close()
                raise
