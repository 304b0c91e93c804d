"""The action-override wrapper, which puts rules between any learner and its environment."""

import logging
import os
from collections.abc import Sequence
from random import Random
from typing import Any, NamedTuple, SupportsFloat, cast

import gymnasium as gym
import numpy as np

from kbrl_cli.envs.actions import check_actions, components_of
from kbrl_cli.envs.config import read_levels
from kbrl_cli.envs.conversion import conversion_of, set_conversion
from kbrl_cli.envs.encoding import Encoder, is_frame_stack
from kbrl_cli.envs.images import ImageWithNumbers
from kbrl_cli.envs.rule_files import load_rules
from kbrl_cli.errors import UserError
from kbrl_cli.injection.component_task import ComponentTask, task_for
from kbrl_cli.injection.schedule import DEFAULT_DECAY, DEFAULT_DECAY_STEPS, DEFAULT_P0, Schedule
from kbrl_cli.injection.steering import Steering
from kbrl_cli.injection.task import Task
from kbrl_cli.knowledge.components.joint import JointDecision
from kbrl_cli.knowledge.decision import Decision
from kbrl_cli.knowledge.rules import Rules
from kbrl_cli.seeding import Stream, derive

_UNSEEN_OVERRIDE = (
    "KnowledgeOverride replaced an action on advice that fades. A learner that stores its own choice "
    "credits it with what the advice did: add KnowledgeMaskCallback(), or train on info['executed_action']"
)


class Decisions(NamedTuple):
    """A `Situation` that can be sent from another process."""

    legal: Decision
    decision: Decision
    progress: float


class _Unencoded:
    """Stands in for an encoder where none is needed, since not every space has one."""

    def encode(self, obs: Any, memory: np.ndarray | None = None) -> Any:
        return obs

    def with_room_for(self, choice_size: int) -> _Unencoded:
        return self


class KnowledgeOverride(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Replaces a forbidden action by a uniform allowed one, and with probability
    p0 · decay^(steps / decay_steps) an action outside the advice by a uniform advised one (KB-DRL).
    An action with components is moved to the nearest such one instead. `levels` are those of a Box.

    `rules` is a path, a bundled name, what `load_rules` gave, or None. `decay` defaults to the method's.
    Each step's info gains `executed_action`, `overridden` and `dead_end`. With `obs_keys`, or if the rules
    have memory or features, the observation is flattened and those are appended; with an image it becomes a
    Dict of `image` and `numbers`. The environment's own action mask is obeyed, unless `legal_moves` is false.
    """

    def __init__(
        self,
        env: gym.Env,
        rules: str | os.PathLike[str] | Rules | None,
        p0: float = DEFAULT_P0,
        decay: float | None = None,
        decay_steps: int = DEFAULT_DECAY_STEPS,
        *,
        obs_keys: Sequence[str] = (),
        legal_moves: bool = True,
        levels: int | Sequence[float] | None = None,
    ) -> None:
        options: dict[str, Any] = {
            "obs_keys": obs_keys,
            "legal_moves": legal_moves,
            "levels": levels,
            "_disable_deepcopy": True,
        }
        gym.utils.RecordConstructorArgs.__init__(
            self, rules=rules, p0=p0, decay=decay, decay_steps=decay_steps, **options
        )
        gym.Wrapper.__init__(self, env)
        if levels is not None:
            set_conversion(env, conversion_of(env)._replace(levels=read_levels(levels)))
        check_actions(env)
        self._timing = p0, decay, decay_steps
        self.schedule = self.schedule_for(DEFAULT_DECAY)

        if rules is not None:
            # A sibling, since one loaded file may serve many environments and each needs its own memory.
            rules = rules.spawn(env) if isinstance(rules, Rules) else load_rules(rules, env)
            if (space := components_of(env)) and space != rules.program.world.components:
                raise UserError("these rules were loaded for other actions or levels: give the file's path")
        self._obs_keys, self._memory_size = obs_keys, rules.memory_size if rules else 0
        self._task = task = task_for(env, rules, cast(Encoder, _Unencoded()), True, legal_moves)
        self.action_ids = range(task.first_id, task.first_id + task.n_actions)
        self.has_components = task.components is not None
        self.encodes = bool(obs_keys or self._memory_size)
        if self.encodes:
            inputs = self.encoded_task().encoder.with_room_for(0).space
            self._joined = inputs if isinstance(inputs, ImageWithNumbers) else None
            self.observation_space = inputs if self._joined is None else self._joined.parts

        # What held after the last step, which a reset does not erase.
        self.situation_after_step = self.situation
        self._steering = Steering(mask_shield=False)
        self._random, self._steps = Random(), 0
        self._advising = self._delegated = self._warned = False

    @property
    def rules(self) -> Rules | None:
        return self._task.rules

    @property
    def situation(self) -> Decisions:
        return Decisions(self._task.legal, self._task.decision, self._task.progress)

    @property
    def decision(self) -> Decision | JointDecision:
        """What the rules say now."""
        task = self._task
        return task.joint if isinstance(task, ComponentTask) else task.decision

    def schedule_for(self, default_decay: float) -> Schedule:
        p0, decay, decay_steps = self._timing
        return Schedule(p0, default_decay if decay is None else decay, decay_steps)

    def encoded_task(self) -> Task:
        """What this wrapper steps, with a network's inputs as its `obs`. Our learners step it directly."""
        env, task = self.env, self._task
        if not isinstance(task.encoder, Encoder):
            options = self._obs_keys, self._memory_size, is_frame_stack(env), conversion_of(self).flat_images
            task.encoder = Encoder(env.observation_space, *options, task.choice_size)
        return task

    def delegate_advice(self, shielded: bool = True) -> None:
        """From now on, leave the advice to whoever chooses the actions."""
        self._delegated, self._advising = True, False
        self._task.enforced, self._steering = shielded, Steering(shielded, mask_shield=False)

    def keep_advice(self, default_decay: float) -> None:
        """From now on, shield and advise here, for a callback that tells the learner what was executed."""
        self.delegate_advice()
        self._delegated, self._warned, self.schedule = False, True, self.schedule_for(default_decay)
        self._toss()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        if seed is not None:
            self._random.seed(derive(seed, Stream.STEERING))
        self._task.reset(seed, options)
        return self._observation(), self._task.info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict]:
        task, dead_end, progress = self._task, self._task.in_dead_end, self._task.progress
        if isinstance(task, ComponentTask):
            values, overridden, on_advice = self._move(task, action)
            reward, terminated, truncated = task.execute(values)
            info = step_info(task.last_action, overridden, dead_end) | {"advised": on_advice}
        else:
            index, overridden, on_advice = self._replace(action)
            reward, terminated, truncated = task.step(index)
            info = step_info(self.action_ids[index], overridden, dead_end)
        if on_advice and self.schedule.decay < 1 and not self._warned:
            self._warned = True
            logging.getLogger("kbrl").warning(_UNSEEN_OVERRIDE)
        if task.rules is not None and task.rules.has_progress:
            info["potentials"] = progress, task.progress
        self._steps += 1
        self.situation_after_step = self.situation
        return self._observation(), reward, terminated, truncated, task.info | info

    def _replace(self, action: Any) -> tuple[int, bool, bool]:
        """The index to execute; whether it is not the proposed one; and whether that is for the advice."""
        task, ids, proposed = self._task, self.action_ids, np.asarray(action).item()
        if proposed not in ids:
            raise UserError(f"action {proposed} is not one of this environment's, {ids[0]} to {ids[-1]}")
        preferences = [0.0] * len(ids)
        preferences[ids.index(proposed)] = 1.0
        _, index = self._steering.choose(task, preferences, self._advising, self._random)
        overridden = ids[index] != proposed
        return index, overridden, overridden and proposed in task.decision.allowed

    def _move(self, task: ComponentTask, action: Any) -> tuple[Sequence[Any], bool, bool]:
        """As `_replace`, with the values of an action that has components."""
        joint, proposed = task.joint if task.enforced else task.legal_joint, task.components.values(action)
        allowed = list(joint.nearest(proposed))
        values = list(joint.follow(allowed)) if self._advising else allowed
        return values, values != proposed, values != allowed

    def action_masks(self) -> np.ndarray:
        """The actions that the next step will leave as they are, for sb3-contrib's MaskablePPO.

        With components it has the values that some allowed action has, so a combination may yet be moved.
        """
        task = self._task
        if isinstance(task, ComponentTask):
            return (task.joint if task.enforced else task.legal_joint).possible_values()
        allowed, advised = self._steering.masks(task) > 0
        return advised if self._advising and advised.any() else allowed

    def _toss(self) -> None:
        """Settle whether advice applies to the next step. Ahead of it, so that `action_masks` can tell."""
        self._advising = not self._delegated and self._random.random() < self.schedule.at(self._steps)

    def _observation(self) -> Any:
        self._toss()
        if not self.encodes:
            return self._task.raw
        obs = self._task.encoder.without_choices(self._task.obs)
        return obs if self._joined is None else self._joined.split(obs)


def step_info(executed: Any, overridden: bool, dead_end: bool) -> dict[str, Any]:
    """What a step's info gains. `dead_end` is of the state which the step left."""
    return {"executed_action": executed, "overridden": overridden, "dead_end": dead_end}


def check_executed(
    chosen: Sequence[int] | np.ndarray, infos: Sequence[dict[str, Any]], first_id: int
) -> None:
    """Refuse to go on unless each wrapper executed the index that was chosen for it."""
    for action, info in zip(chosen, infos, strict=True):
        if info.get("executed_action") != action + first_id:
            raise UserError(
                "a wrapper outside KnowledgeOverride changes or repeats actions, or drops info, so the "
                "learner would train on an action that was not executed: put KnowledgeOverride outside it"
            )
