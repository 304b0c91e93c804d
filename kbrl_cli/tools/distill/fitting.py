"""Fitting an `else` chain to states, so that what its wrong choices cost is least.

scikit-learn's trees, with states weighted as in VIPER (Bastani et al. 2018), propose the rules. Each
condition is then chosen again with the rest held fixed, as TAO does for trees (Carreira-Perpiñán and
Tavallali 2018), since a tree picks its first splits without knowing of the later ones.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from kbrl_cli.tools.distill.conditions import BINS, MEMBER, CandidateConditions, Predicate

MOST_CONDITIONS = 3
_PROPOSALS, _TREE_STATES, _PASSES = 3, 1500, 2


class NewRule(NamedTuple):
    """One rule. `choice` is a column of the costs."""

    choice: int
    conditions: tuple[Predicate, ...] = ()


Chain = tuple[NewRule, ...]


class Problem(NamedTuple):
    readings: np.ndarray
    """(readings, states)"""
    bins: np.ndarray
    """(states, terms)"""
    costs: np.ndarray
    """(choices, states): of advising each choice."""
    allowed: np.ndarray
    """(choices, states): where it is not, a rule passes the state on to the next."""
    otherwise: np.ndarray
    """(states,): the cost where no rule applies."""


class Fitter:
    def __init__(
        self, conditions: CandidateConditions, problem: Problem, price: float, rng: np.random.Generator
    ) -> None:
        """`price` is what a plain condition must save, as a share of the cost that is left."""
        self._conditions, self._problem, self._price, self._rng = conditions, problem, price, rng
        self._holds: dict[Predicate, np.ndarray] = {}
        self._offsets = np.arange(len(conditions.terms), dtype=np.int32) * BINS
        self._is_cut = np.arange(BINS) < np.array([len(cuts) for cuts in conditions.cuts])[:, None]

    def costs(self, chain: Chain) -> np.ndarray:
        costs = self._problem.otherwise
        for rule in reversed(chain):
            costs = np.where(self._applies(rule), self._problem.costs[rule.choice], costs)
        return costs

    def loss(self, chain: Chain) -> float:
        """The cost, raised by the price of the chain's length."""
        size = sum(1 + sum(map(self._conditions.size, rule.conditions)) for rule in chain)
        return (self.costs(chain).sum() + 1e-3 * self._problem.otherwise.sum()) * (1 + self._price) ** size

    def from_tree(self, leaves: int) -> Chain:
        """A whole tree, with a rule for each leaf. A rule leaves out what those above it have dealt with."""
        costs = np.where(self._problem.allowed, self._problem.costs, np.nan)
        weights = np.nanmean(costs, 0) - np.nanmin(costs, 0)
        tree = self._tree(np.flatnonzero(weights > 0), np.nanargmin(costs, 0), weights, max_leaf_nodes=leaves)
        chain: Chain = ()
        for path, is_leaf in self._nodes(tree):
            if is_leaf:
                chain = self._with_best_choice(
                    (*chain, NewRule(0, tuple(c for c in path if c.operator == "<"))), len(chain)
                )
        return self.polished(chain)

    def grown(self, chain: Chain) -> Chain:
        """With the one more rule that lowers the loss most, if any does."""
        problem, places = self._problem, self._deciders(chain)
        gains = (self.costs(chain) - problem.costs) * problem.allowed
        at_stake = np.array([np.bincount(places, each, len(chain) + 1) for each in gains.clip(0)])
        found = [chain]
        for flat in np.argsort(-at_stake, axis=None, kind="stable")[:_PROPOSALS]:
            choice, place = map(int, np.unravel_index(flat, at_stake.shape))
            if not at_stake[choice, place]:
                break
            gain = gains[choice] * (places >= place)
            tree = self._tree(np.flatnonzero(gain), gain > 0, np.abs(gain), max_depth=MOST_CONDITIONS)
            paths = [path for path, _ in self._nodes(tree)]
            # An empty path would only repeat a choice that polishing the rule below can make.
            best = max(paths[1:] or paths, key=lambda path: gain[self._all_hold(path)].sum())
            found.append(self._refitted((*chain[:place], NewRule(choice, best), *chain[place:]), place))
        return min(found, key=self.loss)

    def polished(self, chain: Chain) -> Chain:
        for _ in range(_PASSES):
            before = chain
            for place in reversed(range(len(chain))):
                without = chain[:place] + chain[place + 1 :]
                chain = min(
                    without, self._refitted(self._with_best_choice(chain, place), place), key=self.loss
                )
            if chain == before:
                break
        return chain

    def _with_best_choice(self, chain: Chain, place: int) -> Chain:
        problem, conditions = self._problem, chain[place].conditions
        states = (self._deciders(chain[:place]) == place) & self._all_hold(conditions)
        gains = (self.costs(chain[place + 1 :])[states] - problem.costs[:, states]) * problem.allowed[
            :, states
        ]
        choice = int(np.where(problem.allowed.any(1), gains.sum(1), -np.inf).argmax())
        return (*chain[:place], NewRule(choice, conditions), *chain[place + 1 :])

    def _refitted(self, chain: Chain, place: int) -> Chain:
        """Each condition of one rule in turn is dropped or chosen afresh, and one more is tried."""
        problem, (choice, conditions) = self._problem, chain[place]
        reached = (self._deciders(chain[:place]) == place) & problem.allowed[choice]
        gain = (self.costs(chain[place + 1 :]) - problem.costs[choice]) * reached
        price = self._price * (self.costs(chain).sum() + 1e-3 * problem.otherwise.sum())

        def worth(some: tuple[Predicate, ...]) -> float:
            return gain[self._all_hold(some)].sum() - price * sum(map(self._conditions.size, some))

        for old in [*conditions, None]:
            rest = tuple(each for each in conditions if each != old)
            if len(rest) < MOST_CONDITIONS or old:
                new = self._best_conditions(gain * self._all_hold(rest), price)
                conditions = max(rest, conditions, *((*rest, each) for each in new), key=worth)
        return (*chain[:place], NewRule(choice, conditions), *chain[place + 1 :])

    def _best_conditions(self, gain: np.ndarray, price: float) -> Iterator[Predicate]:
        """Of each form, the condition that keeps the most gain."""
        conditions, states = self._conditions, np.flatnonzero(gain)
        if not (count := len(conditions.terms)):
            return
        cells = (self._problem.bins[states] + self._offsets).ravel()
        sums = np.bincount(cells, gain[states].repeat(count), count * BINS).reshape(count, BINS)
        below = sums.cumsum(1)
        for kept, is_below in ((below, True), (below[:, -1:] - below, False)):
            net = np.where(self._is_cut, kept, -np.inf) - price * conditions.sizes[:, None]
            term = int(net.max(1).argmax())
            # Where no state lies between several cuts, the middle one leaves most room.
            ties = np.flatnonzero(net[term] == net[term].max())
            yield conditions.split(term, int(ties[len(ties) // 2]), is_below)
        if exact := list(conditions.values):
            for kept, sign in ((sums[exact], "=="), (below[exact, -1:] - sums[exact], "!=")):
                row, at = np.unravel_index(
                    (kept - price * conditions.sizes[exact, None]).argmax(), kept.shape
                )
                if at < len(values := conditions.values[exact[row]]):
                    yield Predicate(conditions.terms[exact[row]], sign, float(values[at]))
        for category in conditions.categories:
            values, places = np.unique(category.of(self._problem.readings)[states], return_inverse=True)
            members = values[np.bincount(places, gain[states]) > price * MEMBER].tolist()
            if members:
                yield Predicate(category, *(("in", tuple(members)) if members[1:] else ("==", members[0])))

    def _tree(
        self, states: np.ndarray, labels: np.ndarray, weights: np.ndarray, **size: int
    ) -> DecisionTreeClassifier | None:
        if not (len(states) and self._conditions.terms):
            return None
        # Drawing states by their weight, as VIPER does, also keeps the tree quick to fit.
        drawn = self._rng.choice(states, _TREE_STATES, p=weights[states] / weights[states].sum())
        drawn, times = np.unique(drawn, return_counts=True)
        tree = DecisionTreeClassifier(random_state=0, **size)
        return tree.fit(self._problem.bins[drawn], labels[drawn], sample_weight=times)

    def _nodes(
        self, tree: DecisionTreeClassifier | None, node: int = 0, path: tuple[Predicate, ...] = ()
    ) -> Iterator[tuple[tuple[Predicate, ...], bool]]:
        """The conditions that lead to each node, and whether it is a leaf. Those below a cut come first."""
        is_leaf = tree is None or tree.tree_.children_left[node] < 0
        yield path, is_leaf
        if tree is not None and not is_leaf:
            nodes = tree.tree_
            for child, below in ((nodes.children_left[node], True), (nodes.children_right[node], False)):
                split = self._conditions.split(nodes.feature[node], int(nodes.threshold[node]), below)
                yield from self._nodes(tree, child, (*path, split))

    def _deciders(self, chain: Chain) -> np.ndarray:
        """For each state, the place of the rule that applies; `len(chain)` if none does."""
        places = np.full(len(self._problem.otherwise), len(chain))
        for place in reversed(range(len(chain))):
            places[self._applies(chain[place])] = place
        return places

    def _applies(self, rule: NewRule) -> np.ndarray:
        return self._all_hold(rule.conditions) & self._problem.allowed[rule.choice]

    def _all_hold(self, conditions: tuple[Predicate, ...]) -> np.ndarray:
        holds = np.ones(len(self._problem.otherwise), bool)
        for each in conditions:
            if each not in self._holds:
                self._holds[each] = each.holds(self._problem.readings)
            holds &= self._holds[each]
        return holds
