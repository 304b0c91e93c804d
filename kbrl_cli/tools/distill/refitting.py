"""Improving all of a file's chains on one set of states."""

from collections.abc import Iterable

import numpy as np

from kbrl_cli.tools.distill.conditions import CandidateConditions
from kbrl_cli.tools.distill.fitting import Chain, Fitter, Problem
from kbrl_cli.tools.distill.outline import Outline
from kbrl_cli.tools.distill.playing import Chains, Samples, count_rules

POWER = 0.75  # of the costs. The network's largest differences are its least reliable
# What a plain condition must save, as a share of the cost that is left.
PRICE, PRICE_IN_AN_EXCEPTION = 0.004, 0.02


class Refit:
    """Rules alone draw from all that the chains advise, so a state costs the mean over those actions."""

    def __init__(
        self, outline: Outline, conditions: CandidateConditions, samples: Samples, rng: np.random.Generator
    ) -> None:
        self._outline, self._conditions, self._rng = outline, conditions, rng
        self._price = PRICE_IN_AN_EXCEPTION if outline.amends else PRICE
        self._readings = samples.readings.T.copy()
        self._components = np.array([turn.component for turn in samples.turns])
        self._bins = conditions.bins(self._readings)
        # A few states far from the network's own would otherwise outweigh all the rest.
        self._costs = np.minimum(samples.costs, np.quantile(samples.costs.max(1), 0.98)) ** POWER
        distinct = {turn: at for at, turn in enumerate(dict.fromkeys(samples.turns))}
        places, advice = [distinct[each] for each in samples.turns], list(map(outline.advice, distinct))
        self._allowed = self._masks(each.allowed for each in advice)[places]
        self._fixed = self._masks(each.fixed for each in advice)[places]
        self._otherwise = self._masks(each.otherwise for each in advice)[places]
        self._below = [
            self._masks(own)[places] for own in zip(*(each.chains for each in advice), strict=True)
        ]
        self._actions = self._masks(action.indices for action in outline.actions)
        self._meanings = {
            choice: self._masks(each.meanings.get(choice, frozenset()) for each in advice)[places]
            for choice, action in enumerate(outline.actions)
            if not action.indices
        }

    def improved(self, chains: Chains, size: int) -> Chains:
        """Polished, and grown to `size` rules for as long as that pays."""
        chains = self.polished(chains)
        before = chains
        options: dict[int, tuple[float, Chain]] = {}
        while count_rules(chains) < size:
            for at in set(range(len(chains))) - options.keys():
                fitter = self._fitter(chains, at)
                grown = fitter.grown(chains[at])
                options[at] = fitter.costs(chains[at]).sum() - fitter.costs(grown).sum(), grown
            at = max(options, key=lambda at: options[at][0])
            if options[at][0] <= 0:
                break
            chains = _replaced(chains, at, options[at][1])
            for changed in self._outline.chains_of[self._outline.chains[at].component]:
                del options[changed]
        return chains if chains == before else self.polished(chains)

    def from_tree(self, size: int) -> Chains:
        return (self._fitter(((),), 0).from_tree(size),)

    def polished(self, chains: Chains, price: float | None = None) -> Chains:
        """A higher `price` gives fewer and plainer conditions."""
        for at, chain in enumerate(chains):
            if chain:
                chains = _replaced(chains, at, self._fitter(chains, at, price).polished(chain))
        return chains

    def _fitter(self, chains: Chains, at: int, price: float | None = None) -> Fitter:
        outline, component = self._outline, self._outline.chains[at].component
        rows = np.flatnonzero(self._components == component)
        costs, allowed, others = self._costs[rows], self._allowed[rows], self._fixed[rows]
        for other, chain in enumerate(chains):
            if other != at and outline.chains[other].component == component:
                others |= self._advised(chain, self._below[other])[rows]
        added, actions = allowed & ~others, self._actions.astype(np.float32)
        tables = costs * added, added, allowed
        totals, numbers, usable = sums = np.array([actions @ each.T.astype(np.float32) for each in tables])
        for choice, meaning in self._meanings.items():
            sums[:, choice] = [(each * meaning[rows]).sum(1) for each in tables]
        means = (totals + (costs * others).sum(1)) / (numbers + others.sum(1)).clip(1)
        fits = np.array([action.component == component for action in outline.actions])
        rest = others | self._below[at][rows]
        rest = np.where(rest.any(1, keepdims=True), rest, self._otherwise[rows])
        # A file that is to stand for the network should not leave a state to chance.
        otherwise = costs.mean(1, where=rest) if outline.amends else costs.max(1)
        problem = Problem(
            self._readings[:, rows].copy(), self._bins[rows], means, (usable > 0) & fits[:, None], otherwise
        )
        return Fitter(self._conditions, problem, price or self._price, self._rng)

    def _advised(self, chain: Chain, below: np.ndarray) -> np.ndarray:
        advised = below
        for choice, conditions in reversed(chain):
            own = self._allowed & self._meanings.get(choice, self._actions[choice])
            applies = np.all([own.any(1), *(each.holds(self._readings) for each in conditions)], 0)
            advised = np.where(applies[:, None], own, advised)
        return advised

    def _masks(self, sets: Iterable[frozenset[int]]) -> np.ndarray:
        masks = np.zeros((len(sets := list(sets)), self._costs.shape[1]), bool)
        for row, indices in enumerate(sets):
            masks[row, list(indices)] = True
        return masks


def _replaced(chains: Chains, at: int, chain: Chain) -> Chains:
    return (*chains[:at], chain, *chains[at + 1 :])
