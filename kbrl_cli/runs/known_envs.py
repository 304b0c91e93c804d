"""What is known of kbrl's and Gymnasium's own environments, and cannot be found out about others."""

import gymnasium as gym

from kbrl_cli.envs.catalog import builtin_name, is_atari
from kbrl_cli.envs.config import EnvConfig
from kbrl_cli.envs.make import imports_of

_PLAIN = ("gymnasium.envs.classic_control", "gymnasium.envs.toy_text")


def is_stateless(config: EnvConfig) -> bool:
    """Whether an episode depends on its seed and actions alone, whatever was played before it."""
    return is_cheap(config) or (not imports_of(config) and is_atari(config.env))


def is_cheap(config: EnvConfig) -> bool:
    """Whether a step takes microseconds."""
    if imports_of(config) or is_atari(config.env):
        return False
    spec = gym.registry.get(config.env)
    return builtin_name(config.env) is not None or str(spec and spec.entry_point).startswith(_PLAIN)
