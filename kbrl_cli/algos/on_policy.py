"""The learners that update on fresh rollouts: A2C and PPO."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from kbrl_cli.algos.acting import forward_of
from kbrl_cli.algos.advised import Advised
from kbrl_cli.algos.networks import ActorCritic
from kbrl_cli.algos.optimiser import NO_LIMIT, Moments
from kbrl_cli.algos.rollout import Rollout
from kbrl_cli.algos.updates.descent import Rate
from kbrl_cli.algos.updates.on_policy import Column, PolicyLoss
from kbrl_cli.injection.guide import Guide
from kbrl_cli.injection.losses import loss_of
from kbrl_cli.injection.steering import softmax_sample
from kbrl_cli.injection.task import Task


class ActorCriticLearner(Advised, OnPolicyAlgorithm):
    STATE = (*Advised.STATE, "rollout", "_added", "_tried", "_rehearsed")
    on_policy = True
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
        self._added: np.ndarray | None = None
        self._tried: np.ndarray | None = None
        self._rehearsed: Moments | None = None
        self.scores = forward_of(network, actor, lambda obs: network(obs)[0])
        self.values = forward_of(network, critic, lambda obs: network(obs)[1])

    def _start_with(self, guide: Guide, tasks: Sequence[Task]) -> None:
        super()._start_with(guide, tasks)
        self._rehearsed = Moments(self.optimiser) if guide.teach_weight(0) else None
        self._added = self._tried = None
        if self.advice_head:
            # For each step, what the head added to the logits, and whether it was a trial's.
            self._added = np.zeros_like(self.rollout.masks[: self.rollout.size, 0])
            self._tried = np.zeros(self.rollout.size, bool)

    def _bind(self) -> None:
        guide, rollout = self.guide, self.rollout
        self.objective = PolicyLoss(
            ActorCritic(self.policy),
            self._is_one_hot,
            self.clipped,
            self.normalize_advantage,
            replace(guide.steering, shielded=False),  # which the loss ignores, so that methods share it
            loss_of(guide.method),
            self._head_layer,
        )
        tables = [rollout.obs, rollout.masks, rollout.steps, *([] if self._added is None else [self._added])]
        inputs = [torch.from_numpy(array) for array in (self.picks, *tables)]
        self.optimiser.bind(self.objective, inputs, len(tables), self.compile)

    def start_episodes(self) -> None:
        self._clear()
        super().start_episodes()

    def _prefer(self) -> None:
        rows = slice(len(self.rollout), len(self.rollout) + self.n_envs)
        if self.advice_head and (levels := self.guide.levels):
            assert self._added is not None and self._tried is not None
            for index in levels.trials:
                self._tried[rows.start + index] = True
            own, added = self._advised_scores(self.advice_head, self.rollout.obs[rows])
            logits, self._added[rows] = own + added, added
        else:
            logits = self.scores(self.rollout.obs[rows])
        self._preferences = softmax_sample(logits, self.generator)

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
        rollout.finish(self.values, self.gamma, self.gae_lambda, self._reward_factor(), self._bonuses())
        self.optimiser.rates[Rate.ENTROPY], self.optimiser.rates[Rate.VALUE] = self.ent_coef, self.vf_coef
        self.optimiser.rates[Rate.MAX_GRAD_NORM] = self.max_grad_norm
        self._unfold()
        # Greedy trials say nothing of the policy that is trained, and would only mislead its critic.
        rows = np.arange(rollout.size) if self._tried is None else np.flatnonzero(~self._tried)
        if len(rows):
            self._update(rows)
        if self._rehearsed and self._set_teaching():
            self._rehearse(self._rehearsed)
        self._fold()
        # After the update, which must see the very policy that acted.
        if self.input_range and not self.input_range.settled:
            self._rescale_inputs(rollout.obs)
        self._clear()

    def _clear(self) -> None:
        self.rollout.clear()
        if self._tried is not None:
            self._tried[:] = False

    def _bonuses(self) -> np.ndarray | None:
        """Each step's reward for the novelty of the state that it left, less any `shape` penalty."""
        rollout, parts = self.rollout, []
        if self.visits and (weight := self._novelty_weight()):
            parts.append(weight * self.visits.bonuses(self.visits.visit(rollout.obs[: rollout.size])))
        if self.guide.method.shapes:
            advised = rollout.masks[: rollout.size, 1]
            taken = advised[np.arange(rollout.size), rollout.actions]
            parts.append(self._shape_penalty() * (taken - advised.max(1)))
        return np.sum(parts, axis=0) if parts else None

    def _rehearse(self, moments: Moments) -> None:
        """Teach the advice alone. Its gradients dwarf a young policy's, which shared moments would stall."""
        optimiser, size, guide, step = self.optimiser, self.rollout.size, self.guide, self.num_timesteps
        rate = guide.settings.advice_rehearsals * guide.loss_weight(step) * guide.schedule.fade(step)
        optimiser.rates[Rate.REINFORCE] = 0.0
        if self._added is not None:
            self._added[:] = self.scores(self.rollout.obs[:size])
        with optimiser.using(moments):
            for _ in range(math.ceil(rate * size / self.n_choices)):
                self.picks[:] = self.generator.integers(size, size=len(self.picks))
                optimiser.step(self._learning_rate())
        optimiser.rates[Rate.REINFORCE], optimiser.rates[Rate.TEACH] = 1.0, 0.0

    @abstractmethod
    def _update(self, rows: np.ndarray) -> None:
        """Learn from these rows of the finished rollout."""

    def _excluded_save_params(self) -> list[str]:
        ours = ["rollout", "picks", "values", "objective", "_added", "_tried", "_rehearsed"]
        return [*super()._excluded_save_params(), *ours]


class A2C(ActorCriticLearner, sb3.A2C):
    """SB3's A2C, on the true behaviour probabilities."""

    clipped = False

    def _update(self, rows: np.ndarray) -> None:
        self.picks[: len(rows)], self.picks[len(rows) :] = rows, -1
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

    def _update(self, rows: np.ndarray) -> None:
        optimiser, picks, size = self.optimiser, self.picks, len(rows)
        self._note_log_probabilities()
        remaining, learning_rate = self._progress_remaining(), self._learning_rate()
        optimiser.rates[Rate.CLIP] = self.clip_range(remaining)
        optimiser.rates[Rate.CLIP_VALUE] = self.clip_range_vf(remaining) if self.clip_range_vf else NO_LIMIT
        order = np.full(size + -size % len(picks), -1)
        for _ in range(self.n_epochs):
            order[:size] = rows[self.generator.permutation(size)]
            for batch in order.reshape(-1, len(picks)):
                picks[:] = batch
                if self.target_kl is None:
                    optimiser.step(learning_rate)
                elif not optimiser.step_unless(learning_rate, "train/approx_kl", 1.5 * self.target_kl):
                    return

    def _note_log_probabilities(self) -> None:
        rollout = self.rollout
        logits = self.scores(rollout.obs[: rollout.size])
        arrays = (
            logits if self._added is None else logits + self._added,
            rollout.masks[: rollout.size],
            rollout.steps,
        )
        _, executed = self.objective.log_probabilities(*map(torch.from_numpy, arrays))
        rollout.steps[:, Column.LOG_PROBABILITY] = executed.numpy()
