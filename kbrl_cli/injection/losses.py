"""The auxiliary losses by which a method trains a network on the rules.

Each takes a `Prediction` and gives one number. The learner multiplies that by the size of its own
errors, so no loss here depends on the scale of rewards.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from kbrl_cli.injection.behaviour import masked
from kbrl_cli.injection.methods import Method

# Teaching stops in a state once this much of the policy follows the advice. The rest keeps
# exploring, so that wrong advice can be unlearnt.
ENOUGH = 0.9
ADVICE_WEIGHT = 2.0
# With images the advice must also shape the convolutions, against the noise of the TD errors.
IMAGE_WEIGHT = 12


class Prediction(NamedTuple):
    """A network's outputs on a batch of states, beside what the rules say there."""

    logits: Tensor
    """(batch, actions). Q-values come in units of a margin that follows the rewards' scale."""
    allowed: Tensor
    advised: Tensor
    """Both (batch, actions), of 0 and 1."""
    weight: Tensor
    """The guide's `teach_weight`, from 0 to 1."""
    mean: Callable[[Tensor], Tensor] = torch.mean
    """The mean of (batch,) over the rows that are not padding."""
    margin: float = 1.0
    """The lead, in logits, that is enough to settle this learner's choice."""
    are_values: bool = False
    from_images: bool = False


AuxiliaryLoss = Callable[[Prediction], Tensor]


def loss_of(method: Method) -> AuxiliaryLoss | None:
    return None if method.loss is None else globals()[method.loss]


def teach(prediction: Prediction) -> Tensor:
    """Imitation of the advice, which fades, and of the shield, which does not."""
    scaled = prediction._replace(logits=prediction.logits / prediction.margin)
    advice = prediction.margin * advice_loss(scaled)
    if prediction.are_values and prediction.from_images:
        advice = IMAGE_WEIGHT * (advice + silence_loss(prediction))
    return advice + shield_loss(prediction)


def advice_loss(prediction: Prediction) -> Tensor:
    """max(0, log ENOUGH − log Σ π[advised]) where the rules advise, with π the shielded policy."""
    advised = prediction.advised
    return _hinge(prediction, advised, math.log(ENOUGH), advised.amax(-1) > 0)


def silence_loss(prediction: Prediction) -> Tensor:
    """Where the rules are silent, gives the actions that they never advise their even share of π.

    Advice pushes those down in every state that it speaks of, and a network concludes that they are
    bad everywhere. A greedy agent would not try them again.
    """
    allowed, advised = prediction.allowed, prediction.advised
    unnamed = allowed * (1 - advised.amax(0))
    share = unnamed.sum(-1) / allowed.sum(-1)
    return _hinge(prediction, unnamed, share.log(), (advised.amax(-1) == 0) & (share > 0))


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


def _hinge(prediction: Prediction, wanted: Tensor, log_share: Tensor | float, where: Tensor) -> Tensor:
    """How far log Σ π[wanted] is below `log_share`, in the rows `where`, with π the shielded policy."""
    logits = prediction.logits
    shortfall = (log_share - (_log_odds(logits, wanted) - _log_odds(logits, prediction.allowed))).relu()
    return ADVICE_WEIGHT * prediction.weight * prediction.mean(torch.where(where, shortfall, 0))


def _log_odds(logits: Tensor, mask: Tensor) -> Tensor:
    return masked(logits, mask).logsumexp(-1)
