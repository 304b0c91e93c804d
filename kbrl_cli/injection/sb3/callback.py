"""The policy-distribution mask callback, which makes a learner choose and learn by a method."""

from typing import Any

import gymnasium as gym
import numpy as np
from sb3_contrib import MaskablePPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from kbrl_cli.errors import UserError
from kbrl_cli.injection.guide import Guide
from kbrl_cli.injection.methods import method_named
from kbrl_cli.injection.sb3.hooks import Hooks, QHooks, hooks_for
from kbrl_cli.injection.sb3.wrapper import check_executed
from kbrl_cli.injection.shaping import shaping

_WRAP = "wrap each environment in KnowledgeOverride(env, rules), which holds the rules and their schedule"


class KnowledgeMaskCallback(BaseCallback):
    """Makes a learner choose within the rules by `method`, and learn from what it really did.

    The rules and the schedule are those of the `KnowledgeOverride` around each environment. kbrl's own
    learners are handed the method, and run it in their compiled update. A stock one is hooked.
    """

    def __init__(self, method: str = "mask", shield_mode: str = "mask") -> None:
        super().__init__()
        try:
            self._method = method_named(str(method))
        except UserError as error:
            raise UserError(f"{error}. To give the rules, {_WRAP}") from None
        self.method, self.shield_mode = method, shield_mode
        self._steering = self._method.steering(shield_mode)
        self._hooks: Hooks | None = None
        self._shapes = self._stores_advice = False

    def _init_callback(self) -> None:
        model: Any = self.model
        require_wrapper(self.training_env)
        if hasattr(model, "follow"):
            guide = self._guide(model.epsilon_greedy, model.steering_seed)
            model.follow(guide, self._has_shaping())

    def _on_training_start(self) -> None:
        model = self.model
        if hasattr(model, "follow"):
            return
        self._shapes = self._has_shaping()
        if self.training_env.get_attr("has_components", 0)[0]:
            self._leave_to_wrappers()
            return
        if isinstance(model, MaskablePPO):
            if self._steering != method_named("mask").steering() or not self.locals["use_masking"]:
                raise UserError(
                    "MaskablePPO takes rules only as masks: keep method='mask' and use_masking=True"
                )
            return  # It asks the wrapper for its masks, and stores them, by itself.
        kind = hooks_for(model)
        self._refuse_auxiliary_loss()
        # From the global generator, which the model's `seed` has seeded.
        seed = np.random.randint(2**31)
        hooks = kind(model, self._guide(kind is QHooks, seed), np.random.default_rng(seed))
        hooks.attach()
        self._hooks, self._first_id = hooks, self.training_env.get_attr("action_ids")[0].start

    def _on_step(self) -> bool:
        if self._hooks:
            check_executed(self._hooks.actions, self.locals["infos"], self._first_id)
        if self._shapes:
            self._shape_rewards()
        if self._stores_advice:
            self._store_advised_actions()
        return True

    def _refuse_auxiliary_loss(self) -> None:
        if self._method.loss or self._method.shapes:
            raise UserError(
                f"method `{self.method}` changes the loss, which a stock {type(self.model).__name__} does "
                "not allow: take the learner from kbrl_cli.algos.off_policy or kbrl_cli.algos.on_policy"
            )

    def _leave_to_wrappers(self) -> None:
        """A stock learner proposes whole actions with components, which only the wrappers can move."""
        model, env, method = self.model, self.training_env, self._method
        self._refuse_auxiliary_loss()
        method.check_learner(type(model).__name__, "mask", epsilon_greedy=False, on_policy=False)
        if method.advises == "never":
            env.env_method("delegate_advice", method.shields)
        else:
            env.env_method("keep_advice", method.decay)
        self._stores_advice = isinstance(model, OffPolicyAlgorithm)

    def _store_advised_actions(self) -> None:
        """Advice fades, so the replay gets what it did. The shield stays, as part of the environment."""
        for stored, info in zip(self.locals["buffer_actions"], self.locals["infos"], strict=True):
            if info["advised"]:
                stored[...] = self.model.policy.scale_action(info["executed_action"])

    def _has_shaping(self) -> bool:
        rules = self.training_env.get_attr("rules", 0)[0]
        return self._method.shields and rules is not None and rules.has_progress

    def _shape_rewards(self) -> None:
        """Change the rewards that the learner is about to store. Monitors have seen them already."""
        model: Any = self.model
        bonuses = np.zeros(model.n_envs)
        for at, (info, done) in enumerate(zip(self.locals["infos"], self.locals["dones"], strict=True)):
            before, after = info["potentials"]
            bonuses[at] = shaping(before, after, model.gamma, done and not info.get("TimeLimit.truncated"))
        normaliser = model.get_vec_normalize_env()
        if normaliser and isinstance(model, OffPolicyAlgorithm):
            normaliser.old_reward += bonuses
        else:
            self.locals["rewards"] += normaliser.normalize_reward(bonuses) if normaliser else bonuses

    def _on_training_end(self) -> None:
        if self._hooks:
            self._hooks.detach()
            self._hooks = None
        if not self._method.shields:
            self.training_env.env_method("delegate_advice")

    def _guide(self, epsilon_greedy: bool, seed: int) -> Guide:
        """Take the choice of actions over from the wrappers."""
        model, env, method = self.model, self.training_env, self._method
        on_policy = isinstance(model, OnPolicyAlgorithm)
        method.check_learner(
            type(model).__name__, self.shield_mode, epsilon_greedy=epsilon_greedy, on_policy=on_policy
        )
        n_actions = len(env.get_attr("action_ids")[0])
        if model.action_space != gym.spaces.Discrete(n_actions):
            raise UserError(
                f"SB3 needs the {n_actions} actions numbered from 0, and is given {model.action_space}: "
                "renumber them with a gymnasium.wrappers.TransformAction outside KnowledgeOverride"
            )
        schedule, *others = set(env.env_method("schedule_for", method.decay))
        if others:
            raise UserError("the environments' KnowledgeOverride wrappers differ in p0, decay or decay_steps")
        env.env_method("delegate_advice", method.shields)
        rules = env.get_attr("rules", 0)[0]
        return Guide(method, self.shield_mode, schedule, rules=rules, n_envs=env.num_envs, seed=seed)


def require_wrapper(env: gym.Env | VecEnv) -> None:
    if not (env.has_attr if isinstance(env, VecEnv) else env.has_wrapper_attr)("delegate_advice"):
        raise UserError(f"the environment has no rules: {_WRAP}")
