"""Running a sweep's jobs on this machine."""

import logging
import os
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import psutil

from kbrl_cli.errors import UserError
from kbrl_cli.sweeps.pool import Job, Pool

logger = logging.getLogger("kbrl")


def cores() -> int:
    """Those that this process may use, which under a batch system are fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class ThisMachine:
    def __init__(self, jobs: int | None = None) -> None:
        if jobs is not None and jobs < 1:
            raise UserError(f"--jobs should be at least 1, not {jobs}")
        self._chosen = jobs is not None
        self._jobs = jobs or cores()

    def fit(self, needs: Sequence[int]) -> None:
        """Refuse runs that need these bytes if they cannot fit in memory; by default, run fewer at once."""
        totals = list(accumulate(sorted(needs, reverse=True)[: self._jobs]))
        free = psutil.virtual_memory().available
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
    ) -> Generator[tuple[str, str], None, None]:
        pool, stop = Pool(), threading.Event()

        def run_one(job: Job) -> tuple[str, str]:
            return job.name, pool.run(job, folder / job.name, partial(hear, job.name), stop.is_set) or ""

        threads = ThreadPoolExecutor(self._jobs)
        try:
            for future in as_completed([threads.submit(run_one, job) for job in jobs]):
                yield future.result()
        finally:
            try:
                threads.shutdown(wait=False, cancel_futures=True)
                stop.set()
                # Wait for the checkpoints. A second Ctrl-C does not.
                threads.shutdown()
            finally:
                pool.end_all()
