"""A first layer whose input is one-hot, computed by looking up its weights."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import Tensor, nn

from kbrl_cli.algos.networks import ScaledInputs

FEWEST_INPUTS = 128  # below which the product is as quick


@contextmanager
def looking_up(network: nn.Module) -> Iterator[None]:
    """Replace each first layer's output by an equal one. Compiling then drops the unused product."""
    seen: list[tuple[Tensor, Tensor, nn.Module]] = []

    def note(extractor: nn.Module, inputs: tuple[Tensor], features: Tensor) -> None:
        places = torch.arange(features.shape[1], device=features.device)
        seen.append((features, (inputs[0] * places).sum(1).long(), extractor))

    def look_up(layer: nn.Linear, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        for features, hot, extractor in seen:
            if features is inputs[0]:
                output = layer.weight.T[hot]
                if isinstance(extractor, ScaledInputs):
                    centre, factor = extractor.centre.detach(), extractor.factor.detach()
                    output = output * factor[hot, None] - (layer.weight * (centre * factor)).sum(1)
                return output + layer.bias
        return output

    with ExitStack() as hooks:
        for module in network.modules():
            if type(module) in (FlattenExtractor, ScaledInputs):
                hooks.enter_context(module.register_forward_hook(note))
            elif type(module) is nn.Linear and module.bias is not None:
                hooks.enter_context(module.register_forward_hook(look_up))
        yield
