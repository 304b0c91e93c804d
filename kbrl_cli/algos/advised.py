"""What a method adds to a learner of either family."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from pydantic import ValidationError
from torch import nn

from kbrl_cli.algos.advice_head import AdviceHead, last_layer
from kbrl_cli.algos.hyperparams import invalid_setting
from kbrl_cli.algos.interface import Algorithm
from kbrl_cli.algos.optimiser import Optimiser, flatten
from kbrl_cli.algos.updates.descent import Rate
from kbrl_cli.injection.guide import Guide
from kbrl_cli.injection.levels import WEAK
from kbrl_cli.injection.method_settings import MethodSettings
from kbrl_cli.injection.task import Task

# Logits times this give the greedy action all the probability.
SHARPENING = 1e4


class Advised(Algorithm):
    """Holds the methods' settings and, while a method weighs advice, the advice head."""

    STATE = (*Algorithm.STATE, "advice_head")
    on_policy: ClassVar[bool] = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given = {name: kwargs.pop(name) for name in MethodSettings.model_fields if name in kwargs}
        try:
            vars(self).update(MethodSettings(**given))  # as attributes, which SB3 saves and `load` can set
        except ValidationError as error:
            raise invalid_setting(error) from None
        super().__init__(*args, **kwargs)

    def _setup_optimiser(self, network: nn.Module, layers: Sequence[nn.Module], actions: int) -> None:
        """Train `network`, whose `layers` lead to the preferences. Room for a head follows its weights."""
        self._tower = network, layers, actions
        room = (last_layer(layers).in_features + 1) * actions
        self._all_weights = flatten(network, room)
        self._own_weights = self._all_weights[:-room]
        self.optimiser = Optimiser(self._own_weights, self.policy.optimizer)
        self.advice_head: AdviceHead | None = None

    def _start_with(self, guide: Guide, tasks: Sequence[Task]) -> None:
        """What an earlier head has added to the network stays, as the network's own."""
        super()._start_with(guide, tasks)
        settings = MethodSettings(**{name: getattr(self, name) for name in MethodSettings.model_fields})
        guide.start(settings, self.on_policy)
        network, layers, actions = self._tower
        head_weights = self._all_weights[len(self._own_weights) :].zero_()
        self.advice_head = None
        if guide.levels:
            self.advice_head = AdviceHead(network, layers, head_weights, actions, settings.advice_bonus)
        self.optimiser.resize(self._all_weights if guide.levels else self._own_weights)
        self.optimiser.rates[Rate.ADVICE_BONUS] = settings.advice_bonus

    @property
    def _head_layer(self) -> str | None:
        return self.advice_head.layer if self.advice_head else None

    def _advised_scores(self, head: AdviceHead, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The network's own preferences, which judge the rules, and what each episode's level adds."""
        guide, step = self.guide, self.num_timesteps
        own, advice = head(obs)
        levels, trust, prior = guide.levels, guide.trust, guide.schedule.fade(step)
        assert levels and trust
        # A policy's own logits are only what it has learnt to add to the advice with which it trains.
        learnt = own + guide.head_weights[WEAK] * advice if self.on_policy else own / head.unit
        for task, scores in zip(self.tasks, learnt.tolist(), strict=True):
            if task.decision.advised_indices:
                trust.observe(task.decision, scores, step, prior)
        weights = [head.unit * guide.head_weights[level] for level in levels.playing]
        added = advice * (np.array(weights, np.float32)[:, None] if len(weights) > 1 else weights[0])
        for index in () if self.epsilon_greedy else levels.trials:
            added[index] += SHARPENING * (own[index] + added[index])
        return own, added

    def _unfold(self) -> None:
        """Take the advice head out of the network, as every update needs."""
        if self.advice_head:
            self.advice_head.set_scale(0.0)

    def _fold(self) -> None:
        if head := self.advice_head:
            head.set_scale(head.unit * self.guide.teach_weight(self.num_timesteps))

    def _set_teaching(self) -> bool:
        """Tell the update how strongly to teach the advice now; say whether at all."""
        weight = self.guide.loss_weight(self.num_timesteps)
        self.optimiser.rates[Rate.TEACH] = weight
        return weight > 0

    def _shape_penalty(self) -> float:
        return self.guide.settings.shape_penalty * self.guide.schedule.fade(self.num_timesteps)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "advice_head", "_tower", "_all_weights", "_own_weights"]
