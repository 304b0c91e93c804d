"""The learners that replay: the DQN family and discrete SAC."""

import math
from abc import abstractmethod
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import sb3_contrib
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit
from torch import nn

from kbrl_cli.algos.acting import forward_of
from kbrl_cli.algos.interface import Algorithm
from kbrl_cli.algos.networks import DuelingPolicy, SoftPolicy
from kbrl_cli.algos.optimiser import Optimiser, flatten
from kbrl_cli.algos.replay import Replay
from kbrl_cli.algos.updates.descent import Objective, Rate
from kbrl_cli.algos.updates.off_policy import QLoss, QuantileLoss, SoftLoss
from kbrl_cli.envs.encoding import Encoder, is_frame_stack
from kbrl_cli.injection.task import Task

FIRST_LESSON = 32  # transitions that are enough to start teaching the rules during warm-up
RESCALE_EVERY = 50  # updates
MARGIN = 0.1  # the difference in value that is taught as one logit, in largest rewards


class Replaying(Algorithm, OffPolicyAlgorithm):
    """Warm-up, replay, a target network and SB3's schedule of updates."""

    STATE = (*Algorithm.STATE, "replay", "target_weights")
    network_name: ClassVar[str] = "q_net"
    max_grad_norm: Any
    target_update_interval: int
    target_weights: torch.Tensor
    picks: np.ndarray

    def _setup_model(self) -> None:
        space, actions = Encoder(self.observation_space).space, self.action_space
        assert isinstance(actions, gym.spaces.Discrete)
        self.replay = Replay(
            self.buffer_size,
            space.shape,
            np.dtype(space.dtype),
            int(actions.n),
            stacked=self.env is not None and is_frame_stack(self.env.get_attr("task")[0].env),
            n_envs=self.n_envs,
            n_steps=self.n_steps,
            gamma=self.gamma,
        )
        self.replay_buffer = self.replay  # type: ignore[assignment]  # so SB3 makes none of its own
        super()._setup_model()

    def _setup_update(self) -> None:
        assert isinstance(self.train_freq, TrainFreq)
        if self.train_freq.unit != TrainFrequencyUnit.STEP:
            raise ValueError("kbrl's learners take train_freq in steps")
        self._train_every: int = self.train_freq.frequency * self.n_envs
        self._copy_every: int = max(self.target_update_interval // self.n_envs, 1) * self.n_envs
        self._updates: int = self.gradient_steps if self.gradient_steps >= 0 else self._train_every
        network = self.policy.get_submodule(self.network_name)
        self.optimiser = Optimiser(flatten(network), self.policy.optimizer, self.max_grad_norm)
        self.target_weights = flatten(self.policy.get_submodule(f"{self.network_name}_target"))
        self.picks = np.zeros(self.batch_size, np.int64)
        self._setup_scores(network)

    def _setup_scores(self, network: Any) -> None:
        self.scores = forward_of([network.features_extractor, network.q_net], network)

    @abstractmethod
    def _objective(self, network: nn.Module, mask_target: bool) -> Objective: ...

    def _bind(self) -> None:
        objective = self._objective(self.policy.get_submodule(self.network_name), not self.guide.replace)
        tables = self.replay.tables
        inputs = [self.target_weights, *map(torch.from_numpy, (self.picks, *tables))]
        self.optimiser.bind(objective, inputs, len(tables), self.compile)

    def _begin(self, env_index: int, task: Task) -> None:
        self.replay.begin(env_index, task.obs, self.guide.masks(task))

    def _store(
        self, env_index: int, task: Task, action: int, p: float, reward: float, final: bool, done: bool
    ) -> None:
        self.replay.add(env_index, action, reward, task.obs, self.guide.masks(task), final)

    def _random_preferences(self) -> list[float]:
        return self.generator.random(self.tasks[0].n_actions).tolist()

    def _after_round(self) -> None:
        step, optimiser = self.num_timesteps, self.optimiser
        if step % self._copy_every == 0:
            self.target_weights.lerp_(optimiser.weights, self.tau)
        if step % self._train_every:
            return
        teaching, warm = self._set_teaching(), step > self.learning_starts
        if not (warm or teaching) and self.guide.weans and optimiser.steps:
            # Advice that does no better than the random play of warm-up should leave no trace.
            self._unlearn()
            self.target_weights.copy_(optimiser.weights)
        if len(self.replay) < (1 if warm else FIRST_LESSON) or not (warm or teaching):
            return
        if self.input_range and not self.input_range.settled and optimiser.steps % RESCALE_EVERY == 0:
            self._rescale_inputs(self.replay.states[: self.replay.written])
        optimiser.rates[Rate.REINFORCE] = warm
        optimiser.rates[Rate.REWARD_SCALE] = factor = self._reward_factor()
        optimiser.rates[Rate.TEACH_MARGIN] = MARGIN * (self.largest_reward or 1) * factor
        for _ in range(self._updates):
            self.replay.pick(self.generator, self.picks)
            optimiser.step(self._learning_rate())

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "replay", "target_weights", "picks"]


class EpsilonGreedy(Replaying):
    """ε falls in a line over `exploration_steps`, or else SB3's share of the run. With
    `exploration_clock="exploring"` only the steps that explore count, as in the cloud paper."""

    STATE = (*Replaying.STATE, "explored", "exploration_rate")
    exploration_initial_eps: float
    exploration_final_eps: float
    exploration_fraction: float

    def __init__(
        self, *args: Any, exploration_steps: int | None = None, exploration_clock: str = "all", **kwargs: Any
    ) -> None:
        self.exploration_steps, self.exploration_clock = exploration_steps, exploration_clock
        self.explored = 0
        super().__init__(*args, **kwargs)

    def _prefer(self) -> None:
        span = self.exploration_steps or self.exploration_fraction * self._total_timesteps
        clock = self.num_timesteps if self.exploration_clock == "all" else self.explored
        start, end = self.exploration_initial_eps, self.exploration_final_eps
        self.exploration_rate = end if clock >= span else start + (end - start) * clock / span
        rate = self.exploration_rate if self.num_timesteps >= self.learning_starts else 1.0

        exploring = self._exploring = [self.generator.random() < rate for _ in self.tasks]
        self._preferences = (
            [[]] * self.n_envs if all(exploring) else self.scores(self._observations()).tolist()
        )
        for env_index, explores in enumerate(exploring):
            if explores:
                self._preferences[env_index] = self._random_preferences()
                self.explored += 1

    def _figures(self) -> dict[str, float]:
        return super()._figures() | {"rollout/exploration_rate": self.exploration_rate}


class DQN(EpsilonGreedy, sb3.DQN):
    """SB3's DQN, with Huber or squared error (`loss="mse"`)."""

    double: ClassVar[bool] = False

    def __init__(self, *args: Any, loss: str = "huber", **kwargs: Any) -> None:
        self.loss = loss
        super().__init__(*args, **kwargs)

    def _objective(self, network: nn.Module, mask_target: bool) -> Objective:
        return QLoss(network, mask_target, self.guide.teaches, self.double, self.loss == "mse")


class DoubleDQN(DQN):
    """The online network picks the next action, and the target network values it."""

    double = True


class DuelingDQN(DoubleDQN):
    """Double DQN with a dueling head, as Wang et al. ran it."""

    policy_aliases: ClassVar = {"MlpPolicy": DuelingPolicy, "CnnPolicy": DuelingPolicy}


class QRDQN(EpsilonGreedy, sb3_contrib.QRDQN):
    """sb3-contrib's QR-DQN."""

    network_name = "quantile_net"

    def _setup_scores(self, network: Any) -> None:
        quantiles = forward_of([network.features_extractor, network.quantile_net], network)
        count = network.n_quantiles
        self.scores = lambda obs: quantiles(obs).reshape(len(obs), count, -1).sum(1) / count

    def _objective(self, network: nn.Module, mask_target: bool) -> Objective:
        return QuantileLoss(network, mask_target, self.guide.teaches)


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
        self.optimiser.rates[Rate.ENTROPY] = self.target_entropy_share

    def _setup_scores(self, network: Any) -> None:
        super()._setup_scores(network.actor)

    def _objective(self, network: nn.Module, mask_target: bool) -> Objective:
        return SoftLoss(network, mask_target, self.guide.teaches)

    def _prefer(self) -> None:
        if self.num_timesteps < self.learning_starts:
            self._preferences = [self._random_preferences() for _ in self.tasks]
        else:
            self._preferences = self._gumbel_preferences(self.scores(self._observations()))
