"""The policy-distribution mask callback for stock SB3 learners, and how to run what it trained."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib import QRDQN, MaskablePPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common import buffers
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from kbrl_cli.errors import UserError, unknown
from kbrl_cli.injection.behaviour import masked
from kbrl_cli.injection.sb3.hooks import Hooks, PolicyHooks, QHooks, action_scores

_METHODS = ("mask", "override", "explore")
# By the update, so that a subclass is served as long as it leaves that alone.
_HOOKS: dict[Any, type[Hooks]] = {
    DQN.train: QHooks,
    QRDQN.train: QHooks,
    PPO.train: PolicyHooks,
    A2C.train: PolicyHooks,
}
_BUFFERS = (
    buffers.ReplayBuffer,
    buffers.DictReplayBuffer,
    buffers.NStepReplayBuffer,
    buffers.RolloutBuffer,
    buffers.DictRolloutBuffer,
)
_WRAP = "wrap each environment in KnowledgeOverride(env, rules), which holds the rules and their schedule"


class KnowledgeMaskCallback(BaseCallback):
    """Makes a stock DQN, QR-DQN, PPO or A2C choose within the rules, and learn from what it really did.

    The rules and the schedule are those of the `KnowledgeOverride` around each environment. The shield
    always masks. Advice masks too, or with `method="override"` replaces the agent's choice, or with
    `method="explore"` replaces ε-greedy's random draw.
    """

    def __init__(self, method: str = "mask") -> None:
        super().__init__()
        if method not in _METHODS:
            raise UserError(f"{unknown('method', str(method), _METHODS)}. To give the rules, {_WRAP}")
        self.method = method
        self._hooks: Hooks | None = None

    def _on_training_start(self) -> None:
        env = self.training_env
        _require_wrapper(env)
        if isinstance(self.model, MaskablePPO):
            if self.method != "mask" or not self.locals["use_masking"]:
                raise UserError(
                    "MaskablePPO takes rules only as masks: keep method='mask' and use_masking=True"
                )
            return  # It asks the wrapper for its masks, and stores them, by itself.
        schedules, ids = set(env.get_attr("schedule")), env.get_attr("action_ids")[0]
        if len(schedules) > 1:
            raise UserError("the environments' KnowledgeOverride wrappers differ in p0, decay or decay_steps")
        hooks = self._pairing(len(ids))(self.model, self.method, schedules.pop(), ids.start)
        hooks.attach()
        self._hooks = hooks

    def _on_step(self) -> bool:
        if self._hooks:
            self._hooks.check_executed(self.locals["infos"])
        return True

    def _on_training_end(self) -> None:
        if self._hooks:
            self._hooks.detach()
            self._hooks = None

    def _pairing(self, n_actions: int) -> type[Hooks]:
        """The hooks for the model, or the reason why none would make it learn correctly."""
        model: Any = self.model
        name, hooks = type(model).__name__, _HOOKS.get(type(model).train)
        if hooks is None:
            raise UserError(
                f"{name} has an update of its own, which would not see the masks. "
                "KnowledgeMaskCallback serves DQN, QRDQN, PPO, A2C and MaskablePPO; "
                "KnowledgeOverride(env, rules, p0=0) alone shields any learner"
            )
        buffer = model.replay_buffer if hooks is QHooks else model.rollout_buffer
        if type(buffer) not in _BUFFERS:
            raise UserError(f"{type(buffer).__name__} draws batches its own way, which masks cannot follow")
        if self.method == "explore" and hooks is not QHooks:
            raise UserError(f"method `explore` replaces ε-greedy's random draw, which {name} does not make")
        if model.action_space != gym.spaces.Discrete(n_actions):
            raise UserError(
                f"SB3 needs the {n_actions} actions numbered from 0, and is given {model.action_space}: "
                "renumber them with a gymnasium.wrappers.TransformAction outside KnowledgeOverride"
            )
        return hooks


class ShieldedPolicy:
    """A stock model that chooses among the actions allowed in `env`, as it did in training.

    The network itself never learnt what a masked action is worth, so its bare `predict` may well prefer
    one. This has the same `predict`, for `evaluate_policy` or a loop of one's own.
    """

    def __init__(self, model: BaseAlgorithm, env: gym.Env | VecEnv) -> None:
        _require_wrapper(env)
        self.model, self.env = model, env

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        """`observation` must be the one that `env` gave last. The DQN family is always greedy."""
        env, policy = self.env, self.model.policy
        decisions = (
            env.get_attr("decision") if isinstance(env, VecEnv) else [env.get_wrapper_attr("decision")]
        )
        policy.set_training_mode(False)
        scores = action_scores(self.model, observation)
        scores = masked(scores, scores.new_tensor(np.array([decision.masks[0] for decision in decisions])))
        greedy = deterministic or isinstance(self.model, DQN | QRDQN)
        actions = (
            (scores.argmax(1) if greedy else torch.multinomial(scores.softmax(1), 1)[:, 0]).cpu().numpy()
        )
        return actions if policy.is_vectorized_observation(observation) else actions.squeeze(0), state


def _require_wrapper(env: gym.Env | VecEnv) -> None:
    if not (env.has_attr if isinstance(env, VecEnv) else env.has_wrapper_attr)("delegate_advice"):
        raise UserError(f"the environment has no rules: {_WRAP}")
