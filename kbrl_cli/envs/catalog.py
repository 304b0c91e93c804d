"""The names of the built-in environments, and which of them a name or an object means."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import gymnasium as gym

BUILTINS = {
    "cartpole": "Gymnasium's CartPole-v1",
    "cartpole-v2": "CartPole with five forces and 1,000 steps",
    "gridworld": "a maze with traps, or your own text map",
    "pong": "Atari Pong",
    "breakout": "Atari Breakout",
}

_ALIASES = {
    "cartpole-v1": "cartpole",
    "kbrl/cartpole-v2": "cartpole-v2",
    "kbrl/gridworld-v0": "gridworld",
}
# ALE/Pong-v5, PongNoFrameskip-v4, Pong-v4, space_invaders...
_ATARI_ID = re.compile(r"(?:ale/)?(\w+?)(?:noframeskip)?(?:-v[045])?")


def atari_game(env: str | gym.Env) -> str | None:
    """ALE's name for the game that `env` is or names, such as `space_invaders`; else None."""
    if not isinstance(env, str):
        base = env.unwrapped
        # Stock ALE environments keep the name in a private attribute only.
        return getattr(base, "game", getattr(base, "_game", None)) if hasattr(base, "ale") else None
    match = _ATARI_ID.fullmatch(env.lower())
    if match is None or builtin_alias(env):
        return None
    from ale_py import roms

    games = {game.replace("_", ""): game for game in roms.get_all_rom_ids()}
    return games.get(match[1].replace("_", ""))


def builtin_alias(name: str) -> str | None:
    """The built-in environment, other than an Atari game, that goes by `name`."""
    name = _ALIASES.get(name.lower(), name.lower())
    return name if name in _ALIASES.values() else None


def builtin_name(env: str | gym.Env) -> str | None:
    """The key in `BUILTINS` whose vocabulary and presets fit `env`, a name or a (wrapped) environment."""
    if (game := atari_game(env)) is not None:
        return game if game in BUILTINS else None
    if isinstance(env, str):
        return builtin_alias(env)
    from gymnasium.envs.classic_control import CartPoleEnv

    base = env.unwrapped
    # A subclass of CartPoleEnv may have other actions, so it does not inherit the vocabulary.
    return "cartpole" if type(base) is CartPoleEnv else getattr(base, "kbrl_name", None)


def is_atari(env: str | gym.Env) -> bool:
    return atari_game(env) is not None
