"""How pieces of advice on components add up, within a shield.

Pieces on the same components are alternatives, and pieces on different ones all apply.
"""

import math
from collections.abc import Sequence
from functools import cached_property

from kbrl_cli.knowledge.components.bounds import Domain
from kbrl_cli.knowledge.components.formulas import Formula, Parameters, clusters, compound, constant, equals
from kbrl_cli.knowledge.components.nearest import MARGIN, gap, roots
from kbrl_cli.knowledge.components.region import Chosen, Region
from kbrl_cli.knowledge.components.shield import Shield, alternatives
from kbrl_cli.knowledge.components.space import ActionSpace, Number

Plans = dict[tuple[int, ...], Region]
"""For some sets of tied components: the allowed actions that follow as much of the advice as can be."""


class Adviser:
    """Reads single pieces of advice in one state."""

    def __init__(self, space: ActionSpace, shield: Shield, parameters: Parameters) -> None:
        self.space, self.shield, self.parameters = space, shield, parameters
        self.grid = shield.region.grid._replace(parameters=parameters)

    def aimed(self, formula: Formula, exact: bool = False) -> Formula:
        """With each `==` on a Box meaning the nearest level, or if `exact` the nearest value of the Box."""
        components = self.space.components
        if "==" not in formula.ops or not any(components[at].in_box for at in formula.scope):
            return formula
        if formula.op in ("and", "or", "if"):
            fixed = formula.operands[: formula.op == "if"]
            rest = [self.aimed(each, exact) for each in formula.operands[len(fixed) :]]
            return compound(formula.op, *fixed, *rest)
        if formula.op != "==":
            return formula
        if len(formula.scope) > 1:
            return self._roughly(formula, exact)
        (at,) = formula.scope
        if not (targets := roots(formula, components[at], self.parameters)):
            ends = sorted({components[at].low, *self.grid.values[at], components[at].high})
            gaps = [(abs(gap(formula, {at: x}, self.parameters)), x) for x in ends]
            if any(math.isnan(size) for size, _ in gaps) or min(gaps)[0] == max(gaps)[0]:
                return formula
            targets = [min(gaps)[1]]
        values = [components[at].cast(x) if exact else self._level(at, x) for x in targets]
        return compound("or", *(equals(at, value) for value in dict.fromkeys(values)))

    def indices(self, formula: Formula) -> Domain:
        """Where a formula over one component is true."""
        (at,), holds, parameters = formula.scope, formula.evaluate, self.parameters
        return tuple([i for i, value in enumerate(self.grid.values[at]) if holds({at: value}, parameters)])

    def is_open(self, *pieces: Formula) -> bool:
        """Whether some allowed action follows all these pieces, which are aimed."""
        forbidden = [*self.shield.region.joint, *(each.negation for each in pieces)]
        return not (self.shield.region.is_empty or Region(forbidden, self.grid).is_empty)

    def _level(self, at: int, target: float) -> Number:
        """If the shield forbids the nearest level but not the target itself, the nearest that it allows."""
        component, values, domain = self.space.components[at], self.grid.values[at], self.grid.domains[at]
        index = component.nearest(target)
        if domain and index not in domain and self.shield.allows_alone(at, component.cast(target)):
            index = min(domain, key=lambda i: abs(float(values[i]) - target))
        return values[index]

    def _roughly(self, equality: Formula, exact: bool) -> Formula:
        """The sides may differ by half of what the smallest move to a next level changes."""
        components = self.space.components
        if not any(components[at].has_gaps for at in equality.scope):
            return equality
        middle = {at: (values := self.grid.values[at])[len(values) // 2] for at in equality.scope}
        here = gap(equality, middle, self.parameters)
        moved = (middle | {at: self.grid.values[at][len(self.grid.values[at]) // 2 - 1]} for at in middle)
        steps = [step for act in moved if (step := abs(gap(equality, act, self.parameters) - here)) > 0]
        tolerance = min(steps, default=0.0) * (2**10 * MARGIN if exact else 0.5 + 2**5 * MARGIN)
        left, right = equality.operands
        difference = compound("sum", left, compound("neg", right))
        below, above = compound("<=", difference, constant(tolerance)), constant(-tolerance)
        return compound("and", below, compound(">=", difference, above))


class Advice:
    """All the advice of one state. Where not all of it can be followed, earlier components go first."""

    def __init__(self, adviser: Adviser, formulas: Sequence[Formula]) -> None:
        """`formulas` are aimed."""
        self._adviser, self._grid = adviser, adviser.grid
        self.pieces = alternatives(formulas)
        if any(len(each.scope) > 1 for each in self.pieces):
            self.pieces = self._reconciled(self.pieces)
        self._alone = {each.scope[0]: each for each in self.pieces if len(each.scope) == 1}
        self.own = {at: adviser.indices(each) for at, each in self._alone.items()}
        """The indices that the advice on each component alone names, allowed or not."""
        self._joint = [each for each in self.pieces if len(each.scope) > 1]

    def options(self, chosen: Chosen, allowed: Domain, plans: Plans) -> tuple[Domain, Plans]:
        """The next component's advised indices. `plans` are those that `chosen` has kept to."""
        at = len(chosen)
        own = tuple([i for i in self.own.get(at, ()) if i in allowed])
        if not self._joint and (not self.pieces or len(own or allowed) == 1):
            return own, plans
        scope = self._scopes.get(at, ())
        if at >= self._horizons.get(scope, 0):
            return own, plans
        # Advice for which the earlier choices have left no room keeps none for later advice.
        if not (own or self._joint) and at in self.own and self._adviser.is_open(self._alone[at]):
            return own, plans
        if scope not in plans:
            plans = {**plans, scope: self._plan(scope, chosen)}
        planned = plans[scope].options(chosen)
        both = tuple([i for i in own if i in planned])
        return both or (planned if len(planned) < len(allowed) else ()), plans

    def kept(self, plans: Plans, chosen: Chosen) -> Plans:
        """Those of `plans` that the last choice keeps to."""
        before = chosen[:-1]
        if (scope := self._scopes.get(len(before), ())) in plans and chosen[-1] not in plans[scope].options(
            before
        ):
            return {other: plan for other, plan in plans.items() if other != scope}
        return plans

    @cached_property
    def _scopes(self) -> dict[int, tuple[int, ...]]:
        """For each component that is tied to others, all of them."""
        tied = clusters([*self._adviser.shield.region.joint, *self._joint])
        return {at: scope for scope, _ in tied for at in scope}

    @cached_property
    def _horizons(self) -> dict[tuple[int, ...], int]:
        """For tied components, the first whose choice need not look ahead to other advice."""
        horizons: dict[tuple[int, ...], int] = {}
        for each in self.pieces:
            if scope := self._scopes.get(each.scope[0]):
                horizons[scope] = max(horizons.get(scope, 0), each.scope[-1] + (len(each.scope) > 1))
        return horizons

    def _within(self, scope: tuple[int, ...]) -> list[Formula]:
        return [each for each in self.pieces if scope and self._scopes.get(each.scope[0]) is scope]

    def _plan(self, scope: tuple[int, ...], chosen: Chosen) -> Region:
        domains = [*((index,) for index in chosen), *self._grid.domains[len(chosen) :]]
        grid = self._grid._replace(domains=domains)
        shields = [each for each in self._adviser.shield.region.joint if each.scope[0] in scope]
        pieces = sorted(self._within(scope), key=lambda each: each.scope)
        wanted = [each.negation for each in pieces if each.scope[-1] >= len(chosen)]
        if not (plan := Region([*shields, *wanted], grid)).is_empty:
            return plan
        plan = Region(shields, grid)
        for each in wanted:
            if not (narrower := Region([*plan.joint, each], plan.grid)).is_empty:
                plan = narrower
        return plan

    def _reconciled(self, pieces: list[Formula]) -> list[Formula]:
        """Pieces that share a component and contradict each other are alternatives too."""
        found = [each for each in pieces if len(each.scope) == 1]
        levels = self._grid._replace(domains=self._adviser.space.domains)
        for piece in (each for each in pieces if len(each.scope) > 1):
            rivals = [each for each in found if not set(each.scope).isdisjoint(piece.scope)]
            if rivals and Region([each.negation for each in (piece, *rivals)], levels).is_empty:
                found = [each for each in found if each not in rivals]
                found.append(compound("or", compound("and", *rivals), piece))
            else:
                found.append(piece)
        # The parts of a conjunction go on applying after the agent has left one of them.
        parts = [
            part.negation for each in found if self._adviser.is_open(each) for part in each.negation.disjuncts
        ]
        scopes = dict.fromkeys(part.scope for part in parts if part.scope)
        return [compound("and", *(part for part in parts if part.scope == scope)) for scope in scopes]
