"""A bundled experiment with its `[reproduce]` table, at one scale."""

from contextlib import chdir
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from kbrl_cli import bundled
from kbrl_cli.errors import UserError, unknown
from kbrl_cli.reading import reading
from kbrl_cli.reports.statistics import Limits
from kbrl_cli.reproduce.advice_tasks import Ablation, AdviceTask, Selection, selected_arms, variant
from kbrl_cli.reproduce.claims import Claim
from kbrl_cli.reproduce.limits import limits
from kbrl_cli.runs.settings import RunSettings
from kbrl_cli.sweeps.experiment import ArmGrid, Experiment, flatten, nest, parse_experiment, read_experiment
from kbrl_cli.sweeps.plan import Arm, plan

SCALES = ("default", "paper")
# One seed that is never reported, and no wait for the compiler.
_SMOKE = {"seeds": "1000", "compile": False}


class Spec(BaseModel):
    """docs/command-line.md describes the keys."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    layout: Literal["controllers", "episodes", "evaluations", "training", "timing", "methods", "advice"]
    minutes: float
    note: str
    digits: int = 1
    names: dict[str, str] = {}
    measures: dict[str, str] = {}
    paper: dict[str, dict[str, str]] = {}
    claims: list[Claim] = []
    quick: dict[str, Any]
    paper_scale: dict[str, Any] = {}
    tasks: dict[str, AdviceTask] = {}
    ablations: dict[str, Ablation] = {}
    rival_seeds: str = "0"


@dataclass(frozen=True)
class Study:
    name: str
    experiment: Experiment
    spec: Spec
    pixels: bool = False
    quick: bool = False
    selection: Selection = field(default_factory=Selection)

    @property
    def folder_name(self) -> str:
        return self.name + "-pixels" * self.pixels + "-smoke" * self.quick

    @property
    def command(self) -> str:
        return f"kbrl reproduce {self.name}" + " --scale paper" * self.pixels + " --quick" * self.quick

    @property
    def on_objects(self) -> bool:
        """Whether it stands in for an experiment that the paper ran on pixels."""
        return bool(self.spec.paper_scale) and not self.pixels

    def limits(self, figure: str) -> Limits:
        """The values that a figure of runs.csv can take, in an experiment on one environment."""
        return limits(figure, {name: values[0] for name, values in self.experiment.choices.items()})

    def arms(self, seeds: list[str] | None = None) -> list[Arm]:
        flags = flatten(self.spec.paper_scale) if self.pixels else {}
        if self.quick:
            flags |= _SMOKE | flatten(self.spec.quick)
        if seeds is not None:
            flags["seeds"] = seeds
        # In the user's folder, a cartpole.bc of their own would take the place of the paper's.
        with chdir(bundled.EXPERIMENTS):
            experiment = read_experiment(Path(f"{self.name}.toml"))
            if not self.spec.tasks:
                return plan(experiment, parse_experiment(nest(flags)))
            arms = plan(
                experiment.model_copy(update={"arms": self._selected()}), parse_experiment(nest(flags))
            )
        return [replace(arm, variant=self.variant(arm.settings)) for arm in arms]

    def variant(self, settings: RunSettings) -> str:
        return variant(self.spec.ablations, settings)

    def _selected(self) -> list[ArmGrid]:
        spec, selection = self.spec, self.selection
        if self.quick and not (selection.parts or selection.tasks):
            selection = replace(selection, tasks=list(spec.tasks)[:1])
        return [
            ArmGrid(**arm) for arm in selected_arms(spec.tasks, spec.ablations, spec.rival_seeds, selection)
        ]

    def arm_name(self, rules: str, method: str) -> str:
        return self.spec.names.get(Path(rules).name, "no rules" if method == "none" else method)


def studies(names: list[str] | None = None, scale: str = "default", quick: bool = False) -> list[Study]:
    """Those named, or all, cheapest first."""
    if scale not in SCALES:
        raise unknown("scale", scale, SCALES)
    paths = {path.stem: path for path in sorted(bundled.EXPERIMENTS.glob("*.toml"))}
    for name in names or []:
        if name != "all" and name not in paths:
            raise unknown("experiment", name, ["all", *paths])
    chosen = []
    for name, path in paths.items():
        if not names or {name, "all"} & set(names):
            experiment = read_experiment(path)
            with reading(path):
                spec = Spec.model_validate(experiment.reproduce)
            chosen.append(Study(name, experiment, spec, scale == "paper" and bool(spec.paper_scale), quick))
    if scale == "paper" and not any(study.pixels for study in chosen):
        raise UserError("only the Atari experiments of KB-DRL have another scale: leave out --scale")
    return sorted(chosen, key=lambda study: (study.pixels, study.spec.minutes))
