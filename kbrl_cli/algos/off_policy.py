"""The learners that replay: the DQN family and discrete SAC."""

import math
from typing import Any, ClassVar

import sb3_contrib
import stable_baselines3 as sb3
from torch import nn

from kbrl_cli.algos.acting import forward_of
from kbrl_cli.algos.networks import DuelingPolicy, SoftPolicy
from kbrl_cli.algos.replaying import Replaying
from kbrl_cli.algos.updates.descent import Objective, Rate
from kbrl_cli.algos.updates.off_policy import QLoss, QuantileLoss, SoftLoss
from kbrl_cli.injection.levels import OFF
from kbrl_cli.injection.steering import epsilon_greedy, softmax_sample


class EpsilonGreedy(Replaying):
    """ε falls in a line over `exploration_steps`, or else SB3's share of the run. With
    `exploration_clock="exploring"` only the steps that explore count, as in the cloud paper."""

    STATE = (*Replaying.STATE, "explored", "exploration_rate")
    epsilon_greedy = True
    exploration_initial_eps: float
    exploration_final_eps: float
    exploration_fraction: float

    def __init__(
        self,
        *args: Any,
        exploration_steps: int | None = None,
        exploration_clock: str = "all",
        cut_returns: bool = False,
        **kwargs: Any,
    ) -> None:
        self.exploration_steps, self.exploration_clock = exploration_steps, exploration_clock
        self.cut_returns, self.explored = cut_returns, 0
        super().__init__(*args, **kwargs)

    def _prefer(self) -> None:
        clock = self.num_timesteps if self.exploration_clock == "all" else self.explored / self.n_choices
        self.exploration_rate = self._scheduled_rate(clock)
        rates = [self._chance_of_random(self.exploration_rate)] * self.n_envs
        draw = self.tasks[0].n_actions, self.generator
        if levels := self.guide.levels:
            for index, level in enumerate(levels.playing):
                if index in levels.trials:
                    rates[index] = 0.0
                elif level == OFF:  # which explores for as long as it would with no rules
                    rates[index] = self._chance_of_random(
                        self._scheduled_rate(min(clock, levels.unadvised_steps))
                    )
            scores = self._current_scores()  # at every step, since they judge the rules
            self._preferences, self._exploring = epsilon_greedy(rates, lambda: scores, *draw)
        else:
            self._preferences, self._exploring = epsilon_greedy(rates, self._current_scores, *draw)
        if True in self._exploring:
            self.explored += sum(self._exploring)

    def _scheduled_rate(self, clock: float) -> float:
        span = self.exploration_steps or self.exploration_fraction * self._total_timesteps
        start, end = self.exploration_initial_eps, self.exploration_final_eps
        return end if clock >= span else start + (end - start) * clock / span

    def _chance_of_random(self, rate: float) -> float:
        """For one choice, where `rate` is the chance that any choice of an action is random."""
        if self.num_timesteps < self.learning_starts:
            return 1.0
        return rate if self.n_choices == 1 else 1 - (1 - rate) ** (1 / self.n_choices)

    def _figures(self) -> dict[str, float]:
        return super()._figures() | {"rollout/exploration_rate": self.exploration_rate}


class DQN(EpsilonGreedy, sb3.DQN):
    """SB3's DQN, with Huber or squared error (`loss="mse"`)."""

    double: ClassVar[bool] = False

    def __init__(self, *args: Any, loss: str = "huber", **kwargs: Any) -> None:
        self.loss = loss
        super().__init__(*args, **kwargs)

    def _objective(self, *common: Any) -> Objective:
        return QLoss(*common, self.double, self.loss == "mse")  # type: ignore[call-arg]


class DoubleDQN(DQN):
    """The online network picks the next action, and the target network values it."""

    double = True


class DuelingDQN(DoubleDQN):
    """Double DQN with a dueling head, as Wang et al. ran it."""

    policy_aliases: ClassVar = {"MlpPolicy": DuelingPolicy, "CnnPolicy": DuelingPolicy}


class QRDQN(EpsilonGreedy, sb3_contrib.QRDQN):
    """sb3-contrib's QR-DQN."""

    network_name = "quantile_net"

    def _layers(self, network: Any) -> list[nn.Module]:
        return [network.features_extractor, network.quantile_net]

    def _setup_scores(self, network: Any) -> None:
        quantiles = forward_of(network, self._layers(network))
        count = network.n_quantiles
        self.scores = lambda obs: quantiles(obs).reshape(len(obs), count, -1).sum(1) / count

    def _objective(self, *common: Any) -> Objective:
        return QuantileLoss(*common)


class DiscreteSAC(Replaying, sb3.DQN):
    """Soft actor-critic for discrete actions. SB3's own SAC takes only continuous ones, so this
    builds on its DQN, which has the replay settings, the target network and the saved format."""

    policy_aliases: ClassVar = {"MlpPolicy": SoftPolicy, "CnnPolicy": SoftPolicy}

    def __init__(
        self, *args: Any, initial_ent_coef: float = 0.1, target_entropy_share: float = 0.5, **kwargs: Any
    ) -> None:
        self.initial_ent_coef, self.target_entropy_share = initial_ent_coef, target_entropy_share
        super().__init__(*args, **kwargs)

    def _setup_update(self) -> None:
        self.policy.get_parameter("q_net.log_alpha").data.fill_(math.log(self.initial_ent_coef))
        super()._setup_update()

    def _layers(self, network: Any) -> list[nn.Module]:
        return super()._layers(network.actor)

    def _setup_scores(self, network: Any) -> None:
        self.scores = forward_of(network.actor, self._layers(network))

    def _objective(self, *common: Any) -> Objective:
        return SoftLoss(*common)

    def _prefer(self) -> None:
        self.optimiser.rates[Rate.ENTROPY] = self.target_entropy_share
        if self.num_timesteps < self.learning_starts and not self.advice_head:
            self._preferences = self.generator.random((self.n_envs, self.tasks[0].n_actions)).tolist()
        else:
            self._preferences = softmax_sample(self._current_scores(), self.generator)
