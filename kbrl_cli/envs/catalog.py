"""The names of the built-in environments, and which of them a name or an object means."""

from __future__ import annotations

from functools import cache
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
GYM_IDS = {
    "cartpole": "CartPole-v1",
    "cartpole-v2": "kbrl/CartPole-v2",
    "gridworld": "kbrl/GridWorld-v0",
    "pong": "kbrl/Pong-v0",
    "breakout": "kbrl/Breakout-v0",
}
# The chance that a frame keeps the previous action, as in ALE's v5 (Machado et al. 2018).
DEFAULT_STICKINESS = 0.25
_ALIASES = {alias.lower(): name for name, gym_id in GYM_IDS.items() for alias in (name, gym_id)}


def builtin_name(env: str | gym.Env) -> str | None:
    """The key in `BUILTINS` whose vocabulary and presets fit `env`, a name or a (wrapped) environment."""
    if (game := atari_game(env)) is not None:
        return game if game in BUILTINS else None
    if isinstance(env, str):
        return _ALIASES.get(env.lower())
    from gymnasium.envs.classic_control import CartPoleEnv

    base = env.unwrapped
    # A subclass of CartPoleEnv may have other actions, so it does not inherit the vocabulary.
    return "cartpole" if type(base) is CartPoleEnv else getattr(base, "kbrl_name", None)


def is_atari(env: str | gym.Env) -> bool:
    return atari_game(env) is not None


def atari_game(env: str | gym.Env) -> str | None:
    """ALE's name for the game that `env` is or names, such as `space_invaders`; else None."""
    if not isinstance(env, str):
        base = env.unwrapped
        # Stock ALE environments keep the name in a private attribute only.
        return getattr(base, "game", getattr(base, "_game", None)) if hasattr(base, "ale") else None
    if (name := _ALIASES.get(env.lower())) is not None:
        return name if name in ("pong", "breakout") else None
    return _atari_names().get(env.lower())


def stickiness(name: str) -> float:
    """The chance of sticky actions that an Atari id states; for a game's plain name, the default."""
    import gymnasium as gym

    stated = (spec.kwargs for spec in gym.registry.values() if spec.id.lower() == name.lower())
    return next(stated, {}).get("repeat_action_probability", DEFAULT_STICKINESS)


@cache
def _atari_names() -> dict[str, str]:
    """Each game under its own name, and under all its ids: ALE/Pong-v5, PongNoFrameskip-v4..."""
    import ale_py
    import gymnasium as gym

    gym.register_envs(ale_py)
    return {
        name.lower(): spec.kwargs["game"]
        for spec in gym.registry.values()
        if spec.entry_point == "ale_py.env:AtariEnv"
        for name in (spec.id, spec.kwargs["game"], spec.kwargs["game"].replace("_", ""))
    }
