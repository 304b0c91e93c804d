"""The unwrapped environment's observation, which rules read as `raw_obs`."""

from copy import deepcopy
from typing import Any

import gymnasium as gym

from kbrl_cli.envs.base_layer import base_layer, layers

# The classes, by package, whose `step` and `reset` are known to leave the observation as it is.
_PASS_THROUGH = {
    "gymnasium": {
        *("Wrapper", "ActionWrapper", "RewardWrapper", "TimeLimit", "OrderEnforcing", "PassiveEnvChecker"),
        *("Autoreset", "RecordEpisodeStatistics", "NormalizeReward", "RecordVideo"),
    },
    "stable_baselines3": {"Monitor"},
    "kbrl_cli": {"BaseLayer", "TopLayer", "KnowledgeOverride"},
}


class _ObservationRecorder(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Keeps a copy, since a wrapper above may change the observation in place."""

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        self.observation: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        start = self.env.reset(seed=seed, options=options)
        self.observation = deepcopy(start[0])
        return start

    def step(self, action: Any) -> Any:
        outcome = self.env.step(action)
        self.observation = deepcopy(outcome[0])
        return outcome


def may_change_observation(env: gym.Env) -> bool:
    """Whether any wrapper of `env` is not known to leave observations as they are."""
    return not all(_passes_through(layer) for layer in layers(env) if isinstance(layer, gym.Wrapper))


def raw_observation_source(env: gym.Env) -> Any:
    """The layer whose `observation` is the latest unwrapped one, or None if `env` shows just that.

    Where there is no such layer, one is put beneath the wrappers. It knows nothing until the next reset.
    """
    if not may_change_observation(env):
        return None
    if (base := base_layer(env)) is not None and not may_change_observation(base):
        return base
    innermost: Any = layers(env)[-2]
    if not isinstance(innermost, _ObservationRecorder):
        innermost.env = _ObservationRecorder(innermost.env)
    return layers(env)[-2]


def _passes_through(wrapper: gym.Wrapper) -> bool:
    ours = wrapper.observation_space
    if ours is not (theirs := getattr(wrapper.env, "observation_space", ours)) and ours != theirs:
        return False
    owners = [next(cls for cls in type(wrapper).__mro__ if name in vars(cls)) for name in ("step", "reset")]
    return all(cls.__name__ in _PASS_THROUGH.get(cls.__module__.partition(".")[0], ()) for cls in owners)
