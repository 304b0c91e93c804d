"""The losses of the learners that replay: DQN, QR-DQN and discrete SAC."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from kbrl_cli.algos.updates.descent import Rate, call, call_with_head, chosen
from kbrl_cli.injection.behaviour import masked_values, restricted, target_mask
from kbrl_cli.injection.losses import AuxiliaryLoss, Prediction
from kbrl_cli.injection.steering import Steering


class Batch(NamedTuple):
    obs: Tensor
    masks: Tensor  # (batch, 2, actions): allowed and advised
    actions: Tensor
    returns: Tensor  # the discounted sum of up to n rewards
    discounts: Tensor  # γ^n, or 0 where nothing follows
    next_obs: Tensor
    next_allowed: Tensor


def gather(
    picks: Tensor,
    links: Tensor,
    payoffs: Tensor,
    states: Tensor,
    masks: Tensor,
    stacks: Tensor | None = None,
) -> Batch:
    """The transitions at `picks`, from the tables that `Replay` describes."""
    rows, next_rows, actions = links[picks].unbind(1)
    returns, discounts = payoffs[picks].unbind(1)
    obs, next_obs = (states[r if stacks is None else stacks[r]] for r in (rows, next_rows))
    return Batch(obs, masks[rows], actions, returns, discounts, next_obs, masks[next_rows][:, 0])


@dataclass(frozen=True)
class ReplayLoss:
    """The inputs are the target network's weights, a `VecNormalize`'s statistics if `normalised`, the picks,
    each state's novelty, and the replay's tables.

    The statistics' rows are the mean, the factor, and the limits of inputs and of returns. `head` names the
    layer that has an advice head, and `shapes` says that leaving the advice has a penalty.
    """

    network: nn.Module
    one_hot: bool
    steering: Steering
    auxiliary: AuxiliaryLoss | None
    head: str | None
    shapes: bool
    normalised: bool
    novelty: bool

    def draw(self, *inputs: Tensor) -> list[Tensor]:
        whole, (picks, bonuses, links, *tables) = inputs[: 1 + self.normalised], inputs[1 + self.normalised :]
        return [*whole, bonuses[links[picks][:, 1]], *gather(picks, links, *tables)]

    def _batch(self, rates: Tensor, drawn: tuple[Tensor, ...]) -> Batch:
        bonuses, *parts = drawn[1 + self.normalised :]
        batch = Batch(*map(_channels_last, parts))
        returns = batch.returns * rates[Rate.REWARD_SCALE]
        if self.normalised:
            mean, factor, limit, return_limit = drawn[1]
            obs, next_obs = (((o - mean) * factor).clamp(-limit, limit) for o in (batch.obs, batch.next_obs))
            batch = batch._replace(obs=obs, next_obs=next_obs)
            returns = returns.clamp(-return_limit.amax(), return_limit.amax())
        if self.novelty:
            returns = returns + rates[Rate.NOVELTY] * bonuses
        if self.shapes:
            advised = batch.masks[:, 1]
            returns = returns - rates[Rate.SHAPE] * (advised.amax(-1) - chosen(advised, batch.actions))
        return batch._replace(returns=returns, next_allowed=target_mask(self.steering, batch.next_allowed))

    def _predict(self, weights: Tensor, rates: Tensor, batch: Batch) -> tuple[Tensor, Tensor | None]:
        actions = batch.masks.shape[-1]
        return call_with_head(self.network, weights, batch.obs, self.head, actions, rates[Rate.TEACH])

    def _with_auxiliary(
        self, loss: Tensor, errors: Tensor, values: Tensor, head: Tensor | None, batch: Batch, rates: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Add the method's loss to a TD loss. Values count as logits in units of a margin that follows the
        rewards' scale, and the auxiliary loss pulls at least as hard as the TD errors do.

        The margin must not follow those errors too: it adds to them, and the values would run away.
        """
        if self.auxiliary is None:
            return loss, loss.detach().reshape(1)
        margin, error = rates[Rate.TEACH_MARGIN], errors.detach().square().mean().sqrt()
        slope = loss.detach() / (error + 1e-8)
        allowed, advised = batch.masks.unbind(1)
        prediction = Prediction(
            values / margin,
            allowed,
            advised,
            rates[Rate.TEACH],
            torch.mean,
            True,
            head,
            rates[Rate.ADVICE_BONUS],
        )
        scale = (slope + margin.clamp(max=1)) * margin
        total = rates[Rate.REINFORCE] * loss + scale * self.auxiliary(prediction)
        return total, torch.stack([loss.detach(), errors.detach().abs().mean()])

    @property
    def statistics(self) -> tuple[str, ...]:
        return ("train/loss",) if self.auxiliary is None else ("train/loss", "train/td_error")


@dataclass(frozen=True)
class QLoss(ReplayLoss):
    """DQN (Mnih et al. 2015) and, if `double`, Double DQN (van Hasselt et al. 2016)."""

    double: bool
    squared: bool

    def __call__(self, weights: Tensor, rates: Tensor, *drawn: Tensor) -> tuple[Tensor, Tensor]:
        target_weights, batch = drawn[0], self._batch(rates, drawn)
        next_values = call(self.network, target_weights, batch.next_obs)
        ranking = call(self.network, weights.detach(), batch.next_obs) if self.double else next_values
        ranking = masked_values(ranking, batch.next_allowed)
        next_value = chosen(next_values, ranking.argmax(-1)) if self.double else ranking.amax(-1)

        values, head = self._predict(weights, rates, batch)
        targets = batch.returns + batch.discounts * next_value
        errors = chosen(values, batch.actions) - targets
        loss = (errors.square() if self.squared else _huber(errors)).mean()
        return self._with_auxiliary(loss, errors, values, head, batch, rates)


@dataclass(frozen=True)
class QuantileLoss(ReplayLoss):
    """QR-DQN (Dabney et al. 2018). The network gives (batch, quantiles, actions)."""

    def __call__(self, weights: Tensor, rates: Tensor, *drawn: Tensor) -> tuple[Tensor, Tensor]:
        target_weights, batch = drawn[0], self._batch(rates, drawn)
        next_quantiles = call(self.network, target_weights, batch.next_obs)
        ranking = masked_values(next_quantiles.mean(1), batch.next_allowed)
        following = chosen(next_quantiles, ranking.argmax(-1))

        quantiles, head = self._predict(weights, rates, batch)
        targets = batch.returns.unsqueeze(1) + batch.discounts.unsqueeze(1) * following
        current = chosen(quantiles, batch.actions)
        count = current.shape[1]
        levels = (torch.arange(count, device=current.device) + 0.5).unsqueeze(1) / count
        pairs = targets.unsqueeze(1) - current.unsqueeze(2)
        loss = (torch.where(pairs < 0, 1 - levels, levels) * _huber(pairs)).sum(1).mean()
        errors = (targets - current).mean(1)
        return self._with_auxiliary(loss, errors, quantiles.mean(1), head, batch, rates)


@dataclass(frozen=True)
class SoftLoss(ReplayLoss):
    """Discrete SAC (Christodoulou 2019): critics, actor and temperature in one sum, as no term
    has a gradient for another's weights. The network gives (logits, Q₁, Q₂, log α)."""

    @property
    def statistics(self) -> tuple[str, ...]:
        return "train/critic_loss", "train/actor_loss", "train/ent_coef"

    def __call__(self, weights: Tensor, rates: Tensor, *drawn: Tensor) -> tuple[Tensor, Tensor]:
        target_weights, batch = drawn[0], self._batch(rates, drawn)
        allowed, next_allowed = target_mask(self.steering, batch.masks[:, 0]), batch.next_allowed
        (logits, first, second, log_alpha), head = self._predict(weights, rates, batch)
        alpha = log_alpha.detach().exp()

        next_log_policy = restricted(call(self.network, weights.detach(), batch.next_obs)[0], next_allowed)
        _, next_first, next_second, _ = call(self.network, target_weights, batch.next_obs)
        soft_values = torch.minimum(next_first, next_second) - alpha * next_log_policy
        targets = batch.returns + batch.discounts * (next_log_policy.exp() * soft_values).sum(-1)
        errors = chosen(first, batch.actions) - targets
        critic_loss = (_huber(errors) + _huber(chosen(second, batch.actions) - targets)).mean()

        log_policy = restricted(logits, allowed)
        policy = log_policy.exp()
        actor_loss = (policy * (alpha * log_policy - torch.minimum(first, second).detach())).sum(-1).mean()
        # The target is a share of what each state permits; above that, α would grow for ever.
        surplus = -(policy * log_policy).sum(-1).detach() - rates[Rate.ENTROPY] * allowed.sum(-1).log()
        loss = critic_loss + actor_loss + (log_alpha * surplus).mean()
        statistics = torch.stack([critic_loss, actor_loss, alpha.sum()]).detach()
        if self.auxiliary is None:
            return loss, statistics

        pull = errors.detach().abs().mean() + alpha.sum() + rates[Rate.TEACH_MARGIN]
        auxiliary = self.auxiliary(
            Prediction(
                logits,
                batch.masks[:, 0],
                batch.masks[:, 1],
                rates[Rate.TEACH],
                head=head,
                bonus=rates[Rate.ADVICE_BONUS],
            )
        )
        return rates[Rate.REINFORCE] * loss + pull * auxiliary, statistics


def _channels_last(part: Tensor) -> Tensor:
    return part.contiguous(memory_format=torch.channels_last) if part.dim() == 4 else part


def _huber(errors: Tensor) -> Tensor:
    return functional.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none")
