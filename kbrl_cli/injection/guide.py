"""A method at work in one training run: when advice applies, and how strongly it is taught."""

from collections.abc import Sequence
from random import Random

from kbrl_cli.injection.methods import BASELINE, Method
from kbrl_cli.injection.schedule import Schedule
from kbrl_cli.injection.steering import Situation
from kbrl_cli.injection.tally import Tally
from kbrl_cli.injection.weaning import Weaning
from kbrl_cli.knowledge.rules import Rules


class Guide:
    """Chooses the executed action in every environment of one learner, and keeps the rules' tally."""

    STATE = ("random", "weaning", "tally", "advised_steps", "_advising")

    def __init__(
        self,
        method: Method = BASELINE,
        shield_mode: str = "mask",
        schedule: Schedule | None = None,
        *,
        rules: Rules | None = None,
        weaning: Weaning | None = None,
        n_envs: int = 1,
        seed: int | None = None,
    ) -> None:
        """`rules` are those of any one of the `n_envs` environments."""
        self.method, self.steering = method, method.steering(shield_mode)
        self.schedule, self.weaning = schedule or Schedule(), weaning or Weaning()
        self.tally, self.random = Tally(rules), Random(seed)
        self.advised_steps = 0
        self._has_advice = rules is not None and rules.has_advice
        self.weans = method.weans and self._has_advice
        self._scheduled = method.advises == "on schedule" and self._has_advice
        self._explores = method.advises == "when exploring"
        self._advising = [True] * n_envs

    def is_like(self, other: "Guide") -> bool:
        settings = "method", "steering", "schedule", "_has_advice"
        return all(getattr(self, name) == getattr(other, name) for name in settings)

    def begin_episode(self, env_index: int) -> None:
        if self.weans:
            self._advising[env_index] = self.weaning.advise_next()

    def end_episode(self, env_index: int, total_reward: float, length: int) -> None:
        if self.weans:
            self.weaning.observe(self._advising[env_index], total_reward, length)

    def probability(self, step: int, env_index: int | None = None) -> float:
        """The chance that advice applies: P(t), or 0 in an environment that now plays without it."""
        if not self._scheduled or (env_index is not None and not self._advising[env_index]):
            return 0.0
        return self.schedule.at(step)

    def teach_weight(self, step: int) -> float:
        """The weight of the advice in the method's auxiliary loss, from 0 to 1."""
        if not (self.method.loss and self._has_advice):
            return 0.0
        return self.weaning.strength * self.schedule.decay ** (step / self.schedule.decay_steps)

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
