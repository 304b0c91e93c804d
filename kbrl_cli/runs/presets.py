"""The tuned defaults of each environment, from experiments/presets."""

import tomllib
from functools import cache
from typing import Any

from kbrl_cli.bundled import EXPERIMENTS
from kbrl_cli.envs.catalog import builtin_name, is_atari
from kbrl_cli.envs.config import EnvConfig


def preset(config: EnvConfig, algo: str) -> dict[str, Any]:
    """Run settings for this environment and learner, with the learner's own under `hyperparams`.

    A file's top level holds run settings, and a table for each learner. A table may start from
    another with `like`, and its `run` table replaces run settings. `game.NAME` does so for one game.
    """
    name = builtin_name(config.env)
    if config.obs == "pixels":
        tables = _read("atari-pixels")
    elif is_atari(config.env):
        tables = _read("atari-objects" if config.obs == "objects" else "atari-ram")
    else:
        tables = _read(name or "default")
    learner = _learner(tables, algo)
    common = {key: value for key, value in tables.items() if not isinstance(value, dict)}
    game = tables.get("game", {}).get(name, {})
    return common | game | learner.pop("run", {}) | {"hyperparams": learner}


def _learner(tables: dict[str, Any], algo: str) -> dict[str, Any]:
    own = dict(tables[algo])
    return _learner(tables, own.pop("like")) | own if "like" in own else own


@cache
def _read(name: str) -> dict[str, Any]:
    return tomllib.loads((EXPERIMENTS / "presets" / f"{name}.toml").read_text(encoding="utf-8"))
