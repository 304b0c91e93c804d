"""The distribution that an agent really acts from under a `Steering`.

Logits and masks are (batch, actions); masks hold 0 and 1. Results are log-probabilities.
"""

import torch
from torch import Tensor

from kbrl_cli.injection.steering import Steering

# Stands for log 0. It is finite because -inf times 0 is NaN, in entropies and in gradients.
IMPOSSIBLE = -1e9


def masked(scores: Tensor, mask: Tensor) -> Tensor:
    """`scores` where the mask is 1, and log 0 elsewhere."""
    return torch.where(mask > 0, scores, IMPOSSIBLE)


def restricted(logits: Tensor, mask: Tensor) -> Tensor:
    """log [a∈X]·π(a)/π(X): the policy renormalised on the set X."""
    return masked(logits, mask).log_softmax(-1)


def overridden(logits: Tensor, mask: Tensor) -> Tensor:
    """log [a∈X]·(π(a) + (1−π(X))/|X|): a choice outside X is replaced by a uniform one inside."""
    log_policy = logits.log_softmax(-1)
    outside = masked(log_policy, 1 - mask).logsumexp(-1, keepdim=True)
    share = outside - mask.sum(-1, keepdim=True).clamp(min=1).log()
    return masked(_log_add(log_policy, share), mask)


def target_mask(steering: Steering, allowed: Tensor) -> Tensor:
    """The actions that a TD target ranges over. A shield that replaces counts as part of the environment."""
    return allowed if steering.mask_shield else torch.ones_like(allowed)


def masked_values(values: Tensor, allowed: Tensor) -> Tensor:
    """Q-values, or quantiles (batch, quantiles, actions), of which a TD target can pick only allowed ones."""
    return masked(values, allowed if values.ndim == 2 else allowed.unsqueeze(1))


def behaviour(
    steering: Steering, logits: Tensor, masks: Tensor, probability: Tensor
) -> tuple[Tensor, Tensor]:
    """log π, the shielded policy, and log ((1−p)·π + p·steered), which actions are really drawn from.

    `masks` is (batch, 2, actions): allowed, then advised. `probability` is p, of shape (batch,); it is
    taken as 0 in rows where nothing is advised.
    """
    allowed, advised = masks[:, 0], masks[:, 1].sign()
    log_policy = (restricted if steering.mask_shield else overridden)(logits, allowed)
    steered = (restricted if steering.mask_advice else overridden)(log_policy, advised)
    p = probability.unsqueeze(-1) * advised.amax(-1, keepdim=True)
    log_p, log_not_p = p.log().clamp(min=IMPOSSIBLE), (-p).log1p().clamp(min=IMPOSSIBLE)
    return log_policy, _log_add(log_not_p + log_policy, log_p + steered)


def _log_add(first: Tensor, second: Tensor) -> Tensor:
    # torch.logaddexp's gradient overflows where one side is log 0.
    larger = torch.maximum(first, second).detach()
    return larger + ((first - larger).exp() + (second - larger).exp()).log()
