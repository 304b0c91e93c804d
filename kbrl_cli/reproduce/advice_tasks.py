"""The advice benchmark's tasks and grades, and the arms of any selection from them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from kbrl_cli import bundled
from kbrl_cli.algos.hyperparams import ALGOS, EPSILON_GREEDY, ON_POLICY
from kbrl_cli.errors import UserError, unknown
from kbrl_cli.injection.methods import BASELINE, METHODS
from kbrl_cli.runs.settings import RunSettings, flat
from kbrl_cli.sweeps.experiment import nest

GRADES = ("good", "partial", "flawed", "harmful")
ONE_WRONG = "one-wrong"
PARTS = ("design", "held-out", "atari")
# The other learners are only asked whether they gain from `teach` with these grades.
MAIN_LEARNERS, GRADES_OF_OTHERS = ("dqn", "ppo"), ("good", "flawed")
TEACH, CLONE = "teach", "clone"


class AdviceTask(BaseModel):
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

    def settings(self, algo: str) -> dict[str, Any]:
        """Those that all of a learner's arms share."""
        file, colon, creator = self.env.rpartition(":")
        return {
            "env": f"{bundled.EXPERIMENTS.parent / file}:{creator}" if colon else self.env,
            "algo": algo,
            "steps": self.steps["ppo" if algo in ON_POLICY else "dqn"],
            **self.model_dump(include={"goal", "eval_episodes"}, exclude_none=True),
        }

    def rule_files(self, name: str) -> dict[str, Path]:
        """By grade."""
        return {
            grade: bundled.RULES / self.bundled[grade]
            if grade in self.bundled
            else bundled.EXPERIMENTS / "advice" / f"{name}-{grade}.bc"
            for grade in (*GRADES, *[ONE_WRONG] * bool(self.wrong))
        }


class Ablation(BaseModel):
    """The settings that switch one part of `teach` off, by the names that `flat` gives them."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    settings: dict[str, Any]
    algos: tuple[str, ...] = ALGOS


def variant(ablations: Mapping[str, Ablation], settings: RunSettings) -> str:
    """It follows from the settings, so a stored arm has the same as one that is planned."""
    own = flat(settings).items()
    found = (
        name for name, ablation in ablations.items() if all(pair in own for pair in ablation.settings.items())
    )
    return next((f"without {name}" for name in found if settings.method == TEACH), "")


@dataclass(frozen=True)
class Selection:
    """Which runs to make. An empty field leaves the choice to the experiment."""

    parts: Sequence[str] = ()
    tasks: Sequence[str] = ()
    algos: Sequence[str] = ()
    methods: Sequence[str] = ()
    grades: Sequence[str] = ()
    ablate: bool = False


def selected_arms(
    tasks: Mapping[str, AdviceTask], ablations: Mapping[str, Ablation], rival_seeds: str, selection: Selection
) -> Iterator[dict[str, Any]]:
    """The `arms` of an ordinary experiment. Each task and learner has one baseline, which comes first."""
    _known("part", selection.parts, PARTS)
    _known("task", selection.tasks, tasks)
    _known("learner", selection.algos, ALGOS)
    _known("method", selection.methods, METHODS)
    _known("grade", selection.grades, (*GRADES, ONE_WRONG))
    parts = selection.parts or (PARTS if selection.tasks else PARTS[:2])
    if not (chosen := [name for name in selection.tasks or tasks if tasks[name].part in parts]):
        raise UserError("none of those tasks is in that part: leave out --part")
    for name, algo in product(chosen, selection.algos or MAIN_LEARNERS):
        main, shared, files = algo in MAIN_LEARNERS, tasks[name].settings(algo), tasks[name].rule_files(name)
        yield shared | {"rules": "none", "method": BASELINE.name, "stop_at_goal": not main}
        grades = [
            grade for grade in selection.grades or (files if main else GRADES_OF_OTHERS) if grade in files
        ]
        for (method, changes), grade in product(_methods(algo, ablations, selection), grades):
            own = shared | changes | {"rules": str(files[grade]), "method": method}
            if method == TEACH and not changes:
                yield own | {"stop_at_goal": not main}
            elif grade != ONE_WRONG:
                ending_is_compared = main and (method, grade) == (CLONE, "flawed")
                yield own | {"stop_at_goal": not ending_is_compared, "seeds": rival_seeds}


def _methods(
    algo: str, ablations: Mapping[str, Ablation], selection: Selection
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each with the settings that it changes."""
    for name in selection.methods or (METHODS if algo in MAIN_LEARNERS else [TEACH]):
        if name != BASELINE.name and (METHODS[name].advises != "when exploring" or algo in EPSILON_GREEDY):
            yield name, {}
    if selection.ablate:
        yield from ((TEACH, nest(each.settings)) for each in ablations.values() if algo in each.algos)


def _known(what: str, names: Sequence[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise unknown(what, name, known)
