"""One environment being played, with its rules and the network's view of it."""

from dataclasses import dataclass, field
from math import isfinite
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium as gym
import numpy as np

from kbrl_cli.envs.catalog import atari_game
from kbrl_cli.envs.encoding import Encoder
from kbrl_cli.errors import RunError
from kbrl_cli.knowledge.decision import Decision

if TYPE_CHECKING:
    from kbrl_cli.knowledge.rules import Rules


class EpisodeResult(NamedTuple):
    """What a finished episode came to. The return is the environment's own, unscaled."""

    total_reward: float
    length: int
    violations: int
    dead_ends: int
    counts: dict[str, int]


@dataclass(eq=False)
class Task:
    """The state of play, for training and evaluation alike. Actions are indices from 0.

    After `reset` or `step`, `raw` is the observation as the rules see it, `obs` as the network
    does, and `decision` is what the rules say. Unless `enforced`, they are only watched, and a
    dead end is counted without stopping anything.
    """

    env: gym.Env
    rules: "Rules | None"
    encoder: Encoder
    enforced: bool
    seed: int = 0
    actions: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        space = self.env.action_space
        assert isinstance(space, gym.spaces.Discrete)
        self.first_id, self.n_actions = int(space.start), int(space.n)
        self.is_atari = atari_game(self.env) is not None
        self.silence = self.decision = Decision.silent(self.n_actions, self.first_id)

    def reset(self, seed: int) -> None:
        """Start the episode that `seed` determines."""
        self.seed, self.actions = seed, []
        self.total_reward, self.violations, self.dead_ends = 0.0, 0, 0
        raw, info = self.env.reset(seed=seed)
        if self.rules is not None:
            self.rules.reset(seed)
        self.observe(raw, info, self.enforced)

    def step(self, action: int) -> tuple[float, bool, bool]:
        """Execute `action`; give the reward, and whether the episode terminated or was truncated."""
        action_id = action + self.first_id
        raw, raw_reward, terminated, truncated, info = self.env.step(action_id)
        reward = float(raw_reward)
        if not isfinite(reward):
            raise RunError(f"the environment gave a reward of {reward}, and rewards must be finite numbers")
        self.total_reward += reward
        self.actions.append(action)
        rules = self.rules
        if rules is not None:
            self.violations += action_id in self.decision.forbidden
            self.dead_ends += self.decision.dead_end
            if rules.needs_record:
                rules.record(action_id, reward, terminated, truncated, raw, info)
            if terminated:  # nothing follows, so the rules need make no sense of this state
                self.raw, self.info, self.decision = raw, info, self.silence
                self.obs = self.encoder.encode(raw, rules.memory)
                return reward, terminated, truncated
        self.observe(raw, info, self.enforced and not truncated)
        return reward, terminated, truncated

    def episode(self) -> EpisodeResult:
        counts = dict(self.rules.counts) if self.rules is not None else {}
        return EpisodeResult(self.total_reward, len(self.actions), self.violations, self.dead_ends, counts)

    def replay(self, seed: int, actions: list[int], obs: np.ndarray) -> bool:
        """Return to the middle of an episode; say whether that led to `obs` again."""
        self.reset(seed)
        for action in actions:
            if self.enforced and action not in self.decision.allowed_indices:
                return False
            _, terminated, truncated = self.step(action)
            if terminated or truncated:
                return False
        return np.array_equal(self.obs, obs)

    def observe(self, raw: Any, info: dict[str, Any], must_act: bool) -> None:
        """Take in a new state. If the agent `must_act` in it, a dead end is an error."""
        self.raw, self.info, rules = raw, info, self.rules
        if rules is None:
            self.obs = self.encoder.encode(raw)
            return
        self.decision = rules.decide(raw, info, must_act)
        self.obs = self.encoder.encode(raw, rules.memory)
