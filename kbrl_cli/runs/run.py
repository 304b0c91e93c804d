"""Carrying out one run in its folder, new or resumed."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from kbrl_cli.errors import RunError
from kbrl_cli.knowledge.diagnostics import StateError
from kbrl_cli.reading import read_json
from kbrl_cli.runs.checkpoint import CHECKPOINT
from kbrl_cli.runs.evaluation import side_by_side
from kbrl_cli.runs.failure import failing_as
from kbrl_cli.runs.folder import SUMMARY, write_json
from kbrl_cli.runs.memory import refuse_too_large
from kbrl_cli.runs.settings import RunSettings
from kbrl_cli.runs.tasks import open_tasks


class Progress(NamedTuple):
    step: int
    total: int
    episodes: int
    mean_return: float | None
    advice_rate: float | None
    eval_return: float | None


def execute(
    settings: RunSettings, folder: Path, on_progress: Callable[[Progress], None] | None = None
) -> dict[str, Any]:
    """Train in `folder`, which the caller has claimed, and give the summary.

    Ctrl-C leaves a checkpoint. A failure raises RunError, and keeps the last checkpoint.
    """
    if (folder / SUMMARY).exists():
        return read_json(folder / SUMMARY)
    refuse_too_large(settings)
    from kbrl_cli.runs.training import Training  # imports torch, which a finished run can do without

    n_envs = settings.hyperparams["n_envs"]
    eval_tasks = side_by_side(settings, max(settings.eval_episodes, settings.final_episodes))
    try:
        # Without the folder's name, so that a sweep tells once of a cause that its runs share.
        with failing_as("training"):
            with open_tasks(settings, n_envs + eval_tasks, enforced=settings.method != "none") as tasks:
                summary = Training(settings, folder, tasks[:n_envs], tasks[n_envs:]).run(on_progress)
            write_json(folder / SUMMARY, summary)
    except StateError as error:
        raise RunError(str(error)) from error
    (folder / CHECKPOINT).unlink(missing_ok=True)
    return summary
