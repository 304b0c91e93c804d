"""From the names that clingo advises and forbids to a decision, where they stand for conditions on `act`."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from kbrl_cli.knowledge.checking.act import ANY_ACTION
from kbrl_cli.knowledge.checking.clouds import CloudRules
from kbrl_cli.knowledge.checking.constants import Overrides
from kbrl_cli.knowledge.checking.program import load_program
from kbrl_cli.knowledge.checking.runtime import Episode
from kbrl_cli.knowledge.components.answers import Answer
from kbrl_cli.knowledge.components.formulas import Formula, Parameters, equals, is_hashable, union
from kbrl_cli.knowledge.components.joint import JointDecision, Said
from kbrl_cli.knowledge.components.shield import Legal, Shield
from kbrl_cli.knowledge.components.space import Component
from kbrl_cli.knowledge.decision import Decision, cache_size
from kbrl_cli.knowledge.solving.reasoner import reasoner_for
from kbrl_cli.knowledge.world import World

_KEPT = 256  # decisions and shields, each with its searches


class Added(NamedTuple):
    """What a Python function or a cloud rule says."""

    position: int
    forbids: bool
    answers: tuple[Answer, ...]
    is_cloud: bool = False


Recipe = tuple[str, str | None, World, Overrides, frozenset[int]]
"""The arguments of `load_program`, and the positions that are switched off."""


class JointReasoner:
    """Shared by all copies of an environment."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._without = recipe, recipe[-1]
        self._program = program = load_program(*recipe[:-1])
        assert program.conditions is not None
        self.conditions, self._says = program.conditions, reasoner_for(program, self._without).says
        self._fallback: list[Formula] | None = None
        if program.fallback:
            numbers = () if ANY_ACTION in program.fallback else sorted(program.fallback)
            self._fallback = [self.conditions.formulas[number] for number in numbers]
        self._said = lru_cache(cache_size(len(program.actions), len(program.observed)))(self._read_says)
        self._cached_shield = lru_cache(_KEPT)(self._shield)
        self.cached: Callable[..., JointDecision] = lru_cache(_KEPT)(self.decide)
        """`decide`, for parameters that can be hashed."""

    def decide(
        self, fluents: bytes, parameters: Parameters, added: tuple[Added, ...], legal: Legal
    ) -> JointDecision:
        said = [*self._said(fluents)]
        for position, forbids, answers, is_cloud in added:
            said.append(Said(position, forbids, tuple([make(*args) for make, args in answers]), (), is_cloud))
        if self.conditions.has_picks:
            said = [
                each._replace(formulas=tuple(f.settled(parameters) for f in each.formulas)) for each in said
            ]
        off = [f for each in said if each.forbids and each.position in self._without for f in each.formulas]
        said = [each for each in said if each.position not in self._without]
        forbidden = tuple([formula for each in said if each.forbids for formula in each.formulas])
        # The shield is the costly part, and is often the same where the advice differs.
        own = [None] * len(parameters)
        for at in union(each.reads for each in (*forbidden, *(self._fallback or ()))):
            own[at] = parameters[at]
        key = forbidden, tuple(own), legal
        shield = self._cached_shield(*key) if is_hashable(key) else self._shield(*key)
        remake = partial(_remade, self._recipe, fluents, parameters, added, legal)
        return JointDecision(self.conditions.space, shield, remake, said, parameters, off)

    def _shield(self, forbidden: tuple[Formula, ...], parameters: Parameters, legal: Legal) -> Shield:
        fallback = self._fallback and [each.settled(parameters) for each in self._fallback]
        return Shield(self.conditions.space, forbidden, parameters, legal, fallback)

    def _read_says(self, fluents: bytes) -> list[Said]:
        said, formulas = [], self.conditions.formulas
        for position, forbids, numbers in self._says(fluents):
            above = [position]
            while above[-1] in self._program.above:
                above.append(self._program.above[above[-1]])
            said.append(
                Said(position, forbids, tuple(formulas[each] for each in sorted(numbers)), (*above[1:],))
            )
        return said


class JointRules:
    """One environment's use of a `JointReasoner`: `read` each state, then `decide`."""

    def __init__(
        self,
        recipe: Recipe,
        functions: Sequence[tuple[int, bool, Callable[[Any, Any], tuple[Answer, ...]]]],
        clouds: CloudRules,
        cloud_positions: Sequence[int],
    ) -> None:
        self.reasoner, self._world = joint_reasoner_for(recipe), recipe[2]
        self._conditions, self._functions = self.reasoner.conditions, functions
        self._clouds, self._cloud_positions = clouds, cloud_positions
        self.last = JointDecision.silent(self._conditions.space)

    def read(self, obs: Any, raw_obs: Any, info: Any, episode: Episode) -> None:
        self._parameters, self._can_cache = self._conditions.read(obs, raw_obs, info, episode)
        if self._conditions.kept:
            episode.parameters = self._parameters

    def decide(
        self, obs: Any, info: Any, fluents: bytes, inputs: Sequence[float], widths: list[float], legal: Any
    ) -> Any:
        """A `JointDecision`. For a Discrete space, `legal` holds ids and the result is a `Decision`."""
        added = [Added(position, forbids, speak(obs, info)) for position, forbids, speak in self._functions]
        for at, control, *rules in self._clouds.controls(inputs, widths) if widths else ():
            answer = (equals, (at, self._conditions.space.components[at].cast(control)))
            added += [Added(self._cloud_positions[rule], False, (answer,), True) for rule in set(rules)]
        ids = self._world.actions
        if ids and legal is not None:
            legal = (frozenset(id_ - ids.start for id_ in legal),)
        decide = self.reasoner.cached if self._can_cache and not widths else self.reasoner.decide
        self.last = decide(fluents, self._parameters, tuple(added), legal)
        return self.last.numbered(ids.start) if ids else self.last

    def suppose(self, fluents: bytes) -> Decision | JointDecision:
        """With no state, for conditions that read none."""
        self.last, ids = self.reasoner.decide(fluents, (), (), None), self._world.actions
        return self.last.numbered(ids.start) if ids else self.last

    def legal_ids(self, legal: Any) -> frozenset[int] | None:
        return legal if self._world.actions else None

    def executed(self, episode: Episode) -> None:
        episode.act = tuple(map(Component.cast, self._conditions.space.components, episode.act, strict=True))
        if self._conditions.kept:
            self._conditions.remember(episode)


@lru_cache(maxsize=16)
def joint_reasoner_for(recipe: Recipe) -> JointReasoner:
    return JointReasoner(recipe)


def _remade(recipe: Recipe, *arguments: Any) -> JointDecision:
    return joint_reasoner_for(recipe).decide(*arguments)
