"""Which time limit an environment states, and making another one hold in its place."""

import logging
from functools import cache

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from kbrl_cli.envs.base_layer import BaseLayer, layers, own_max_steps

DEFAULT_TIME_LIMIT = 1000


def limited(env: gym.Env, spec: EnvSpec, limit: int | None, name: str) -> BaseLayer:
    """`env` with this time limit, or else with the one that it states."""
    inner = [layer for layer in layers(env) if isinstance(layer, gym.wrappers.TimeLimit)]
    registered = filter(None, [spec.max_episode_steps, *(layer._max_episode_steps for layer in inner)])
    stated = min(registered, default=None) or own_max_steps(env)
    if limit is None and not stated:
        _announce_default_limit(name)
    usual = stated or DEFAULT_TIME_LIMIT
    limit = limit or usual
    for layer in inner:
        layer._max_episode_steps = max(layer._max_episode_steps, limit)
    return BaseLayer(env, limit, raises_own_limit=limit != usual)


@cache
def _announce_default_limit(name: str) -> None:
    logging.getLogger("kbrl").warning(
        "%s states no time limit, so episodes are cut off after %s steps (--max-episode-steps changes that)",
        name,
        f"{DEFAULT_TIME_LIMIT:,}",
    )
