"""Checks an environment's settings, and makes it."""

import warnings
from contextlib import closing

import gymnasium as gym
from gymnasium import spaces

from kbrl_cli.envs.actions import check_actions
from kbrl_cli.envs.catalog import atari_game, stickiness
from kbrl_cli.envs.config import EnvConfig
from kbrl_cli.envs.conversion import set_conversion
from kbrl_cli.envs.encoding import Encoder
from kbrl_cli.envs.fixed_draws import fixed_draws
from kbrl_cli.envs.gridmap import load_map
from kbrl_cli.envs.imports import blame, import_module
from kbrl_cli.envs.lookup import canonical_name, construct, find_spec
from kbrl_cli.envs.time_limit import limited
from kbrl_cli.envs.wrappers import ATARI_SET_UP, refuse_normalised_returns, refuse_second_atari_set_up, wrap
from kbrl_cli.errors import UserError
from kbrl_cli.literals import join_call, split_call

# Gymnasium's Acrobot sets this off in every run, and users can do nothing about it.
warnings.filterwarnings("ignore", "np.append converted", FutureWarning, "gymnasium")


def resolve_env(config: EnvConfig) -> EnvConfig:
    """`config` with its blanks filled in, after a trial reset. Raises UserError for every mistake."""
    if config.max_episode_steps is not None and config.max_episode_steps < 1:
        raise UserError(f"--max-episode-steps must be at least 1, not {config.max_episode_steps}")
    for package in config.gym_packages:
        import_module(package)
    bare = config.env.removeprefix("ale_py:")
    given = bare if atari_game(bare) else config.env
    name, kwargs = canonical_name(given), dict(config.env_kwargs)
    if atari_game(name):
        # Always recorded, and always as a float: 0 and 0.0 are to name the same run.
        chance = kwargs.get("repeat_action_probability", stickiness(given))
        kwargs["repeat_action_probability"] = float(chance) if isinstance(chance, int) else chance
    if name == "gridworld" and "map" in kwargs:
        kwargs["map"] = load_map(kwargs["map"]).text
    config = config.model_copy(
        update={
            "env": name,
            "obs": _observation(name, config.obs and config.obs.lower()),
            "env_kwargs": kwargs,
            "env_wrapper": [join_call(*split_call(text)) for text in config.env_wrapper],
        }
    )
    if _is_wrapped_atari(config):  # so that a later failure is known to be the wrappers'
        _try_out(config.model_copy(update={"env_wrapper": []}))
    try:
        return config.model_copy(update={"max_episode_steps": _try_out(config)})
    except UserError as error:
        if not _is_wrapped_atari(config):
            raise
        raise UserError(f"{error}\n{ATARI_SET_UP}") from error


def make_env(config: EnvConfig, render_mode: str | None = None) -> gym.Env:
    """The environment with a time limit and the user's wrappers. Every copy is the same task."""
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
    with fixed_draws():
        with blame(f"cannot make {config.env}"):
            base = limited(construct(spec, kwargs), spec, config.max_episode_steps, config.env)
        env = wrap(base, config.env_wrapper)
    _check_spaces(env, config.env)
    set_conversion(env, config.conversion)
    return env, base.limit


def _observation(name: str, obs: str | None) -> str:
    if (game := atari_game(name)) is not None:
        from kbrl_cli.envs.atari_views import default_view

        return obs or default_view(game)
    if obs not in (None, "state"):
        raise UserError(f"`--obs {obs}` is for Atari games, and {name} is not one")
    return "state"


def _check_spaces(env: gym.Env, name: str) -> None:
    for attribute in ("observation_space", "action_space"):
        if not isinstance(getattr(env, attribute, None), spaces.Space):
            raise UserError(f"{name} must set `self.{attribute}` to a space from gymnasium.spaces")


def _is_wrapped_atari(config: EnvConfig) -> bool:
    return bool(config.env_wrapper and atari_game(config.env))


def _try_out(config: EnvConfig) -> int:
    """Meets the usual faults of a new environment now, before a run's folder exists. Gives its time limit.

    It takes no step in a user's environment, since only the rules know which actions are safe.
    """
    env, limit = _make(config, None)
    with closing(env):
        name, encoder = config.env, Encoder.of(env, config.obs_keys)
        check_actions(env)
        refuse_normalised_returns(env, name)
        with blame(f"{name} failed in reset(seed=0)"):
            start = env.reset(seed=0)
        if not (isinstance(start, tuple) and len(start) == 2):
            raise UserError("a wrapper's reset must return (observation, info), as in Gymnasium")
        if _is_wrapped_atari(config):
            refuse_second_atari_set_up(env)
        with blame(f"{name}: the observation does not fit its space"):
            shape = encoder.encode(start[0]).shape
    if shape != encoder.space.shape:
        raise UserError(
            f"{name}: the observation has shape {shape}, but its space says {encoder.space.shape}"
        )
    return limit
