"""One step of gradient descent on a network whose weights are a single flat tensor."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from enum import IntEnum
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad

from kbrl_cli.algos.updates.one_hot import looking_up


class Rate(IntEnum):
    """Places in the tensor of numbers that may change without compiling again."""

    STEP_SIZE = 0  # the learning rate, with Adam's first bias correction
    SECOND_CORRECTION = 1  # 1 / sqrt of Adam's second bias correction
    FIRST_DECAY = 2
    SECOND_DECAY = 3
    EPSILON = 4
    MAX_GRAD_NORM = 5
    REINFORCE = 6  # 0 when only the auxiliary loss counts
    TEACH = 7  # the advice's weight in the auxiliary loss
    REWARD_SCALE = 8
    ENTROPY = 9  # its weight in A2C and PPO; its target, as a share of the most, in SAC
    VALUE = 10
    CLIP = 11
    CLIP_VALUE = 12
    TEACH_MARGIN = 13  # the difference in value that is taught as one logit
    NOVELTY = 14
    INNER_EPSILON = 15  # under the root, where TensorFlow's RMSprop has it
    ADVICE_BONUS = 16  # the lead of an advised action, in logits
    SHAPE = 17  # the penalty for leaving the advice


class Objective(Protocol):
    """A family's loss. It is a dataclass, whose fields are all that it depends on besides its arguments."""

    @property
    def network(self) -> nn.Module: ...

    @property
    def one_hot(self) -> bool:
        """Whether every observation has a single 1 among many 0s."""

    @property
    def statistics(self) -> tuple[str, ...]:
        """SB3's tags for the numbers that come with the loss."""

    def draw(self, *inputs: Tensor) -> list[Tensor]:
        """What the loss needs of its inputs, whose tables stay in main memory."""

    def __call__(self, weights: Tensor, rates: Tensor, /, *drawn: Tensor) -> tuple[Tensor, Tensor]: ...


def call(module: nn.Module, weights: Tensor, obs: Tensor) -> Tensor:
    """`module(obs)`, with its parameters taken in order from the flat `weights`."""
    return functional_call(module, unflatten(module, weights), (obs,))


def call_with_head(
    module: nn.Module, weights: Tensor, obs: Tensor, layer: str | None, actions: int, share: Tensor
) -> tuple[Tensor, Tensor | None]:
    """`call`, and the logits of an advice head beside `layer`, whose weights follow the module's.

    The layers beneath get this `share` of the head's gradient.
    """
    if layer is None:
        return call(module, weights, obs), None
    with inputs_of(module.get_submodule(layer)) as seen:
        outputs = call(module, weights, obs)
    features = seen[0].detach() + share * (seen[0] - seen[0].detach())
    size = features.shape[1] * actions
    matrix, bias = weights[-size - actions :].split([size, actions])
    return outputs, nn.functional.linear(features, matrix.view(actions, -1), bias)


@contextmanager
def inputs_of(layer: nn.Module) -> Iterator[list[Tensor]]:
    """A list of what `layer` is given within the block."""
    seen: list[Tensor] = []
    with layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        yield seen


def unflatten(module: nn.Module, flat: Tensor) -> dict[str, Tensor]:
    """Views of `flat`, named and shaped as the module's parameters."""
    parameters = dict(module.named_parameters())
    sizes = [parameter.numel() for parameter in parameters.values()]
    parts = flat[: sum(sizes)].split(sizes)
    return {name: _shaped(part, parameters[name].shape) for name, part in zip(parameters, parts, strict=True)}


def _shaped(part: Tensor, shape: torch.Size) -> Tensor:
    if len(shape) != 4:
        return part.view(shape)
    outputs, inputs, height, width = shape  # convolutions run fastest with channels last
    return part.view(outputs, height, width, inputs).permute(0, 3, 1, 2)


def update_of(objective: Objective) -> Callable[..., None]:
    """The whole update: draw a batch, move it to the weights' device, and `descend`."""

    def update(
        weights: Tensor, first: Tensor, second: Tensor, report: Tensor, rates: Tensor, *inputs: Tensor
    ) -> None:
        moved = (each.to(weights.device) for each in (rates, *objective.draw(*inputs)))
        descend(objective, weights, first, second, report, *moved)

    return update


def descend(
    objective: Objective,
    weights: Tensor,
    first: Tensor,
    second: Tensor,
    report: Tensor,
    rates: Tensor,
    *drawn: Tensor,
) -> None:
    """Gradient, clipping by norm, and Adam's step, all written back in place.

    RMSprop is Adam with a first decay of 0 and no bias corrections, so this is both.
    """
    with looking_up(objective.network) if objective.one_hot else nullcontext():
        gradient, statistics = grad(objective, has_aux=True)(weights, rates, *drawn)
    norm = gradient.square().sum().sqrt()
    gradient = gradient * (rates[Rate.MAX_GRAD_NORM] / (norm + 1e-6)).clamp(max=1)
    first.lerp_(gradient, 1 - rates[Rate.FIRST_DECAY])
    second.lerp_(gradient.square(), 1 - rates[Rate.SECOND_DECAY])
    spread = (second + rates[Rate.INNER_EPSILON]).sqrt() * rates[Rate.SECOND_CORRECTION] + rates[Rate.EPSILON]
    weights.sub_(rates[Rate.STEP_SIZE] * first / spread)
    report.copy_(statistics)


def chosen(values: Tensor, actions: Tensor) -> Tensor:
    """`values[i, ..., actions[i]]`. A product with a mask fuses into one loop; `gather` does not."""
    mask = torch.arange(values.shape[-1], device=values.device) == actions.unsqueeze(-1)
    return torch.where(mask if values.dim() == 2 else mask.unsqueeze(1), values, 0).sum(-1)
