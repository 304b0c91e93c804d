"""Running a model that was trained under a shield, through SB3's `predict`."""

from random import Random
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from kbrl_cli.injection.sb3.callback import require_wrapper
from kbrl_cli.injection.sb3.hooks import action_scores
from kbrl_cli.injection.steering import Steering, softmax_sample


class ShieldedPolicy:
    """A model that chooses among the actions allowed in `env`, as it did in training.

    The network itself never learnt what a masked action is worth, so its bare `predict` may well prefer
    one. This has the same `predict`, for `evaluate_policy` or a loop of one's own.
    """

    def __init__(self, model: BaseAlgorithm, env: gym.Env | VecEnv) -> None:
        require_wrapper(env)
        self.model, self.env = model, env
        # From the global generator, which the model's `seed` has seeded.
        seed = np.random.randint(2**31)
        self._generator, self._random = np.random.default_rng(seed), Random(seed)

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        """`observation` must be the one that `env` gave last. The DQN family is always greedy."""
        model: Any = self.model
        env = self.env
        now = env.get_attr("situation") if isinstance(env, VecEnv) else [env.get_wrapper_attr("situation")]
        observation = model.encoded(observation) if hasattr(model, "follow") else observation
        model.policy.set_training_mode(False)
        scores = action_scores(model, observation)
        greedy = deterministic or getattr(model, "epsilon_greedy", hasattr(model, "exploration_rate"))
        preferences = scores.tolist() if greedy else softmax_sample(scores, self._generator)
        pairs = zip(now, preferences, strict=True)
        actions = np.array([Steering().choose(*pair, False, self._random)[1] for pair in pairs])
        return actions if model.policy.is_vectorized_observation(observation) else actions.squeeze(0), state
