"""A method at work in one training run: when advice applies, and how strongly it is taught."""

from collections.abc import Sequence
from random import Random

from kbrl_cli.injection.methods import BASELINE, Method
from kbrl_cli.injection.schedule import Schedule
from kbrl_cli.injection.steering import Situation
from kbrl_cli.injection.tally import Tally
from kbrl_cli.injection.trust import Levels, RuleTrust
from kbrl_cli.injection.lab import K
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
        weaning=None,
        n_envs: int = 1,
        seed: int | None = None,
    ) -> None:
        """`rules` are those of any one of the `n_envs` environments."""
        self.method, self.steering = method, method.steering(shield_mode)
        self.schedule = schedule or Schedule()
        self.tally, self.random = Tally(rules), Random(seed)
        self.advised_steps = 0
        self._has_advice = rules is not None and rules.has_advice
        weighs = method.weighs and self._has_advice
        self.levels = Levels(n_envs) if weighs else None
        self.trust = RuleTrust(len(rules.statements)) if rules and weighs else None
        self._scheduled = method.advises == "on schedule" and self._has_advice
        self._explores = method.advises == "when exploring"

    def is_like(self, other: "Guide") -> bool:
        settings = "method", "steering", "schedule", "_has_advice"
        return all(getattr(self, name) == getattr(other, name) for name in settings)

    def begin_episode(self, env_index: int) -> None:
        if self.levels:
            self.levels.begin(env_index)

    def end_episode(self, env_index: int, total_reward: float, length: int) -> None:
        if self.levels:
            self.levels.end(env_index, total_reward, length, self.fade(self.levels._steps))

    def fade(self, step: int) -> float:
        return self.schedule.decay ** (step / self.schedule.decay_steps)

    def episode_levels(self) -> list[float]:
        return [self.levels.levels[each] for each in self.levels.playing]

    def weigh(self, situations, scores, step) -> None:
        prior = self.fade(step)
        for situation, own in zip(situations, scores):
            if situation.decision.advised_indices:
                self.trust.observe(situation.decision, own, step, prior)

    def masks(self, situation: Situation):
        if self.trust and K["rule"] and situation.decision.advised_indices:
            return self.trust.masks(situation.decision)
        return self.steering.masks(situation)

    def probability(self, step: int, env_index: int | None = None) -> float:
        """The chance that advice applies: P(t), times the level at which this environment now takes it."""
        if not self._scheduled:
            return 0.0
        if self.method.clones:
            return self.schedule.p0 * self.teach_weight(step)
        if self.levels and env_index is not None:
            return self.schedule.at(step) * (0, K["pmid"], 1)[self.levels.playing[env_index]]
        return self.schedule.at(step)

    def teach_weight(self, step: int) -> float:
        """The weight of the advice in the method's auxiliary loss, from 0 to 1."""
        if not (self.method.loss and self._has_advice):
            return 0.0
        if self.method.clones:
            return float(step < K.get("clone_steps", 2000))
        return self.levels.levels[self.levels.best] if self.levels else self.fade(step)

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
