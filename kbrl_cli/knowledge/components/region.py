"""The actions on a grid that some conditions leave open, found one component at a time."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from heapq import heappop, heappush
from operator import getitem

from kbrl_cli.knowledge.components.bounds import Bounds, Domain, LevelGrid, Partial, bounds_of
from kbrl_cli.knowledge.components.formulas import Formula, clusters, compound
from kbrl_cli.knowledge.components.space import Number
from kbrl_cli.knowledge.diagnostics import Diagnostic, StateError

MOST_STEPS = 100_000
"""Values that a search may try in order to answer one question."""
_NEAREST_STEPS = 20_000
_REMEMBERED = 1024

Chosen = tuple[int, ...]
"""An index for each of the first components."""


class Region:
    """The actions of `grid` for which none of `forbidden` is true."""

    def __init__(self, forbidden: Iterable[Formula], grid: LevelGrid) -> None:
        values, domains, parameters = grid.values, list(grid.domains), grid.parameters
        self.joint: list[Formula] = []
        """The conditions over several components."""
        self.forbids_all = False
        for formula in forbidden:
            for part in formula.disjuncts:
                if len(part.scope) > 1:
                    self.joint.append(part)
                elif part.scope:
                    (at,), holds = part.scope, part.evaluate
                    domains[at] = tuple(i for i in domains[at] if not holds({at: values[at][i]}, parameters))
                elif part.evaluate((), parameters):
                    self.forbids_all = True
                    break
        self.grid = LevelGrid(values, domains, parameters)
        self.searches = [ClusterSearch(scope, parts, self.grid) for scope, parts in clusters(self.joint)]
        self._search_of = {at: search for search in self.searches for at in search.scope}

    @cached_property
    def is_empty(self) -> bool:
        return self.forbids_all or not all(self.grid.domains) or any(each.is_empty for each in self.searches)

    def possible_for(self, at: int) -> Domain:
        """The indices of a component that some action in the region has."""
        if self.is_empty:
            return ()
        return self._search_of[at].possible(at) if at in self._search_of else self.grid.domains[at]

    def options(self, chosen: Chosen) -> Domain:
        """The next component's indices that some action in the region has. `chosen` must be of one too."""
        search = self._search_of.get(len(chosen))
        return self.grid.domains[len(chosen)] if search is None else search.options(chosen)


class ClusterSearch:
    """Depth first over components that conditions tie together, with bounds to prune it.

    Choices that leave equal partial values, such as equal running sums, are searched once.
    """

    def __init__(self, scope: tuple[int, ...], forbidden: list[Formula], grid: LevelGrid) -> None:
        self.scope, self.formula, self._grid = scope, compound("or", *forbidden), grid
        self._depth = {at: depth for depth, at in enumerate(scope)}
        self._last_choice = max((at for at in scope if len(grid.domains[at]) > 1), default=-1)
        self._partials: dict[Chosen, Partial] = {}
        self._options: dict[tuple[int, Partial], Domain] = {}
        self._completes: dict[tuple[int, Partial], bool] = {}
        self._steps = 0

    @cached_property
    def is_empty(self) -> bool:
        if not all(self._grid.domains[at] for at in self.scope):
            return True
        self._steps = 0
        if self._guess([]):
            return False
        return self._last_choice < 0 or not self._search(0, self._bounds.start, self._guesses[0].copy())

    def options(self, chosen: Chosen) -> Domain:
        at, grid = len(chosen), self._grid
        values, depth = grid.values[at], self._depth[at]
        partial = self._partial(chosen, depth)
        if partial[2] is None:
            return () if partial[0] else grid.domains[at]
        if (known := self._options.get((depth, partial))) is not None:
            return known
        if len(self._options) + len(self._completes) > _REMEMBERED:
            self._options.clear()
            self._completes.clear()
        self._steps, step, found = 0, self._bounds.step, []
        is_tight = self._bounds.is_tight
        start = [] if is_tight else list(map(getitem, grid.values, chosen, strict=False))
        for index in grid.domains[at]:
            after = step(partial, at, index)
            if after[2] is None or is_tight:
                is_open = not after[0]
            elif not (is_open := self._guess(act := [*start, values[index]])):
                is_open = self._search(depth + 1, after, act + self._guesses[0][at + 1 :])
            if is_open:
                found.append(index)
        self._options[depth, partial] = options = tuple(found)
        return options

    def possible(self, at: int) -> Domain:
        grid = self._grid

        def is_possible(index: int) -> bool:
            acts = ([*guess[:at], grid.values[at][index], *guess[at + 1 :]] for guess in self._guesses)
            if not all(self.formula.evaluate(act, grid.parameters) for act in acts):
                return True
            domains = [*grid.domains[:at], (index,), *grid.domains[at + 1 :]]
            return not ClusterSearch(self.scope, [self.formula], grid._replace(domains=domains)).is_empty

        return tuple(filter(is_possible, grid.domains[at]))

    def nearest(self, target: Sequence[Number]) -> list[int] | None:
        """For each of `scope`, its index in the nearest open action: Dijkstra's search over partial values.

        None if that takes too long, as it may where running sums seldom merge.
        """
        grid, scope, step = self._grid, self.scope, self._bounds.step
        costs = [
            sorted(((float(grid.values[at][i]) - float(target[at])) ** 2, i) for i in grid.domains[at])
            for at in scope
        ]
        # An entry stands for trying the `rank`-th cheapest index after `path`; `spent` is what `path` cost.
        queue: list[tuple[float, int, Chosen, int, float, Partial]] = []
        queue.append((costs[0][0][0], 0, (), 0, 0.0, self._bounds.start))
        seen = set()
        for _ in range(_NEAREST_STEPS):
            if not queue:
                break
            cost, tie, path, rank, spent, partial = heappop(queue)
            depth = len(path)
            if rank + 1 < len(costs[depth]) and partial[2] is not None:
                heappush(queue, (spent + costs[depth][rank + 1][0], tie, path, rank + 1, spent, partial))
            index = costs[depth][rank][1]
            after = partial if partial[2] is None else step(partial, scope[depth], index)
            if after[0] or (depth, after) in seen:
                continue
            seen.add((depth, after))
            if depth + 1 < len(scope):
                heappush(queue, (cost + costs[depth + 1][0][0], tie - 1, (*path, index), 0, cost, after))
                continue
            act = {at: grid.values[at][i] for at, i in zip(scope, (*path, index), strict=True)}
            if not self.formula.evaluate(act, grid.parameters):
                return [*path, index]
        return None

    @cached_property
    def _bounds(self) -> Bounds:
        return bounds_of(self.formula, self._grid)

    @cached_property
    def _guesses(self) -> list[list[Number]]:
        """The values nearest to zero, the least and the greatest. Under most shields one is the safest."""
        zero, least, greatest = ([0] * (self.scope[-1] + 1) for _ in range(3))
        for at in self.scope:
            values = [self._grid.values[at][i] for i in self._grid.domains[at]]
            zero[at], least[at], greatest[at] = min(values, key=abs), values[0], values[-1]
        return [zero, *([least] * (least != zero)), *([greatest] * (greatest not in (zero, least)))]

    def _guess(self, start: list[Number]) -> bool:
        """Whether one of the guesses completes `start`."""
        holds, parameters = self.formula.evaluate, self._grid.parameters
        for guess in self._guesses:  # noqa: SIM110 (this is a hot path)
            if not holds(start + guess[len(start) :], parameters):
                return True
        return False

    def _partial(self, chosen: Chosen, depth: int) -> Partial:
        """After the first `depth` components of the scope."""
        if not depth:
            return self._bounds.start
        at = self.scope[depth - 1]
        if (partial := self._partials.get(chosen := chosen[: at + 1])) is None:
            partial = self._partial(chosen, depth - 1)
            if partial[2] is not None:
                partial = self._bounds.step(partial, at, chosen[at])
            if len(self._partials) > _REMEMBERED // 8:
                self._partials.clear()
            self._partials[chosen] = partial
        return partial

    def _search(self, depth: int, partial: Partial, act: list[Number]) -> bool:
        """Whether the choices so far, whose values are in `act`, can be completed."""
        if partial[2] is None:
            return not partial[0]
        if depth == len(self.scope):  # what the bounds could not compute, such as a fault
            return not self.formula.evaluate(act, self._grid.parameters)
        if (found := self._completes.get((depth, partial))) is None:
            at, found = self.scope[depth], False
            for index in self._grid.domains[at]:
                self._steps += 1
                if self._steps > MOST_STEPS:
                    self._completes.clear()
                    raise self._too_hard()
                act[at] = self._grid.values[at][index]
                if found := self._search(depth + 1, self._bounds.step(partial, at, index), act):
                    break
            self._completes[depth, partial] = found
        return found

    def _too_hard(self) -> StateError:
        message = f"these {len(self.scope)} components are too hard to search together"
        note = f"the limit is {MOST_STEPS:,} tries for one choice"
        remedy = "compare a sum with `<` or `>`, or give it whole numbers, or tie fewer components together"
        span = self.formula.span
        return StateError(str(Diagnostic(message, span, "", remedy, note)) if span else f"{message}: {note}")
