"""What a method adds to a learner of either family."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import nn

from kbrl_cli.algos.advice_head import AdviceHead, last_layer
from kbrl_cli.algos.interface import Algorithm
from kbrl_cli.algos.optimiser import Optimiser, flatten
from kbrl_cli.algos.updates.descent import Rate
from kbrl_cli.injection.guide import Guide
from kbrl_cli.injection.lab import K
from kbrl_cli.injection.task import Task


class Advised(Algorithm):
    STATE = (*Algorithm.STATE, "advice_head", "advice_unit")
    advice_unit = 1.0

    def _setup_optimiser(self, network: nn.Module, layers: Sequence[nn.Module], actions: int) -> None:
        self._tower = network, layers, actions
        room = (last_layer(layers).in_features + 1) * actions
        self._all_weights = flatten(network, room)
        self._own_weights = self._all_weights[:-room]
        self.optimiser = Optimiser(self._own_weights, self.policy.optimizer)
        self.advice_head: AdviceHead | None = None

    def _start_with(self, guide: Guide, tasks: Sequence[Task]) -> None:
        super()._start_with(guide, tasks)
        self.advice_head = None
        if guide.levels:
            network, layers, actions = self._tower
            weights = self._all_weights[len(self._own_weights) :].zero_()
            self.advice_head = AdviceHead(network, layers, weights, actions)
        self.optimiser.resize(self._all_weights if guide.levels else self._own_weights)

    def _advised_scores(self, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The network's own preferences, and the bonus that each environment's level of advice adds."""
        assert self.advice_head
        own, advice = self.advice_head(obs)
        self.guide.weigh(self.tasks, (own / self.advice_unit).tolist(), self.num_timesteps)
        levels = np.array(self.guide.episode_levels(), np.float32)[:, None]
        return own, self.advice_unit * levels * advice

    def _unfold(self) -> None:
        if self.advice_head:
            self.advice_head.set_scale(0.0)

    def _fold(self) -> None:
        if self.advice_head:
            self.advice_head.set_scale(self.advice_unit * self.guide.teach_weight(self.num_timesteps))

    def _set_teaching(self) -> bool:
        rates = self.optimiser.rates
        rates[Rate.ADVICE_BONUS] = K["bonus"]
        weight = self.guide.teach_weight(self.num_timesteps)
        rates[Rate.TEACH] = weight * K["imit"]
        rates[Rate.SHAPE] = K["shape"] * self.guide.fade(self.num_timesteps)
        return weight > 0

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "advice_head", "_tower", "_all_weights", "_own_weights"]
