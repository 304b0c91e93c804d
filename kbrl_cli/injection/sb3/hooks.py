"""Stock SB3 learners made to act and learn under rules, by methods set on the one instance.

Nothing is subclassed, and the hooks stay out of saved files, so a model loads without kbrl.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from random import Random
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from kbrl_cli.errors import UserError
from kbrl_cli.injection.behaviour import behaviour, masked, restricted
from kbrl_cli.injection.schedule import Schedule
from kbrl_cli.injection.steering import best, steer
from kbrl_cli.knowledge.decision import Decision


@contextmanager
def _replaced(owner: object, name: str, method: Any) -> Iterator[None]:
    vars(owner)[name] = method
    try:
        yield
    finally:
        del vars(owner)[name]


def action_scores(model: Any, obs: Any) -> Tensor:
    """(batch, actions): a stock model's Q-values or logits."""
    policy = model.policy
    with torch.no_grad():
        inputs = policy.obs_to_tensor(obs)[0]
        if hasattr(policy, "q_net"):
            return policy.q_net(inputs)
        if hasattr(policy, "quantile_net"):
            return policy.quantile_net(inputs).mean(1)
        return policy.get_distribution(inputs).distribution.logits


class Hooks:
    """Each method named in `HOOKED` stands in for the model's own from `attach` to `detach`."""

    HOOKED: tuple[str, ...] = ("_excluded_save_params",)

    def __init__(self, model: Any, method: str, schedule: Schedule, first_id: int) -> None:
        self.model, self.method, self.schedule, self.first_id = model, method, schedule, first_id
        self.stock = type(model)
        # From the global generator, which the model's `seed` has seeded.
        seed = np.random.randint(2**31)
        self.random, self.noise = Random(seed), np.random.default_rng(seed)
        self.actions = np.zeros(0, int)

    @property
    def env(self) -> VecEnv:
        return self.model.env

    def attach(self) -> None:
        vars(self.model).update({name: getattr(self, name) for name in self.HOOKED})
        self.env.env_method("delegate_advice", True)

    def detach(self) -> None:
        for name in self.HOOKED:
            del vars(self.model)[name]
        self.env.env_method("delegate_advice", False)

    def check_executed(self, infos: Sequence[dict[str, Any]]) -> None:
        for action, info in zip(self.actions, infos, strict=True):
            if info.get("executed_action") != action + self.first_id:
                raise UserError(
                    "a wrapper outside KnowledgeOverride changes or repeats actions, or drops info, so the "
                    "learner would train on an action that was not executed: put KnowledgeOverride outside it"
                )

    def _excluded_save_params(self) -> list[str]:
        return [*self.stock._excluded_save_params(self.model), *self.HOOKED]

    def _choose(
        self, decisions: Sequence[Decision], preferences: np.ndarray, advise: np.ndarray
    ) -> np.ndarray:
        masks_advice = self.method == "mask"
        self.actions = np.array(
            [
                steer(
                    best(row, range(len(row))), decision, now, self.random, row, row if masks_advice else None
                )
                for decision, row, now in zip(decisions, preferences.tolist(), advise, strict=True)
            ]
        )
        return self.actions.copy()

    def _toss(self, probability: float) -> np.ndarray:
        return self.noise.random(self.env.num_envs) < probability


class QHooks(Hooks):
    """DQN and QR-DQN: the shield in warm-up, the ε draw, the argmax and the target."""

    HOOKED = (*Hooks.HOOKED, "_sample_action", "_store_transition", "train")

    def attach(self) -> None:
        buffer = self.model.replay_buffer
        # Kept on the buffer as plain data, so that `save_replay_buffer` keeps them too.
        if not buffer.size():
            buffer.next_allowed = np.ones((buffer.buffer_size, buffer.n_envs, buffer.action_space.n), bool)
        elif getattr(buffer, "masked_up_to", None) != buffer.pos:
            raise UserError(
                "the replay buffer holds steps taken without KnowledgeMaskCallback, whose targets cannot be "
                "shielded: call model.replay_buffer.reset() first"
            )
        super().attach()

    def _sample_action(self, learning_starts: int, *_: Any) -> tuple[np.ndarray, np.ndarray]:
        model = self.model
        exploring = self._toss(1.0 if model.num_timesteps < learning_starts else model.exploration_rate)
        preferences = self.noise.random((len(exploring), model.action_space.n))
        if not exploring.all():
            preferences[~exploring] = action_scores(model, model._last_obs).cpu().numpy()[~exploring]
        advise = exploring if self.method == "explore" else self._toss(self.schedule.at(model.num_timesteps))
        actions = self._choose(self.env.get_attr("decision"), preferences, advise)
        return actions, actions

    def _store_transition(self, buffer: Any, *transition: Any) -> None:
        buffer.next_allowed[buffer.pos] = [
            after.masks[0] for after in self.env.get_attr("decision_after_step")
        ]
        self.stock._store_transition(self.model, buffer, *transition)
        buffer.masked_up_to = buffer.pos

    def train(self, *args: Any, **kwargs: Any) -> None:
        buffer, allowed = self.model.replay_buffer, torch.empty(0)

        def get_samples(rows: np.ndarray, env: Any = None) -> Any:
            nonlocal allowed
            batch, allowed = _sample_with_masks(buffer, rows, env)
            return batch

        def shield(_: Any, __: Any, values: Tensor) -> Tensor:
            return masked(values, allowed if values.ndim == 2 else allowed.unsqueeze(1))

        target = getattr(self.model, "q_net_target", None) or self.model.quantile_net_target
        with _replaced(buffer, "_get_samples", get_samples), target.register_forward_hook(shield):
            self.stock.train(self.model, *args, **kwargs)


def _sample_with_masks(buffer: Any, rows: np.ndarray, env: Any) -> tuple[Any, Tensor]:
    """A batch, and the allowed actions of the states that it bootstraps from.

    The buffer does not tell which environments it drew, nor where an n-step return ended. So its own
    code draws once more, with the same random numbers, from a twin whose observations are the masks.
    """
    keyed = isinstance(buffer.observations, dict)
    twin = copy(buffer)
    twin.observations = twin.next_observations = {"": buffer.next_allowed} if keyed else buffer.next_allowed
    twin.optimize_memory_usage = False
    state = np.random.get_state()
    masks = type(buffer)._get_samples(twin, rows).next_observations
    np.random.set_state(state)
    return type(buffer)._get_samples(buffer, rows, env), masks[""] if keyed else masks


class PolicyHooks(Hooks):
    """PPO and A2C: the probability with which an action was really taken, in rollout and update alike."""

    HOOKED = (*Hooks.HOOKED, "collect_rollouts", "train")

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> bool:
        model, policy, buffer = self.model, self.model.policy, self.model.rollout_buffer
        start = model.num_timesteps
        self.masks = np.zeros((buffer.buffer_size, buffer.n_envs, 2, model.action_space.n), np.float32)
        self.probabilities = np.zeros((buffer.buffer_size, buffer.n_envs), np.float32)

        def forward(obs: Any, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
            actions, values, log_probs = type(policy).forward(policy, obs, deterministic)
            row = buffer.pos
            if (
                buffer.full
                or model.num_timesteps != start + row * buffer.n_envs
                or len(values) != buffer.n_envs
            ):
                return actions, values, log_probs  # Not the rollout's own call, but another callback's.
            decisions, p = self.env.get_attr("decision"), self.schedule.at(model.num_timesteps)
            self.masks[row], self.probabilities[row] = [decision.masks for decision in decisions], p
            logits = policy.action_dist.distribution.logits.cpu().numpy()
            chosen = self._choose(decisions, logits + self.noise.gumbel(size=logits.shape), self._toss(p))
            actions = buffer.to_torch(chosen)
            return actions, values, self._score(actions, self.masks[row], self.probabilities[row])[0]

        with _replaced(policy, "forward", forward):
            return self.stock.collect_rollouts(model, *args, **kwargs)

    def train(self) -> None:
        policy, buffer, rows = self.model.policy, self.model.rollout_buffer, np.zeros(0, int)
        masks = buffer.swap_and_flatten(self.masks)
        probabilities = buffer.swap_and_flatten(self.probabilities).ravel()

        def get_samples(drawn: np.ndarray) -> Any:
            nonlocal rows
            rows = drawn
            return type(buffer)._get_samples(buffer, drawn)

        def evaluate_actions(obs: Any, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            values, *_ = type(policy).evaluate_actions(policy, obs, actions)
            return values, *self._score(actions, masks[rows], probabilities[rows])

        with (
            _replaced(buffer, "_get_samples", get_samples),
            _replaced(policy, "evaluate_actions", evaluate_actions),
        ):
            self.stock.train(self.model)

    def _score(self, actions: Tensor, masks: np.ndarray, probabilities: np.ndarray) -> tuple[Tensor, Tensor]:
        """The actions' log-probabilities and the shielded entropy, just after a pass through the policy."""
        logits = self.model.policy.action_dist.distribution.logits
        allowed, advised = logits.new_tensor(masks).unbind(1)
        log_policy = restricted(logits, allowed)
        acted = behaviour(log_policy, advised, logits.new_tensor(probabilities), self.method == "mask")
        return acted.gather(1, actions.unsqueeze(1)).squeeze(1), -(log_policy.exp() * log_policy).sum(1)
