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
        if self._from_wrappers("has_components")[0]:
            return self._with_components(observation, deterministic), state
        now = self._from_wrappers("situation")
        observation = model.encoded(observation) if hasattr(model, "follow") else observation
        model.policy.set_training_mode(False)
        scores = action_scores(model, observation)
        greedy = deterministic or getattr(model, "epsilon_greedy", hasattr(model, "exploration_rate"))
        preferences = scores.tolist() if greedy else softmax_sample(scores, self._generator)
        pairs = zip(now, preferences, strict=True)
        actions = np.array([Steering().choose(*pair, False, self._random)[1] for pair in pairs])
        return actions if model.policy.is_vectorized_observation(observation) else actions.squeeze(0), state

    def _with_components(self, observation: Any, deterministic: bool) -> Any:
        """Our learners choose among the allowed values. A stock one's action is moved to the nearest."""
        model: Any = self.model
        joints, batch = self._from_wrappers("decision"), isinstance(self.env, VecEnv)
        ours = hasattr(model, "follow")
        given = (
            model.encoded(observation) if ours else model.predict(observation, deterministic=deterministic)[0]
        )
        actions = []
        for joint, one in zip(joints, given if batch else [given], strict=True):
            if ours:
                chosen = model.choose_in_turn(one, deterministic or model.epsilon_greedy, joint)
                values = joint.values(model.choices.indices(chosen))
            else:
                values = joint.nearest(joint.space.values(one))
            actions.append(joint.space.pack(values))
        return np.array(actions) if batch else actions[0]

    def _from_wrappers(self, name: str) -> list[Any]:
        env = self.env
        return env.get_attr(name) if isinstance(env, VecEnv) else [env.get_wrapper_attr(name)]
