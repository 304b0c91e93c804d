"""Defaults for a run: the bundled presets of experiments/presets, SB3's own, or a user's file.

A file's top level holds run settings, and a table for each learner. A table may start from another
with `like`, and its `run` table replaces run settings. `game.NAME` does so for one game, and `rules`
holds constants of the rule file. RL Zoo's files are read in zoo_presets.py.
"""

import logging
import tomllib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from kbrl_cli.algos.hyperparams import ALGOS, Count, Growth, combine, invalid_setting
from kbrl_cli.bundled import EXPERIMENTS
from kbrl_cli.envs.catalog import builtin_name, is_atari
from kbrl_cli.envs.config import EnvConfig
from kbrl_cli.envs.zoo_keys import read_keys
from kbrl_cli.errors import UserError, unknown
from kbrl_cli.reading import reading
from kbrl_cli.runs.zoo_presets import SUFFIXES, ZOO, zoo_preset

SB3 = "sb3"
_NONE = "none"  # TOML has no null
_ENVIRONMENT = ("obs", "env_wrapper", "env_kwargs")


class _RunTable(BaseModel):
    """The run settings that a preset may hold. None of them names code or a path."""

    model_config = ConfigDict(allow_inf_nan=False)

    steps: Count = 1
    max_episodes: Count | None = None
    eval_freq: Count = 1
    eval_growth: Growth | None = None
    eval_unit: str = ""
    eval_episodes: Count = 1
    eval_max_steps: Count | None = None
    final_episodes: Count = 1
    final_max_steps: Count | None = None
    goal: float | None = None
    shield_mode: str = ""
    p0: Annotated[float, Field(ge=0, le=1)] = 1
    decay: Annotated[float, Field(gt=0, le=1)] = 1
    decay_steps: Count = 1


@cache
def _read(name: str) -> dict[str, Any]:
    return tomllib.loads((EXPERIMENTS / "presets" / f"{name}.toml").read_text(encoding="utf-8"))


def preset(
    config: EnvConfig, algo: str, read: Callable[[str], dict[str, Any]] | None = None
) -> dict[str, Any]:
    """The bundled run settings for this environment and learner, with the learner's under `hyperparams`."""
    if config.obs == "pixels":
        name = "atari-pixels"
    elif is_atari(config.env):
        name = "atari-objects" if config.obs == "objects" else "atari-ram"
    else:
        name = builtin_name(config.env) or "default"
    return _select((read or _read)(name), config.env, algo)


def chosen_preset(choice: str, env: str, algo: str, given: dict[str, Any]) -> dict[str, Any]:
    """What `--preset` puts in place of the bundled one's entries, with any `constants` and `environment`.

    `given` has the learner's settings that the user gave.
    """
    if choice.lower() == SB3:
        return {"hyperparams": {}}
    path = Path(choice).expanduser()
    if choice.lower() == ZOO or path.suffix.lower() in SUFFIXES:
        return zoo_preset(choice, env, algo, given)
    if path.suffix.lower() != ".toml":
        raise UserError(f"--preset takes `{SB3}`, `{ZOO}`, a .yml file or a .toml file, not `{choice}`")
    with reading(path):
        tables = _with_nulls(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    try:
        _check(tables)
        environment = read_keys(tables.get("environment", {}))
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    if algo not in tables and tables.keys() & ALGOS:
        _announce_gap(path, algo)
    chosen = _select(tables, env.removeprefix("ale_py:"), algo)
    return chosen | {"constants": tables.get("rules", {}), "environment": environment}


def _select(tables: dict[str, Any], env: str, algo: str) -> dict[str, Any]:
    common = {key: value for key, value in tables.items() if not isinstance(value, dict)}
    common |= tables.get("game", {}).get(builtin_name(env), {})
    if algo not in tables:
        return common
    learner = _learner(tables, algo)
    return common | learner.pop("run", {}) | {"hyperparams": learner}


def _learner(tables: dict[str, Any], algo: str, *heirs: str) -> dict[str, Any]:
    own = dict(tables[algo])
    if "like" not in own:
        return own
    like = own.pop("like")
    if like not in ALGOS or like not in tables or like in (algo, *heirs):
        raise UserError(f"`like` must name another learner's table, which does not lead back: not {like!r}")
    return _learner(tables, like, algo, *heirs) | own


def _with_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_nulls(item) for key, item in value.items()}
    return None if isinstance(value, str) and value.lower() == _NONE else value


def _check(tables: dict[str, Any]) -> None:
    """The whole file, so that a mistake does not wait for the run that reads that table."""
    if not tables:
        raise UserError("it holds no settings")
    names = (*ALGOS, "game", "rules", "environment")
    for name, value in tables.items():
        if name in names:
            _table(name, value)
        elif isinstance(value, dict):
            raise unknown("table", name, names)
    _check_run({name: value for name, value in tables.items() if name not in names})
    for name, game in tables.get("game", {}).items():
        if name not in ("pong", "breakout"):
            raise unknown("game", name, ("pong", "breakout"))
        _check_run(_table(f"game.{name}", game))
    for name in tables.get("environment", {}):
        if name not in _ENVIRONMENT:
            raise unknown("[environment] setting", name, _ENVIRONMENT)
    for name, value in tables.get("rules", {}).items():
        if type(value) not in (int, float):
            raise UserError(f"[rules] `{name}` should be a number, not {value!r}")
    for algo in [name for name in ALGOS if name in tables]:
        try:
            learner = _learner(tables, algo)
            _check_run(_table(f"{algo}.run", learner.pop("run", {})))
            combine(algo, {}, learner)
        except UserError as error:
            raise UserError(f"[{algo}] {error}") from None


def _table(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UserError(f"`{name}` should be a table, headed [{name}]")
    return value


def _check_run(table: dict[str, Any]) -> None:
    for name in table:
        if name not in _RunTable.model_fields:
            error = unknown("run setting", name, _RunTable.model_fields)
            raise UserError(f"{error} (a learner's settings go under its table, such as [dqn])")
    try:
        _RunTable.model_validate(table)
    except ValidationError as error:
        raise invalid_setting(error) from None


@cache
def _announce_gap(path: Path, algo: str) -> None:
    logging.getLogger("kbrl").warning("%s has no [%s] table, so %s keeps kbrl's preset", path, algo, algo)
