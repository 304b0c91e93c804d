"""The benchmark's tasks and grades, and the arms of any selection from them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from kbrl_cli import bundled
from kbrl_cli.algos.hyperparams import ALGOS, EPSILON_GREEDY, ON_POLICY
from kbrl_cli.errors import UserError, unknown
from kbrl_cli.injection.methods import BASELINE, METHODS
from kbrl_cli.sweeps.experiment import Experiment

GRADES = ("good", "partial", "flawed", "harmful")
ONE_WRONG = "one-wrong"
PARTS = ("design", "held-out", "atari")
# The other learners are only asked whether they gain from `teach` with these grades.
MAIN_LEARNERS, GRADES_OF_OTHERS = ("dqn", "ppo"), ("good", "flawed")
TEACH, CLONE = "teach", "clone"


class Task(BaseModel):
    """docs/advice-benchmark.md describes the keys."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    part: str
    env: str
    floor: float
    best: float
    goal: float
    steps: dict[str, int]
    eval_episodes: int | None = None
    bundled: dict[str, str] = {}
    wrong: str | None = None

    @property
    def span(self) -> float:
        return self.best - self.floor

    def rule_files(self, name: str) -> dict[str, Path]:
        """By grade."""
        return {
            grade: bundled.RULES / self.bundled[grade]
            if grade in self.bundled
            else bundled.EXPERIMENTS / "advice" / f"{name}-{grade}.bc"
            for grade in (*GRADES, *[ONE_WRONG] * bool(self.wrong))
        }


@dataclass(frozen=True)
class Selection:
    """Which runs to make. An empty field leaves the choice to the experiment."""

    parts: Sequence[str] = ()
    tasks: Sequence[str] = ()
    algos: Sequence[str] = ()
    methods: Sequence[str] = ()
    grades: Sequence[str] = ()


def selected_arms(
    experiment: Experiment, tasks: Mapping[str, Task], selection: Selection, rival_seeds: str
) -> list[dict[str, Any]]:
    """The `arms` of an ordinary experiment. Each task and learner has one baseline, which comes first."""
    _known("part", selection.parts, PARTS)
    _known("task", selection.tasks, tasks)
    _known("learner", selection.algos, ALGOS)
    _known("method", selection.methods, METHODS)
    _known("grade", selection.grades, (*GRADES, ONE_WRONG))
    parts = selection.parts or (PARTS if selection.tasks else PARTS[:2])
    chosen = [name for name in selection.tasks or tasks if tasks[name].part in parts]
    if not chosen:
        raise UserError("none of those tasks is in that part: leave out --part")
    rivals = METHODS.keys() - {TEACH, BASELINE.name}
    return [
        arm | ({"seeds": rival_seeds} if arm["stop_at_goal"] and arm["method"] in rivals else {})
        for name in chosen
        for algo in selection.algos or experiment.algo or ()
        for arm in _arms(name, tasks[name], algo, selection)
    ]


def _arms(name: str, task: Task, algo: str, selection: Selection) -> Iterator[dict[str, Any]]:
    main, files = algo in MAIN_LEARNERS, task.rule_files(name)
    file, colon, creator = task.env.rpartition(":")
    shared = {
        "env": f"{bundled.EXPERIMENTS.parent / file}:{creator}" if colon else task.env,
        "algo": algo,
        "goal": task.goal,
        "steps": task.steps["ppo" if algo in ON_POLICY else "dqn"],
    } | task.model_dump(include={"eval_episodes"}, exclude_none=True)
    yield shared | {"rules": "none", "method": BASELINE.name, "stop_at_goal": not main}
    for method in selection.methods or (METHODS if main else [TEACH]):
        advises = METHODS[method].advises
        if method == BASELINE.name or (advises == "when exploring" and algo not in EPSILON_GREEDY):
            continue
        for grade in selection.grades or (files if main else GRADES_OF_OTHERS):
            if grade in files and (grade != ONE_WRONG or method == TEACH):
                ending_is_needed = main and (method == TEACH or (method, grade) == (CLONE, "flawed"))
                own = {"rules": str(files[grade]), "method": method, "stop_at_goal": not ending_is_needed}
                yield shared | own


def _known(what: str, names: Sequence[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise unknown(what, name, known)
