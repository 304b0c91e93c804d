"""RL Zoo's YAML files as presets, and its keys in --hyperparams. They are parsed, never evaluated."""

import importlib.util
import logging
import re
from difflib import get_close_matches
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from kbrl_cli.algos.hyperparams import combine
from kbrl_cli.envs.catalog import atari_game, builtin_name
from kbrl_cli.envs.zoo_keys import ENV_KEYS, read_keys
from kbrl_cli.errors import UserError
from kbrl_cli.literals import table, whole_number
from kbrl_cli.reading import reading

ZOO = "zoo"
SUFFIXES = (".yml", ".yaml")
# SB3's settings that kbrl has at one value only, which is their default.
_FIXED = {
    "use_sde": False,
    "sde_sample_freq": -1,
    "ortho_init": True,
    "normalize_images": True,
    "share_features_extractor": True,
}
_FIXED_IN_NORMALIZE = {"clip_obs": 10.0, "clip_reward": 10.0, "epsilon": 1e-8}
_UNSUPPORTED = (
    *("callback", "monitor_kwargs", "replay_buffer_class", "replay_buffer_kwargs", "rollout_buffer_class"),
    *("rollout_buffer_kwargs", "features_extractor_class", "features_extractor_kwargs", "log_std_init"),
)


class ZooSettings(NamedTuple):
    """An entry's keys, by what they set."""

    run: dict[str, Any]
    environment: dict[str, Any]
    hyperparams: dict[str, Any]


class _Loader(yaml.SafeLoader):
    """Also reads `1e-3` as a number, as YAML 1.2 does."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def zoo_preset(choice: str, env: str, algo: str, given: dict[str, Any]) -> dict[str, Any]:
    """The entry for `env` in the file that `choice` names, less the learner's settings that are `given`."""
    path = _find_file(choice, algo)
    with reading(path):
        entries = _parse(path.read_text(encoding="utf-8-sig"))
    name = _entry_name(entries, env, path)
    try:
        run, environment, hyperparams = translate(entries[name], f"`{name}`")
        hyperparams = {key: value for key, value in hyperparams.items() if key not in given}
        combine(algo, {}, hyperparams)
    except UserError as error:
        raise UserError(f"{path}, entry {name}: {error}") from None
    return run | {"environment": environment, "hyperparams": hyperparams}


def translate(keys: Any, what: str) -> ZooSettings:
    """The Zoo's keys in kbrl's terms. Others stay among the learner's settings, which are checked later."""
    if not isinstance(keys, dict) or not all(isinstance(key, str) for key in keys):
        raise UserError(f"{what} should be a dictionary, such as {{'gamma': 0.9}}, not {keys!r}")
    rest = dict(keys)
    environment = read_keys({key: rest.pop(key) for key in ENV_KEYS if key in rest})
    run = {"steps": _steps(rest.pop("n_timesteps"))} if "n_timesteps" in rest else {}
    rest = table(rest.pop("policy_kwargs", None), "policy_kwargs") | rest
    if "normalize" in rest:
        rest = _normalization(rest.pop("normalize")) | rest
    # It only changes how SB3 stores its replay. Ours always holds each observation once.
    if not isinstance(value := rest.pop("optimize_memory_usage", False), bool):
        raise UserError(f"`optimize_memory_usage` should be true or false, not {value!r}")
    match rest.get("train_freq"):
        case [count, "step"]:
            rest["train_freq"] = count
        case [_, "episode"]:
            raise UserError("kbrl counts `train_freq` in steps, not in episodes")
    for key in _UNSUPPORTED:
        if rest.pop(key, None) not in (None, {}, []):
            raise UserError(f"kbrl does not support `{key}`: take it out")
    return ZooSettings(run, environment, _without_fixed(rest, _FIXED))


def installed_files() -> Path | None:
    """The folder of the installed Zoo's files. Importing the package would need all its dependencies."""
    spec = importlib.util.find_spec("rl_zoo3")
    return Path(spec.origin).with_name("hyperparams") if spec and spec.origin else None


def _find_file(choice: str, algo: str) -> Path:
    """The path if it exists, else the installed Zoo's file of that name."""
    is_word = choice.lower() == ZOO
    name = f"{algo.removeprefix('double-').removeprefix('dueling-')}.yml" if is_word else choice
    path = Path(name).expanduser()
    if not is_word and (path.name != name or path.exists()):
        return path
    if (folder := installed_files()) is None:
        missing = "" if is_word else f"there is no {name} here, and "
        raise UserError(
            f"{missing}RL Zoo is not installed: give a file's path, or run `pip install --no-deps rl-zoo3`"
        )
    if is_word and not (folder / name).exists():
        raise UserError(f"RL Zoo has no file for {algo}")
    return folder / name if (folder / name).exists() else path


@lru_cache(maxsize=8)
def _parse(text: str) -> dict[str, Any]:
    """Cached for a sweep's many arms, so nothing may change what it gives."""
    try:
        entries = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ValueError(f"{line}{error.problem}") from None
    except (yaml.YAMLError, KeyError, AttributeError) as error:  # the last two: `!!bool x`, `!!timestamp x`
        raise ValueError(f"it is not valid YAML ({str(error).splitlines()[0]})") from None
    if not isinstance(entries, dict) or not any(isinstance(entry, dict) for entry in entries.values()):
        raise ValueError("it should have an entry for each environment id, with settings indented beneath it")
    return {str(name): entry for name, entry in entries.items()}


def _entry_name(entries: dict[str, Any], env: str, path: Path) -> str:
    """As in the Zoo: the id's own entry, else `atari` for an Atari game, else `default`."""
    gym_id = env if env in entries or env.rpartition(":")[2].isidentifier() else env.rpartition(":")[2]
    game, builtin = atari_game(gym_id), builtin_name(gym_id)
    own = [name for name in entries if name == gym_id] or [n for n in entries if n.lower() == gym_id.lower()]
    if not own and game and "-v" not in gym_id.lower():  # a game's plain name stands for any of its ids
        own = [name for name in entries if atari_game(name) == game]
    elif not own and builtin and not game:
        own = [name for name in entries if builtin_name(name) == builtin]
    if len(own) > 1:
        raise UserError(f"{path} has several entries for {env}: give --env one of {', '.join(own)}")
    if own:
        return own[0]
    fallback = "atari" if game else "default"
    nearest = "".join(f" (it has {name})" for name in get_close_matches(gym_id, entries, n=1, cutoff=0.8))
    if fallback not in entries:
        raise UserError(f"{path} has no entry for {env}{nearest}, and none named `{fallback}`")
    if not game:
        _announce(f"{path.name} has no entry for {env}{nearest}, so its `default` entry is used")
    return fallback


def _steps(value: Any) -> int:
    try:
        if (steps := whole_number(str(value))) >= 1:
            return steps
    except ValueError:
        pass
    raise UserError(f"`n_timesteps` should be a whole number from 1, not {value!r}")


def _normalization(value: Any) -> dict[str, Any]:
    """VecNormalize's two halves, as settings of the learner."""
    parts = dict.fromkeys(
        ("norm_obs", "norm_reward"), value if isinstance(value, bool) else value is not None
    )
    if not isinstance(value, bool):
        parts |= _without_fixed(table(value, "normalize"), _FIXED_IN_NORMALIZE)
    if len(parts) > 2 or not all(isinstance(part, bool) for part in parts.values()):
        raise UserError(f"`normalize` takes `norm_obs` and `norm_reward`, each true or false, not {value!r}")
    return {
        "scale_inputs": "standard" if parts["norm_obs"] else False,
        "normalize_rewards": "return" if parts["norm_reward"] else False,
    }


def _without_fixed(keys: dict[str, Any], fixed: dict[str, Any]) -> dict[str, Any]:
    for key, value in fixed.items():
        if keys.get(key, value) != value:
            raise UserError(f"kbrl supports `{key}` only as {value}, not as {keys[key]!r}")
    return {key: value for key, value in keys.items() if key not in fixed}


@cache
def _announce(notice: str) -> None:
    logging.getLogger("kbrl").warning("%s", notice)
