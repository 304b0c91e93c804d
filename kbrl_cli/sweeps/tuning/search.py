"""One arm's trials, and Optuna's choice of which to start and which to prune."""

from dataclasses import dataclass, field
from typing import Any, Literal

import optuna
from optuna.trial import FrozenTrial, TrialState, create_trial
from pydantic import BaseModel

from kbrl_cli.runs.settings import RunSettings
from kbrl_cli.sweeps.plan import Arm
from kbrl_cli.sweeps.tuning.ranges import Range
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
    """`draws` are Optuna's parameters. Trial 0 has none: it is the starting settings."""

    number: int
    draws: dict[str, int | float] = {}
    status: Literal["running", "done", "pruned", "failed"] = "running"
    interim_scores: list[float] = []
    score: float | None = None
    seconds: float = 0
    error: str = ""


@dataclass
class Search:
    """The trials are the whole state. Optuna's study is made from them for each decision."""

    arm: Arm
    ranges: dict[str, Range]
    start: dict[str, Any]
    trials: list[Trial] = field(default_factory=list)

    def values(self, trial: Trial) -> dict[str, Any]:
        return self.start | {name: self.ranges[name].value(drawn) for name, drawn in trial.draws.items()}

    def settings(self, trial: Trial) -> RunSettings:
        return with_values(self.arm.settings, self.values(trial)) if trial.draws else self.arm.settings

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
        return pruner.prune(self._study(), self._frozen(trial))

    def leaders(self, count: int) -> list[Trial]:
        """The best finished trials, no two with the same settings."""
        distinct: dict[str, Trial] = {}
        done = (trial for trial in self.trials if trial.status == "done")
        for trial in sorted(done, key=lambda trial: -(trial.score or 0)):
            distinct.setdefault(repr(self.values(trial)), trial)
        return list(distinct.values())[:count]

    def _distributions(self) -> dict[str, optuna.distributions.BaseDistribution]:
        return {name: own.distribution for name, own in self.ranges.items()}

    def _frozen(self, trial: Trial) -> FrozenTrial:
        return create_trial(
            state=_STATES[trial.status],
            value=trial.score,
            params=trial.draws,
            distributions=self._distributions(),
            intermediate_values={} if trial.status == "failed" else dict(enumerate(trial.interim_scores)),
        )

    def _study(self) -> optuna.Study:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        count = len(self.trials)
        drawn = [trial for trial in self.trials if trial.draws]
        # While all scores are the same, a model would only go back to the trials that happened to be first.
        informative = len({trial.score for trial in drawn if trial.status == "done"}) > 1
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=_RANDOM_TRIALS if informative else count, multivariate=True, seed=count
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.add_trials(map(self._frozen, drawn))
        return study
