"""What all our learners share: one loop that plays, steers, stores and updates."""

import time
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import safe_mean
from stable_baselines3.common.vec_env import VecNormalize

from kbrl_cli.algos.acting import Forward
from kbrl_cli.algos.convolution import for_images
from kbrl_cli.algos.networks import ScaledInputs
from kbrl_cli.algos.novelty import Novelty
from kbrl_cli.algos.optimiser import Optimiser
from kbrl_cli.algos.scaling import InputMoments, InputRange, ReturnMoments
from kbrl_cli.algos.updates.one_hot import FEWEST_INPUTS
from kbrl_cli.algos.vec_stepper import VecStepper
from kbrl_cli.envs.images import ImageWithNumbers
from kbrl_cli.injection.guide import Guide
from kbrl_cli.injection.shaping import shaping
from kbrl_cli.injection.task import EpisodeResult, Task
from kbrl_cli.seeding import Stream, derive


class Learner(BaseAlgorithm):
    """Goes before an SB3 algorithm among a class's bases, and replaces its rollout and update.

    Environments take turns, one step each, so a run stops at exactly the step that was asked for.
    """

    STATE: ClassVar[tuple[str, ...]] = (
        "num_timesteps",
        "optimiser",
        "guide",
        "input_range",
        "generator",
        "largest_reward",
        "return_moments",
        "visits",
        "ep_info_buffer",
        "_episode_num",
        "_started",
        "_preferences",
        "_exploring",
    )
    epsilon_greedy: ClassVar[bool] = False
    optimiser: Optimiser
    sees_images: bool
    shaped = False
    """Whether rewards are shaped by the rules' `progress`."""
    n_choices = 1
    """The choices that make one action: see `envs.actions.Choices`."""
    gamma: float
    scores: Forward
    """For a batch of observations, one number an action; the greedy choice is the largest."""

    def __init__(
        self,
        *args: Any,
        compile: bool = True,
        scale_inputs: bool | str = False,
        novelty: float = 0.0,
        novelty_fraction: float = 0.5,
        clip_rewards: bool = False,
        normalize_rewards: bool | str = False,
        reward_scale: float = 1.0,
        **kwargs: Any,
    ) -> None:
        self.compile, self.scale_inputs = compile, scale_inputs
        self.novelty, self.novelty_fraction = novelty, novelty_fraction
        self.clip_rewards, self.normalize_rewards = clip_rewards, normalize_rewards
        self.reward_scale, self.largest_reward = reward_scale, 0.0
        self.on_episode: Callable[[EpisodeResult], None] = self.note_episode
        super().__init__(*args, **kwargs)

    def _setup_model(self) -> None:
        space = self.observation_space
        assert isinstance(space, gym.spaces.Box)
        if self.sees_images and (isinstance(space, ImageWithNumbers) or space.dtype != np.uint8):
            self.policy_kwargs = for_images(space, self.policy_kwargs)
        elif self.scale_inputs and not self.sees_images:
            self.policy_kwargs = {"features_extractor_class": ScaledInputs} | self.policy_kwargs
        super()._setup_model()  # type: ignore[safe-super]
        seed = np.random.randint(2**31) if self.seed is None else self.seed
        self._root_seed, self.steering_seed = derive(seed, Stream.WEIGHTS), derive(seed, Stream.STEERING)
        self.generator = np.random.default_rng(derive(self._root_seed, Stream.LEARNER))
        self.guide = Guide(n_envs=self.n_envs)
        self.tasks: Sequence[Task] = []
        self.stepper: VecStepper | None = None
        self._built_schedule = self.lr_schedule
        self._scalers = [module for module in self.policy.modules() if isinstance(module, ScaledInputs)]
        measure = InputMoments if self.scale_inputs == "standard" else InputRange
        numbers = space.numbers if isinstance(space, ImageWithNumbers) else space
        self.input_range = measure(numbers) if self._scalers else None
        if self.input_range and self.num_timesteps:  # A loaded network keeps the scale that it learnt with.
            self.input_range.settled = True
        self.return_moments = (
            ReturnMoments(self.n_envs, self.gamma) if self.normalize_rewards == "return" else None
        )
        self.visits = Novelty(space) if self.novelty and not self.sees_images else None
        self.ep_info_buffer = deque(maxlen=self._stats_window_size)
        self._started = 0
        self._preferences: list[list[float]] = []
        self._exploring = [False] * self.n_envs
        self._planned: deque[tuple[int, float]] = deque()
        self._setup_update()

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(None if seed is None else derive(seed, Stream.WEIGHTS))

    @property
    def replay_normaliser(self) -> VecNormalize | None:
        """The `VecNormalize` whose latest statistics apply to old experience, which is stored raw."""
        return None

    @property
    def _is_one_hot(self) -> bool:
        """Behind a `stepper`, wrappers may have changed what was encoded."""
        if self.stepper or not self.tasks:
            return False
        encoder = self.tasks[0].encoder
        return encoder.is_one_hot and encoder.space.shape[0] >= FEWEST_INPUTS

    def _start_with(self, guide: Guide, tasks: Sequence[Task]) -> None:
        """Play in `tasks` under `guide`."""
        self.guide, self.tasks = guide, tasks

    @abstractmethod
    def _setup_update(self) -> None:
        """Make `optimiser`, `scores` and the store of experience."""

    @abstractmethod
    def _bind(self) -> None:
        """Give the optimiser its objective, which compiles it."""

    @abstractmethod
    def _prefer(self) -> None:
        """Set `_preferences`, and `_exploring`, for the next step of every environment."""

    @abstractmethod
    def _begin(self, env_index: int, task: Task) -> None:
        """An episode has started."""

    @abstractmethod
    def _store(
        self, env_index: int, task: Task, action: int, p: float, reward: float, final: bool, done: bool
    ) -> None:
        """Keep the step that `task` has just made. Nothing is bootstrapped across a `final` one."""

    @abstractmethod
    def _after_round(self) -> None:
        """Every environment has made a step: update, if it is time."""

    def prepare(self, total_timesteps: int) -> None:
        """Get ready to `advance`, with schedules that span `total_timesteps`."""
        self._total_timesteps = total_timesteps
        self._bind()

    def start_clock(self) -> None:
        """Begin the span over which `dump_logs` measures speed."""
        self.start_time, self._num_timesteps_at_start = time.time_ns(), self.num_timesteps

    def start_episodes(self) -> None:
        """Begin a round, with a new episode in every environment."""
        self.num_timesteps += -self.num_timesteps % self.n_envs
        self._planned.clear()
        if self.stepper:
            self.stepper.reset()
        for env_index in range(self.n_envs):
            self.start_episode(env_index)

    def start_episode(self, env_index: int) -> None:
        task = self.tasks[env_index]
        task.reset(derive(self._root_seed, Stream.TRAINING_EPISODES, self._started))
        self._started += 1
        self.guide.begin_episode(env_index)
        self._begin(env_index, task)

    def advance(
        self,
        until: int,
        last_episode: int | None = None,
        on_step: Callable[[Task, int, float, bool], None] | None = None,
    ) -> None:
        """Train up to step `until`, or until episode number `last_episode` has ended.

        `on_step` is given each step's task, action and reward, and whether its episode ended.
        """
        guide, tasks, n_envs, stepper = self.guide, self.tasks, self.n_envs, self.stepper
        return_moments, shaped, in_turn = self.return_moments, self.shaped, self.n_choices > 1
        planned, in_parallel = self._planned, last_episode is None and tasks[-1].is_parallel
        while self.num_timesteps < until and self._episode_num != last_episode:
            env_index = self.num_timesteps % n_envs
            task = tasks[env_index]
            if env_index == 0:
                if in_turn:
                    self._choose_all_but_last()
                self._prefer()
                if stepper:
                    stepper.step(self._plan(range(n_envs)))
            if in_parallel and not planned:
                indices = range(env_index, n_envs)[: until - self.num_timesteps]
                for index, action in zip(indices, self._plan(indices), strict=True):
                    tasks[index].begin_step(action)
            action, p = planned.popleft() if planned else self._choose(env_index, self.num_timesteps)
            progress = task.progress
            reward, terminated, truncated = task.step(action)
            self.num_timesteps += 1

            done = terminated or truncated
            final = terminated or (task.is_atari and "cut" in task.info)
            learnt = max(-1.0, min(1.0, reward)) if self.clip_rewards else reward
            if shaped:
                learnt += shaping(progress, task.progress, self.gamma, final)
            if abs(learnt) > self.largest_reward:
                self.largest_reward = abs(learnt)
            if return_moments:
                return_moments.add(env_index, learnt, done)
            self._store(env_index, task, action, p, learnt, final, done)
            if on_step is not None:
                on_step(task, action, reward, done)
            if done:
                self._episode_num += 1
                guide.end_episode(env_index, task.total_reward, task.steps)
                self.on_episode(task.episode())
                self.start_episode(env_index)
            if env_index == n_envs - 1:
                self._after_round()

    def _choose_all_but_last(self) -> None:
        """Make the choices that do not yet step the environments. They earn nothing, and take no time."""
        for _ in range(self.n_choices - 1):
            self._prefer()
            for env_index, task in enumerate(self.tasks):
                action, p = self._choose(env_index, self.num_timesteps + env_index)
                task.step(action)
                self._store(env_index, task, action, p, 0.0, False, False)

    def _plan(self, indices: range) -> list[int]:
        """Choose these environments' actions ahead of their turns, so that they can step at once."""
        self._planned += (self._choose(index, step) for step, index in enumerate(indices, self.num_timesteps))
        return [action for action, _ in self._planned]

    def _choose(self, index: int, step: int) -> tuple[int, float]:
        """An environment's next action, and the chance that advice applied to it."""
        p = self.guide.probability(step, index)
        return self.guide.choose(self.tasks[index], self._preferences[index], p, self._exploring[index]), p

    def dump_logs(self, iteration: int = 0) -> None:
        """Write the latest figures to the logger, under SB3's tags."""
        for tag, value in self._figures().items():
            self.logger.record(tag, value)
        self.logger.dump(self.num_timesteps)

    def _figures(self) -> dict[str, float]:
        seconds = max((time.time_ns() - self.start_time) / 1e9, 1e-9)
        figures: dict[str, float] = {
            "time/fps": int((self.num_timesteps - self._num_timesteps_at_start) / seconds),
            "time/episodes": self._episode_num,
            "time/total_timesteps": self.num_timesteps,
            "train/learning_rate": self._learning_rate(),
            "train/n_updates": self.optimiser.steps,
        }
        if self.optimiser.steps:
            figures |= self.optimiser.statistics()
        if self.ep_info_buffer:
            figures["rollout/ep_rew_mean"] = safe_mean([info["r"] for info in self.ep_info_buffer])
            figures["rollout/ep_len_mean"] = safe_mean([info["l"] for info in self.ep_info_buffer])
        return figures

    def note_episode(self, episode: EpisodeResult) -> None:
        assert self.ep_info_buffer is not None
        self.ep_info_buffer.append({"r": episode.total_reward, "l": episode.length})

    def _learning_rate(self) -> float:
        if self.lr_schedule is self._built_schedule and isinstance(self.learning_rate, float):
            return self.learning_rate
        return self.lr_schedule(self._progress_remaining())

    def _progress_remaining(self) -> float:
        return 1 - self.num_timesteps / self._total_timesteps

    def _reward_factor(self) -> float:
        if not (self.normalize_rewards and (largest := self.largest_reward)):
            return self.reward_scale
        return self.reward_scale / (self.return_moments.unit(largest) if self.return_moments else largest)

    def _novelty_weight(self) -> float:
        return self.novelty * max(
            0.0, 1 - self.num_timesteps / (self.novelty_fraction * self._total_timesteps)
        )

    def _rescale_inputs(self, observations: np.ndarray) -> None:
        assert self.input_range is not None
        if isinstance(self.observation_space, ImageWithNumbers):
            observations = self.observation_space.numbers_in(observations)
        centre, factor = self.input_range.observe(observations, self.num_timesteps)
        for scaler in self._scalers:
            scaler.centre.data.copy_(torch.from_numpy(centre))
            scaler.factor.data.copy_(torch.from_numpy(factor))

    def _excluded_save_params(self) -> list[str]:
        ours: Sequence[str] = (
            *("optimiser", "scores", "guide", "tasks", "stepper", "on_episode", "generator", "input_range"),
            *(
                "_scalers",
                "_preferences",
                "_exploring",
                "_planned",
                "_built_schedule",
                "return_moments",
                "visits",
            ),
        )
        return [*super()._excluded_save_params(), *ours]
