"""The settings that say which environment to make."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class EnvConfig(BaseModel):
    """One field for each environment option of the command line. `resolve_env` fills in the blanks."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    env: str
    obs: str | None = None
    env_kwargs: dict[str, Any] = {}
    env_wrapper: list[str] = []
    obs_keys: list[str] = []
    gym_packages: list[str] = []
    max_episode_steps: int | None = None
