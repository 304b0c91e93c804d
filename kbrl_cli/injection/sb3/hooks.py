"""Stock SB3 learners made to act and learn under rules, by methods set on the one instance.

Nothing is subclassed, and the hooks stay out of saved files, so a model loads without kbrl.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Any, Self

import numpy as np
import torch
from sb3_contrib import QRDQN
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common import buffers
from stable_baselines3.common.distributions import CategoricalDistribution
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor
from torch.distributions import Categorical

from kbrl_cli.errors import UserError
from kbrl_cli.injection.behaviour import behaviour, masked_values, target_mask
from kbrl_cli.injection.guide import Guide
from kbrl_cli.injection.steering import Situation, epsilon_greedy, softmax_sample

_BUFFERS = (
    buffers.ReplayBuffer,
    buffers.DictReplayBuffer,
    buffers.NStepReplayBuffer,
    buffers.RolloutBuffer,
    buffers.DictRolloutBuffer,
)


@contextmanager
def _replaced(owner: object, name: str, value: Any) -> Iterator[None]:
    own = vars(owner)
    before = {name: own[name]} if name in own else {}
    own[name] = value
    try:
        yield
    finally:
        del own[name]
        own.update(before)


def action_scores(model: Any, obs: Any) -> np.ndarray:
    """(batch, actions): a model's Q-values or logits."""
    policy = model.policy
    with torch.no_grad():
        inputs = policy.obs_to_tensor(obs)[0]
        if hasattr(policy, "q_net"):
            scores = getattr(policy.q_net, "actor", policy.q_net)(inputs)
        elif hasattr(policy, "quantile_net"):
            scores = policy.quantile_net(inputs).mean(1)
        else:
            scores = policy.get_distribution(inputs).distribution.logits
    return scores.cpu().numpy()


class Hooks:
    """Each method named in `HOOKED` stands in for the model's own from `attach` to `detach`."""

    HOOKED: tuple[str, ...] = ("_excluded_save_params",)

    def __init__(self, model: Any, guide: Guide, generator: np.random.Generator) -> None:
        self.model, self.guide, self.generator = model, guide, generator
        self.stock = type(model)
        self.actions = np.zeros(0, int)

    @property
    def env(self) -> VecEnv:
        return self.model.env

    def attach(self) -> None:
        vars(self.model).update({name: getattr(self, name) for name in self.HOOKED})

    def detach(self) -> None:
        for name in self.HOOKED:
            del vars(self.model)[name]

    def _excluded_save_params(self) -> list[str]:
        return [*self.stock._excluded_save_params(self.model), *self.HOOKED]

    def _choose(
        self, situations: Sequence[Situation], preferences: list[list[float]], exploring: Sequence[bool]
    ) -> np.ndarray:
        p = self.guide.probability(self.model.num_timesteps)
        steps = zip(situations, preferences, exploring, strict=True)
        self.actions = np.array([self.guide.choose(now, row, p, explores) for now, row, explores in steps])
        return self.actions.copy()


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
        choices = epsilon_greedy(
            [1.0 if model.num_timesteps < learning_starts else model.exploration_rate] * model.n_envs,
            lambda: action_scores(model, model._last_obs),
            model.action_space.n,
            self.generator,
        )
        actions = self._choose(self.env.get_attr("situation"), *choices)
        return actions, actions

    def _store_transition(self, buffer: Any, *transition: Any) -> None:
        following = self.env.get_attr("situation_after_step")
        buffer.next_allowed[buffer.pos] = [self.guide.steering.masks(after)[0] for after in following]
        self.stock._store_transition(self.model, buffer, *transition)
        buffer.masked_up_to = buffer.pos

    def train(self, *args: Any, **kwargs: Any) -> None:
        buffer, allowed = self.model.replay_buffer, torch.empty(0)

        def get_samples(rows: np.ndarray, env: Any = None) -> Any:
            nonlocal allowed
            batch, allowed = _sample_with_masks(buffer, rows, env)
            return batch

        def shield(_: Any, __: Any, values: Tensor) -> Tensor:
            return masked_values(values, target_mask(self.guide.steering, allowed))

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


class _Logits(CategoricalDistribution):
    """Only keeps the logits. Drawing and scoring as SB3 does would be wasted, and takes a third of a step."""

    logits: Tensor

    @property
    def distribution(self) -> Categorical:
        return Categorical(logits=self.logits)

    @distribution.setter
    def distribution(self, _: Any) -> None: ...

    def proba_distribution(self, action_logits: Tensor) -> Self:
        self.logits = action_logits
        return self

    def log_prob(self, actions: Tensor) -> Tensor:
        return actions

    def entropy(self) -> Tensor:
        return self.logits

    def sample(self) -> Tensor:
        return self.logits.argmax(1)


class PolicyHooks(Hooks):
    """PPO and A2C: the probability with which an action was really taken, in rollout and update alike."""

    HOOKED = (*Hooks.HOOKED, "collect_rollouts", "train")

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> bool:
        model, policy, buffer = self.model, self.model.policy, self.model.rollout_buffer
        start = model.num_timesteps
        self.masks = np.zeros((buffer.buffer_size, buffer.n_envs, 2, model.action_space.n), np.float32)
        self.probabilities = np.zeros((buffer.buffer_size, buffer.n_envs), np.float32)

        def forward(obs: Any, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
            row, size = buffer.pos, len(next(iter(obs.values())) if isinstance(obs, dict) else obs)
            if buffer.full or model.num_timesteps != start + row * buffer.n_envs or size != buffer.n_envs:
                return type(policy).forward(policy, obs, deterministic)  # for another callback
            (_, values, _), logits = self._with_logits(type(policy).forward, obs)
            now = self.env.get_attr("situation")
            self.masks[row] = [self.guide.steering.masks(situation) for situation in now]
            self.probabilities[row] = self.guide.probability(model.num_timesteps)
            preferences = softmax_sample(logits.cpu().numpy(), self.generator)
            actions = buffer.to_torch(self._choose(now, preferences, [False] * len(now)))
            return actions, values, self._score(logits, actions, self.masks[row], self.probabilities[row])[0]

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
            (values, *_), logits = self._with_logits(type(policy).evaluate_actions, obs, actions)
            return values, *self._score(logits, actions, masks[rows], probabilities[rows])

        with (
            _replaced(buffer, "_get_samples", get_samples),
            _replaced(policy, "evaluate_actions", evaluate_actions),
        ):
            self.stock.train(self.model)

    def _with_logits(self, method: Callable[..., Any], *args: Any) -> tuple[Any, Tensor]:
        """What one of the policy's methods gives, of which only the values count, and the logits."""
        policy, own = self.model.policy, self.model.policy.action_dist
        if type(own) is not CategoricalDistribution:
            return method(policy, *args), own.distribution.logits
        with _replaced(policy, "action_dist", kept := _Logits(own.action_dim)):
            return method(policy, *args), kept.logits

    def _score(
        self, logits: Tensor, actions: Tensor, masks: np.ndarray, probabilities: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """The actions' log-probabilities and the shielded entropy."""
        log_policy, acted = behaviour(
            self.guide.steering, logits, *map(logits.new_tensor, (masks, probabilities))
        )
        return acted.gather(1, actions.unsqueeze(1)).squeeze(1), -(log_policy.exp() * log_policy).sum(1)


def hooks_for(model: Any) -> type[Hooks]:
    """The hooks for a stock model, or the reason why none would make it learn correctly."""
    # By the update, so that a subclass is served as long as it leaves that alone.
    update = type(model).train
    if update not in (DQN.train, QRDQN.train, PPO.train, A2C.train):
        raise UserError(
            f"{type(model).__name__} has an update of its own, which would not see the masks. "
            "KnowledgeMaskCallback serves DQN, QRDQN, PPO, A2C and MaskablePPO; "
            "KnowledgeOverride(env, rules, p0=0) alone shields any learner"
        )
    replays = update in (DQN.train, QRDQN.train)
    buffer = model.replay_buffer if replays else model.rollout_buffer
    if type(buffer) not in _BUFFERS:
        raise UserError(f"{type(buffer).__name__} draws batches its own way, which masks cannot follow")
    return QHooks if replays else PolicyHooks
