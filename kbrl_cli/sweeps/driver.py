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
from kbrl_cli.runs.folder import (
    FORMAT_VERSION,
    SUMMARY,
    contents,
    differences,
    locked,
    other_settings,
    read_versioned,
    write_json,
)
from kbrl_cli.runs.memory import memory_needed
from kbrl_cli.runs.naming import DEFAULT_ROOT, digest, identity, slug, split_seeded_name
from kbrl_cli.sweeps.local import ThisMachine
from kbrl_cli.sweeps.plan import Arm, Run, runs_of
from kbrl_cli.sweeps.pool import Job
from kbrl_cli.sweeps.tracker import SweepProgress, Tracker

MANIFEST = "sweep.json"
_SECONDS_BETWEEN_SAVES = 5
# Writing results.csv takes longer the more runs there are, so it gets a fixed share of the time.
_SHARE_FOR_SAVING = 0.02


class Machines(Protocol):
    def fit(self, needs: Sequence[int]) -> None:
        """Raise UserError unless there is memory for runs that need these bytes."""

    def run(
        self, jobs: Sequence[Job], folder: Path, hear: Callable[[str, str, Any], None]
    ) -> Generator[tuple[str, str], None, None]:
        """Make each run's folder within `folder`, and yield its name and error (or "") as it ends."""


@dataclass(frozen=True)
class Outcome:
    """`skipped` runs were finished before. `errors` has the cause for each failed run's folder."""

    runs: int
    skipped: int
    errors: dict[str, str]


@contextmanager
def machines(jobs: int | None = None, scheduler: str | None = None) -> Iterator[Machines]:
    if scheduler is None:
        yield ThisMachine(jobs)
        return
    if jobs is not None:
        raise UserError("--jobs is for this machine: with --scheduler, each worker thread makes one run")
    try:
        from kbrl_cli.sweeps.cluster import Cluster
    except ModuleNotFoundError as error:
        raise UserError(f"--scheduler needs Dask, kbrl's `cluster` extra ({error})") from None
    with closing(Cluster(scheduler)) as cluster:
        yield cluster


def default_folder(arms: list[Arm], title: str | None = None) -> Path:
    """The same for the same arms, whatever their seeds."""
    return (
        DEFAULT_ROOT
        / f"{slug('sweep', title or arms[0].settings.env)}-{digest(sorted(a.name for a in arms))}"
    )


def is_done(folder: Path, run: Run) -> bool:
    return (folder / run.name / SUMMARY).is_file()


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
    runs = runs_of(arms)
    unfinished = [run for run in runs if not is_done(folder, run)]
    needs = {arm.name: memory_needed(arm.settings) for arm in arms}
    where.fit([needs[run.arm.name] for run in unfinished])
    skipped = len(runs) - len(unfinished)
    tracker = Tracker(len(runs), skipped, on_progress)

    with locked(folder, MANIFEST):
        refuse_other_sweep(folder, arms)
        described = {arm.name: identity(arm.settings) for arm in arms}
        write_json(folder / MANIFEST, {"format": FORMAT_VERSION, "command": sys.argv, "arms": described})
        listed = _with_earlier_seeds(folder, arms)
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


def refuse_other_sweep(folder: Path, arms: list[Arm]) -> None:
    """A sweep may gain seeds and arms. To lose or change an arm makes it another sweep."""
    path = folder / MANIFEST
    if not path.exists():
        return
    earlier = read_versioned(path).get("arms")
    if not isinstance(earlier, dict) or not all(isinstance(old, dict) for old in earlier.values()):
        raise UserError(f"{path} is damaged: it does not list the sweep's arms")
    names = {arm.name for arm in arms}
    for name, old in earlier.items():
        if name not in names:
            raise other_settings(folder, min((differences(old, identity(a.settings)) for a in arms), key=len))


def _with_earlier_seeds(folder: Path, arms: list[Arm]) -> list[Run]:
    """The planned runs and those of other seeds that the folder holds, arm by arm."""
    seeds = {arm.name: set(arm.seeds) for arm in arms}
    for path in contents(folder):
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
