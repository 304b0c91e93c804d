"""Finds rule files, and joins them to an environment and its vocabulary."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from kbrl_cli import bundled
from kbrl_cli.envs.actions import components_of
from kbrl_cli.envs.catalog import atari_game, builtin_name
from kbrl_cli.envs.conversion import conversion_of, set_conversion
from kbrl_cli.envs.imports import describe, import_object
from kbrl_cli.envs.legal_moves import mask_reader
from kbrl_cli.envs.raw_observation import may_change_observation, raw_observation_source
from kbrl_cli.errors import UserError, unknown
from kbrl_cli.knowledge.advisors import Function, PythonRule, has_nan
from kbrl_cli.knowledge.diagnostics import StateError
from kbrl_cli.knowledge.parsing.source import read_text
from kbrl_cli.knowledge.rules import Rules
from kbrl_cli.knowledge.world import RawObservation, World, actions_of, layout_of

# A count becomes a column beside these, in monitor.csv, eval.csv and results.csv.
COLUMNS = frozenset(
    """r l t step episode mode episodes mean_return std_return violations dead_ends env obs algo rules method
    seed steps final_return best_return steps_to_goal episodes_to_goal train_seconds compiled goal counts
    exact status error folder variant without""".split()  # noqa: SIM905
)
_FULL_ACTION_SET = 18


def load_rules(
    path: str | os.PathLike[str],
    env: str | gym.Env,
    constants: Mapping[str, float] | None = None,
    levels: int | Sequence[float] | None = None,
) -> Rules:
    """The rules in a file, or in a bundled one, for an environment or the name of one.

    `constants` gives new values to constant `let`s, and `levels` cuts a Box of actions as `--levels` does.
    """
    from kbrl_cli.envs.config import EnvConfig, read_levels

    name, text = read_rules(path)
    if isinstance(env, gym.Env):
        if levels is not None:
            set_conversion(env, conversion_of(env)._replace(levels=read_levels(levels)))
        return build_rules(text, name, env, constants=constants)
    if not isinstance(env, str):
        raise UserError(
            f"rules are loaded for one Gymnasium environment or its name, not a {type(env).__name__}"
        )
    from kbrl_cli.envs.make import make_env, resolve_env

    with closing(make_env(resolve_env(EnvConfig(env=env, levels=read_levels(levels))))) as made:
        return Rules(name, text, world_of(made), constants=constants)


def read_rules(name_or_path: str | os.PathLike[str]) -> tuple[str, str]:
    """The display name and the text of a rule file: a path, else a bundled name."""
    given = os.fspath(name_or_path)
    path = Path(os.path.expanduser(given))  # noqa: PTH111 (Path's own raises for an unknown user)
    exists = os.path.lexists(path)
    if exists and not path.is_dir():
        return given, read_text(path)
    shipped = {file.name: file for file in bundled.RULES.glob("*.bc")}
    if file := shipped.get(given) or shipped.get(f"{given}.bc"):
        return file.name, read_text(file)
    if exists:
        raise UserError(f"{given or '.'} is a folder, not a rule file")
    beside = [str(file) for file in path.parent.glob("*.bc")] if os.path.isdir(path.parent) else []  # noqa: PTH112
    raise unknown("rule file", given, [*shipped, *beside])


def build_rules(
    text: str | None,
    name: str,
    env: gym.Env,
    *,
    advisor: str | None = None,
    allowed: str | None = None,
    without: Sequence[int] = (),
    constants: Mapping[str, float] | None = None,
    with_features: bool = True,
) -> Rules:
    """`text`, with the Python functions named as `module:function`. `allowed` may also be `env`."""
    functions = []
    if advisor is not None:
        functions.append(PythonRule(advisor, False, partial(_user_function, advisor, False)))
    if allowed is not None:
        functions.append(
            PythonRule(
                allowed, True, _own_mask if allowed == "env" else partial(_user_function, allowed, True)
            )
        )
    return Rules(name, text, world_of(env), functions, without, env, constants, with_features)


def world_of(env: gym.Env) -> World:
    space, game, builtin = env.action_space, atari_game(env), builtin_name(env)
    name = builtin or game or (env.spec.id if env.spec else type(env.unwrapped).__name__)
    components = components_of(env)
    actions = range(0) if components else actions_of(space)[0]
    vocabulary = None
    # A wrapper that changes the actions takes their meanings away.
    if space == getattr(env.unwrapped, "action_space", None):
        meanings = env.unwrapped.get_action_meanings() if game else []  # type: ignore[attr-defined]
        # The bundled ids are those of ALE's minimal action set.
        if builtin and len(meanings) < _FULL_ACTION_SET:
            vocabulary = _vocabulary(builtin)
        elif game:
            vocabulary = ("ALE's actions", _ale_actions(meanings))
    layout = layout_of(env.observation_space)
    raw = _raw_observation(env)
    return World(name, layout, actions, vocabulary, game is not None, COLUMNS, raw, components)


def _raw_observation(env: gym.Env) -> RawObservation:
    may_differ = may_change_observation(env)
    space = getattr(env.unwrapped if may_differ else env, "observation_space", None)
    if space is None:
        return RawObservation(may_differ=may_differ, source=raw_observation_source)
    return RawObservation(layout_of(space), True, may_differ, raw_observation_source)


@cache
def _vocabulary(builtin: str) -> tuple[str, str]:
    name = f"vocabularies/{builtin}.bc"
    return name, read_text(bundled.RULES / name)


def _ale_actions(meanings: list[str]) -> str:
    return "".join(f"action {meaning.lower()} := {id_}.\n" for id_, meaning in enumerate(meanings))


def _own_mask(env: gym.Env | None) -> Function:
    read = None if env is None else mask_reader(env)

    def mask(obs: Any, info: Any) -> Any:
        if read is not None:
            return read(obs)
        for place in (info, obs):
            if isinstance(place, Mapping) and "action_mask" in place:
                array = np.asarray(place["action_mask"])
                # Zeros and ones are a mask here, and never ids. Anything else is refused by the caller.
                return array.astype(bool) if (array == array.astype(bool)).all() else array.astype(float)
        raise StateError(
            '--allowed env needs an `action_masks()` method, or `obs["action_mask"]` or '
            '`info["action_mask"]` at every step'
        )

    return mask


def _user_function(target: str, is_shield: bool, _env: gym.Env | None) -> Function:
    function = import_object(target)
    if not callable(function):
        raise UserError(f"`{target}` is not a function of `(obs, info)`")

    def call(obs: Any, info: Any) -> Any:
        # Every comparison with NaN is false, so the function would most likely allow everything.
        if is_shield and has_nan(obs):
            raise StateError(f"--allowed {target} was not asked: the observation holds NaN (not a number)")
        try:
            answer = function(obs, info)
            return list(answer) if isinstance(answer, Iterator) else answer
        except Exception as error:
            raise StateError(f"`{target}`, called with `(obs, info)`, failed: {describe(error)}") from error

    return call
