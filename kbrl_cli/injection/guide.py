"""A method at work in one training run: when advice applies, and how strongly it is taught."""

from collections.abc import Sequence
from random import Random

import numpy as np

from kbrl_cli.injection.levels import FULL, Levels
from kbrl_cli.injection.method_settings import MethodSettings
from kbrl_cli.injection.methods import BASELINE, Method
from kbrl_cli.injection.schedule import Schedule
from kbrl_cli.injection.steering import Situation
from kbrl_cli.injection.tally import Tally
from kbrl_cli.injection.trust import RuleTrust
from kbrl_cli.knowledge.rules import Rules


class Guide:
    """Chooses the executed action in every environment of one learner, and keeps the rules' tally."""

    STATE = ("random", "levels", "trust", "tally", "advised_steps")

    def __init__(
        self,
        method: Method = BASELINE,
        shield_mode: str = "mask",
        schedule: Schedule | None = None,
        *,
        rules: Rules | None = None,
        n_envs: int = 1,
        seed: int | None = None,
    ) -> None:
        """`rules` are those of any one of the `n_envs` environments."""
        self.method, self.steering = method, method.steering(shield_mode)
        self.schedule, self.tally, self.random = schedule or Schedule(), Tally(rules), Random(seed)
        self.advised_steps, self._n_envs = 0, n_envs
        self._has_advice = rules is not None and rules.has_advice
        self._scheduled = method.advises == "on schedule" and self._has_advice
        self._explores = method.advises == "when exploring"
        self.settings = MethodSettings()
        self.levels: Levels | None = None
        self.trust: RuleTrust | None = None

    def start(self, settings: MethodSettings, on_policy: bool) -> None:
        """Take up the settings of one of our own learners."""
        self.settings = settings
        if self.method.weighs and self._has_advice:
            self.levels = Levels(self._n_envs, settings.advice_trials, settings.advice_recency, on_policy)
            self.trust = RuleTrust(len(self.tally.totals), settings.advice_recency)
            # The head learns the full bonus. At the weak level an advised action leads by one logit.
            self.head_weights = 0.0, 1 / max(1.0, settings.advice_bonus), 1.0

    def is_like(self, other: Guide) -> bool:
        settings = "method", "steering", "schedule", "_has_advice"
        return all(getattr(self, name) == getattr(other, name) for name in settings)

    def begin_episode(self, env_index: int) -> None:
        if self.levels:
            self.levels.begin(env_index)

    def end_episode(self, env_index: int, total_reward: float, length: int) -> None:
        if self.levels:
            self.levels.end(env_index, total_reward, length, self.schedule.fade(self.levels.steps))

    def probability(self, step: int, env_index: int | None = None) -> float:
        """The chance that advice applies: P(t), less in an environment that now plays at a lower level."""
        if not self._scheduled:
            return 0.0
        if self.method.clones:
            return self.schedule.p0 * self.teach_weight(step)
        if self.levels and env_index is not None:
            return self.schedule.at(step) * self.levels.playing[env_index] / FULL
        return self.schedule.at(step)

    def teach_weight(self, step: int) -> float:
        """The weight of the advice in the network, from 0 to 1."""
        if self.levels:
            return self.head_weights[self.levels.best]
        if not (self.method.loss and self._has_advice):
            return 0.0
        return float(step < self.settings.clone_steps) if self.method.clones else self.schedule.fade(step)

    def loss_weight(self, step: int) -> float:
        """How strongly the advice is taught: as `teach_weight`, or more while training still takes it."""
        return self.head_weights[self.levels.highest] if self.levels else self.teach_weight(step)

    def masks(self, situation: Situation) -> np.ndarray:
        """What a learner stores with this state: see `Steering.masks`, and `RuleTrust.masks`."""
        if self.trust and self.settings.rule_trust and situation.decision.advised_indices:
            return self.trust.masks(situation.decision)
        return self.steering.masks(situation)

    def choose(self, situation: Situation, preferences: Sequence[float], p: float, exploring: bool) -> int:
        """The action to execute. `exploring` says that the preferences are ε-greedy's random ones."""
        decision, advise = situation.decision, False
        if decision.advised_indices:
            advise = exploring if self._explores else p > 0 and self.random.random() < p
            self.advised_steps += advise
        proposed, action = self.steering.choose(situation, preferences, advise, self.random)
        if decision.fired:
            self.tally.add(decision, proposed, action)
        return action
