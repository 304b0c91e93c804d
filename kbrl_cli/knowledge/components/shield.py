"""What the shields, the legal moves and the fallback leave open in one state."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from kbrl_cli.knowledge.components.bounds import LevelGrid
from kbrl_cli.knowledge.components.formulas import Formula, Parameters, among, clusters, compound
from kbrl_cli.knowledge.components.nearest import nearest
from kbrl_cli.knowledge.components.region import Region
from kbrl_cli.knowledge.components.space import ActionSpace, Number

Legal = tuple[frozenset[int], ...] | None
"""For each component, the indices that the environment allows."""


class Shield:
    """`fallback` is None if the file has none, and empty for `fallback any`."""

    def __init__(
        self,
        space: ActionSpace,
        forbidden: Sequence[Formula],
        parameters: Parameters,
        legal: Legal = None,
        fallback: Sequence[Formula] | None = None,
    ) -> None:
        self._space, self._levels = space, LevelGrid(space.levels, space.domains, parameters)
        self.illegal = [
            among(at, frozenset(values[i] for i in indices)).negation
            for at, (values, indices) in enumerate(zip(space.levels, legal or (), strict=False))
            if len(indices) < len(values)
        ]
        self.in_force = [*self.illegal, *forbidden]
        """What no allowed action does. In a dead end, the fallback replaces the shields that cause it."""
        self.region, unaffected = self._open(self.in_force)
        self.dead_end = self.region.is_empty
        if self.dead_end and fallback is not None:
            outside = [each.negation for each in alternatives(fallback)]
            for others in (unaffected, []):
                self.in_force = [*self.illegal, *others, *outside]
                if not (region := self._open(self.in_force)[0]).is_empty:
                    self.region = region
                    break

    def allows(self, values: Sequence[Number]) -> bool:
        parameters = self._levels.parameters
        return not (self.region.is_empty or any(each.evaluate(values, parameters) for each in self.in_force))

    def allows_alone(self, at: int, value: Number) -> bool:
        """Whether no condition on this component alone forbids `value`."""
        parts = (part for each in self.in_force for part in each.disjuncts if part.scope == (at,))
        return not any(part.evaluate({at: value}, self._levels.parameters) for part in parts)

    def _open(self, forbidden: list[Formula]) -> tuple[Region, list[Formula]]:
        """The open actions; and if there are none, the conditions on the components that are not to blame.

        Where only values between the levels are open, the nearest levels move there.
        """
        space, grid = self._space, self._levels
        if not (region := Region(forbidden, grid)).is_empty or region.forbids_all:
            return region, []
        values, unaffected = list(grid.values), []
        for scope, parts in clusters(part for formula in forbidden for part in formula.disjuncts):
            if Region(parts, grid).is_empty:
                gaps = [at for at in scope if space.components[at].has_gaps]
                if not gaps or (found := nearest(space, parts, grid, space.rest)) is None:
                    continue
                for at in gaps:
                    index = space.components[at].nearest(found[at])
                    values[at] = (*values[at][:index], found[at], *values[at][index + 1 :])
            unaffected += parts
        return Region(forbidden, grid._replace(values=values)), unaffected


def alternatives(formulas: Iterable[Formula]) -> list[Formula]:
    """The `or` of each set of formulas that read the same components."""
    by_scope = defaultdict(list)
    for formula in formulas:
        by_scope[formula.scope].append(formula)
    return [compound("or", *same) for same in by_scope.values()]
