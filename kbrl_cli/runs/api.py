"""Training from Python."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from kbrl_cli.cores import jobs_or_cores
from kbrl_cli.runs.folder import claim, find_folder
from kbrl_cli.runs.run import KEEP_ALONE, Progress, execute
from kbrl_cli.runs.settings import resolve


def train(
    env: str,
    *,
    out: str | Path | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    jobs: int | None = None,
    **options: Any,
) -> dict[str, Any]:
    """What `kbrl train` does. Options are named as its flags, with underscores.

    Gives the run's summary, with its `folder`.
    """
    settings, jobs = resolve(env=env, **options), jobs_or_cores(jobs)
    folder = find_folder(settings) if out is None else Path(out)
    with claim(folder, settings) as settings:
        return execute(settings, folder, on_progress, KEEP_ALONE, jobs) | {"folder": str(folder)}
