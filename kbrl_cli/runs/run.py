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
) -> dict[str, Any]:
    """Train in `folder`, with the settings that claiming it gave, and give the summary.

    Ctrl-C leaves a checkpoint. So does a failure, which raises RunError.
    """
    if is_finished(folder, settings):
        return read_json(folder / SUMMARY)
    refuse_too_large(settings)
    refuse_futile(settings)
    from kbrl_cli.runs.training import Training  # imports torch, which a finished run can do without

    n_envs = settings.hyperparams["n_envs"]
    eval_tasks = side_by_side(settings, max(settings.eval_episodes, settings.final_episodes))
    try:
        # Without the folder's name, so that a sweep tells once of a cause that its runs share.
        with failing_as("training"):
            seeded = probe(settings).seeded
            with open_tasks(settings, n_envs + eval_tasks, enforced=settings.enforced) as tasks:
                return Training(settings, folder, tasks[:n_envs], tasks[n_envs:]).run(
                    on_progress, keep, seeded
                )
    except StateError as error:
        raise RunError(str(error)) from error
