"""What the rules say in one state, where an action has components."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from itertools import product
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from kbrl_cli.knowledge.components.advice import Advice, Adviser, Plans
from kbrl_cli.knowledge.components.bounds import Domain
from kbrl_cli.knowledge.components.formulas import Formula, Parameters, compound, union
from kbrl_cli.knowledge.components.nearest import nearest
from kbrl_cli.knowledge.components.region import Chosen, Region
from kbrl_cli.knowledge.components.shield import Legal, Shield
from kbrl_cli.knowledge.components.space import ActionSpace, Number
from kbrl_cli.knowledge.decision import Decision, Fired, cache_size

Values = tuple[Number, ...]


class Said(NamedTuple):
    """What the statement at `position` advises, or forbids."""

    position: int
    forbids: bool
    formulas: tuple[Formula, ...]
    above: tuple[int, ...] = ()
    """For an `else` rule, the statements that must advise nothing allowed."""
    is_cloud: bool = False
    """If so, it applies only where nothing else advises on its component."""


class JointDecision:
    """Answers for one component at a time, or for a whole action. It never changes.

    *Values* are an action's numbers in order, and *indices* their positions among each component's levels.
    `shield` is that of `said`. `switched_off` are the conditions of shields that only count violations,
    and `remake` builds this decision again in another process.
    """

    def __init__(
        self,
        space: ActionSpace,
        shield: Shield,
        remake: Callable[[], JointDecision],
        said: Sequence[Said] = (),
        parameters: Parameters = (),
        switched_off: Sequence[Formula] = (),
    ) -> None:
        self.space, self.shield, self._remake, self._parameters = space, shield, remake, parameters
        self._region, self.adviser = shield.region, Adviser(space, shield, parameters)
        self.dead_end, self.has_allowed = shield.dead_end, not shield.region.is_empty
        self._unsafe = [*shield.illegal, *switched_off, *(f for s in said if s.forbids for f in s.formulas)]
        self.said: list[Said] = []
        """The statements that apply, with `==` in their advice aimed at a level."""
        self._written: list[Formula] = []
        for each in sorted(said, key=lambda each: each.is_cloud):
            if each.forbids:
                self.said.append(each)
            elif self._applies(each):
                self._written += each.formulas
                self.said.append(each._replace(formulas=tuple(map(self.adviser.aimed, each.formulas))))
        self._aimed = [formula for each in self.said if not each.forbids for formula in each.formulas]
        self.advice = Advice(self.adviser, self._aimed)
        self._choices: dict[Chosen, tuple[Decision, Plans | None]] = {}
        self._numbered: dict[int, Decision] = {}
        self._build = _stepwise(max(space.sizes))

    @staticmethod
    def silent(space: ActionSpace, legal: Legal = None) -> JointDecision:
        """The decision that advises nothing, and forbids only what is not `legal`."""
        return _silent(space, legal)

    def next(self, chosen: Chosen) -> Decision:
        """Over the indices of the component after `chosen`, padded to the widest with forbidden ones.

        An index is allowed if some allowed action goes on with it. Once `chosen` is itself forbidden,
        there is no advice, and only conditions on one component forbid.
        """
        return (self._choices.get(chosen) or self._choose(chosen))[0]

    def numbered(self, start: int = 0) -> Decision:
        """Over all actions, in the order of `itertools.product`. Only for small spaces."""
        if start not in self._numbered:
            self._numbered[start] = self._number(start)
        return self._numbered[start]

    def values(self, indices: Sequence[int]) -> Values:
        """If a shield leaves open only what lies between two levels, the nearer has moved there."""
        return tuple(map(getitem, self._region.grid.values, indices, strict=False))

    def allows(self, values: Sequence[Number]) -> bool:
        return self.shield.allows(values)

    def is_unsafe(self, values: Sequence[Number]) -> bool:
        """Whether a shield forbids it, even one that is switched off or that a fallback stands in for."""
        return any(each.evaluate(values, self._parameters) for each in self._unsafe)

    def nearest(self, values: Sequence[Number]) -> Values:
        """The nearest allowed action. There must be one."""
        if self.allows(values):
            return tuple(values)
        found = self._moved(values)
        return tuple(found) if found else self.on_levels(values, advised=False)

    def follow(self, values: Sequence[Number]) -> Values:
        """The nearest allowed action that follows the advice, with `==` and cloud controls exact."""
        if not self._aimed:
            return self.nearest(values)
        on_levels = self.on_levels(values, advised=True)
        if not self.space.has_gaps:
            return on_levels
        wanted = []
        for scope in dict.fromkeys(each.scope for each in self._written):
            exact = [self.adviser.aimed(each, exact=True) for each in self._written if each.scope == scope]
            piece = compound("or", *exact)
            if any(each.evaluate(on_levels, self._parameters) for each in self._aimed if each.scope == scope):
                wanted.append(piece.negation)
            elif self.advice.own.get(scope[0]) == () and self._moved(values, [piece.negation]):
                wanted.append(piece.negation)  # a band between two levels
        return tuple(self._moved(values, wanted, on_levels) or on_levels)

    def follows(self, values: Sequence[Number]) -> bool:
        """Whether `follow` would leave each component at its level."""
        pairs = zip(self.space.components, values, self.follow(values), strict=True)
        return all(each.nearest(ours) == each.nearest(advised) for each, ours, advised in pairs)

    def possible_values(self) -> np.ndarray:
        """Each component's mask in turn, true where some allowed action has that value."""
        pairs = [(indices, self._region.possible_for(at)) for at, indices in enumerate(self.space.domains)]
        return np.array([index in possible for indices, possible in pairs for index in indices])

    def indices_of(self, formula: Formula) -> Domain:
        """The indices that advice for this name, which reads one component, would advise in this state."""
        return self.adviser.indices(self.adviser.aimed(formula))

    def is_open(self, formula: Formula) -> bool:
        """Whether some allowed action follows this piece of `said`."""
        return self.adviser.is_open(formula)

    @cached_property
    def has_advice(self) -> bool:
        return any(map(self.is_open, self.advice.pieces))

    @cached_property
    def has_shield(self) -> bool:
        """Whether any action on the levels is forbidden."""
        grid = self._region.grid
        if self.dead_end or tuple(grid.domains) != self.space.domains:
            return True
        return any(not Region([each.negation], grid).is_empty for each in self._region.joint)

    @cached_property
    def fired(self) -> Fired:
        """Each statement that applies: its position, and the components that it reads."""
        scopes: dict[int, frozenset[int]] = {}
        for each in self.said:
            scope = union(formula.scope for formula in each.formulas)
            scopes[each.position] = scopes.get(each.position, frozenset()).union(scope)
        return tuple(sorted(scopes.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return self._remake, ()

    def _moved(
        self, values: Sequence[Number], more: Sequence[Formula] = (), otherwise: Values = ()
    ) -> list[Number] | None:
        return nearest(self.space, [*self.shield.in_force, *more], self.adviser.grid, values, otherwise)

    def _applies(self, advice: Said) -> bool:
        if advice.is_cloud:
            (at,) = advice.formulas[0].scope
            rivals = [
                f for s in self.said if not (s.forbids or s.is_cloud) for f in s.formulas if at in f.scope
            ]
        else:
            rivals = [
                f for s in self.said if not s.forbids and s.position in advice.above for f in s.formulas
            ]
        return not any(map(self.is_open, rivals))

    def _choose(self, chosen: Chosen) -> tuple[Decision, Plans | None]:
        """The next decision, and the advice's plans: None once the choices are forbidden."""
        plans: Plans | None = {} if self.has_allowed else None
        if chosen:
            before, plans = self._choices.get(chosen[:-1]) or self._choose(chosen[:-1])
            if chosen[-1] not in before.allowed:
                plans = None
            elif plans:
                plans = self.advice.kept(plans, chosen)
        at, advised = len(chosen), tuple[int, ...]()
        if plans is None:
            allowed = self._region.grid.domains[at] if self.has_allowed else ()
        else:
            allowed = self._region.options(chosen)
            advised, plans = self.advice.options(chosen, allowed, plans)
        if len(self._choices) > 2 * len(self.space) + 64:
            self._choices.clear()
        decision = self._build(self.space.sizes[at], allowed, advised, self._speakers.get(at, ()))
        choice = self._choices[chosen] = decision, plans
        return choice

    @cached_property
    def _speakers(self) -> dict[int, tuple[tuple[int, bool, Domain | None], ...]]:
        """Who speaks of each component: position, `forbids`, and the indices, unless others matter too."""
        found: dict[int, tuple[tuple[int, bool, Domain | None], ...]] = {}
        for each in self.said:
            for formula in each.formulas:
                indices = self.adviser.indices(formula) if len(formula.scope) == 1 else None
                for at in formula.scope:
                    found[at] = (*found.get(at, ()), (each.position, each.forbids, indices))
        return found

    def _paths(self, advised: bool, chosen: Chosen = ()) -> Iterator[Chosen]:
        decision = self.next(chosen)
        for index in (advised and decision.advised_indices) or decision.allowed_indices:
            path = (*chosen, index)
            yield from [path] if len(path) == len(self.space) else self._paths(advised, path)

    def _number(self, start: int) -> Decision:
        ids = {indices: id_ for id_, indices in enumerate(product(*self.space.domains), start)}
        actions = list(enumerate(product(*self._region.grid.values), start))

        def where(formulas: Sequence[Formula]) -> frozenset[int]:
            tests, parameters = [each.evaluate for each in formulas], self._parameters
            return frozenset([id_ for test in tests for id_, act in actions if test(act, parameters)])

        allowed = frozenset(map(ids.__getitem__, self._paths(advised=False)))
        advised = frozenset(map(ids.__getitem__, self._paths(advised=True))) if self._aimed else frozenset()
        fired: dict[int, frozenset[int]] = {}
        for each in self.said:
            if found := where(each.formulas):
                fired[each.position] = fired.get(each.position, frozenset()) | found
        if advised == allowed and allowed.isdisjoint(where(self.advice.pieces)):
            advised = frozenset()
        every = range(start, start + math.prod(self.space.sizes))
        unsafe = where(self._unsafe)
        return _numbered(len(every))(
            every, allowed, advised, self.dead_end, tuple(sorted(fired.items())), unsafe
        )

    def on_levels(self, values: Sequence[Number], advised: bool) -> Values:
        """Each component in turn at its nearest level that is allowed, or `advised`."""
        chosen: Chosen = ()
        for levels, value in zip(self._region.grid.values, map(float, values), strict=True):
            decision = self.next(chosen)
            indices = (advised and decision.advised_indices) or decision.allowed_indices
            chosen += (min([(abs(float(levels[i]) - value), i) for i in indices])[1],)
        return self.values(chosen)


@lru_cache(maxsize=256)
def _silent(space: ActionSpace, legal: Legal) -> JointDecision:
    return JointDecision(space, Shield(space, (), (), legal), partial(_silent, space, legal))


@lru_cache(maxsize=16)
def _numbered(size: int) -> Callable[..., Decision]:
    return lru_cache(cache_size(size, 2000))(_build_numbered)


def _build_numbered(
    ids: range,
    allowed: frozenset[int],
    advised: frozenset[int],
    dead_end: bool,
    fired: Fired,
    unsafe: frozenset[int],
) -> Decision:
    forbidden = frozenset(ids) - (frozenset() if dead_end else allowed)
    return Decision.build(ids, advised, forbidden, allowed if dead_end else (), fired, unsafe)


@lru_cache(maxsize=16)
def _stepwise(width: int) -> Callable[..., Decision]:
    return lru_cache(cache_size(width, 1000))(partial(_build_stepwise, width))


def _build_stepwise(
    width: int,
    size: int,
    allowed: Domain,
    advised: Domain,
    speakers: tuple[tuple[int, bool, Domain | None], ...],
) -> Decision:
    fired: dict[int, frozenset[int]] = {}
    for position, forbids, indices in speakers:
        own = indices if indices is not None else set(range(size)) - set(allowed) if forbids else advised
        if own:
            fired[position] = fired.get(position, frozenset()).union(own)
    forbidden = frozenset(range(width)) - frozenset(allowed)
    return Decision.build(range(width), advised, forbidden, (), tuple(sorted(fired.items())))
