"""The losses that teach a network what the rules say.

`logits` is (batch, actions), and `masks` is (batch, 2, actions): allowed, then advised. A caller
multiplies a lesson by the size of its own errors, which makes it free of the reward scale.
"""

import math

import torch
from torch import Tensor

from kbrl_cli.algos.updates.descent import Rate
from kbrl_cli.injection.behaviour import masked

# Teaching stops in a state once this much of the policy follows the advice. The rest keeps
# exploring, so that wrong advice can be unlearnt.
ENOUGH = 0.9


def advice_lesson(logits: Tensor, masks: Tensor, rates: Tensor) -> Tensor:
    """−log Σ π[advised] where the rules advise, with π the shielded policy."""
    allowed, advised = masks[:, 0], masks[:, 1]
    shortfall = _shortfall(logits, advised, allowed, math.log(ENOUGH))
    return rates[Rate.TEACH] * torch.where(advised.amax(-1) > 0, shortfall, 0).mean()


def silence_lesson(logits: Tensor, masks: Tensor, rates: Tensor) -> Tensor:
    """Where the rules are silent, gives the actions that they never advise their even share of π.

    Advice pushes those down in every state that it speaks of, and a network concludes that they are
    bad everywhere. A greedy agent would not try them again.
    """
    allowed, advised = masks[:, 0], masks[:, 1]
    unnamed = allowed * (1 - advised.amax(0))
    share = unnamed.sum(-1) / allowed.sum(-1)
    shortfall = _shortfall(logits, unnamed, allowed, share.log())
    return rates[Rate.TEACH] * torch.where((advised.amax(-1) == 0) & (share > 0), shortfall, 0).mean()


def shield_lesson(logits: Tensor, masks: Tensor, rates: Tensor, are_values: bool = False) -> Tensor:
    """−log Σ π[allowed], with π the unshielded policy."""
    allowed = masks[:, 0]
    # The choice among allowed actions is left to learning from rewards, which also holds their values.
    lead = _log_odds(logits, 1 - allowed) - _log_odds(logits, allowed).detach()
    if not are_values:
        # Nothing holds logits, which would all sink for ever. So the allowed ones are raised, all alike.
        level = (logits * allowed).sum(-1) / allowed.sum(-1)
        lead = lead - (level - level.detach())
    return rates[Rate.TEACH_SHIELD] * torch.nn.functional.softplus(lead).mean()


def _shortfall(logits: Tensor, wanted: Tensor, allowed: Tensor, log_share: Tensor | float) -> Tensor:
    """How far log Σ π[wanted] is below `log_share`, with π the shielded policy."""
    return (log_share - (_log_odds(logits, wanted) - _log_odds(logits, allowed))).relu()


def _log_odds(logits: Tensor, mask: Tensor) -> Tensor:
    return masked(logits, mask).logsumexp(-1)
