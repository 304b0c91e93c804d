"""Carrying out one run in its folder: new, resumed, or going on from its end."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from kbrl_cli.errors import RunError
from kbrl_cli.knowledge.diagnostics import StateError
from kbrl_cli.reading import read_json
from kbrl_cli.runs.evaluation import side_by_side
from kbrl_cli.runs.failure import failing_as
from kbrl_cli.runs.folder import SUMMARY, is_finished
from kbrl_cli.runs.memory import refuse_too_large
from kbrl_cli.runs.probe import probe, refuse_drifting_observations
from kbrl_cli.runs.progress import Progress
from kbrl_cli.runs.settings import RELEASE, RunSettings
from kbrl_cli.runs.tasks import open_tasks
from kbrl_cli.runs.updates import refuse_no_update

# The most bytes of compressed replay that a finished run keeps: one of many, and one on its own.
KEEP_IN_SWEEP, KEEP_ALONE = 8 * 2**20, 500 * 2**20
SLOW_RUN_SECONDS = 15  # Steps that take this long in all repay the start of a few processes.


def refuse_futile(settings: RunSettings) -> None:
    """Refuse a run whose result would mean nothing, unless an earlier release let it begin."""
    if settings.origin.release == RELEASE:
        refuse_no_update(settings)
        refuse_drifting_observations(settings)


def execute(
    settings: RunSettings,
    folder: Path,
    on_progress: Callable[[Progress], None] | None = None,
    keep: int = KEEP_IN_SWEEP,
    jobs: int = 1,
) -> dict[str, Any]:
    """Train in `folder`, with the settings that claiming it gave, and give the summary.

    Ctrl-C leaves a checkpoint. So does a failure, which raises RunError.
    A slow simulator may use `jobs` cores, which changes no result.
    """
    if is_finished(folder, settings):
        return read_json(folder / SUMMARY)
    refuse_too_large(settings)
    refuse_futile(settings)
    from kbrl_cli.runs.training import Training  # imports torch, which a finished run can do without

    n_envs, episodes = settings.hyperparams["n_envs"], max(settings.eval_episodes, settings.final_episodes)
    try:
        # Without the folder's name, so that a sweep tells once of a cause that its runs share.
        with failing_as("training"):
            traits = probe(settings)
            in_parallel = jobs > 1 and traits.step_seconds * settings.steps >= SLOW_RUN_SECONDS
            count = n_envs + side_by_side(settings, episodes, jobs if in_parallel else 0)
            with open_tasks(settings, count, settings.enforced, in_parallel=in_parallel) as tasks:
                training = Training(settings, folder, tasks[:n_envs], tasks[n_envs:])
                return training.run(on_progress, keep, traits.seeded)
    except StateError as error:
        raise RunError(str(error)) from error
