"""The trials of one set of settings, and Optuna's choice of which to start and which to prune."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal

import optuna
from optuna.trial import FrozenTrial, TrialState, create_trial
from pydantic import BaseModel

from kbrl_cli.runs.naming import digest, slug
from kbrl_cli.runs.settings import RunSettings
from kbrl_cli.sweeps.plan import Arm
from kbrl_cli.sweeps.tuning.ranges import Range
from kbrl_cli.sweeps.tuning.scale import Scale
from kbrl_cli.sweeps.tuning.space import with_values

_RANDOM_TRIALS = 8  # before the sampler trusts its model
_UNPRUNED_TRIALS = 5
# A pruned trial with no score ranks last, which keeps the sampler away from settings that diverge.
_STATES = {
    "running": TrialState.RUNNING,
    "done": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.PRUNED,
}


class Trial(BaseModel):
    """`draws` are Optuna's parameters. Trial 0 has none: it is the starting settings.

    `scores`, `random_returns` and each stage of `interim_scores` have a value for each task.
    """

    number: int
    draws: dict[str, int | float] = {}
    status: Literal["running", "done", "pruned", "failed"] = "running"
    interim_scores: list[list[float]] = []
    scores: list[float] = []
    random_returns: list[float | None] = []
    seconds: float = 0
    error: str = ""


@dataclass
class Search:
    """It has an arm for each task. The trials are the whole state: Optuna's study is made from them."""

    arms: list[Arm]
    ranges: dict[str, Range]
    start: dict[str, Any]
    trials: list[Trial] = field(default_factory=list)

    @property
    def name(self) -> str:
        first, *others = self.arms
        if not others:
            return first.name
        return f"{slug(first.settings.algo, first.settings.method)}-{digest([arm.name for arm in self.arms])}"

    def scorer(self) -> Callable[[Sequence[float]], float]:
        """From a score on each task to one. With several tasks it changes as better trials finish."""
        if len(self.arms) == 1 or not (done := self._done()):
            return fmean
        return Scale.of([trial.scores for trial in done], [trial.random_returns for trial in done]).score

    def scores(self) -> dict[int, float]:
        """By the number of each finished trial."""
        scorer = self.scorer()
        return {trial.number: scorer(trial.scores) for trial in self._done()}

    def values(self, trial: Trial) -> dict[str, Any]:
        return self.start | {name: self.ranges[name].value(drawn) for name, drawn in trial.draws.items()}

    def settings(self, trial: Trial, arm: Arm) -> RunSettings:
        return with_values(arm.settings, self.values(trial)) if trial.draws else arm.settings

    def add_trial(self) -> Trial:
        """The starting settings, then the centre of the ranges, then Optuna's proposals."""
        number = len(self.trials)
        if number < 2:
            draws = {name: own.centre for name, own in self.ranges.items() if number}
        else:
            draws = self._study().ask(self._distributions()).params
        self.trials.append(Trial(number=number, draws=draws))
        return self.trials[-1]

    def should_prune(self, trial: Trial) -> bool:
        """Whether it is behind the median of those that ran to the end, as they stood at this stage."""
        if not trial.draws:
            return False
        pruner = optuna.pruners.MedianPruner(n_startup_trials=_UNPRUNED_TRIALS)
        return pruner.prune(self._study(), self._frozen(trial, self.scorer()))

    def leaders(self, count: int) -> list[Trial]:
        """The best finished trials, no two with the same settings."""
        distinct: dict[str, Trial] = {}
        scores = self.scores()
        for trial in sorted(self._done(), key=lambda trial: -scores[trial.number]):
            distinct.setdefault(repr(self.values(trial)), trial)
        return list(distinct.values())[:count]

    def _done(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.status == "done"]

    def _distributions(self) -> dict[str, optuna.distributions.BaseDistribution]:
        return {name: own.distribution for name, own in self.ranges.items()}

    def _frozen(self, trial: Trial, scorer: Callable[[Sequence[float]], float]) -> FrozenTrial:
        stages = [] if trial.status == "failed" else trial.interim_scores
        return create_trial(
            state=_STATES[trial.status],
            value=scorer(trial.scores) if trial.scores else None,
            params=trial.draws,
            distributions=self._distributions(),
            intermediate_values=dict(enumerate(map(scorer, stages))),
        )

    def _study(self) -> optuna.Study:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        count, scorer = len(self.trials), self.scorer()
        drawn = [trial for trial in self.trials if trial.draws]
        # While all scores are the same, a model would only go back to the trials that happened to be first.
        informative = len({scorer(trial.scores) for trial in drawn if trial.status == "done"}) > 1
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=_RANDOM_TRIALS if informative else count, multivariate=True, seed=count
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.add_trials(self._frozen(trial, scorer) for trial in drawn)
        return study


def task_names(arms: Sequence[Arm]) -> list[str]:
    """Each arm's environment, with what else sets it apart from the others on that environment."""
    names = []
    for arm in arms:
        alike = [other.labels for other in arms if other.settings.env == arm.settings.env]
        apart = [value for axis, value in arm.labels.items() if any(each[axis] != value for each in alike)]
        names.append(", ".join(filter(None, [arm.settings.env, *apart])))
    return names
