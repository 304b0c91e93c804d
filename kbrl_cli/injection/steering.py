"""From what an agent proposes and what the rules say to the action that is executed.

Actions are indices here. An agent states *preferences*, one number an action, and takes the best
among those open to it. Q-values give the greedy choice, uniform noise a random one, and logits plus
Gumbel noise a draw from the softmax restricted to the open actions.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Protocol

import numpy as np

from kbrl_cli.knowledge.decision import Decision


class Situation(Protocol):
    """What holds in one state: the environment's legal moves, and the rules' decision within them."""

    @property
    def legal(self) -> Decision: ...

    @property
    def decision(self) -> Decision: ...


@dataclass(frozen=True, slots=True)
class Steering:
    """How the shield and the advice change a proposed action. Legal moves bind even if not `shielded`.

    Each either masks, so that the agent takes its best remaining action, or draws one uniformly.
    """

    shielded: bool = True
    mask_shield: bool = True
    mask_advice: bool = False

    def choose(
        self, situation: Situation, preferences: Sequence[float], advise: bool, random: Random
    ) -> tuple[int, int]:
        """The proposed action, and the one to execute after the shield and, if `advise`, the advice."""
        decision = situation.decision if self.shielded else situation.legal
        action = proposed = preferences.index(max(preferences))
        if action not in decision.allowed_indices:
            action = _pick(decision.allowed_indices, preferences, self.mask_shield, random)
        if advise and decision.advised_indices and action not in decision.advised_indices:
            action = _pick(decision.advised_indices, preferences, self.mask_advice, random)
        return proposed, action

    def masks(self, situation: Situation) -> np.ndarray:
        """(2, actions): the allowed and the advised actions that a learner stores with this state."""
        if self.shielded and situation.decision.allowed_indices:
            return situation.decision.masks
        # A truncated episode may end in a dead end, and its last state needs an action to bootstrap from.
        return situation.legal.masks


def _pick(options: Sequence[int], preferences: Sequence[float], mask: bool, random: Random) -> int:
    if len(options) == 1:
        return options[0]
    return max(options, key=preferences.__getitem__) if mask else random.choice(options)


def epsilon_greedy(
    epsilons: Sequence[float], values: Callable[[], np.ndarray], actions: int, generator: np.random.Generator
) -> tuple[list[list[float]], list[bool]]:
    """Each environment's preferences, and whether they are random. `values` gives (n_envs, actions)."""
    if len(epsilons) == 1:  # the usual case, without the loops that would cost as much as a layer
        if generator.random() < epsilons[0]:
            return [generator.random(actions).tolist()], [True]
        return values().tolist(), [False]
    exploring = [generator.random() < epsilon for epsilon in epsilons]
    preferences: list[list[float]] = [[]] * len(epsilons) if all(exploring) else values().tolist()
    for env_index, explores in enumerate(exploring):
        if explores:
            preferences[env_index] = generator.random(actions).tolist()
    return preferences, exploring


def softmax_sample(logits: np.ndarray, generator: np.random.Generator) -> list[list[float]]:
    """For each row, preferences whose best is a draw from softmax(logits): the Gumbel-max trick."""
    return (logits + generator.gumbel(size=logits.shape)).tolist()
