"""An experiment as its author wrote it, in a TOML file or in flags."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    ValidationError,
    model_validator,
)

from kbrl_cli.errors import UserError, unknown
from kbrl_cli.reading import reading
from kbrl_cli.runs.settings import RunSettings

MAX_RUNS = 100_000
MAX_FILE_BYTES = 1_000_000
AXES = ("env", "obs", "algo", "rules", "method")
TABLES = ("hyperparams", "env_kwargs", "constants")
_NAMING_FILES = ("rules", "map", "env", "env_wrapper", "advisor", "allowed", "preset")
_SET_BY_KBRL = ("seed", "without", "rules_text", "code", "legal_moves", "changes_observation", "origin")
SETTINGS = tuple(name for name in RunSettings.model_fields if name not in _SET_BY_KBRL)
# How people name a rule's constant and a wrapper's argument, and the former's name among the settings.
RULE_CONSTANT, WRAPPER_ARGUMENT, CONSTANTS = "rules.", "env_wrapper.", "constants."


def parse_seeds(written: object) -> list[int]:
    """`"0-9"`, `"0,3,10-12"`, one number, or a list of these."""
    seeds: set[int] = set()
    for part in written if isinstance(written, list) else str(written).split(","):
        match = re.fullmatch(r"\s*(\d{1,18})\s*(?:-\s*(\d{1,18})\s*)?", str(part))
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span:
            raise UserError(f"`{part}` is no seed or range of seeds: write 0-9, or 0,3,7")
        if len(seeds) + len(span) > MAX_RUNS:
            raise UserError(f"a sweep holds at most {MAX_RUNS:,} runs, and `{part}` gives more seeds")
        seeds.update(span)
    return sorted(seeds)


def flatten(settings: dict[str, Any]) -> dict[str, Any]:
    """Settings by single names, such as `p0` and `hyperparams.gamma`, so that each is replaced alone."""
    flat = {}
    for name, value in settings.items():
        if name not in TABLES:
            flat[name] = value
        elif isinstance(value, dict):
            flat.update({f"{name}.{key}": item for key, item in value.items()})
        else:
            raise UserError(f"`{name}` should be a table, such as {name} = {{key = 1}}, not {value!r}")
    return flat


def nest(flat: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `flatten`."""
    settings: dict[str, Any] = {}
    for name, value in flat.items():
        table, dot, key = name.partition(".")
        if dot:
            settings.setdefault(table, {})[key] = value
        else:
            settings[name] = value
    return settings


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _full_names(vary: object) -> object:
    if not isinstance(vary, dict):
        return vary
    dotted = _dotted(vary)
    for name in dotted.keys() & {*AXES, "seed", "seeds"}:
        raise UserError(f"`{name}` does not go under `vary`: it takes several values by itself")
    return {_full_name(name): values for name, values in flatten(dotted).items()}


def _dotted(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads `rules.tol = [0, 1]` as a table within a table."""
    flat: dict[str, Any] = {}
    for name, value in table.items():
        flat |= _dotted(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat


def _full_name(name: str) -> str:
    """A name under `vary` that is no run setting is one of the learner's."""
    if name.startswith(RULE_CONSTANT):
        return CONSTANTS + name.removeprefix(RULE_CONSTANT)
    is_full = name in SETTINGS or name.partition(".")[0] in TABLES or name.startswith(WRAPPER_ARGUMENT)
    return name if is_full else f"hyperparams.{name}"


Axis = Annotated[list[str], Field(min_length=1), BeforeValidator(_listed)] | None
Seeds = Annotated[list[int], Field(min_length=1), BeforeValidator(parse_seeds)]
Values = Annotated[list[Any], Field(min_length=1)]


class Grid(BaseModel):
    """Every combination of the axes and of the values under `vary`. Any other key is a run setting."""

    model_config = ConfigDict(extra="allow")

    env: Axis = None
    obs: Axis = None
    algo: Axis = None
    rules: Axis = None
    method: Axis = None
    seeds: Seeds | None = None
    vary: Annotated[dict[str, Values], BeforeValidator(_full_names)] = {}

    @model_validator(mode="before")
    @classmethod
    def _set_gives_constants(cls, keys: Any) -> Any:
        if not isinstance(keys, dict) or "constants" in keys:
            return keys
        return {"constants" if name == "set" else name: value for name, value in keys.items()}

    @model_validator(mode="after")
    def _knows_every_key(self) -> Self:
        for name in self.model_extra or {}:
            if name not in SETTINGS:
                raise unknown("key", name, {*SETTINGS, *type(self).model_fields})
        for name in self.fixed.keys() & self.vary.keys():
            raise UserError(f"`{name.replace(CONSTANTS, RULE_CONSTANT)}` is both set and varied: keep one")
        return self

    @property
    def fixed(self) -> dict[str, Any]:
        return flatten(self.model_extra or {})

    @property
    def choices(self) -> dict[str, list[Any]]:
        """The values that this grid gives to each setting."""
        axes = {name: getattr(self, name) for name in AXES if getattr(self, name)}
        return axes | {name: [value] for name, value in self.fixed.items()} | self.vary


class ArmGrid(Grid):
    label: str = ""


class Experiment(Grid):
    """A grid. Where it has arms, each is that grid with its own keys in place of the shared ones."""

    description: str = ""
    ablate: StrictBool = False
    watch: StrictBool = True
    # What `kbrl reproduce` measures and expects. It has no effect on a sweep.
    reproduce: dict[str, Any] = {}
    arms: list[ArmGrid] = []


def parse_experiment(content: dict[str, Any]) -> Experiment:
    try:
        return Experiment.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        place = " ".join(f"#{part + 1}" if isinstance(part, int) else f"`{part}`" for part in first["loc"])
        raise UserError(f"{place}: {first['msg'].lower()}, not {first['input']!r}") from None


def read_experiment(path: Path) -> Experiment:
    """The experiment in a TOML file. A file that it names is looked for beside it first."""
    with reading(path):
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"an experiment has at most {MAX_FILE_BYTES:,} bytes")
        content = _beside(path.parent, tomllib.loads(path.read_text(encoding="utf-8-sig")))
    try:
        return parse_experiment(content)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _beside(folder: Path, value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _beside(folder, item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_beside(folder, item, key) for item in value]
    if isinstance(value, str) and key.rpartition(".")[2] in _NAMING_FILES and not value.startswith("/"):
        file, colon, name = value.partition(":")
        # Not Path.is_file, which raises for a map that is written out in full: its "name" is too long.
        if os.path.isfile(folder / file):  # noqa: PTH113
            return f"{os.path.relpath(folder / file)}{colon}{name}"
    return value
