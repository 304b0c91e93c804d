"""Playing chains of rules before they are written, with the network's view of the states that they reach."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from math import inf, isfinite
from random import Random
from typing import NamedTuple

import numpy as np

from kbrl_cli.injection.component_task import ComponentTask
from kbrl_cli.injection.task import Task
from kbrl_cli.runs.readings import Readings
from kbrl_cli.tools.distill.fitting import Chain
from kbrl_cli.tools.distill.outline import Outline, Turn, names_by_component

Chains = tuple[Chain, ...]
"""The new rules of each of an outline's chains."""
Place = tuple[int, int]
"""Of a new rule: its chain, and its position there."""
Chooser = Callable[[list[float], Turn, Random], int | None]
"""From a state's readings to an index, or to None for the network's choice."""

_KEPT = 3000  # about how many of the choices of one call


class Samples(NamedTuple):
    """A row for each choice: of an action, or of one of its components."""

    readings: np.ndarray
    costs: np.ndarray
    """(rows, indices): how far the network puts each below its best allowed one."""
    turns: np.ndarray

    def rows(self, picked: np.ndarray) -> Samples:
        return Samples(*(column[picked] for column in self))

    @staticmethod
    def joined(parts: Sequence[Samples]) -> Samples:
        return Samples(*map(np.concatenate, zip(*parts, strict=True)))


class Rollouts:
    """Always under the shield. `steps` counts the choices that have been made."""

    def __init__(
        self, task: Task, scores: Callable[[np.ndarray], np.ndarray], cap: int | None, seed: int
    ) -> None:
        self._task, self._scores, self._cap, self._random = task, scores, cap, Random(seed)
        task.enforced = True
        self.read = Readings(task)
        self._names = names_by_component(self.read.program)
        self.steps, self._length = 0, 1.0
        self.undefined = np.zeros(len(self.read.columns), bool)
        """The readings that some state lacked."""

    def play(self, choose: Chooser, seeds: Sequence[int], steps: float) -> tuple[np.ndarray, Samples]:
        """The returns of these episodes, of which none starts after `steps`, and some of their choices."""
        task, start, returns = self._task, self.steps, []
        self._rows: list[tuple[list[float], np.ndarray, Turn]] = []
        self._share = _KEPT / min(len(seeds) * self._length, max(steps, self._length))
        for seed in seeds:
            task.reset(seed)
            random, over = Random(seed), False
            while not (over or task.steps == self._cap):
                over = self._step(choose, random)
            returns.append(task.total_reward)
            if self.steps - start >= steps:
                break
        self._length = (self.steps - start) / len(returns)
        readings, preferences, turns = zip(
            *self._random.sample(self._rows, min(len(self._rows), _KEPT)), strict=True
        )
        scores = np.array(preferences)
        costs = np.where(scores > -inf, scores.max(1, keepdims=True) - scores, 0)
        return np.array(returns), Samples(np.array(readings), costs, np.fromiter(turns, object))

    def mean_return(self, choose: Chooser, seeds: Sequence[int]) -> float:
        return float(self.play(choose, seeds, inf)[0].mean())

    def _step(self, choose: Chooser, random: Random) -> bool:
        """Says whether the episode is over."""
        task, readings = self._task, self.read()
        if not isfinite(sum(readings)):
            self.undefined |= ~np.isfinite(readings)
        if not isinstance(task, ComponentTask):
            return any(task.step(self._choose(choose, readings, Turn(task.decision), (), random))[1:])
        chosen: tuple[int, ...] = ()
        for at, names in enumerate(self._names):
            turn = Turn(task.joint.next(chosen), at, tuple(task.joint.indices_of(each) for _, each in names))
            chosen += (self._choose(choose, readings, turn, chosen, random),)
            if not task.choices.numbered:
                outcome = task.step(chosen[-1])
        if task.choices.numbered:
            outcome = task.step(int(np.ravel_multi_index(chosen, task.components.sizes)))
        return any(outcome[1:])

    def _choose(
        self, choose: Chooser, readings: list[float], turn: Turn, chosen: tuple[int, ...], random: Random
    ) -> int:
        self.steps += 1
        index, kept = choose(readings, turn, random), not self._rows or self._random.random() < self._share
        if index is None or kept:
            preferences = self._preferences(chosen)
            if kept:
                self._rows.append((readings, preferences, turn))
        return int(preferences.argmax()) if index is None else index

    def _preferences(self, chosen: tuple[int, ...]) -> np.ndarray:
        """The network's, and -inf where forbidden. A component's value counts as its best completion."""
        task = self._task
        scores = np.where(task.decision.masks[0], self._scores(task.obs[None])[0], -inf)
        if not (isinstance(task, ComponentTask) and task.choices.numbered):
            return scores
        sizes = task.components.sizes
        best = scores.reshape(sizes)[chosen].reshape(sizes[len(chosen)], -1).max(1)
        return np.append(best, [-inf] * (max(sizes) - len(best)))


def count_rules(chains: Chains) -> int:
    return sum(map(len, chains))


def without(chains: Chains, places: Collection[Place]) -> Chains:
    return tuple(
        tuple(rule for place, rule in enumerate(chain) if (at, place) not in places)
        for at, chain in enumerate(chains)
    )


def exploring(rate: float) -> Chooser:
    """The network, with this share of its choices made at random."""
    return lambda _, turn, random: (
        random.choice(turn.decision.allowed_indices) if random.random() < rate else None
    )


def following(outline: Outline, chains: Chains, fired: Counter[Place | None] | None = None) -> Chooser:
    """As the rules alone would play the file that has these chains.

    `fired` counts how often each rule applies, and under None the steps.
    """
    fired = Counter() if fired is None else fired

    def choose(readings: list[float], turn: Turn, random: Random) -> int:
        own = outline.advice(turn)
        advised = set(own.fixed)
        fired[None] += not turn.component
        for at in outline.chains_of[turn.component]:
            for place, (choice, conditions) in enumerate(chains[at]):
                for condition in conditions:
                    if not condition.holds(readings):
                        break
                else:
                    if found := own.meanings.get(choice, outline.actions[choice].indices) & own.allowed:
                        advised |= found
                        fired[at, place] += 1
                        break
            else:
                advised |= own.chains[at]
        return random.choice(sorted(advised or own.otherwise))

    return choose
