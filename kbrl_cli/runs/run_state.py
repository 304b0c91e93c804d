"""All that changes as a run goes on, and saving it."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kbrl_cli.injection.task import Task
from kbrl_cli.runs.checkpoint import CHECKPOINT, END_STATE, compressed_size, write_state
from kbrl_cli.runs.goal import Goal
from kbrl_cli.runs.models import make_learner
from kbrl_cli.runs.records import Records
from kbrl_cli.runs.settings import RELEASE, RunSettings
from kbrl_cli.state import snapshot


class RunState:
    STATE = (
        *("learner", "records", "goal", "seconds", "exact", "next_evaluation"),
        *("latest", "best", "best_weights", "updates_from"),
    )

    def __init__(self, settings: RunSettings, tasks: Sequence[Task]) -> None:
        self.settings = settings
        self.learner = make_learner(settings, tasks)
        self.records = Records(settings.env, tasks[0].rules)
        self.goal = Goal(settings.goal)
        self.seconds, self.exact, self.next_evaluation = 0.0, True, 0
        self.latest: float | None = None
        self.best, self.best_weights = -math.inf, self.learner.optimiser.weights.clone()
        self.updates_from = 0  # the step until which a replay that was not kept is filled again
        self.mid_step = False  # true if an exception has left a step half made

    def write_checkpoint(self, folder: Path) -> None:
        write_state(folder / CHECKPOINT, self._content())

    def write_end_state(self, folder: Path, keep: int) -> None:
        """The replay is left out if it would take more than about `keep` bytes."""
        content = self._content()
        learner = content["run"]["learner"]
        if "replay" in learner and sum(map(compressed_size, learner["replay"]["filled"])) > keep:
            del learner["replay"]
        write_state(folder / END_STATE, content, compress=True)

    def _content(self) -> dict[str, Any]:
        tasks = self.learner.tasks
        return {
            "release": RELEASE,
            "steps": self.settings.steps,
            "mid_step": self.mid_step,
            "run": snapshot(self),
            "episodes": [(task.seed, task.actions, task.obs) for task in tasks],
            "open_totals": [self.records.totals_of(task.episode()) for task in tasks],
        }
