"""The action-override wrapper, which puts rules between any learner and its environment."""

import logging
import os
from random import Random
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from kbrl_cli.envs.encoding import Encoder
from kbrl_cli.envs.rule_files import load_rules
from kbrl_cli.errors import UserError
from kbrl_cli.injection.schedule import DEFAULT_DECAY, DEFAULT_DECAY_STEPS, DEFAULT_P0, Schedule
from kbrl_cli.injection.steering import steer
from kbrl_cli.knowledge.decision import Decision
from kbrl_cli.knowledge.rules import Rules
from kbrl_cli.seeding import Stream, derive

_UNSEEN_OVERRIDE = (
    "KnowledgeOverride replaced an action on advice that fades. A learner that stores its own choice "
    "credits it with what the advice did: add KnowledgeMaskCallback(), or train on info['executed_action']"
)


class KnowledgeOverride(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Replaces a forbidden action by a uniform allowed one, and with probability
    p0 · decay^(steps / decay_steps) an action outside the advice by a uniform advised one (KB-DRL).

    `rules` is a path, a bundled name or what `load_rules` gave. Each step's info gains
    `executed_action`, `overridden` and `dead_end`. If the rules have memory, the observation is
    flattened and the memory appended. An `action_masks()` of the environment's own adds to the shield.
    """

    def __init__(
        self,
        env: gym.Env,
        rules: str | os.PathLike[str] | Rules,
        p0: float = DEFAULT_P0,
        decay: float = DEFAULT_DECAY,
        decay_steps: int = DEFAULT_DECAY_STEPS,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, rules=rules, p0=p0, decay=decay, decay_steps=decay_steps, _disable_deepcopy=True
        )
        gym.Wrapper.__init__(self, env)
        space = env.action_space
        if not isinstance(space, gym.spaces.Discrete):
            raise UserError(f"rules need a Discrete action space, and this environment has {space}")
        self.action_ids = range(int(space.start), int(space.start + space.n))
        self.schedule = Schedule(p0, decay, decay_steps)
        # A sibling, since one loaded file may serve many environments and each needs its own memory.
        self.rules = rules.spawn(env) if isinstance(rules, Rules) else load_rules(rules, env)
        self._encoder = None
        if self.rules.memory_size:
            self._encoder = Encoder(env.observation_space, memory_size=self.rules.memory_size)
            self.observation_space = self._encoder.space
        self._own_masks = (
            env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
        )
        self._silence = Decision.silent(len(self.action_ids), self.action_ids.start)
        # What the rules say now, and what they said after the last step, which a reset does not erase.
        self.decision = self.decision_after_step = self._silence
        self._random, self._steps = Random(), 0
        self._advising = self._delegated = self._warned = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        obs, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._random.seed(derive(seed, Stream.STEERING))
        self.rules.reset(self._random.getrandbits(31))
        self._decide(obs, info, must_act=True)
        return self._with_memory(obs), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict]:
        ids, proposed, decision = self.action_ids, np.asarray(action).item(), self.decision
        if proposed not in ids:
            raise UserError(f"action {proposed} is not one of this environment's, {ids[0]} to {ids[-1]}")
        executed = ids[steer(ids.index(proposed), decision, self._advising, self._random)]
        if (
            executed != proposed
            and proposed in decision.allowed
            and self.schedule.decay < 1
            and not self._warned
        ):
            self._warned = True
            logging.getLogger("kbrl").warning(_UNSEEN_OVERRIDE)

        obs, reward, terminated, truncated, info = self.env.step(executed)
        self._steps += 1
        self.rules.record(executed, float(reward), terminated, truncated, obs, info)
        if terminated:
            self.decision = self._silence
        else:
            self._decide(obs, info, must_act=not truncated)
        self.decision_after_step = self.decision
        added = {
            "executed_action": executed,
            "overridden": executed != proposed,
            "dead_end": decision.dead_end,
        }
        return self._with_memory(obs), reward, terminated, truncated, info | added

    def action_masks(self) -> np.ndarray:
        """The actions that the next step will leave as they are, for sb3-contrib's MaskablePPO."""
        return self.decision.masks[int(self._advising and bool(self.decision.advised))] > 0

    def delegate_advice(self, delegated: bool) -> None:
        """Leave the advice to whoever chooses the actions, or take it back. The shield stays on."""
        self._delegated, self._advising = delegated, False

    def _decide(self, obs: Any, info: dict, must_act: bool) -> None:
        decision = self.rules.decide(obs, info, must_act)
        if self._own_masks is not None:
            valid = {self.action_ids[index] for index in np.flatnonzero(self._own_masks())}
            forbidden = decision.forbidden | (set(self.action_ids) - valid)
            fallback = decision.allowed & valid
            decision = Decision.build(self.action_ids, decision.advised, forbidden, fallback, decision.fired)
            if must_act and not decision.allowed:
                raise UserError(f"dead end: the rules forbid all that action_masks() allows, in state {obs}")
        # A truncated episode may end in a dead end, where no action is left to bootstrap from.
        self.decision = decision if decision.allowed else self._silence
        # Tossed ahead of the step, so that `action_masks` can tell.
        self._advising = not self._delegated and self._random.random() < self.schedule.at(self._steps)

    def _with_memory(self, obs: Any) -> Any:
        return obs if self._encoder is None else self._encoder.encode(obs, self.rules.memory)
