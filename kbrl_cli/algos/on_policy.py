"""The learners that update on fresh rollouts: A2C and PPO."""

from abc import abstractmethod
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from kbrl_cli.algos.acting import forward_of
from kbrl_cli.algos.advised import Advised
from kbrl_cli.injection.lab import K
from kbrl_cli.algos.networks import ActorCritic
from kbrl_cli.algos.optimiser import NO_LIMIT, Optimiser, flatten
from kbrl_cli.algos.rollout import Rollout
from kbrl_cli.algos.updates.descent import Rate
from kbrl_cli.algos.updates.on_policy import Column, PolicyLoss
from kbrl_cli.injection.losses import loss_of
from kbrl_cli.injection.steering import softmax_sample
from kbrl_cli.injection.task import Task

REHEARSALS = 0.25  # extra updates for each step played, while advice is at full strength
KEPT = 0.1  # the share of its learning that a network keeps once it has outgrown weak advice


class ActorCriticLearner(Advised, OnPolicyAlgorithm):
    STATE = (*Advised.STATE, "rollout")
    clipped: ClassVar[bool]
    normalize_advantage: bool

    def _setup_update(self) -> None:
        space, actions, policy = self.observation_space, self.action_space, self.policy
        assert isinstance(space, gym.spaces.Box) and isinstance(actions, gym.spaces.Discrete)
        layout = space.shape, np.dtype(space.dtype), int(actions.n), self.n_choices
        self.rollout = Rollout(self.n_steps, self.n_envs, *layout)
        self.rollout_buffer = self.rollout  # type: ignore[assignment]  # SB3's own would stay empty
        size = self.rollout.size
        self.picks = np.arange(min(getattr(self, "batch_size", size) * self.n_choices, size))

        network = ActorCritic(policy)
        actor, critic = network.towers()
        self._setup_optimiser(network, actor, int(actions.n))
        self._bonus = np.zeros((self.rollout.size, actions.n), np.float32)
        self.scores = forward_of(network, actor, lambda obs: network(obs)[0])
        self.values = forward_of(network, critic, lambda obs: network(obs)[1])

    def _bind(self) -> None:
        guide, rollout = self.guide, self.rollout
        self.objective = PolicyLoss(
            ActorCritic(self.policy),
            self.clipped,
            self.normalize_advantage,
            guide.steering,
            loss_of(guide.method),
            self.advice_head and self.advice_head.layer,
        )
        tables = [rollout.obs, rollout.masks, rollout.steps, *[self._bonus] * bool(self.advice_head)]
        inputs = [torch.from_numpy(array) for array in (self.picks, *tables)]
        self.optimiser.bind(self.objective, inputs, len(tables), self.compile)

    def start_episodes(self) -> None:
        self.rollout.clear()
        super().start_episodes()

    def _prefer(self) -> None:
        row = len(self.rollout)
        obs = self.rollout.obs[row : row + self.n_envs]
        if self.advice_head:
            own, bonus = self._advised_scores(obs)
            self._bonus[row : row + self.n_envs] = bonus
        self._preferences = softmax_sample(own + bonus if self.advice_head else self.scores(obs), self.generator)

    def _begin(self, env_index: int, task: Task) -> None:
        self.rollout.set_state(env_index, task.obs, self.guide.masks(task))

    def _store(
        self, env_index: int, task: Task, action: int, p: float, reward: float, final: bool, done: bool
    ) -> None:
        self.rollout.add(action, p, reward, final or done, task.obs if done and not final else None)
        if not done:
            self._begin(env_index, task)

    def _after_round(self) -> None:
        rollout = self.rollout
        if len(rollout) < rollout.size:
            return
        rollout.finish(self.values, self.gamma, self.gae_lambda, self._reward_factor(), self._shaped(self._bonuses()))
        teaching = self._set_teaching()
        self.optimiser.rates[Rate.ENTROPY], self.optimiser.rates[Rate.VALUE] = self.ent_coef, self.vf_coef
        self.optimiser.rates[Rate.MAX_GRAD_NORM] = self.max_grad_norm
        self._unfold()
        self._update()
        if teaching:
            self._rehearse()
        self._fold()
        # After the update, which must see the very policy that acted.
        if self.input_range and not self.input_range.settled:
            self._rescale_inputs(rollout.obs)
        rollout.clear()

    def _bonuses(self) -> np.ndarray | None:
        """Each step's reward for the novelty of the state that it left."""
        if not (self.visits and (weight := self._novelty_weight())):
            return None
        return weight * self.visits.bonuses(self.visits.visit(self.rollout.obs[: self.rollout.size]))

    def _shaped(self, bonuses):
        if not self.guide.method.shapes:
            return bonuses
        r = self.rollout
        adv = r.masks[: r.size, 1]
        left = adv.max(1) - adv[np.arange(r.size), [o[0] for o in r._outcomes]]
        return (0 if bonuses is None else bonuses) - K["shape"] * self.guide.fade(self.num_timesteps) * left

    def _rehearse(self) -> None:
        """Teach the advice alone for a few more steps: a rollout gives too few to learn it quickly."""
        optimiser, size = self.optimiser, self.rollout.size
        optimiser.rates[Rate.REINFORCE] = 0.0
        for _ in range(int(K["rehearse"] * size / self.n_choices * self.guide.teach_weight(self.num_timesteps) * self.guide.fade(self.num_timesteps))):
            self.picks[:] = self.generator.integers(size, size=len(self.picks))
            optimiser.step(self._learning_rate())
        optimiser.rates[Rate.REINFORCE] = 1.0

    @abstractmethod
    def _update(self) -> None:
        """Learn from the finished rollout."""

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "rollout", "picks", "values", "objective"]


class A2C(ActorCriticLearner, sb3.A2C):
    """SB3's A2C, on the true behaviour probabilities."""

    clipped = False

    def _update(self) -> None:
        self.picks[:] = np.arange(len(self.picks))
        self.optimiser.step(self._learning_rate())

    def _figures(self) -> dict[str, float]:
        """The loss that it shares with PPO has PPO's tags."""
        figures = super()._figures()
        if self.optimiser.steps:
            figures["train/policy_loss"] = figures.pop("train/policy_gradient_loss")
            del figures["train/approx_kl"], figures["train/clip_fraction"]
        return figures


class PPO(ActorCriticLearner, sb3.PPO):
    """SB3's PPO, on the true behaviour probabilities, so that its ratio starts at 1."""

    clipped = True
    clip_range: Any
    clip_range_vf: Any

    def _update(self) -> None:
        optimiser, picks, size = self.optimiser, self.picks, self.rollout.size
        self._note_log_probabilities()
        remaining, learning_rate = self._progress_remaining(), self._learning_rate()
        optimiser.rates[Rate.CLIP] = self.clip_range(remaining)
        optimiser.rates[Rate.CLIP_VALUE] = self.clip_range_vf(remaining) if self.clip_range_vf else NO_LIMIT
        order = np.full(size + -size % len(picks), -1)
        for _ in range(self.n_epochs):
            order[:size] = self.generator.permutation(size)
            for batch in order.reshape(-1, len(picks)):
                picks[:] = batch
                if self.target_kl is None:
                    optimiser.step(learning_rate)
                elif not optimiser.step_unless(learning_rate, "train/approx_kl", 1.5 * self.target_kl):
                    return

    def _note_log_probabilities(self) -> None:
        rollout = self.rollout
        arrays = self.scores(rollout.obs[: rollout.size]), rollout.masks[: rollout.size], rollout.steps
        if self.advice_head:
            arrays = (arrays[0] + self._bonus, *arrays[1:])
        _, executed = self.objective.log_probabilities(*map(torch.from_numpy, arrays))
        rollout.steps[:, Column.LOG_PROBABILITY] = executed.numpy()
