"""The auxiliary losses by which a method trains a network on the rules.

Each takes a `Prediction` and gives one number. The learner multiplies that by the size of its own
errors, so no loss here depends on the scale of rewards.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from kbrl_cli.injection.behaviour import masked, restricted
from kbrl_cli.injection.methods import Method


class Prediction(NamedTuple):
    """A network's outputs on a batch of states, beside what the rules say there."""

    logits: Tensor
    """(batch, actions). Q-values come in units of a margin that follows the rewards' scale."""
    allowed: Tensor
    advised: Tensor
    """Both (batch, actions), of 0 and 1. If the method weighs advice, `advised` has a rule's trust for 1."""
    weight: Tensor
    """The guide's `teach_weight`, from 0 to 1."""
    mean: Callable[[Tensor], Tensor] = torch.mean
    """The mean of (batch,) over the rows that are not padding."""
    are_values: bool = False
    head: Tensor | None = None
    """(batch, actions): the advice head's outputs, if the method has one."""
    bonus: Tensor | float = 0.0
    """The lead, in logits, that the head is to give a fully trusted action."""


AuxiliaryLoss = Callable[[Prediction], Tensor]


def loss_of(method: Method) -> AuxiliaryLoss | None:
    return None if method.loss is None else globals()[method.loss]


def teach(prediction: Prediction) -> Tensor:
    """The head learns softmax(bonus · trust · advised), and the network itself the shield.

    The head's logits are its outputs times the bonus, so that it needs little of the hidden layers.
    States without advice count for little, so that advice at first spreads to those that are like its own.
    """
    if prediction.head is None:
        return shield_loss(prediction)
    wanted = restricted(prediction.bonus * prediction.advised, prediction.allowed).exp()
    cross_entropy = -(wanted * restricted(prediction.bonus * prediction.head, prediction.allowed)).sum(-1)
    weights = torch.where(prediction.advised.amax(-1) > 0, 1, 1 / (1 + prediction.bonus))
    return prediction.mean(weights * cross_entropy) + shield_loss(prediction)


def clone(prediction: Prediction) -> Tensor:
    """−log Σ π[advised] where the rules advise, with π the shielded policy."""
    logits, advised = prediction.logits, prediction.advised
    surprise = _log_odds(logits, prediction.allowed) - _log_odds(logits, advised)
    return prediction.weight * prediction.mean(torch.where(advised.amax(-1) > 0, surprise, 0))


def shield_loss(prediction: Prediction) -> Tensor:
    """−log Σ π[allowed], with π the unshielded policy."""
    logits, allowed = prediction.logits, prediction.allowed
    # Detached, so that rewards alone decide among the allowed actions.
    lead = _log_odds(logits, 1 - allowed) - _log_odds(logits, allowed).detach()
    if not prediction.are_values:
        # Logits have no fixed offset, so this loss alone would lower them without bound.
        # The allowed ones are therefore raised, all alike.
        level = (logits * allowed).sum(-1) / allowed.sum(-1)
        lead = lead - (level - level.detach())
    return prediction.mean(torch.nn.functional.softplus(lead))


def _log_odds(logits: Tensor, mask: Tensor) -> Tensor:
    return masked(logits, mask).logsumexp(-1)
