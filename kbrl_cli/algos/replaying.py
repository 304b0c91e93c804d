"""What the learners that replay share."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.save_util import load_from_pkl
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.vec_env import VecNormalize

from kbrl_cli.algos.acting import forward_of
from kbrl_cli.algos.advice_head import AdviceHead
from kbrl_cli.algos.advised import Advised
from kbrl_cli.algos.optimiser import NO_LIMIT, flatten
from kbrl_cli.algos.replay import ChoiceReplay, Replay
from kbrl_cli.algos.scaling import InputMoments
from kbrl_cli.algos.updates.descent import Objective, Rate
from kbrl_cli.algos.vec_env import LearnerEnv
from kbrl_cli.errors import UserError
from kbrl_cli.injection.guide import Guide
from kbrl_cli.injection.losses import loss_of
from kbrl_cli.injection.steering import Steering
from kbrl_cli.injection.task import Task

FEWEST_TAUGHT = 32  # transitions that are enough for the auxiliary loss during warm-up
RESCALE_EVERY = 50  # updates


class Replaying(Advised, OffPolicyAlgorithm):
    """Warm-up, replay, a target network and SB3's schedule of updates."""

    STATE = (*Advised.STATE, "replay", "target_weights", "intake")
    network_name: ClassVar[str] = "q_net"
    max_grad_norm: Any
    target_update_interval: int
    target_weights: torch.Tensor
    picks: np.ndarray
    cut_returns = False
    updates_from = 0
    """No update is made before this step, so that a run which lost its replay can fill it again."""

    def _setup_model(self) -> None:
        space, actions = self._plan_inputs().space, self.action_space
        assert isinstance(actions, gym.spaces.Discrete)
        self.replay = (ChoiceReplay if self.n_choices > 1 else Replay)(
            self.buffer_size,
            space.shape,
            np.dtype(space.dtype),
            int(actions.n),
            stacked=self._has_frame_stacks,
            n_envs=self.n_envs,
            n_steps=self.n_steps,
            gamma=self.gamma,
            choices=self.n_choices,
        )
        self.replay_buffer = self.replay  # type: ignore[assignment]  # so SB3 makes none of its own
        super()._setup_model()

    @property
    def _has_frame_stacks(self) -> bool:
        return isinstance(self.env, LearnerEnv) and self.env.frame_stack

    @property
    def replay_normaliser(self) -> VecNormalize | None:
        return self._vec_normalize_env

    def load_replay_buffer(self, path: Any, truncate_last_traj: bool = True) -> None:
        """Take up what `save_replay_buffer` wrote. As in SB3, that is a pickle: load only your own."""
        loaded = load_from_pkl(path, self.verbose)
        if not isinstance(loaded, Replay) or loaded.layout != self.replay.layout:
            raise ValueError(
                "this replay buffer was not saved by a kbrl learner with the same observations, actions, "
                "n_envs, n_steps and gamma"
            )
        self.replay = self.replay_buffer = self._built_with["replay_buffer"] = loaded  # type: ignore[assignment]
        self.tasks = []

    def _start_with(self, guide: Guide, tasks: Sequence[Task]) -> None:
        replay = self.replay
        if replay.stacks is not None and not self._has_frame_stacks:
            raise ValueError("this model's replay buffer holds stacks of frames: load it with the new `env`")
        if len(replay) and guide.steering.shielded and not replay.shielded:
            raise UserError(
                "the replay buffer holds steps taken without KnowledgeMaskCallback, whose targets cannot be "
                "shielded: call model.replay_buffer.reset() first"
            )
        replay.shielded = guide.steering.shielded
        super()._start_with(guide, tasks)

    def _setup_update(self) -> None:
        assert isinstance(self.train_freq, TrainFreq)
        if self.train_freq.unit != TrainFrequencyUnit.STEP:
            raise ValueError("kbrl's learners take train_freq in steps")
        self._train_every: int = self.train_freq.frequency * self.n_envs
        self._copy_every: int = max(self.target_update_interval // self.n_envs, 1) * self.n_envs
        self._updates: int = self.gradient_steps if self.gradient_steps >= 0 else self._train_every
        network = self.policy.get_submodule(self.network_name)
        self._setup_optimiser(network, self._layers(network), self.replay.masks.shape[-1])
        self.target_weights = flatten(self.policy.get_submodule(f"{self.network_name}_target"))
        self.picks = np.zeros(self.batch_size, np.int64)
        self._setup_scores(network)

    def _layers(self, network: Any) -> list[torch.nn.Module]:
        """Those that lead to the preferences."""
        return [network.features_extractor, network.q_net]

    def _setup_scores(self, network: Any) -> None:
        self.scores = forward_of(network, self._layers(network))

    @abstractmethod
    def _objective(self, *common: Any) -> Objective:
        """The loss, from the fields of `ReplayLoss`."""

    def _bind(self) -> None:
        guide, normalised = self.guide, self.replay_normaliser is not None
        tables = [self.replay.bonuses, *self.replay.tables]
        network = self.policy.get_submodule(self.network_name)
        objective = self._objective(
            network,
            self._is_one_hot,
            Steering(False, guide.steering.mask_shield),  # all that the loss reads, so that methods share it
            loss_of(guide.method),
            self._head_layer,
            guide.method.shapes,
            normalised,
            bool(self.visits),
        )
        self._statistics = np.ones((4, *self.replay.states.shape[1:]), np.float32)
        arrays = [*[self._statistics] * normalised, self.picks, *tables]
        inputs = [self.target_weights, *map(torch.from_numpy, arrays)]
        self.optimiser.bind(objective, inputs, len(tables), self.compile)

    def _begin(self, env_index: int, task: Task) -> None:
        self.replay.begin(env_index, task.obs, self.guide.masks(task))

    def _store(
        self, env_index: int, task: Task, action: int, p: float, reward: float, final: bool, done: bool
    ) -> None:
        if self.cut_returns and self._exploring[env_index]:
            self.replay.cut(env_index)
        self.replay.add(env_index, action, reward, task.obs, self.guide.masks(task), final)

    def _current_scores(self) -> np.ndarray:
        tasks, normaliser = self.tasks, self._vec_normalize_env
        obs = tasks[0].obs[None] if len(tasks) == 1 else np.array([task.obs for task in tasks])
        if normaliser and normaliser.norm_obs:
            obs = np.reshape(normaliser.normalize_obs(np.array([task.raw for task in tasks])), obs.shape)  # type: ignore[arg-type]
        if self.advice_head:
            own, bonus = self._advised_scores(self.advice_head, obs)
            return own + bonus
        return self.scores(obs)

    def _take_statistics(self, normaliser: VecNormalize, reward_factor: float) -> float:
        """Let the update normalise old experience as `normaliser` now would; give the rewards' factor."""
        mean, factor, obs_limit, return_limit = self._statistics
        mean[:], factor[:], obs_limit[:], return_limit[:] = 0, 1, NO_LIMIT, NO_LIMIT
        if normaliser.norm_obs:
            seen: Any = normaliser.obs_rms
            mean.flat, factor.flat = seen.mean, (seen.var + normaliser.epsilon) ** -0.5
            obs_limit[:] = normaliser.clip_obs
        if not normaliser.norm_reward:
            return reward_factor
        return_limit[:] = normaliser.clip_reward * self.n_steps * reward_factor
        return reward_factor / math.sqrt(normaliser.ret_rms.var + normaliser.epsilon)

    @property
    def intake(self) -> list[Any] | None:
        """What `_take_in_states` has left in the replay, where a checkpoint needs it."""
        replay = self.replay
        if not (self.visits or isinstance(self.input_range, InputMoments)):
            return None
        return [replay.read, replay.cells[: replay.read], replay.bonuses[: replay.written]]

    @intake.setter
    def intake(self, saved: list[Any] | None) -> None:
        if saved and self.replay.written:
            self.replay.read, cells, bonuses = saved
            self.replay.cells[: len(cells)], self.replay.bonuses[: len(bonuses)] = cells, bonuses

    def _take_in_states(self) -> None:
        """Show the states that are new in the replay to whatever keeps statistics of them."""
        replay, inputs, visits = self.replay, self.input_range, self.visits
        scaling, counting = inputs and not inputs.settled, visits and self._novelty_weight()
        if not ((scaling or counting) and len(rows := replay.unread())):
            return
        if scaling:
            self._rescale_inputs(replay.states[rows])
        if visits and counting:
            replay.cells[rows] = visits.visit(replay.states[rows])
            replay.bonuses[: replay.written] = visits.bonuses(replay.cells[: replay.written])

    def _after_round(self) -> None:
        step, optimiser = self.num_timesteps, self.optimiser
        if step < self.updates_from:
            return
        if step % self._copy_every == 0:
            self._unfold()
            self.target_weights.lerp_(self._own_weights, self.tau)
            self._fold()
        if step % self._train_every:
            return
        teaching, warm = self._set_teaching(), step > self.learning_starts
        if len(self.replay) < (1 if warm else FEWEST_TAUGHT) or not (warm or teaching):
            return
        if optimiser.steps % RESCALE_EVERY == 0:
            self._take_in_states()
        rates = optimiser.rates
        rates[Rate.REINFORCE], rates[Rate.MAX_GRAD_NORM] = warm, self.max_grad_norm or NO_LIMIT
        factor = self._reward_factor()
        if self._vec_normalize_env:
            factor = self._take_statistics(self._vec_normalize_env, factor)
        rates[Rate.REWARD_SCALE], rates[Rate.NOVELTY] = factor, self.novelty and self._novelty_weight()
        size = self.largest_reward or 1
        if self.return_moments:  # many small rewards add up to values that differ by far more than one
            size = max(size, self.return_moments.unit(size))
        rates[Rate.TEACH_MARGIN] = self.guide.settings.value_margin * size * factor
        if self.guide.method.shapes:
            rates[Rate.SHAPE] = self._shape_penalty()
        self._unfold()
        for _ in range(self._updates):
            self.replay.pick(self.generator, self.picks)
            optimiser.step(self._learning_rate())
        if self.advice_head and self.epsilon_greedy:
            self._note_error(self.advice_head)
        self._fold()

    def _note_error(self, head: AdviceHead) -> None:
        """Values that differ by less than the TD error say little, so that is what one logit is worth."""
        rate = min(
            1.0, (self.guide.settings.advice_recency + 1) * self._updates / max(1, self.optimiser.steps)
        )
        error = max(self.optimiser.statistics()["train/td_error"], np.finfo(np.float32).eps.item())
        head.unit += rate * (error - head.unit)

    def _excluded_save_params(self) -> list[str]:
        return [
            *super()._excluded_save_params(),
            "replay",
            "target_weights",
            "picks",
            "updates_from",
            "_statistics",
            "replay_buffer_class",
        ]
