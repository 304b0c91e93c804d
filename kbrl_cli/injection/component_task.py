"""A task whose actions have components, played as a sequence of ordinary choices."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from kbrl_cli.envs.actions import Choices, components_of
from kbrl_cli.envs.encoding import Encoder
from kbrl_cli.envs.isolated import ParallelEnv
from kbrl_cli.injection.task import Task
from kbrl_cli.knowledge.components.joint import JointDecision
from kbrl_cli.knowledge.components.space import ActionSpace
from kbrl_cli.knowledge.rules import Rules


class ComponentTask(Task):
    """`step` makes one choice (see `Choices`), and the environment steps on an action's last one.

    `joint` is what the rules say of whole actions in this state, and `chosen` the choices made in it.
    `obs`, `legal` and `decision` are those of the next choice.
    """

    components: ActionSpace
    exact = False
    """If set, an action is moved off its levels to just what the rules advise."""

    def _plan_actions(self) -> None:
        space = components_of(self.env)
        assert space is not None
        self.components, self.choices = space, Choices(space)
        self.first_id, self.n_actions, self.n_choices = 0, self.choices.width, self.choices.count
        self.choice_size = self.choices.input_size
        self.encoder = self.encoder.with_room_for(self.choice_size)
        self.joint = self.legal_joint = self._anything = JointDecision.silent(space)

    def begin_step(self, action: int) -> None:
        if isinstance(self.env, ParallelEnv) and len(self.chosen) + 1 == self.n_choices:
            self.env.begin_step(self.components.pack(self._to_execute((*self.chosen, action))))

    def step(self, action: int) -> tuple[float, bool, bool]:
        self.actions.append(action)
        self.chosen += (action,)
        if len(self.chosen) == self.n_choices:
            return self.execute(self._to_execute(self.chosen))
        self.obs = self.encoder.with_choices(self.obs, self.choices.inputs(self.chosen))
        self._ask()
        return 0.0, False, False

    def values_of(self, chosen: Sequence[int]) -> Sequence[Any]:
        """The values, in the environment's units, for which all the choices of an action stand now."""
        return (self.joint if self.enforced else self._anything).values(self.choices.indices(chosen))

    def _to_execute(self, chosen: Sequence[int]) -> Sequence[Any]:
        values = self.values_of(chosen)
        return self.joint.follow(values) if self.exact else values

    def execute(self, values: Sequence[Any]) -> tuple[float, bool, bool]:
        """Step the environment with any values, on the levels or not."""
        joint, self.last_action = self.joint, self.components.pack(values)
        unsafe = self.rules is not None and joint.is_unsafe(values)
        self.joint = self.legal_joint = self._anything
        self.chosen = ()
        # A copy, since an environment may change its action in place.
        return self._advance(self.components.pack(values), tuple(values), unsafe, joint.dead_end)

    @property
    def in_dead_end(self) -> bool:
        return self.joint.dead_end

    def is_unsafe(self, action: int) -> bool:
        return action < self.choices.sizes[len(self.chosen)] and super().is_unsafe(action)

    def observe(self, raw: Any, info: dict[str, Any], must_act: bool) -> None:
        self.raw, self.info, self.chosen, rules = raw, info, (), self.rules
        legal = None if self._read_mask is None else self._legal_indices(self._read_mask(raw))
        self.legal_joint = self._anything if legal is None else JointDecision.silent(self.components, legal)
        if rules is None:
            self.joint, self.obs = self.legal_joint, self.encoder.encode(raw)
        else:
            self.joint = rules.decide_components(raw, info, must_act, legal)
            self.obs, self.progress = self.encoder.encode(raw, rules.memory), rules.progress
        self._ask()

    def _ask(self) -> None:
        self.legal = self.decision = self.choices.decision(self.legal_joint, self.chosen)
        if self.joint is not self.legal_joint:
            self.decision = self.choices.decision(self.joint, self.chosen)

    def _legal_indices(self, mask: np.ndarray) -> tuple[frozenset[int], ...] | None:
        parts = np.split(mask, np.cumsum(self.components.sizes[:-1]))
        for component, part in zip(self.components.components, parts, strict=True):
            if not part.any():
                self._refuse_empty_mask(f"value of {component.name}")
                return None
        return tuple(frozenset(np.flatnonzero(part).tolist()) for part in parts)


def task_for(
    env: gym.Env, rules: Rules | None, encoder: Encoder, enforced: bool, legal_moves: bool = False
) -> Task:
    """The kind of task that suits the environment's actions."""
    kind = Task if isinstance(env.action_space, gym.spaces.Discrete) else ComponentTask
    return kind(env, rules, encoder, enforced, legal_moves)
