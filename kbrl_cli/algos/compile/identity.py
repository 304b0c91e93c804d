"""The name of a compiled update, which must cover all that the traced function depends on."""

import dataclasses
import hashlib
import platform
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium as gym
import sb3_contrib
import stable_baselines3
import torch
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn

_KNOWN_PACKAGES = ("torch", "stable_baselines3", "sb3_contrib", "kbrl_cli")
_FORMULAS = (
    *("algos/networks.py", "algos/convolution.py", "algos/compile/*.py", "algos/updates/*.py"),
    *("injection/behaviour.py", "injection/losses.py"),
)


def is_known(code: Any) -> bool:
    """Whether a class or function is ours or a library's, so that `versions` covers its source."""
    return code.__module__.partition(".")[0] in _KNOWN_PACKAGES


def is_plain(network: nn.Module) -> bool:
    """Whether the network does just what its layers' classes and settings say."""
    return not list(network.buffers()) and all(
        is_known(type(layer))
        and not (layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer))
        for layer in network.modules()
    )


def description(objective: Any) -> str | None:
    """All that determines the objective but `versions` and its inputs' shapes.

    None if it runs a user's own code, which only a trace can describe.
    """
    parts = [getattr(objective, field.name) for field in dataclasses.fields(objective)]
    networks = [part for part in parts if isinstance(part, nn.Module)]
    functions = [part for part in parts if callable(part) and not isinstance(part, nn.Module)]
    if not (all(map(is_known, [type(objective), *functions])) and all(map(is_plain, networks))):
        return None
    settings = [getattr(part, "__qualname__", part) for part in parts]
    layers = [_settings(layer) for network in networks for layer in network.modules()]
    return f"{type(objective).__name__} {settings} {layers}"


def trace_description(graph: torch.fx.GraphModule) -> str:
    """A trace's operations and constants."""
    constants = [getattr(graph, str(node.target)) for node in graph.graph.find_nodes(op="get_attr")]
    digests = [hashlib.sha256(each.detach().numpy().tobytes()).hexdigest() for each in constants]
    return f"{graph.code} {[(each.dtype, each.shape) for each in constants]} {digests}"


@cache
def versions() -> str:
    """Our formulas, the libraries and the processor: native code is built for this one's instructions."""
    package = Path(__file__).parents[2]
    sources = [path.read_bytes() for pattern in _FORMULAS for path in sorted(package.glob(pattern))]
    libraries = [library.__version__ for library in (torch, stable_baselines3, sb3_contrib)]
    features = sorted(torch.cpu.get_capabilities().items())
    return f"{hashlib.sha256(b''.join(sources)).hexdigest()} {libraries} {platform.system()} {features}"


def _settings(layer: nn.Module) -> dict[str, Any]:
    """What a layer's `forward` may read, beside its weights. Printing a layer shows only some of it."""
    settings = {
        name: value
        for name, value in vars(layer).items()
        if isinstance(value, int | float | str | tuple | None) and name != "training"
    }
    if isinstance(space := getattr(layer, "observation_space", None), gym.Space):
        settings["observation_space"] = type(space).__name__, is_image_space(space)
    return settings
