"""A second output layer, which learns the advice, and is added to the network's own last layer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from kbrl_cli.algos.acting import SideBySide, forward_of
from kbrl_cli.algos.updates.descent import inputs_of


def last_layer(layers: Sequence[nn.Module]) -> nn.Linear:
    return [part for layer in layers for part in layer.modules() if isinstance(part, nn.Linear)][-1]


class AdviceHead:
    """Between updates the last layer holds its own weights plus `scale` times the head's. So the network
    stays a stock one, which acts, is saved and is exported with all the advice that it has learnt.

    The last layer's rows are (copy, action): QR-DQN has a copy for each quantile. A dueling value may follow.
    """

    STATE = ("scale", "unit")

    def __init__(
        self, network: nn.Module, layers: Sequence[nn.Module], weights: Tensor, actions: int, bonus: float
    ) -> None:
        """`layers` are those of `network` that lead to its preferences, and `weights` the head's.
        Its logits are `bonus` times its outputs.
        """
        last = last_layer(layers)
        self.layer = next(name for name, module in network.named_modules() if module is last)
        self.scale, self._actions, self._copies = 0.0, actions, last.out_features // actions
        self._bonus = bonus
        self.unit = 1.0  # the difference in the network's preferences that counts as one logit
        head = nn.Linear(last.in_features, actions, device="meta")
        matrix, bias = weights.split([actions * last.in_features, actions])
        head.weight, head.bias = nn.Parameter(matrix.view(actions, -1)), nn.Parameter(bias)

        both = SideBySide([head, last])

        def outputs(obs: Tensor) -> Tensor:
            with inputs_of(last) as seen:
                network(obs)
            return both(seen[0])

        flat = [part for layer in layers for part in (layer if isinstance(layer, nn.Sequential) else [layer])]
        self._outputs = forward_of(network, [*flat[:-1], both], outputs)
        rows = self._copies * actions
        self._pairs = [
            (_view(own.data[:rows].view(self._copies, *part.shape)), _view(part.data))
            for own, part in ((last.weight, head.weight), (last.bias, head.bias))
        ]

    def set_scale(self, scale: float) -> None:
        """The head may be changed only while this is 0."""
        if change := self._bonus * (scale - self.scale):
            for own, part in self._pairs:
                own += change * part
        self.scale = scale

    def __call__(self, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The network's own preferences, and the head's logits, both (batch, actions)."""
        outputs = self._outputs(obs)
        advice, both = self._bonus * outputs[:, : self._actions], outputs[:, self._actions :]
        if both.shape[1] > self._actions:
            rows = both[:, : self._copies * self._actions]
            both = rows.reshape(len(obs), self._copies, -1).sum(1) / self._copies
        return both - self.scale * advice, advice


def _view(tensor: Tensor) -> Any:
    """NumPy's arithmetic is quicker on so few numbers."""
    return tensor.numpy() if tensor.device.type == "cpu" else tensor
