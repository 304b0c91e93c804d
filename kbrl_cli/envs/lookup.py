"""From the text of `--env` to a bare environment."""

import importlib
import inspect
from annotationlib import Format
from collections.abc import Callable
from difflib import get_close_matches
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from kbrl_cli.envs.catalog import GYM_IDS, atari_game, builtin_name
from kbrl_cli.envs.imports import import_module, import_object
from kbrl_cli.envs.registry import ATARI, ATARI_STEPS
from kbrl_cli.errors import UserError, unknown


def canonical_name(name: str) -> str:
    """The one spelling under which runs of this environment are recorded."""
    if ":" in name:
        return name
    return builtin_name(name) or atari_game(name) or _registered(name).id


def find_spec(name: str) -> EnvSpec:
    source, colon, target = name.rpartition(":")
    if colon and target.isidentifier():
        creator = import_object(name)
        if not callable(creator):
            raise UserError(f"{name} must be an environment's class, or a function that returns one")
        return EnvSpec(target, creator)
    if colon:
        # Gymnasium's own form, module:Id-v0.
        import_module(source)
        return _registered(target)
    if (builtin := builtin_name(name)) is not None:
        return gym.spec(GYM_IDS[builtin])
    if (game := atari_game(name)) is not None:
        return EnvSpec(game, ATARI, max_episode_steps=ATARI_STEPS, kwargs={"game": game})
    return _registered(name)


def construct(spec: EnvSpec, kwargs: dict[str, Any]) -> gym.Env:
    """What `gym.make` gives, without the time limit and the checking layers that slow each step."""
    creator = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    assert creator is not None
    _check_keywords(creator, kwargs, spec.id)
    env: Any = creator(**{**spec.kwargs, **kwargs})
    if not isinstance(env, gym.Env):
        raise UserError(f"{spec.id} gives a {type(env).__name__}, which is not a subclass of gymnasium.Env")
    if env.unwrapped.spec is None:
        env.unwrapped.spec = spec
    for wrapper in spec.additional_wrappers:
        env = load_env_creator(wrapper.entry_point)(env=env, **(wrapper.kwargs or {}))
    return env


def _check_keywords(creator: Callable[..., Any], kwargs: dict[str, Any], name: str) -> None:
    parameters = inspect.signature(creator, annotation_format=Format.STRING).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    settings = parameters.keys() - {"render_mode"}
    for key in sorted(kwargs.keys() - parameters.keys()):
        if key == "render_mode":
            raise UserError(
                f"{name} cannot be drawn, as it takes no `render_mode`: use --csv without --video"
            )
        if not settings:
            raise UserError(f"{name} takes no --env-kwargs, but `{key}` was given")
        raise unknown(f"{name} setting", key, settings)


def _registered(name: str) -> EnvSpec:
    if name in gym.registry:
        return gym.registry[name]
    if name.lower().startswith(("minigrid-", "babyai-")):  # as in RL Zoo, with no --gym-packages
        try:
            importlib.import_module("minigrid")
        except ImportError as error:
            raise UserError(f"{name} needs MiniGrid: pip install minigrid ({error})") from None
    ids = {gym_id.lower(): gym_id for gym_id in gym.registry}
    if name.lower() in ids:
        return gym.registry[ids[name.lower()]]
    raise UserError(f"unknown environment `{name}`: {_remedy(name, ids)}")


def _remedy(name: str, ids: dict[str, str]) -> str:
    if name.endswith(".py"):
        return f"name the class too, as in `{name}:MyEnv`"
    names = ids | {builtin: builtin for builtin in GYM_IDS}
    if nearest := get_close_matches(name.lower(), names, n=1, cutoff=0.7):
        return f"did you mean `{names[nearest[0]]}`?"
    return (
        f"use {', '.join(GYM_IDS)}, a Gymnasium id (with --gym-packages if a package registers it) "
        "or `file.py:Class`"
    )
