"""What the rules do to a training run, step by step, under each method."""

from collections.abc import Sequence
from random import Random

import numpy as np

from kbrl_cli.envs.make import reward_threshold
from kbrl_cli.injection.schedule import Schedule
from kbrl_cli.injection.steering import steer
from kbrl_cli.injection.tally import Tally
from kbrl_cli.injection.task import Task
from kbrl_cli.injection.weaning import PICTURE_STEPS, Weaning
from kbrl_cli.knowledge.decision import Decision


class Guide:
    """Steers every environment of one learner, and keeps the tally of what the rules did."""

    STATE = ("random", "weaning", "tally", "advised_steps", "_advising")

    def __init__(
        self,
        method: str = "none",
        schedule: Schedule | None = None,
        *,
        replace: bool = False,
        task: Task | None = None,
        n_envs: int = 1,
        seed: int | None = None,
    ) -> None:
        """`task` is any one of the `n_envs` that are played."""
        self.method, self.replace = method, replace
        self.tally, self.weaning, has_advice = Tally(), Weaning(), False
        if task is not None and task.rules is not None:
            self.tally = Tally(task.rules, task.first_id)
            self.weaning = Weaning(reward_threshold(task.env), PICTURE_STEPS * task.encoder.is_image)
            has_advice = task.rules.has_advice
        self.schedule = schedule or Schedule()
        self.random = Random(seed)
        self.teaches = method == "teach"
        self.weans = self.teaches and has_advice
        self.advised_steps = 0
        self._scheduled = has_advice and method in ("teach", "override", "mask")
        self._advising = [True] * n_envs

    def begin_episode(self, env_index: int) -> None:
        if self.weans:
            self._advising[env_index] = self.weaning.advise_next()

    def end_episode(self, env_index: int, task: Task) -> None:
        if self.weans:
            self.weaning.observe(self._advising[env_index], task.total_reward, len(task.actions))

    def probability(self, step: int, env_index: int | None = None) -> float:
        """The chance that advice applies: P(t), or 0 in an environment that now plays without it."""
        if not self._scheduled or (env_index is not None and not self._advising[env_index]):
            return 0.0
        return self.schedule.at(step)

    def teach_weight(self, step: int) -> float:
        """How strongly the network is taught the advice, from 0 to 1."""
        if not self.weans:
            return 0.0
        return self.weaning.strength * self.schedule.decay ** (step / self.schedule.decay_steps)

    def masks(self, task: Task) -> np.ndarray:
        """The allowed and the advised actions that the learner is told of."""
        # A truncated episode may end in a dead end, where no action is left to bootstrap from.
        told = self.method != "none" and task.decision.allowed_indices
        return task.decision.masks if told else task.silence.masks

    def choose(self, decision: Decision, preferences: Sequence[float], p: float, exploring: bool) -> int:
        """The action to execute. `exploring` says that the preferences are ε-greedy's random ones."""
        action = proposed = preferences.index(max(preferences))
        if self.method != "none":
            advise = bool(decision.advised_indices) and (
                exploring if self.method == "explore" else p > 0 and self.random.random() < p
            )
            self.advised_steps += advise
            action = steer(
                proposed,
                decision,
                advise,
                self.random,
                None if self.replace else preferences,
                preferences if self.method == "mask" else None,
            )
        if decision.fired:
            self.tally.add(decision, proposed, action)
        return action
