"""How much of the machine there is to use."""

import os

from kbrl_cli.errors import UserError


def cores() -> int:
    """Those that this process may use, which under a batch system are fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def jobs_or_cores(jobs: int | None) -> int:
    if jobs is not None and jobs < 1:
        raise UserError(f"--jobs should be at least 1, not {jobs}")
    return jobs or cores()
