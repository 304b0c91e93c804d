"""SB3's own calls on our learners: `learn` with its callbacks, `predict`, `save` and `load`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import configure_logger, is_vectorized_observation
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from kbrl_cli.algos.learner import Learner
from kbrl_cli.algos.optimiser import flushing_denormals
from kbrl_cli.envs.encoding import Encoder
from kbrl_cli.injection.task import Task


class TaskEnv(gym.Env):
    """A task as SB3 sees it. Actions start at 0. Observations are the environment's own where SB3
    would make the same inputs of them as our encoder does, and the encoded ones elsewhere."""

    def __init__(self, task: Task) -> None:
        self.task = task
        raw, encoder = task.env.observation_space, task.encoder
        axes = len(raw.shape or ())
        one_hot = isinstance(raw, spaces.Discrete | spaces.MultiDiscrete) and axes < 2 and not raw.start.any()
        flat = isinstance(raw, spaces.Box | spaces.MultiBinary) and axes in (1, 2)
        same = (one_hot or flat) and not encoder.memory_size and len(encoder.space.shape) == 1
        self.observation_space = raw if same else encoder.space
        self.action_space = spaces.Discrete(task.n_actions)


class Algorithm(Learner):
    """A learner that stands in for an SB3 algorithm.

    The networks are built for encoded observations. Callers and saved files have `outer_space`.
    """

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        if isinstance(env, VecEnv) and not isinstance(env, DummyVecEnv):
            raise ValueError("kbrl's learners step their environments themselves: pass one, or a DummyVecEnv")
        views = [_view_of(one) for one in (env.envs if isinstance(env, DummyVecEnv) else [env])]
        return DummyVecEnv([lambda view=view: view for view in views])  # type: ignore[misc]

    def _setup_model(self) -> None:
        self.outer_space, self._encoder = self.observation_space, Encoder(self.observation_space)
        self.observation_space = self._encoder.space
        self._playing = False
        self._round: list[tuple[Any, ...]] = []
        super()._setup_model()

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        with self._from_outside():
            super().set_env(env, force_reset)
        assert self.env is not None
        self.tasks, self._playing = self.env.get_attr("task"), False

    def save(self, *args: Any, **kwargs: Any) -> None:
        with self._from_outside():
            super().save(*args, **kwargs)

    def predict(self, observation: Any, *args: Any, **kwargs: Any) -> Any:
        if self.outer_space != self.observation_space:
            observation, encode = np.asarray(observation), self._encoder.encode
            batch = is_vectorized_observation(observation, self.outer_space)
            observation = np.array([encode(one) for one in observation]) if batch else encode(observation)
        return super().predict(observation, *args, **kwargs)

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
        if not self.tasks:
            raise ValueError("this model has no environment to learn in: give one to `load` or `set_env`")
        if not self._custom_logger:
            name = tb_log_name or type(self).__name__
            self._logger = (
                configure_logger(self.verbose, self.tensorboard_log, name, reset_num_timesteps)
                if self.verbose or self.tensorboard_log
                else Logger(None, [])  # SB3's default would leave an empty folder behind
            )
        if reset_num_timesteps:
            self.num_timesteps = self._episode_num = 0
        if reset_num_timesteps or not self._playing:
            self.start_episodes()
            self._playing, self._round = True, []
        total = self.num_timesteps + total_timesteps
        self.prepare(total)
        self.start_clock()

        hooks, going = self._init_callback(callback, progress_bar), True
        hooks.on_training_start({"self": self, "total_timesteps": total}, {})
        hooks.on_rollout_start()
        with flushing_denormals():
            while going and self.num_timesteps < total:
                next_log = self._episode_num + log_interval if log_interval else None
                if callback is None and not progress_bar:
                    self.advance(total, next_log)
                else:
                    going = self._advance_watched(total, next_log, hooks)
                if log_interval:
                    self.dump_logs()
        hooks.on_rollout_end()
        hooks.on_training_end()
        return self

    def _advance_watched(self, until: int, last_episode: int | None, hooks: BaseCallback) -> bool:
        """As `advance`, calling back after each round and each update. False if told to stop."""
        while self.num_timesteps < until and self._episode_num != last_episode:
            updates = self.optimiser.steps
            self.advance(self.num_timesteps + 1, on_step=self._note_step)
            if self.num_timesteps % self.n_envs:
                continue
            *columns, infos = zip(*self._round, strict=True)
            self._round.clear()
            arrays = zip(("new_obs", "actions", "rewards", "dones"), map(np.array, columns), strict=True)
            hooks.update_locals({**dict(arrays), "infos": infos})
            if not hooks.on_step():
                return False
            if self.optimiser.steps > updates and self.num_timesteps < until:
                hooks.on_rollout_end()
                hooks.on_rollout_start()
        return True

    def _note_step(self, task: Task, action: int, reward: float, done: bool) -> None:
        self._round.append((task.obs.copy(), action, reward, done, task.info))

    @contextmanager
    def _from_outside(self) -> Iterator[None]:
        self.observation_space = self.outer_space
        try:
            yield
        finally:
            self.observation_space = self._encoder.space

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "outer_space", "_encoder", "_playing", "_round"]


def _view_of(env: gym.Env) -> TaskEnv:
    if isinstance(env, TaskEnv):
        return env
    # `predict` gives an index, which such an environment would take for an id.
    if not isinstance(env.action_space, spaces.Discrete) or env.action_space.start:
        raise ValueError(f"a learner's class takes Discrete actions from 0, and not {env.action_space}")
    return TaskEnv(Task(env, None, Encoder(env.observation_space), enforced=False))
