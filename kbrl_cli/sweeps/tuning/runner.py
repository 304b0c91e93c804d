"""How a tuning's runs become jobs of a sweep's machines, and their folders become scores."""

import sys
from collections.abc import Collection, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from kbrl_cli.reading import read_json, reading
from kbrl_cli.runs.folder import SUMMARY
from kbrl_cli.runs.settings import RunSettings
from kbrl_cli.sweeps.driver import Machines
from kbrl_cli.sweeps.pool import Job
from kbrl_cli.sweeps.tracker import Tracker
from kbrl_cli.sweeps.tuning.objective import score
from kbrl_cli.sweeps.worker import RULE_SCORES

_EVALUATIONS, _EPISODES = 12, 4


@dataclass
class Runner:
    """`fixed` names the settings that the user gave."""

    where: Machines
    folder: Path
    rules_alone: bool
    fixed: Collection[str]

    def __post_init__(self) -> None:
        self._tracker = Tracker(1, 0, None)  # only to give each notice and cause of failure once

    def job(self, name: str, settings: RunSettings, seed: int, pause_after: int | None = None) -> Job:
        """A run to its full length, with few evaluations: a sweep's can take over half of the time."""
        thinned: dict[str, int | None] = {"eval_episodes": min(settings.eval_episodes, _EPISODES)}
        if settings.eval_unit == "steps":
            thinned["eval_freq"] = max(settings.steps // _EVALUATIONS, 1)
        if "eval_freq" not in self.fixed:
            thinned["eval_growth"] = None
        changes = {name: value for name, value in thinned.items() if name not in self.fixed}
        changed = settings.model_copy(update=changes | {"seed": seed, "goal": None, "stop_at_goal": False})
        plain = changed.model_dump(mode="json")
        return Job(name, plain, sys.argv, "rules" if self.rules_alone else "trial", pause_after)

    def endings(self, jobs: Sequence[Job]) -> Generator[tuple[str, str]]:
        """As `Machines.run`."""
        with closing(self.where.run(jobs, self.folder, self._tracker.hear)) as endings:
            for name, error in endings:
                self._tracker.end(name, error)
                yield name, error

    def finished(self, name: str) -> bool:
        return self._result(name).is_file()

    def score(self, name: str) -> float:
        return self.final_return(name) if self.rules_alone else score(self.folder / name)

    def final_return(self, name: str) -> float:
        with reading(path := self._result(name)):
            return float(read_json(path)["mean_return" if self.rules_alone else "final_return"])

    def random_return(self, name: str) -> float | None:
        return read_json(self._result(name)).get("random_return")

    def _result(self, name: str) -> Path:
        return self.folder / name / (RULE_SCORES if self.rules_alone else SUMMARY)
