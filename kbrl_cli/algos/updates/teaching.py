"""The loss that teaches a network what the rules say."""

import math

import torch
from torch import Tensor

from kbrl_cli.algos.updates.descent import Rate
from kbrl_cli.injection.behaviour import masked

# Teaching stops in a state once this much of the policy follows the advice. The rest keeps
# exploring, so that wrong advice can be unlearnt.
ENOUGH = 0.9


def teaching_loss(logits: Tensor, masks: Tensor, rates: Tensor) -> Tensor:
    """−log Σ π[advised] where the rules advise, plus −log Σ π[allowed] for the unshielded policy.

    `logits` is (batch, actions), and `masks` is (batch, 2, actions): allowed, then advised.
    The caller multiplies this by the size of its own errors, which makes it free of the reward scale.
    """
    allowed, advised = masks[:, 0], masks[:, 1]
    # The shift only guards against overflow, so it needs no gradient.
    shift = masked(logits, allowed).amax(-1, keepdim=True).detach()
    odds = (logits - shift).clamp(max=30).exp()
    allowed_odds = (odds * allowed).sum(-1)

    log_advised = masked(logits - shift, advised).logsumexp(-1) - allowed_odds.log()
    advice = torch.where(advised.amax(-1) > 0, (math.log(ENOUGH) - log_advised).relu(), 0)
    # Forbidden actions are pushed down. The allowed ones are left to learning from rewards.
    log_forbidden = masked(logits - shift, 1 - allowed).logsumexp(-1) - allowed_odds.detach().log()
    shield = torch.nn.functional.softplus(log_forbidden)
    return (rates[Rate.TEACH] * advice + rates[Rate.TEACH_SHIELD] * shield).mean()
