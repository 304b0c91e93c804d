"""How an environment's spaces become a network's. The environment carries it to all that needs it."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import gymnasium as gym

_ATTRIBUTE = "kbrl_conversion"


class Conversion(NamedTuple):
    levels: int | tuple[float, ...] | None = None
    """For each component of a Box action: how many values, or the values themselves."""
    flat_images: bool = False
    """Stacked and float images are flattened, as for an MLP and in runs of format 1."""


def conversion_of(env: gym.Env) -> Conversion:
    return env.get_wrapper_attr(_ATTRIBUTE) if env.has_wrapper_attr(_ATTRIBUTE) else Conversion()


def set_conversion(env: gym.Env, conversion: Conversion) -> None:
    if conversion != conversion_of(env):
        setattr(env, _ATTRIBUTE, conversion)
