"""The settings that say which environment to make."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer

from kbrl_cli.literals import from_json, to_json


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
