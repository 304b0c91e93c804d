"""Learning through someone else's `VecEnv`, which steps all its environments at once."""

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from kbrl_cli.envs.encoding import Encoder
from kbrl_cli.injection.sb3.wrapper import Decisions, check_executed
from kbrl_cli.injection.task import Task


class _Playback(gym.Env):
    """One environment of a `VecEnv`. Its `step` and `reset` give what has already happened to it."""

    def __init__(self, env: VecEnv) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.outcome: Any = None
        self.first_obs: Any = None

    def step(self, action: Any) -> Any:
        return self.outcome

    def reset(self, **_: Any) -> Any:
        return self.first_obs, {}


class VecTask(Task):
    """A task whose rules are asked by a `KnowledgeOverride` inside the `VecEnv`."""

    env: _Playback
    after_step: Decisions | None = None
    after_reset: Decisions | None = None

    @property
    def total_reward(self) -> float:
        return self.info["episode"]["r"] if "episode" in self.info else super().total_reward

    def observe(self, raw: Any, info: dict[str, Any], must_act: bool) -> None:
        super().observe(raw, info, must_act)
        if situation := self.after_step if self.actions else self.after_reset:
            self.legal, self.decision, self.progress = situation


class VecStepper:
    """Steps the `VecEnv` once a round, and lets the learner read the results from `tasks` in turn.

    With an `original`, the tasks show observations and rewards as they were before it normalised them.
    """

    def __init__(self, env: VecEnv, encoder: Encoder, guided: bool, original: VecNormalize | None) -> None:
        self._env, self._original = env, original
        self.tasks = [VecTask(_Playback(env), None, encoder, False) for _ in range(env.num_envs)]
        self._first_id = env.get_attr("action_ids", 0)[0].start if guided else None
        self.round: dict[str, Any] = {}
        """The latest step, as a callback's `locals`."""

    def reset(self) -> None:
        self._note_states(self._env.reset())

    def step(self, actions: list[int]) -> None:
        env, original, chosen = self._env, self._original, np.array(actions)
        new_obs, rewards, dones, infos = env.step(chosen)
        self.round = {
            "new_obs": new_obs,
            "actions": chosen,
            "rewards": rewards,
            "dones": dones,
            "infos": infos,
        }
        if self._first_id is not None:
            check_executed(actions, infos, self._first_id)
            for task, situation in zip(self.tasks, env.get_attr("situation_after_step"), strict=True):
                task.after_step = situation
        self._note_states(new_obs, bool(dones.any()))
        rewards = original.get_original_reward() if original else rewards
        for task, reward, done, info in zip(self.tasks, rewards, dones, infos, strict=True):
            obs = info["terminal_observation"] if done else task.env.first_obs
            obs = original.unnormalize_obs(obs) if done and original else obs
            truncated = done and info.get("TimeLimit.truncated", False)
            task.env.outcome = obs, reward, done and not truncated, truncated, info

    def refresh(self) -> None:
        """Ask the wrappers again, as someone else may have stepped them."""
        if self._first_id is not None:
            for task, situation in zip(self.tasks, self._env.get_attr("situation"), strict=True):
                task.legal, task.decision, task.progress = situation

    def _note_states(self, observations: Any, any_reset: bool = True) -> None:
        observations = self._original.get_original_obs() if self._original else observations
        for task, obs in zip(self.tasks, observations, strict=True):
            task.env.first_obs = obs.copy()
        if any_reset and self._first_id is not None:
            for task, situation in zip(self.tasks, self._env.get_attr("situation"), strict=True):
                task.after_reset = situation
