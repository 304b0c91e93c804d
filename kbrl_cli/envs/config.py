"""The settings that say which environment to make."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer

from kbrl_cli.envs.conversion import Conversion
from kbrl_cli.errors import UserError
from kbrl_cli.literals import from_json, to_json


def read_levels(given: Any) -> int | tuple[float, ...] | None:
    """A count, or the values themselves, from a number, a list, or text such as `5` or `-1,0,1`."""
    if given is None:
        return None
    try:
        items = given.strip("[]()").split(",") if isinstance(given, str) else given
        numbers = tuple(map(float, items if isinstance(items, Iterable) else [items]))
    except TypeError, ValueError:
        numbers = ()
    if len(numbers) > 1:
        return tuple(sorted(numbers))
    if not (numbers and numbers[0].is_integer()):
        raise UserError(f"--levels takes a count, such as 5, or the values, such as -1,0,1, not {given!r}")
    return int(numbers[0])


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class EnvConfig(BaseModel):
    """One field for each environment option of the command line. `resolve_env` fills in the blanks."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    env: str
    obs: str | None = None
    env_kwargs: Annotated[
        dict[str, Any], BeforeValidator(from_json), PlainSerializer(to_json, when_used="json")
    ] = {}
    env_wrapper: Annotated[list[str], BeforeValidator(_listed)] = []
    obs_keys: list[str] = []
    gym_packages: list[str] = []
    max_episode_steps: int | None = None
    levels: Annotated[int | tuple[float, ...] | None, BeforeValidator(read_levels)] = None

    @property
    def conversion(self) -> Conversion:
        return Conversion(self.levels)
