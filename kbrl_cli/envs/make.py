"""Checks an environment's settings, and makes it."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache

import gymnasium as gym
from gymnasium import spaces

from kbrl_cli.envs.base_layer import BaseLayer, TopLayer
from kbrl_cli.envs.catalog import atari_game
from kbrl_cli.envs.config import EnvConfig
from kbrl_cli.envs.encoding import Encoder
from kbrl_cli.envs.gridmap import load_map
from kbrl_cli.envs.imports import describe, import_module, import_object
from kbrl_cli.envs.lookup import canonical_name, construct, find_spec
from kbrl_cli.errors import UserError

DEFAULT_TIME_LIMIT = 1000


def resolve_env(config: EnvConfig) -> EnvConfig:
    """`config` with its blanks filled in, after a trial reset. Raises UserError for every mistake."""
    if config.max_episode_steps is not None and config.max_episode_steps < 1:
        raise UserError(f"--max-episode-steps must be at least 1, not {config.max_episode_steps}")
    for package in config.gym_packages:
        import_module(package)
    name, kwargs = canonical_name(config.env), dict(config.env_kwargs)
    if name == "gridworld" and "map" in kwargs:
        kwargs["map"] = load_map(kwargs["map"]).text
    config = config.model_copy(
        update={
            "env": name,
            "obs": _observation(name, config.obs and config.obs.lower()),
            "env_kwargs": kwargs,
        }
    )
    env, limit = _make(config, None)
    with closing(env):
        _try_a_reset(env, config)
    return config.model_copy(update={"max_episode_steps": limit})


def make_env(config: EnvConfig, render_mode: str | None = None) -> gym.Env:
    """The environment with a time limit and the user's wrappers, and no other layer."""
    return _make(config, render_mode)[0]


def imports_of(config: EnvConfig) -> list[str]:
    """The code, beyond kbrl and Gymnasium's registry, that making this environment would import."""
    return [*config.gym_packages, *([config.env] if ":" in config.env else []), *config.env_wrapper]


def reward_threshold(env: gym.Env) -> float | None:
    """The return at which the environment counts as solved, if it states one."""
    base = env.unwrapped
    threshold = getattr(base, "reward_threshold", base.spec.reward_threshold if base.spec else None)
    return None if threshold is None else float(threshold)


def _make(config: EnvConfig, render_mode: str | None) -> tuple[gym.Env, int]:
    for package in config.gym_packages:
        import_module(package)
    spec = find_spec(config.env)
    kwargs = dict(config.env_kwargs)
    for key, remedy in (
        ("render_mode", "`kbrl play` draws a run"),
        ("max_episode_steps", "use --max-episode-steps"),
    ):
        if key in kwargs:
            raise UserError(f"`{key}` cannot be set in --env-kwargs: {remedy}")
    if atari_game(config.env):
        if kwargs.keys() & {"game", "obs"}:
            raise UserError("choose the game with --env and its observation with --obs, not in --env-kwargs")
        kwargs["obs"] = config.obs
    if render_mode is not None:
        kwargs["render_mode"] = render_mode
    with _blame(f"cannot make {config.env}"):
        env = construct(spec, kwargs)
    limit = config.max_episode_steps or spec.max_episode_steps or _unregistered_limit(env, config.env)
    env = base = BaseLayer(env, limit)
    for wrapper in config.env_wrapper:
        # RL Zoo writes a wrapper as package.Class.
        wrap = import_object(wrapper if ":" in wrapper else ":".join(wrapper.rsplit(".", 1)))
        with _blame(f"cannot apply the wrapper {wrapper}"):
            env = wrap(env)
        if not isinstance(env, gym.Env):
            raise UserError(f"the wrapper {wrapper} must return an environment, not {type(env).__name__}")
    _check_spaces(env, config.env)
    return TopLayer(env, base) if config.env_wrapper else env, limit


def _observation(name: str, obs: str | None) -> str:
    if (game := atari_game(name)) is not None:
        from kbrl_cli.envs.atari_views import default_view

        return obs or default_view(game)
    if obs not in (None, "state"):
        raise UserError(f"`--obs {obs}` is for Atari games, and {name} is not one")
    return "state"


def _unregistered_limit(env: gym.Env, name: str) -> int:
    if isinstance(env, gym.Wrapper) and env.has_wrapper_attr("_max_episode_steps"):
        return env.get_wrapper_attr("_max_episode_steps")
    # MiniGrid, and many environments written after it, keep their own limit under this name.
    own = getattr(env.unwrapped, "max_steps", None)
    if isinstance(own, int) and own > 0:
        return own
    _announce_default_limit(name)
    return DEFAULT_TIME_LIMIT


@cache
def _announce_default_limit(name: str) -> None:
    logging.getLogger("kbrl").warning(
        "%s states no time limit, so episodes are cut off after %s steps (--max-episode-steps changes that)",
        name,
        f"{DEFAULT_TIME_LIMIT:,}",
    )


def _check_spaces(env: gym.Env, name: str) -> None:
    for attribute in ("observation_space", "action_space"):
        if not isinstance(getattr(env, attribute, None), spaces.Space):
            raise UserError(f"{name} must set `self.{attribute}` to a space from gymnasium.spaces")
    actions = env.action_space
    if not isinstance(actions, spaces.Discrete):
        kind = "continuous (Box)" if isinstance(actions, spaces.Box) else type(actions).__name__
        raise UserError(
            f"{name} has {kind} actions, and kbrl needs Discrete ones: "
            "number the choices in an ActionWrapper, and name it with --env-wrapper"
        )


def _try_a_reset(env: gym.Env, config: EnvConfig) -> None:
    """Meets the usual faults of a new environment now, before a run's folder exists.

    It takes no step, since only the rules know which actions are safe.
    """
    name, encoder = config.env, Encoder(env.observation_space, config.obs_keys)
    with _blame(f"{name} failed in reset(seed=0)"):
        start = env.reset(seed=0)
    if not (isinstance(start, tuple) and len(start) == 2 and isinstance(start[1], dict)):
        raise UserError(f"{name}: reset must return (observation, info), as in Gymnasium")
    with _blame(f"{name}: the observation does not fit its space"):
        shape = encoder.encode(start[0]).shape
    if shape != encoder.space.shape:
        raise UserError(
            f"{name}: the observation has shape {shape}, but its space says {encoder.space.shape}"
        )


@contextmanager
def _blame(what: str) -> Iterator[None]:
    """Reports an exception in an environment's own code as the user's mistake."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{what}: {describe(error)}") from error
