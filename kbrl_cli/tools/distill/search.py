"""Growing rules on the states that they themselves reach (DAgger), and choosing among them by return."""

from collections.abc import Callable, Iterator
from functools import cache
from math import ceil, inf, sqrt
from typing import Any

import numpy as np

from kbrl_cli.runs.evaluation import episode_seeds
from kbrl_cli.seeding import Stream
from kbrl_cli.tools.distill.conditions import CandidateConditions
from kbrl_cli.tools.distill.outline import Outline
from kbrl_cli.tools.distill.playing import (
    Chains,
    Chooser,
    Place,
    Rollouts,
    Samples,
    count_rules,
    exploring,
    following,
    without,
)
from kbrl_cli.tools.distill.refitting import Refit

# Shares of the way to the network's return, after taking off two standard errors.
ENOUGH, ENOUGH_WHEN_AMENDED = 0.96, 0.985
EQUAL = 0.01  # of that way: a longer file has to gain more than this
MOST_EPISODES, TRIAL_EPISODES = 300, 20
# Shares of the steps: for a close look at one player, for all trials, and for the last comparison.
CLOSE_LOOK, TRIALS, LAST = 0.04, 0.5, 0.25
ROUNDS, STATES = 4, 8000
HIGHER_PRICES = (
    0.03,
    0.1,
    0.25,
)  # with which a chosen file is polished, to see if a plainer one does as well


class RuleSearch:
    """All files play the same episodes as the network, so that their differences are paired."""

    def __init__(self, rollouts: Rollouts, amends: bool, steps: int, seed: int) -> None:
        self._rollouts, self._steps, self._rng = rollouts, steps, np.random.default_rng(seed)
        self._seeds, self._other_seeds = (
            episode_seeds(seed, Stream.USER_EPISODES, MOST_EPISODES, at) for at in (1, 3)
        )
        self.network, own = self._reference(exploring(0), CLOSE_LOOK)
        self.length = rollouts.steps / len(self.network)
        _, strayed = rollouts.play(exploring(0.15), self._seeds, CLOSE_LOOK * steps / 4)
        floor, lost = self._reference(exploring(1), CLOSE_LOOK / 4)
        self._data = [strayed, own]

        seen = Samples.joined([own, strayed, lost])
        self.outline = Outline(rollouts.read.program, amends, seen.turns, seen.costs)
        self.start: Chains = ((),) * len(self.outline.chains)
        self.returns: dict[Chains, np.ndarray] = {}
        if amends:
            floor, alone = self._reference(following(self.outline, self.start), CLOSE_LOOK)
            self.returns[self.start] = floor
            self._data.append(alone)
        self.way = self.network.mean() - floor.mean()
        self.is_ahead = self.way > 2 * np.hypot(_error(self.network), _error(floor))
        """Whether the network is clearly better than random play, or than the rules to be amended."""
        self.conditions = self._new_conditions()

    def run(self, most: int, on_size: Callable[[int], None]) -> Chains:
        """The shortest file that does well enough, or else the best."""
        if self.is_ahead:
            return self._simplified(self._grow(most, on_size) or self._best())
        return (
            self.start
            if self.outline.amends
            else self._grow(min(most, 3 * len(self.start)), on_size) or self._best()
        )

    def with_gains(self, chains: Chains) -> tuple[Chains, dict[Place, float]]:
        """Only the rules that gain, each with what the return falls by without it, in new episodes."""
        seeds = self._other_seeds[: max(2, ceil(CLOSE_LOOK / 2 * self._steps / self.length))]

        @cache
        def mean_return(some: Chains) -> float:
            return self._rollouts.mean_return(following(self.outline, some), seeds)

        while True:
            gains = {}
            for place in reversed([(at, n) for at, chain in enumerate(chains) for n in range(len(chain))]):
                gains[place] = mean_return(chains) - mean_return(rest := without(chains, [place]))
                chains = chains if gains[place] > 0 else rest
            if len(gains) == count_rules(chains):
                return chains, gains

    def curve(self) -> list[dict[str, Any]]:
        """For each length, the best of the files that played most episodes."""
        ranked = sorted(
            filter(self._is_sound, self.returns), key=lambda c: (len(self.returns[c]), self.lead(c))
        )
        best = {count_rules(chains): chains for chains in ranked}
        return [
            {
                "rules": size,
                "return": self.network.mean() + self.lead(chains),
                "episodes": len(self.returns[chains]),
            }
            for size, chains in sorted(best.items())
        ]

    def _grow(self, most: int, on_size: Callable[[int], None]) -> Chains | None:
        sizes = list(_sizes(1 if self.outline.amends else len(self.start), most))
        allowance = TRIALS * self._steps / len(sizes)
        rounds = int(np.clip(allowance / self.length, 1, ROUNDS * (1 + (len(sizes) <= 6))))
        episodes = int(np.clip(allowance / rounds / self.length, 1, TRIAL_EPISODES))
        chains = self.start
        for size in sizes:
            on_size(size)
            tried = []
            for turn in range(rounds):
                refit = Refit(self.outline, self.conditions, self._batch(), self._rng)
                afresh = (
                    turn == rounds // 2 and len(chains) == 1 and not self.outline.amends and 2 < size <= 8
                )
                chains = refit.improved(refit.from_tree(size) if afresh else chains, size)
                self._play(chains, episodes, 2 * allowance / rounds)
                tried.append(chains)
                if (self._rollouts.undefined != self._undefined).any():
                    self.conditions, chains = self._new_conditions(), self.start
            chains = max(tried, key=self.lead)
            if self._is_enough(chains):
                return chains
            if (self._rollouts.undefined != self._undefined).any():
                self.conditions = self._new_conditions()
            chains = chains if self._is_sound(chains) else self.start
            if self._rollouts.steps > (1 - LAST) * self._steps:
                break
        return None

    def _simplified(self, chains: Chains) -> Chains:
        """With plainer conditions and fewer rules, where that costs no return."""
        least, was_enough = self.lead(chains) - EQUAL * self.way, self._is_enough(chains)
        self.conditions = self._new_conditions()
        refit = Refit(self.outline, self.conditions, self._batch(), self._rng)

        def better_of(other: Chains) -> Chains:
            if other == chains or not count_rules(other) or self._rollouts.steps > self._steps:
                return chains
            self._play(other, ceil(len(self.returns[chains]) / 8))
            if self.lead(other) >= least - 3 * EQUAL * self.way:
                self._play(other, len(self.returns[chains]))
            return (
                other if self.lead(other) >= least and (not was_enough or self._is_enough(other)) else chains
            )

        for price in HIGHER_PRICES:
            chains = better_of(refit.polished(chains, price))
        for at in range(len(chains) if self.outline.amends else 0):
            for place in reversed(range(len(chains[at]))):
                chains = better_of(without(chains, [(at, place)]))
        return chains

    def _is_sound(self, chains: Chains) -> bool:
        """Whether it reads nothing that some state lacked, which would stop a run."""
        terms = (each.term for chain in chains for rule in chain for each in rule.conditions)
        return not any(self._rollouts.undefined[at] for term in terms for at in term.readings)

    def lead(self, chains: Chains) -> float:
        """Its mean return less the network's."""
        return float(self._differences(chains).mean()) if self._is_sound(chains) else -inf

    def _differences(self, chains: Chains) -> np.ndarray:
        returns = self.returns[chains]
        return returns - self.network[: len(returns)]

    def _is_enough(self, chains: Chains) -> bool:
        """Plays more episodes for as long as the answer may be yes."""
        least = ((ENOUGH_WHEN_AMENDED if self.outline.amends else ENOUGH) - 1) * max(self.way, 0)
        while self.lead(chains) >= least:
            if (played := len(self.returns[chains])) == len(self.network):
                return self.lead(chains) - 2 * _error(self._differences(chains)) >= least
            self._play(chains, 2 * played)
        return False

    def _best(self) -> Chains:
        """By successive halving: the better half plays twice as many episodes."""
        field = sorted(self.returns, key=self.lead, reverse=True)[:12]
        episodes = ceil(LAST * self._steps / self.length / 24)
        while True:
            for chains in field:
                self._play(chains, episodes)
            field.sort(key=self.lead, reverse=True)
            if len(field) <= 3:
                break
            field, episodes = field[: len(field) // 2], 2 * episodes
        equal = [each for each in field if self.lead(each) >= self.lead(field[0]) - EQUAL * max(self.way, 0)]
        return min(equal, key=count_rules)

    def _play(self, chains: Chains, episodes: int, steps: float = inf) -> None:
        known = self.returns.get(chains, np.zeros(0))
        if seeds := self._seeds[len(known) : min(episodes, len(self.network))]:
            returns, samples = self._rollouts.play(following(self.outline, chains), seeds, steps)
            self.returns[chains] = np.append(known, returns)
            self._data.append(samples)

    def _reference(self, choose: Chooser, share: float) -> tuple[np.ndarray, Samples]:
        """At least two episodes, so that there is a standard error."""
        first, samples = self._rollouts.play(choose, self._seeds[:1], inf)
        rest, more = self._rollouts.play(choose, self._seeds[1:], share * self._steps)
        return np.append(first, rest), Samples.joined([samples, more])

    def _batch(self) -> Samples:
        """Half of it comes from the last few trials, and a fifth from the network's own play."""
        parts = [(self._data[:2], 0.2), (self._data[2:] or self._data, 0.45), (self._data[-5:], 0.35)]
        picked = [(Samples.joined(some), int(share * STATES)) for some, share in parts]
        return Samples.joined([each.rows(self._rng.permutation(len(each.costs))[:n]) for each, n in picked])

    def _new_conditions(self) -> CandidateConditions:
        seen, self._undefined = Samples.joined(self._data), self._rollouts.undefined.copy()
        seen = seen.rows(self._rng.permutation(len(seen.costs))[: 2 * STATES])
        readings = np.where(self._rollouts.undefined, np.nan, seen.readings).T.copy()
        return CandidateConditions(self._rollouts.read.columns, readings, seen.costs.argmin(1))


def _sizes(size: int, most: int) -> Iterator[int]:
    while size < most:
        yield size
        size += 1 + size // 6 + size // 16
    yield most


def _error(returns: np.ndarray) -> float:
    return float(returns.std(ddof=1) / sqrt(len(returns)))
