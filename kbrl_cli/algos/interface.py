"""SB3's own calls on our learners: `learn` with its callbacks, `predict`, `save` and `load`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import configure_logger, is_vectorized_observation
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from kbrl_cli.algos.learner import Learner
from kbrl_cli.algos.optimiser import flushing_denormals
from kbrl_cli.algos.unsupported import fixed_settings, refuse_changes, refuse_extensions
from kbrl_cli.algos.vec_env import LearnerEnv
from kbrl_cli.algos.vec_stepper import VecStepper
from kbrl_cli.envs.actions import Choices
from kbrl_cli.envs.conversion import conversion_of, set_conversion
from kbrl_cli.envs.encoding import Encoder
from kbrl_cli.injection.component_task import ComponentTask
from kbrl_cli.injection.guide import Guide
from kbrl_cli.injection.sb3.callback import KnowledgeMaskCallback
from kbrl_cli.injection.sb3.wrapper import KnowledgeOverride, step_info
from kbrl_cli.injection.task import Task
from kbrl_cli.knowledge.components.joint import JointDecision

_ROUNDS_BETWEEN_CHECKS = 100
_ONE_BY_ONE = (
    "with actions that are not Discrete, kbrl's learners step each environment themselves: give one "
    "environment or a DummyVecEnv, with any KnowledgeOverride as the outermost wrapper"
)


class Algorithm(Learner):
    """A learner that stands in for an SB3 algorithm.

    The networks are built for encoded observations. Callers and saved files have `outer_space`.
    """

    choices: Choices | None = None
    """How an action is chosen, if it has components. `action_space` is then that of one choice."""

    def __init__(self, policy: Any, env: GymEnv | str | None, *args: Any, **kwargs: Any) -> None:
        self._any_device = kwargs.get("device", "auto") == "auto"
        own_extractor = "features_extractor_class" in (kwargs.get("policy_kwargs") or {})
        self.flat_images = not ("Cnn" in str(policy) or own_extractor)
        if policy == "MlpPolicy" and self.flat_images:
            for each in env.envs if type(env) is DummyVecEnv else [env]:
                if isinstance(each, gym.Env) and not (isinstance(each, KnowledgeOverride) and each.encodes):
                    set_conversion(each, conversion_of(each)._replace(flat_images=True))
        super().__init__(policy, env, *args, **kwargs)

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        # `predict` gives an index, which such an environment would take for an id.
        if isinstance(env.action_space, spaces.Discrete) and env.action_space.start:
            raise ValueError(f"a learner's class takes Discrete actions from 0, and not {env.action_space}")
        if type(env) is DummyVecEnv:
            return LearnerEnv(env.envs)
        if not isinstance(env, VecEnv):
            return LearnerEnv([env])
        if not isinstance(env.action_space, spaces.Discrete):
            raise ValueError(_ONE_BY_ONE)
        if isinstance(env.observation_space, spaces.Dict | spaces.Tuple):
            raise ValueError(
                f"kbrl's learners take one array from a {type(env).__name__}: put "
                "gymnasium.wrappers.FlattenObservation around each of its environments"
            )
        return env

    def _plan_inputs(self) -> Encoder:
        """Settle how actions are chosen, and give what turns outer observations into the networks'."""
        choices = None
        if isinstance(self.env, LearnerEnv):
            task = self.env.views[0].plain_task
            self.flat_images = conversion_of(task.env).flat_images
            choices = task.choices if isinstance(task, ComponentTask) else None
        if self.choices and choices and choices.space != self.choices.space:
            raise ValueError("this model was trained with other actions or levels than the environment has")
        self.choices = choices = self.choices or choices
        self.n_choices, size = (choices.count, choices.input_size) if choices else (1, 0)
        return Encoder(self.observation_space, flat_images=self.flat_images, choice_size=size)

    def _setup_model(self) -> None:
        self.outer_space, self._encoder = self.observation_space, self._plan_inputs()
        self.observation_space, self.sees_images = self._encoder.space, self._encoder.is_image
        if self._any_device and not self.sees_images:  # a GPU only pays for convolutions
            self.device = torch.device("cpu")
        self._offered: Guide | None = None
        self._guided = False
        self._left_at: list[Any] | None = None
        self._round: list[tuple[Any, ...]] = []
        super()._setup_model()
        refuse_extensions(self)
        self._built_with = fixed_settings(self)

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        with self._from_outside():
            super().set_env(env, force_reset)
            self._plan_inputs()
        self.tasks = []

    def save(self, *args: Any, **kwargs: Any) -> None:
        with self._from_outside():
            super().save(*args, **kwargs)

    def encoded(self, observation: Any) -> Any:
        """An observation, or a batch of them, as the networks take it."""
        if self.outer_space == self.observation_space:
            return observation
        observation, encode = np.asarray(observation), self._encoder.encode
        batch = is_vectorized_observation(observation, self.outer_space)
        return np.array([encode(one) for one in observation]) if batch else encode(observation)

    def predict(self, observation: Any, *args: Any, **kwargs: Any) -> Any:
        predict, choices, inputs = super().predict, self.choices, self.encoded(observation)
        if choices is None:
            return predict(inputs, *args, **kwargs)
        greedy = self.epsilon_greedy or (args[2] if len(args) > 2 else kwargs.get("deterministic", False))
        batch = self.policy.is_vectorized_observation(inputs)
        actions = [
            choices.space.action(choices.indices(self.choose_in_turn(one, greedy)))
            for one in (inputs if batch else [inputs])
        ]
        return (np.array(actions) if batch else actions[0]), None

    def choose_in_turn(
        self, inputs: np.ndarray, greedy: bool, joint: JointDecision | None = None
    ) -> tuple[int, ...]:
        """The choices of an action with components, for one encoded observation and within `joint`."""
        choices, inputs = self.choices, np.asarray(inputs, self._encoder.space.dtype)
        assert choices is not None
        joint, chosen = joint or JointDecision.silent(choices.space), tuple[int, ...]()
        while len(chosen) < choices.count:
            if chosen:
                inputs = self._encoder.with_choices(inputs, choices.inputs(chosen))
            scores = self.scores(inputs[None])[0]
            scores = scores if greedy else scores + np.random.gumbel(size=len(scores))
            chosen += (max(choices.decision(joint, chosen).allowed_indices, key=scores.__getitem__),)
        return chosen

    def train(self, *args: Any, **kwargs: Any) -> None:
        raise ValueError("kbrl's learners update only within `learn`")

    def follow(self, guide: Guide, shaped: bool) -> None:
        """How `KnowledgeMaskCallback` hands over its method, as `attach` initialises it."""
        self._offered, self.shaped = guide, shaped

    def attach(
        self, callback: MaybeCallback, progress_bar: bool = False, afresh: bool = True
    ) -> BaseCallback:
        """Initialise the callbacks, and from now on play by the method of the one that has a method.

        Unless `afresh`, the same method as before goes on where it was.
        """
        if self.env is None:
            raise ValueError("this model has no environment to learn in: give one to `load` or `set_env`")
        self._offered, self.shaped = None, False
        hooks = self._init_callback(callback, progress_bar)
        guided, guide = self._offered is not None, self._offered or Guide(n_envs=self.n_envs)
        if afresh or not (self.tasks and guided == self._guided and guide.is_like(self.guide)):
            tasks = self.env.tasks(guided) if isinstance(self.env, LearnerEnv) else None
            if self.choices and not tasks:
                raise ValueError(_ONE_BY_ONE)
            self.stepper = (
                None if tasks else VecStepper(self.env, self._encoder, guided, self.replay_normaliser)
            )
            self._start_with(guide, self.stepper.tasks if self.stepper else tasks or [])
            self._guided, self._left_at = guided, None
        return hooks

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = 100,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """SB3's `learn`. Logs are written every `log_interval` episodes, and at the end."""
        if not self._custom_logger:
            name = tb_log_name or type(self).__name__
            self._logger = (
                configure_logger(self.verbose, self.tensorboard_log, name, reset_num_timesteps)
                if self.verbose or self.tensorboard_log
                else Logger(None, [])  # SB3's default would leave an empty folder behind
            )
        if reset_num_timesteps:
            self.num_timesteps = self._episode_num = 0
        hooks = self.attach(callback, progress_bar, reset_num_timesteps)
        if self._left_at != self._positions():
            self.start_episodes()
            self._round.clear()
        elif self.stepper and not self.num_timesteps % self.n_envs:
            self.stepper.refresh()
        self._left_at, total = None, self.num_timesteps + total_timesteps
        self._total_timesteps = total
        self.start_clock()
        hooks.on_training_start({"self": self, "total_timesteps": total}, {})
        refuse_extensions(self)
        refuse_changes(self, self._built_with)
        self.prepare(total)

        given = callback if isinstance(callback, list) else [] if callback is None else [callback]
        watched = progress_bar or any(type(each) is not KnowledgeMaskCallback for each in given)
        hooks.on_rollout_start()
        going = True
        with flushing_denormals():
            while going and self.num_timesteps < total:
                next_log = self._episode_num + log_interval if log_interval else None
                if watched:
                    going = self._advance_watched(total, next_log, hooks)
                else:
                    self.advance(total, next_log)
                if log_interval:
                    self.dump_logs()
        if watched:
            refuse_changes(self, self._built_with)
        self._left_at = self._positions()
        hooks.on_rollout_end()
        hooks.on_training_end()
        return self

    def _positions(self) -> list[Any]:
        """Something that differs once anyone has stepped or reset the environments."""
        views = self.env.views if isinstance(self.env, LearnerEnv) else []
        return [
            [view.calls for view in views],
            [(id(task.actions), task.steps) for task in self.tasks],
        ]

    def _advance_watched(self, until: int, last_episode: int | None, hooks: BaseCallback) -> bool:
        """As `advance`, calling back after each round and each update. False if told to stop."""
        while self.num_timesteps < until and self._episode_num != last_episode:
            updates = self.optimiser.steps
            self._dead_end = self.tasks[self.num_timesteps % self.n_envs].in_dead_end
            self.advance(self.num_timesteps + 1, on_step=None if self.stepper else self._note_step)
            if self.num_timesteps % self.n_envs:
                continue
            self._current_progress_remaining = self._progress_remaining()
            hooks.update_locals(self.stepper.round if self.stepper else self._locals())
            if not hooks.on_step():
                return False
            if self.optimiser.steps > updates and self.num_timesteps < until:
                hooks.on_rollout_end()
                hooks.on_rollout_start()
            # Not at every step, since it takes longer than a small update.
            if self.num_timesteps // self.n_envs % _ROUNDS_BETWEEN_CHECKS == 0:
                refuse_changes(self, self._built_with)
        return True

    def _note_step(self, task: Task, action: int, reward: float, done: bool) -> None:
        """Keep a step, with the info that a monitored `VecEnv` would give."""
        episode = task.episode() if done else None
        executed = task.last_action if isinstance(task, ComponentTask) else action + task.first_id
        info = task.info | {"TimeLimit.truncated": episode is not None and episode.truncated}
        if self._guided:
            info |= step_info(executed, False, self._dead_end)
        if episode is not None:
            seconds = round((time.time_ns() - self.start_time) / 1e9, 6)
            info.setdefault("episode", {"r": episode.total_reward, "l": episode.length, "t": seconds})
            info["terminal_observation"] = self._shown(task)
        self._round.append((executed, reward, done, info))

    def _locals(self) -> dict[str, Any]:
        *columns, infos = zip(*self._round, strict=True)
        self._round.clear()
        arrays = dict(zip(("actions", "rewards", "dones"), map(np.array, columns), strict=True))
        return arrays | {
            "new_obs": np.array([self._shown(task) for task in self.tasks]),
            "infos": list(infos),
        }

    def _shown(self, task: Task) -> np.ndarray:
        outer = self.outer_space
        obs = task.encoder.without_choices(task.obs)
        is_encoded = isinstance(outer, spaces.Box) and outer.shape == obs.shape
        return np.array(obs if is_encoded else task.raw, outer.dtype)

    @contextmanager
    def _from_outside(self) -> Iterator[None]:
        self.observation_space = self.outer_space
        try:
            yield
        finally:
            self.observation_space = self._encoder.space

    def _excluded_save_params(self) -> list[str]:
        ours = ["outer_space", "sees_images", "_encoder", "_any_device", "_built_with"]
        playing = ["_offered", "_guided", "_left_at", "_round", "_dead_end", "shaped"]
        return [*super()._excluded_save_params(), *ours, *playing]
