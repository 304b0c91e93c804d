"""The `VecEnv` that a learner makes of plain Gymnasium environments, which is what `get_env` gives."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

from kbrl_cli.envs.encoding import Encoder
from kbrl_cli.injection.component_task import task_for
from kbrl_cli.injection.sb3.wrapper import KnowledgeOverride
from kbrl_cli.injection.task import Task


class SB3View(gym.Wrapper):
    """An environment as SB3 sees it. Actions start at 0. Observations are the environment's own where SB3
    would make the same inputs of them as our encoder does, and the encoded ones elsewhere.

    Actions with components stay the environment's own, though the space is that of one choice."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        raw = env.observation_space
        self._encoder = Encoder.of(env)
        self.plain_task = task = task_for(env, None, self._encoder, False)
        axes = len(raw.shape or ())
        one_hot = isinstance(raw, spaces.Discrete | spaces.MultiDiscrete) and axes < 2 and not raw.start.any()
        flat = isinstance(raw, spaces.Box | spaces.MultiBinary) and axes in (1, 2)
        self._same = (one_hot or flat) and len(self._encoder.space.shape) == 1
        self.observation_space = raw if self._same else self._encoder.space
        self.action_space = spaces.Discrete(task.n_actions)
        self.calls = 0

    def reset(self, **options: Any) -> Any:
        self.calls += 1
        obs, info = self.env.reset(**options)
        return self._shown(obs), info

    def step(self, action: Any) -> Any:
        self.calls += 1
        task = self.plain_task
        obs, *outcome = self.env.step(action if task.components else int(action) + task.first_id)
        return self._shown(obs), *outcome

    def _shown(self, obs: Any) -> Any:
        return obs if self._same else self._encoder.encode(obs)


class LearnerEnv(DummyVecEnv):
    """Works as any `DummyVecEnv`, but a learner goes round it and steps the environments one by one."""

    def __init__(self, envs: Sequence[gym.Env]) -> None:
        self.views = [SB3View(env) for env in envs]
        super().__init__([partial(_monitored, view) for view in self.views])

    def tasks(self, guided: bool) -> list[Task] | None:
        """What to step. None if the learner is `guided` by rules that lie beneath other wrappers."""
        if not guided:
            return [view.plain_task for view in self.views]
        wrappers = [view.env for view in self.views if isinstance(view.env, KnowledgeOverride)]
        return [each.encoded_task() for each in wrappers] if len(wrappers) == self.num_envs else None

    @property
    def frame_stack(self) -> bool:
        tasks = self.tasks(guided=True) or self.tasks(guided=False) or []
        return all(task.encoder.frame_stack for task in tasks)


def _monitored(env: gym.Env) -> gym.Env:
    return env if is_wrapped(env, Monitor) else Monitor(env)
