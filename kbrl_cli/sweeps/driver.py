"""A sweep from start to end: claim its folder, run what is unfinished, keep results.csv up to date."""

import sys
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from kbrl_cli.errors import UserError
from kbrl_cli.reports.results import write_results
from kbrl_cli.runs.folder import SUMMARY, contents, is_finished, locked
from kbrl_cli.runs.memory import memory_needed
from kbrl_cli.runs.naming import split_seeded_name
from kbrl_cli.runs.run import refuse_futile
from kbrl_cli.sweeps.local import ThisMachine
from kbrl_cli.sweeps.manifest import MANIFEST, continued_arms, write_manifest
from kbrl_cli.sweeps.plan import Arm, Run, runs_of
from kbrl_cli.sweeps.pool import Job
from kbrl_cli.sweeps.tracker import SweepProgress, Tracker

_SECONDS_BETWEEN_SAVES = 5
# Writing results.csv takes longer the more runs there are, so it gets a fixed share of the time.
_SHARE_FOR_SAVING = 0.02


class Machines(Protocol):
    def fit(self, needs: Sequence[int]) -> None:
        """Raise UserError unless there is memory for runs that need these bytes."""

    def slots(self) -> int:
        """How many runs can go on at once."""

    def run(
        self, jobs: Sequence[Job], folder: Path, hear: Callable[[str, str, Any], None]
    ) -> Generator[tuple[str, str]]:
        """Make each run's folder within `folder`, and yield its name and error (or "") as it ends.

        The caller may append to `jobs` whenever it is given an ending.
        """


@dataclass(frozen=True)
class Outcome:
    """`skipped` runs were finished before. `errors` has the cause for each failed run's folder."""

    runs: int
    skipped: int
    errors: dict[str, str]


@contextmanager
def machines(jobs: int | None = None, scheduler: str | None = None) -> Iterator[Machines]:
    if scheduler is None:
        with closing(ThisMachine(jobs)) as machine:
            yield machine
        return
    if jobs is not None:
        raise UserError("--jobs is for this machine: with --scheduler, each worker thread makes one run")
    try:
        from kbrl_cli.sweeps.cluster import Cluster
    except ModuleNotFoundError as error:
        raise UserError(f"--scheduler needs Dask, kbrl's `cluster` extra ({error})") from None
    with closing(Cluster(scheduler)) as cluster:
        yield cluster


def is_done(folder: Path, run: Run) -> bool:
    return is_finished(folder / run.name, run.settings)


def planned_runs(folder: Path, arms: list[Arm]) -> list[Run]:
    """Those of `arms`, and their finished ones of other seeds that are now too short to stand beside them."""
    others = [run for run in _with_earlier_seeds(folder, arms) if run.seed not in run.arm.seeds]
    return runs_of(arms) + _unfinished(folder, [r for r in others if (folder / r.name / SUMMARY).is_file()])


def run_sweep(
    arms: list[Arm],
    folder: Path,
    where: Machines,
    on_progress: Callable[[SweepProgress], None] | None = None,
    on_start: Callable[[], None] | None = None,
) -> Outcome:
    """Make the runs that `folder` lacks. One that fails is recorded, and tried again the next time.

    `on_start` is called with the folder's lock held, unless every run is done already.
    """
    # Once before the folder is made, so that a refusal leaves none, and again under its lock.
    _check(_unfinished(folder, planned_runs(folder, continued_arms(folder, arms))), where)
    with locked(folder, MANIFEST):
        arms = continued_arms(folder, arms)
        write_manifest(folder, arms)
        runs, listed = planned_runs(folder, arms), _with_earlier_seeds(folder, arms)
        unfinished = _unfinished(folder, runs)
        skipped = len(runs) - len(unfinished)
        tracker = Tracker(len(runs), skipped, on_progress)
        jobs = [Job(run.name, run.settings.model_dump(mode="json"), sys.argv) for run in unfinished]
        due = _save(folder, listed, tracker)
        if jobs and on_start:
            with suppress(OSError):  # A full disk is for the runs to report.
                on_start()
        try:
            with closing(where.run(jobs, folder, tracker.hear)) as endings:
                for name, error in endings:
                    tracker.end(name, error)
                    if time.monotonic() >= due:
                        with suppress(OSError):  # A disk that is full now may have room at the end.
                            due = _save(folder, listed, tracker)
        except BaseException:
            with suppress(OSError):
                _save(folder, listed, tracker)
            raise
        _save(folder, listed, tracker)
    return Outcome(len(runs), skipped, tracker.errors)


def _unfinished(folder: Path, runs: list[Run]) -> list[Run]:
    return [run for run in runs if not is_done(folder, run)]


def _check(runs: list[Run], where: Machines) -> None:
    needs = {}
    for run in runs:
        if run.arm.name not in needs:
            refuse_futile(run.arm.settings)
            needs[run.arm.name] = memory_needed(run.arm.settings)
    where.fit([needs[run.arm.name] for run in runs])


def _with_earlier_seeds(folder: Path, arms: list[Arm]) -> list[Run]:
    """The planned runs and those of other seeds that the folder holds, arm by arm."""
    seeds = {arm.name: set(arm.seeds) for arm in arms}
    for path in contents(folder) if folder.is_dir() else []:
        if (found := split_seeded_name(path.name)) and found[0] in seeds:
            seeds[found[0]].add(found[1])
    return [Run(arm, seed) for arm in arms for seed in sorted(seeds[arm.name])]


def _save(folder: Path, runs: list[Run], tracker: Tracker) -> float:
    """Write results.csv, and say when that is next due."""
    start = time.monotonic()
    rows = (
        {**run.arm.labels, "seed": run.seed, "folder": run.name, "error": tracker.errors.get(run.name, "")}
        for run in runs
    )
    write_results(folder, rows)
    return start + max(_SECONDS_BETWEEN_SAVES, (time.monotonic() - start) / _SHARE_FOR_SAVING)
