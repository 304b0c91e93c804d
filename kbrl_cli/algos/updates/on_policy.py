"""The loss of A2C and PPO, on the probabilities that the actions were really drawn with."""

from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar

import torch
from torch import Tensor, nn

from kbrl_cli.algos.updates.descent import Rate, call_with_head, chosen
from kbrl_cli.injection.behaviour import behaviour, restricted
from kbrl_cli.injection.losses import AuxiliaryLoss, Prediction
from kbrl_cli.injection.steering import Steering


class Column(IntEnum):
    """What a rollout keeps of each step, beside its observation and masks."""

    ACTION = 0
    ADVICE_PROBABILITY = 1
    LOG_PROBABILITY = 2
    VALUE = 3
    ADVANTAGE = 4


@dataclass(frozen=True)
class PolicyLoss:
    """A2C (Mnih et al. 2016) or, if `clipped`, PPO (Schulman et al. 2017), as SB3 has them.

    The network gives (logits, values). A pick below 0 pads a short batch, and counts for nothing. The tables
    are the rollout's and, if the layer `head` has an advice head, what that added to the logits. In a
    rehearsal, the last table has instead the network's own logits, which are held where they were.
    """

    network: nn.Module
    one_hot: bool
    clipped: bool
    normalize_advantage: bool
    steering: Steering
    auxiliary: AuxiliaryLoss | None
    head: str | None
    statistics: ClassVar = (
        "train/policy_gradient_loss",
        "train/value_loss",
        "train/entropy_loss",
        "train/approx_kl",
        "train/clip_fraction",
    )

    def log_probabilities(self, logits: Tensor, masks: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
        """log π of every action, and the log-probability that the executed one really had."""
        log_policy, acting = behaviour(self.steering, logits, masks, steps[:, Column.ADVICE_PROBABILITY])
        return log_policy, chosen(acting, steps[:, Column.ACTION])

    def draw(self, *inputs: Tensor) -> list[Tensor]:
        picks, *tables = inputs
        return [picks, *(table[picks] for table in tables)]

    def __call__(self, weights: Tensor, rates: Tensor, *drawn: Tensor) -> tuple[Tensor, Tensor]:
        picks, obs, masks, steps, *added = drawn
        real = (picks >= 0).to(weights)
        count = real.sum()

        def mean(values: Tensor) -> Tensor:
            return (values * real).sum() / count

        actions = masks.shape[-1]
        (logits, values), head = call_with_head(
            self.network, weights, obs, self.head, actions, rates[Rate.TEACH]
        )
        log_policy, log_probability = self.log_probabilities(logits, masks, steps)
        # The entropy stays that of the network's own policy, so that it does not work against the advice.
        if added:
            _, log_probability = self.log_probabilities(logits + added[0], masks, steps)
        advantages, old_values = steps[:, Column.ADVANTAGE], steps[:, Column.VALUE]
        returns = advantages + old_values
        if self.normalize_advantage:
            centred = advantages - mean(advantages)
            deviation = (mean(centred.square()) * count / (count - 1)).sqrt()
            advantages = torch.where(count > 1, centred / (deviation + 1e-8), advantages)

        if self.clipped:
            log_ratio = log_probability - steps[:, Column.LOG_PROBABILITY]
            ratio, clip, clip_value = log_ratio.exp(), rates[Rate.CLIP], rates[Rate.CLIP_VALUE]
            gain = torch.minimum(advantages * ratio, advantages * ratio.clamp(1 - clip, 1 + clip))
            values = old_values + (values - old_values).clamp(-clip_value, clip_value)
            drift = [mean(ratio - 1 - log_ratio), mean(((ratio - 1).abs() > clip).float())]
        else:
            gain = advantages * log_probability
            drift = [count * 0, count * 0]

        policy_loss, value_loss = -mean(gain), mean((returns - values).square())
        entropy_loss = mean((log_policy.exp() * log_policy).sum(-1))
        loss = policy_loss + rates[Rate.ENTROPY] * entropy_loss + rates[Rate.VALUE] * value_loss
        statistics = torch.stack([policy_loss, value_loss, entropy_loss, *drift]).detach()
        if self.auxiliary is None:
            return loss, statistics

        prediction = Prediction(
            logits, masks[:, 0], masks[:, 1], rates[Rate.TEACH], mean, False, head, rates[Rate.ADVICE_BONUS]
        )
        auxiliary = self.auxiliary(prediction)
        if added:  # as in the auxiliary phase of Cobbe et al. 2021, since the head shares the hidden layers
            moved = restricted(logits, masks[:, 0]) - restricted(added[0], masks[:, 0])
            auxiliary = auxiliary + (1 - rates[Rate.REINFORCE]) * mean((masks[:, 0] * moved).square().sum(-1))
        return rates[Rate.REINFORCE] * loss + mean(advantages.abs()) * auxiliary, statistics
