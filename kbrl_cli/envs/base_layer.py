"""The layer beneath the user's wrappers, which sees the environment's own observations and rewards."""

from copy import deepcopy
from numbers import Integral
from typing import Any

import gymnasium as gym

from kbrl_cli.errors import UserError


class BaseLayer(gym.wrappers.TimeLimit):
    """The time limit, with the latest unwrapped `observation` and this episode's own `total_reward`."""

    def __init__(self, env: gym.Env, max_episode_steps: int, raises_own_limit: bool = False) -> None:
        super().__init__(env, max_episode_steps)
        self.limit, self._raises_own_limit = max_episode_steps, raises_own_limit
        self.steps = self.resets = 0
        self.observation: Any = None
        self.total_reward = 0.0
        # Set by TopLayer. A wrapper may change an observation in place, or reset in the middle of a step.
        self.is_wrapped, self.reset_clears_return = False, True

    @property
    def kbrl_base_layer(self) -> BaseLayer:
        return self

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        start: Any = self.env.reset(seed=seed, options=options)
        if not (isinstance(start, tuple) and len(start) == 2 and isinstance(start[1], dict)):
            raise UserError("the environment's reset must return (observation, info), as in Gymnasium")
        self.steps, self.resets = 0, self.resets + 1
        # After each reset, since some environments set theirs anew for each episode.
        if self._raises_own_limit and 0 < own_max_steps(self.env) < self.limit:
            self.unwrapped.max_steps = self.limit  # type: ignore[attr-defined]
        if self.reset_clears_return:
            self.total_reward = 0.0
        self.observation = deepcopy(start[0]) if self.is_wrapped else start[0]
        return start

    def step(self, action: Any) -> Any:
        outcome: Any = self.env.step(action)
        if len(outcome) != 5:
            raise UserError(
                "the environment's `step` must return (observation, reward, terminated, truncated, info), "
                "as in Gymnasium"
            )
        self.observation = deepcopy(outcome[0]) if self.is_wrapped else outcome[0]
        self.total_reward += float(outcome[1])
        self.steps += 1
        return outcome if self.steps < self.limit else (*outcome[:3], True, outcome[4])


class TopLayer(gym.Wrapper):
    """Above the user's wrappers. It tells the base layer where an episode starts.

    Each reward then counts in exactly one return, even under a wrapper that ends episodes without
    resetting the environment, or that resets it during a step.
    """

    def __init__(self, env: gym.Env, base: BaseLayer) -> None:
        super().__init__(env)
        self._base = base
        base.is_wrapped = True

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._base.total_reward, self._base.reset_clears_return = 0.0, True
        # Many wrappers are written as reset(self, seed=None).
        start = self.env.reset(seed=seed) if options is None else self.env.reset(seed=seed, options=options)
        self._base.reset_clears_return = False
        return start


def base_layer(env: gym.Env) -> BaseLayer | None:
    """The layer that `make_env` put beneath the wrappers, or None if `env` was made in another way."""
    return env.get_wrapper_attr("kbrl_base_layer") if env.has_wrapper_attr("kbrl_base_layer") else None


def own_max_steps(env: gym.Env) -> int:
    """The limit that MiniGrid, and many environments written after it, keep as `max_steps`; else 0."""
    own = getattr(env.unwrapped, "max_steps", None)
    return max(0, int(own)) if isinstance(own, Integral) else 0


def layers(env: gym.Env) -> list[gym.Env]:
    """`env` and all that it wraps, outermost first."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]
