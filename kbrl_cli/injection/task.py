"""One environment being played, with its rules and the network's view of it."""

from dataclasses import dataclass, field
from math import isfinite
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from kbrl_cli.envs.base_layer import base_layer
from kbrl_cli.envs.catalog import is_atari
from kbrl_cli.envs.encoding import Encoder
from kbrl_cli.envs.isolated import ParallelEnv
from kbrl_cli.envs.legal_moves import mask_reader
from kbrl_cli.errors import RunError
from kbrl_cli.knowledge.components.space import ActionSpace
from kbrl_cli.knowledge.decision import Decision
from kbrl_cli.knowledge.diagnostics import StateError
from kbrl_cli.knowledge.rules import Rules, state_text


class EpisodeResult(NamedTuple):
    """What an episode came to. The return is the environment's own, beneath any wrappers."""

    total_reward: float
    length: int
    violations: int
    dead_ends: int
    counts: dict[str, float]
    truncated: bool = False


@dataclass(eq=False)
class Task:
    """Steps an environment together with its rules, in training and evaluation alike. Actions are indices.

    After `reset` or `step`, `raw` is the observation as the rules see it, and `obs` as the network does.
    `legal` holds the moves that the environment allows, if `legal_moves` are obeyed, and `decision` is
    what the rules say of those. Unless `enforced`, the rules are only watched, and a dead end is counted
    without stopping anything. `progress` is the rules' potential. `components`, `chosen` and `n_choices`
    matter only in a `ComponentTask`.
    """

    env: gym.Env
    rules: Rules | None
    encoder: Encoder
    enforced: bool
    legal_moves: bool = False
    seed: int | None = 0
    actions: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.components: ActionSpace | None = None
        self.chosen: tuple[int, ...] = ()
        self.steps, self.progress = 0, 0.0
        self._plan_actions()
        self.is_atari = is_atari(self.env)
        self.silence = self.legal = self.decision = Decision.silent(self.n_actions, self.first_id)
        self._read_mask = mask_reader(self.env) if self.legal_moves else None
        self._base = base_layer(self.env)
        self._cut_off = False

    def _plan_actions(self) -> None:
        space = self.env.action_space
        assert isinstance(space, gym.spaces.Discrete)
        self.first_id, self.n_actions, self.n_choices = int(space.start), int(space.n), 1
        self.choice_size = 0

    @property
    def total_reward(self) -> float:
        return self._wrapped_return if self._base is None else self._base.total_reward

    def reset(self, seed: int | None, options: dict[str, Any] | None = None) -> None:
        """Start the episode that `seed` determines."""
        self.seed, self.actions, self.steps = seed, [], 0
        self._wrapped_return, self.violations, self.dead_ends, self._cut_off = 0.0, 0, 0, False
        raw, info = self.env.reset(seed=seed, **({"options": options} if options else {}))
        if self.rules is not None:
            self.rules.reset(seed)
        self.observe(raw, info, self.enforced)

    @property
    def is_parallel(self) -> bool:
        return isinstance(self.env, ParallelEnv)

    def begin_step(self, action: int) -> None:
        """If the environment runs in parallel, let it start on what `step` will be given next."""
        if isinstance(self.env, ParallelEnv):
            self.env.begin_step(action + self.first_id)

    def step(self, action: int) -> tuple[float, bool, bool]:
        """Execute `action`; give the reward, and whether the episode terminated or was truncated."""
        self.actions.append(action)
        action_id, decision = action + self.first_id, self.decision
        return self._advance(action_id, action_id, action_id in decision.unsafe, decision.dead_end)

    def _advance(self, action: Any, recorded: Any, unsafe: bool, dead_end: bool) -> tuple[float, bool, bool]:
        """Step the environment with `action`, which the rules know as `recorded`."""
        raw, raw_reward, terminated, truncated, info = self.env.step(action)
        reward = float(raw_reward)
        if not isfinite(reward):
            raise RunError(f"the environment gave a reward of {reward}, and rewards must be finite numbers")
        self._wrapped_return += reward
        self.steps += 1
        rules = self.rules
        if rules is not None:
            self.violations += unsafe
            self.dead_ends += dead_end
            if rules.needs_record:
                rules.record(recorded, raw_reward, terminated, truncated, raw, info)
        if terminated:  # nothing follows, so neither the rules nor the mask need make sense of this state
            self.raw, self.info, self.legal, self.decision = raw, info, self.silence, self.silence
            self.obs, self.progress = self.encoder.encode(raw, rules.memory if rules else None), 0.0
        else:
            self._cut_off = bool(truncated)
            self.observe(raw, info, self.enforced and not truncated)
        return reward, terminated, truncated

    @property
    def in_dead_end(self) -> bool:
        return self.decision.dead_end

    def is_unsafe(self, action: int) -> bool:
        """Whether `action` is now forbidden or illegal."""
        return action + self.first_id in self.decision.unsafe

    def episode(self) -> EpisodeResult:
        counts: dict[str, float] = dict(self.rules.counts) if self.rules is not None else {}
        figures = self.total_reward, self.steps, self.violations, self.dead_ends
        return EpisodeResult(*figures, counts, self._cut_off)

    def replay(self, seed: int, actions: list[int], obs: np.ndarray) -> bool:
        """Return to the middle of an episode; say whether that led to `obs` again."""
        self.reset(seed)
        for action in actions:
            if action not in (self.decision if self.enforced else self.legal).allowed_indices:
                return False
            _, terminated, truncated = self.step(action)
            if terminated or truncated:
                return False
        return np.array_equal(self.obs, obs)

    def observe(self, raw: Any, info: dict[str, Any], must_act: bool) -> None:
        """Take in a new state. If the agent `must_act` in it, a dead end is an error."""
        self.raw, self.info, rules, legal = raw, info, self.rules, None
        if self._read_mask is not None:
            self.legal = self._legal_moves(self._read_mask(raw))
            legal = self.legal.allowed
        if rules is None:
            self.decision, self.obs = self.legal, self.encoder.encode(raw)
        else:
            self.decision = rules.decide(raw, info, must_act, legal)
            self.obs, self.progress = self.encoder.encode(raw, rules.memory), rules.progress

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_read_mask": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy must read its own environment, and not the original's."""
        vars(self).update(state)
        self._read_mask = mask_reader(self.env) if self.legal_moves else None
        if self.rules is not None:
            progress, self.rules = self.rules.__reduce__()[2], self.rules.spawn(self.env)
            vars(self.rules).update(progress)

    def _legal_moves(self, mask: np.ndarray) -> Decision:
        if ids := frozenset((np.flatnonzero(mask) + self.first_id).tolist()):
            return self.silence.within(ids)
        self._refuse_empty_mask("action")
        return self.silence

    def _refuse_empty_mask(self, what: str) -> None:
        if not self._cut_off:
            raise StateError(
                f"the environment's action mask allows no {what} in the state {state_text(self.raw)}, "
                "though the episode goes on"
            )
