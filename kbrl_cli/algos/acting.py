"""Running a network on a few observations at a time.

A torch call costs more than a small layer's arithmetic, so small networks act through NumPy views
of the very memory that the update writes to.
"""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import Tensor, nn

from kbrl_cli.algos.compile.identity import is_plain
from kbrl_cli.algos.networks import DuelingHead, NormReLU, ScaledInputs

Forward = Callable[[np.ndarray], np.ndarray]
_ZERO = np.zeros((), np.float32)


class SideBySide(nn.ModuleList):
    """Two layers with one input, whose outputs are joined."""

    def forward(self, values: Tensor) -> Tensor:
        return torch.cat([layer(values) for layer in self], 1)


def forward_of(
    network: nn.Module, layers: Iterable[nn.Module], otherwise: Callable[[Tensor], Tensor] | None = None
) -> Forward:
    """A function from a batch of observations to the outputs of these `layers` of `network`.

    Where NumPy cannot run them (convolutions, a GPU, a user's own code), it calls `otherwise`, or else
    the network.
    """
    flat = [part for layer in layers for part in (layer if isinstance(layer, nn.Sequential) else [layer])]
    device = next(network.parameters()).device
    known = (FlattenExtractor, ScaledInputs, nn.Linear, DuelingHead, SideBySide, nn.ReLU, NormReLU, nn.Tanh)
    if device.type != "cpu" or not is_plain(network) or not all(isinstance(layer, known) for layer in flat):

        @torch.no_grad()
        def through_torch(obs: np.ndarray) -> np.ndarray:
            return (otherwise or network)(torch.as_tensor(obs, device=device)).cpu().numpy()

        return through_torch

    steps = [_in_numpy(layer) for layer in flat if not isinstance(layer, FlattenExtractor)]

    def through_numpy(values: np.ndarray) -> np.ndarray:
        for step in steps:
            values = step(values)
        return values

    return through_numpy


def _in_numpy(layer: nn.Module) -> Forward:
    if isinstance(layer, nn.Linear):
        # The bias has the batch's two axes, as broadcasting doubles the cost of so small a sum.
        weight, bias = layer.weight.detach().numpy().T, layer.bias.detach().numpy()[None]
        return lambda values: values.dot(weight) + bias
    if isinstance(layer, ScaledInputs):
        centre, factor = layer.centre.detach().numpy()[None], layer.factor.detach().numpy()[None]
        return lambda values: (values - centre) * factor
    if isinstance(layer, DuelingHead):
        streams, actions = _in_numpy(layer.streams), layer.streams.out_features - 1
        mixing = np.vstack([np.eye(actions) - 1 / actions, np.ones(actions)]).astype(np.float32)
        return lambda values: streams(values).dot(mixing)
    if isinstance(layer, SideBySide):
        first, second = map(_in_numpy, layer)
        return lambda values: np.concatenate((first(values), second(values)), 1)
    if isinstance(layer, NormReLU):
        return _norm_relu
    return np.tanh if isinstance(layer, nn.Tanh) else lambda values: np.maximum(values, _ZERO)


def _norm_relu(values: np.ndarray) -> np.ndarray:
    # One observation's norm is a Python number, which spares three calls into NumPy.
    squares = float(np.vdot(values, values)) if len(values) == 1 else np.vecdot(values, values)[:, None]
    return np.maximum(values, _ZERO) * (squares / values.shape[1] + NormReLU.EPSILON) ** -0.5
