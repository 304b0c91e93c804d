"""The nearest action that no condition forbids, in Euclidean distance and the environment's units.

Unlike a learner, this may use any value of a Box, and not only its levels.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from heapq import heappop, heappush
from itertools import count, pairwise
from typing import Any

import numpy as np

from kbrl_cli.knowledge.components.bounds import LevelGrid
from kbrl_cli.knowledge.components.formulas import COMPARISONS, Formula, Parameters, clusters, compound
from kbrl_cli.knowledge.components.region import Region
from kbrl_cli.knowledge.components.space import ActionSpace, Component, Number
from kbrl_cli.knowledge.diagnostics import StateError

MARGIN = 2.0**-21
"""How far inside a comparison a moved float stays, relative to its sides. The environment rounds too."""
_MOST_PROJECTIONS = 64
_FEW_ACTIONS = 2000
_HALVINGS = 30
_STEP = 1e-3  # of a range, for slopes: the state may be float32, in which less would be lost
_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}

_Side = tuple[Formula, str]
"""A comparison, and the relation that its two operands must have."""


def nearest(
    space: ActionSpace,
    forbidden: Sequence[Formula],
    grid: LevelGrid,
    target: Sequence[Number],
    otherwise: Sequence[Number] = (),
) -> list[Number] | None:
    """`target` with each group of tied components moved if it must be.

    A group for which no way is found takes its values from `otherwise`. Without that, the result is None.
    """
    act = list(target)
    for scope, parts in clusters(part for formula in forbidden for part in formula.disjuncts):
        if not any(part.evaluate(act, grid.parameters) for part in parts):
            continue
        found = (scope and _Mover(space, scope, parts, grid, act).nearest()) or otherwise
        if not found:
            return None
        for at in scope:
            act[at] = found[at]
    return act


def roots(comparison: Formula, component: Component, parameters: Parameters) -> list[float]:
    """The values of the one component that `comparison` reads, at which its sides meet."""
    (at,), (left, right) = comparison.scope, comparison.operands

    def gap_at(value: Number) -> float:
        return gap(comparison, {at: value}, parameters)

    for one, other in ((left, right), (right, left)):
        if one.op == "act" and not other.scope:
            return [root for root in [_number(other, {}, parameters)] if math.isfinite(root)]
    points = [(x, gap_at(x)) for x in map(float, sorted({component.low, *component.values, component.high}))]
    # A band such as `abs(act[0] - x) < 0.01` may lie between two points, where the gap is least.
    least = min(
        range(len(points)), key=lambda at: abs(points[at][1]) if points[at][1] == points[at][1] else math.inf
    )
    if all(y > 0 for _, y in points) or all(y < 0 for _, y in points):
        sign, around = math.copysign(1, points[least][1]), points[max(least - 1, 0) : least + 2]
        low, high = around[0][0], around[-1][0]
        for _ in range(_HALVINGS):
            a, b = (2 * low + high) / 3, (low + 2 * high) / 3
            low, high = (low, b) if sign * gap_at(a) < sign * gap_at(b) else (a, high)
        points = sorted([*points, (low, gap_at(low))])
    found = [x for x, y in points if y == 0]
    for (low, below), (high, above) in pairwise(points):
        if below * above < 0:
            middle = low + (high - low) * below / (below - above)  # exact, if the gap is linear
            if not abs(gap_at(middle)) <= MARGIN * abs(below - above):
                for _ in range(_HALVINGS):
                    middle = (low + high) / 2
                    low, high = (middle, high) if gap_at(middle) * below > 0 else (low, middle)
            found.append(middle)
    return found


def _number(formula: Formula, act: Any, parameters: Parameters) -> float:
    """NaN where it has no value. Only the whole condition can tell whether that is a fault."""
    try:
        return float(formula.evaluate(act, parameters))
    except StateError, TypeError, ValueError, ArithmeticError:
        return math.nan


def gap(comparison: Formula, act: Any, parameters: Parameters) -> float:
    left, right = comparison.operands
    return _number(left, act, parameters) - _number(right, act, parameters)


class _Mover:
    """Moves the components in `scope`, which `parts` tie together."""

    def __init__(
        self,
        space: ActionSpace,
        scope: tuple[int, ...],
        parts: list[Formula],
        grid: LevelGrid,
        target: list[Number],
    ) -> None:
        self._components, self._scope, self._parts = space.components, scope, parts
        self._grid, self._target = grid, target
        self._formula = compound("or", *parts)
        self._free = [at for at in scope if space.components[at].has_gaps]

    def nearest(self) -> list[Number] | None:
        options = {at: self._candidates(at) for at in self._scope}
        if not all(options.values()):
            return None
        self._target = self._target.copy()
        for at in self._scope:
            if len(options[at]) == 1:  # as after `==`
                (self._target[at],) = options[at]
                self._free = [other for other in self._free if other != at]
        if self._is_open(self._target):
            return self._target
        if len(self._scope) == 1 or not self._free:
            found = self._among(options, exhaustive=True)
            is_level = found and all(found[at] in self._grid.values[at] for at in self._free)
            return self._approach(found) if found and is_level else found
        anchor = self._among(options, exhaustive=math.prod(map(len, options.values())) <= _FEW_ACTIONS)
        starts = [self._target]
        if anchor and any(anchor[at] != self._target[at] for at in self._scope if at not in self._free):
            starts.append([self._target[at] if at in self._free else x for at, x in enumerate(anchor)])
        ends = [*map(self._project, starts), anchor and self._approach(anchor)]
        return min(filter(None, ends), key=self._distance, default=None)

    def _distance(self, act: Sequence[Number]) -> float:
        return sum((float(act[at]) - float(self._target[at])) ** 2 for at in self._scope)

    def _is_open(self, act: Sequence[Number]) -> bool:
        return not self._formula.evaluate(act, self._grid.parameters)

    def _candidates(self, at: int) -> set[Number]:
        """What the conditions on it alone leave of its levels and its present value, and their edges."""
        component, parameters = self._components[at], self._grid.parameters
        own = [part.evaluate for part in self._parts if part.scope == (at,)]

        def left_open(*values: Number) -> set[Number]:
            return {x for x in values if not any(holds({at: x}, parameters) for holds in own)}

        found = left_open(self._target[at], *self._grid.values[at], component.low, component.high)
        comparisons = [each for part in self._parts for each in part.comparisons() if each.scope == (at,)]
        for comparison in comparisons if component.has_gaps else ():
            for root in roots(comparison, component, parameters):
                step = self._margin(comparison, at, root) if component.is_float else 1
                inside = left_open(component.cast(root - step), component.cast(root + step))
                is_edge = component.is_float and inside and comparison.op not in ("==", "!=")
                found |= inside if is_edge else inside | left_open(component.cast(root))
        return found

    def _margin(self, comparison: Formula, at: int, root: float) -> float:
        """MARGIN of the comparison's sides, as a distance along the component."""
        component, parameters = self._components[at], self._grid.parameters
        size = abs(_number(comparison.operands[0], {at: root}, parameters))
        step = 1e-4 * (float(component.high) - float(component.low))
        slope = abs(gap(comparison, {at: root + step}, parameters)) / step
        own = max(MARGIN, 4 * float(np.finfo(component.dtype).eps)) * max(abs(root), 1e3 * step)
        return max(own, min(step, MARGIN * size / slope)) if slope > 0 else own

    def _among(self, options: Mapping[int, set[Number]], exhaustive: bool) -> list[Number] | None:
        """The nearest open action of these values; unless `exhaustive`, nearest in each in turn."""
        values = [tuple(sorted(options.get(at, [value]))) for at, value in enumerate(self._target)]
        region = Region(
            self._parts, LevelGrid(values, [tuple(range(len(v))) for v in values], self._grid.parameters)
        )
        if region.is_empty:
            return None
        best: dict[int, int] = {}
        for search in region.searches if exhaustive else ():
            best.update(zip(search.scope, search.nearest(self._target) or (), strict=False))
        chosen: tuple[int, ...] = ()
        for at, wanted in enumerate(map(float, self._target)):
            indices = [best[at]] if at in best else region.options(chosen)
            chosen += (min((abs(float(values[at][i]) - wanted), i) for i in indices)[1],)
        return [each[index] for each, index in zip(values, chosen, strict=True)]

    def _approach(self, act: list[Number]) -> list[Number]:
        """From the open `act` towards the target, for as long as it stays open."""

        def at_share(share: float) -> list[Number]:
            moved = act.copy()
            for at in self._free:
                start = float(act[at])
                moved[at] = self._components[at].cast(start + share * (float(self._target[at]) - start))
            return moved

        if not self._free or not self._is_open(at_share(1e-4)):
            return act
        low, high = 1e-4, 1.0
        for _ in range(20):
            middle = (low + high) / 2
            low, high = (middle, high) if self._is_open(at_share(middle)) else (low, middle)
        return inside if self._is_open(inside := at_share(low - 1e-5)) else at_share(low)

    def _project(self, start: list[Number]) -> list[Number] | None:
        """Branch and bound: meet one broken comparison at a time, always from the nearest point so far."""
        tickets = count()
        queue: list[tuple[float, int, list[Number], tuple[_Side, ...]]] = [(0.0, next(tickets), start, ())]
        while queue:
            _, _, point, sides = heappop(queue)
            if (act := self._rounded(point)) is not None:
                return act
            for side in self._remedies(self._formula, False, point):
                if side not in sides and (ticket := next(tickets)) <= _MOST_PROJECTIONS:
                    moved = self._solve(start, (*sides, side))
                    heappush(queue, (self._distance(moved), ticket, moved, (*sides, side)))
        return None

    def _rounded(self, point: list[Number]) -> list[Number] | None:
        """An open action next to `point`, whose numbers are of any precision."""
        act = [self._components[at].cast(x) if at in self._free else x for at, x in enumerate(point)]
        whole = [at for at in self._free if act[at] != point[at] and not self._components[at].is_float]
        if not whole or _number(self._formula, point, self._grid.parameters) == 1:
            return act if self._is_open(act) else None
        options = {at: {act[at]} for at in self._scope}
        options |= {at: {self._components[at].cast(act[at] + step) for step in (-1, 0, 1)} for at in whole}
        return self._among(options, exhaustive=True)

    def _remedies(self, formula: Formula, wanted: bool, act: list[Number]) -> Iterator[_Side]:
        """Comparisons of which one must change, for `formula` to become `wanted`."""
        if formula.op == "not":
            yield from self._remedies(formula.operands[0], not wanted, act)
        elif formula.op in ("and", "or"):
            wrong = [
                each for each in formula.operands if _number(each, act, self._grid.parameters) == (not wanted)
            ]
            for each in wrong[:1] if wanted == (formula.op == "and") else wrong:
                yield from self._remedies(each, wanted, act)
        elif formula.op in COMPARISONS and not set(formula.scope).isdisjoint(self._free):
            relation = formula.op if wanted else _OPPOSITE[formula.op]
            yield from ((formula, each) for each in ("<>" if relation == "!=" else [relation]))

    def _solve(self, start: list[Number], sides: tuple[_Side, ...]) -> list[Number]:
        """The point nearest to `start` at which all `sides` hold."""
        from scipy.optimize import minimize

        free, parameters = self._free, self._grid.parameters
        low, high = (
            np.array([getattr(self._components[at], end) for at in free], float) for end in ("low", "high")
        )
        origin, unit = np.array([start[at] for at in free], float), (high - low).max()

        def point(offset: np.ndarray) -> list[Number]:
            act = start.copy()
            for at, value in zip(free, (origin + unit * offset).tolist(), strict=True):
                act[at] = value
            return act

        def constraint(comparison: Formula, relation: str) -> dict[str, Any]:
            sizes = [abs(_number(side, start, parameters)) for side in comparison.operands]
            sign, scale = (-1 if "<" in relation else 1), max(sizes) or 1.0
            rounds = any(self._components[at].is_float for at in comparison.scope) or len(relation) == 1
            margin = 2 * MARGIN * (relation != "==" and rounds)

            def slack(offset: np.ndarray) -> float:
                return sign * gap(comparison, point(offset), parameters) / scale - margin

            def slopes(offset: np.ndarray) -> np.ndarray:
                steps = _STEP * np.eye(len(free))
                return np.nan_to_num([slack(offset + step) - slack(offset - step) for step in steps]) / (
                    2 * _STEP
                )

            return {"type": "eq" if relation == "==" else "ineq", "fun": slack, "jac": slopes}

        constraints, least, most = (
            [constraint(*side) for side in sides],
            (low - origin) / unit,
            (high - origin) / unit,
        )
        offset = minimize(
            lambda offset: (offset @ offset / 2, offset),
            np.zeros(len(free)),
            jac=True,
            method="SLSQP",
            bounds=list(zip(least, most, strict=True)),
            constraints=constraints,
            options={"ftol": 1e-7, "maxiter": 20},
        ).x
        # SLSQP may stop just outside a curved edge, and a Newton step brings it in.
        for each in constraints:
            if -1e-3 < (short := each["fun"](offset)) < -MARGIN and (slope := each["jac"](offset)).any():
                offset = np.clip(offset - 2 * short * slope / (slope @ slope), least, most)
        return point(np.nan_to_num(offset))
