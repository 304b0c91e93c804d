"""From true fluents to a decision: asks clingo, and keeps the answers."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import compress
from typing import NamedTuple
from weakref import WeakValueDictionary

from kbrl_cli.knowledge import limits
from kbrl_cli.knowledge.checking.asp import Block
from kbrl_cli.knowledge.checking.program import Program
from kbrl_cli.knowledge.checking.terms import CheckedRule, Pattern
from kbrl_cli.knowledge.clingo_api import GaveUpError
from kbrl_cli.knowledge.decision import Decision, cache_size
from kbrl_cli.knowledge.diagnostics import StateError, listing
from kbrl_cli.knowledge.solving.grounding import ground
from kbrl_cli.knowledge.solving.translate import PREDICATES, given, traces, translate


class Say(NamedTuple):
    """What the statement at `position` advises, or forbids."""

    position: int
    forbids: bool
    ids: frozenset[int]


class NoModelError(StateError):
    """The rules contradict themselves in a state."""


class Reasoner:
    """Shared by all copies of an environment. `fluents` is a 0 or a 1 for each of `program.observed`."""

    def __init__(self, program: Program, without: frozenset[int]) -> None:
        self.program, self.without = program, without
        show = "#show kbrl_fired/2." + " #show advise/1. #show forbid/1." * bool(program.blocks)
        self._solver = ground(program, [*translate(program, without), *traces(program), (show, None)])
        self._actions = {action.key: action for action in program.actions}
        self.links = {program.positions[rule.node] for rule in program.rules if rule.link is not None}
        """The positions of the rules that an `else` rule follows."""
        self._meanings: dict[str, tuple[str, list[Say]]] = {}
        self._decisions: WeakValueDictionary[tuple[Say, ...], Decision] = WeakValueDictionary()
        cached = lru_cache(cache_size(len(program.world.actions), len(program.observed)))
        self.says = cached(self._says)
        self.decide = cached(self._decide)
        self.with_cloud = cached(self._with_cloud)
        self._alone = cached(self._says_alone) if is_separable(program) else None

    def _decide(
        self, fluents: bytes, more: tuple[Say, ...] = (), legal: frozenset[int] | None = None
    ) -> Decision:
        """`more` is what Python functions say in the same state. `legal` ids matter to `else` rules alone."""
        decision = self._combine(self.says(fluents) + more if more or legal else self._says(fluents))
        if not self.links or self.program.conditions:
            return decision
        final = decision if legal is None else decision.within(legal)
        said = (ids for position, ids in decision.fired if position in self.links)
        # Clingo knew only the shields of the model at hand, so it is asked again with what is allowed.
        if any(final.dead_end or ids.isdisjoint(final.allowed) for ids in said):
            return self._combine(self.says(fluents, final.allowed) + more)
        return decision

    def settled_by(self, decision: Decision, position: int) -> int | None:
        """The position, above an `else` rule in its chain, of the rule whose advice stands."""
        fired, above = dict(decision.fired), self.program.above
        while position in above:
            position = above[position]
            if not decision.allowed.isdisjoint(fired.get(position, ())):
                return position
        return None

    def _combine(self, says: tuple[Say, ...]) -> Decision:
        if (decision := self._decisions.get(says)) is None:
            advice, forbidden, unsafe = set[int](), set[int](), set[int]()
            fired: dict[int, frozenset[int]] = {}
            for position, forbids, ids in says:
                if position in self.without:
                    unsafe.update(ids if forbids else ())
                    continue
                (forbidden if forbids else advice).update(ids)
                if ids:
                    fired[position] = fired[position] | ids if position in fired else ids
            actions, fallback = self.program.world.actions, self.program.fallback
            decision = Decision.build(actions, advice, forbidden, fallback, tuple(fired.items()), unsafe)
            self._decisions[says] = decision
        return decision

    def _with_cloud(self, silent: Decision, action: int, *positions: int) -> Decision:
        """`silent` with the advice that the cloud rules at `positions` gave, if that is allowed."""
        if action not in silent.allowed:
            return silent
        ids = frozenset([action])
        fired = tuple(sorted({**dict(silent.fired), **dict.fromkeys(positions, ids)}.items()))
        return Decision.build(silent.ids, ids, silent.forbidden, silent.fallback, fired, silent.unsafe)

    def _says(self, fluents: bytes, allowed: frozenset[int] | None = None) -> tuple[Say, ...]:
        if self._alone and any(fluents):
            return _merged(map(self._alone, compress(range(len(fluents)), fluents)))
        return self._solve(fluents, allowed)

    def _says_alone(self, fluent: int) -> tuple[Say, ...]:
        return self._solve(bytes(at == fluent for at in range(len(self.program.observed))))

    def _solve(self, fluents: bytes, allowed: frozenset[int] | None = None) -> tuple[Say, ...]:
        try:
            atoms = self._solver.consequences(fluents, given(self.program, allowed))
        except GaveUpError:
            raise StateError(
                f"{self.program.source.name}: solving is too hard {self.where(fluents)}: the limit is "
                f"{limits.CONFLICTS:,} conflicts and {limits.SOLVING_SECONDS} seconds for one state"
            ) from None
        if atoms is None:
            raise NoModelError(
                f"{self.program.source.name}: the rules have no stable model {self.where(fluents)}; "
                "look for a fluent that denies itself, as in `a if not a`, or an `asp` constraint"
            )
        known = self._meanings
        meanings = [known.get(atom) or known.setdefault(atom, self._meaning(atom)) for atom in atoms]
        if self.program.blocks:
            # Clingo does not say which statement derived an atom: what no BC rule did is a block's.
            traced = {traced for traced, _ in meanings}
            meanings = [meaning for atom, meaning in zip(atoms, meanings, strict=True) if atom not in traced]
        return _merged(says for _, says in meanings)

    def _meaning(self, atom: str) -> tuple[str, list[Say]]:
        """For a shown atom: the `advise` or `forbid` atom that it traces, if any, and who says it."""
        predicate, _, inside = atom[:-1].partition("(")
        if predicate == "kbrl_fired":
            position, _, name = inside.partition(",")
            rule = self.program.speakers[int(position)]
            assert isinstance(rule, CheckedRule)
            ids = self.program.actions[self._actions[name]]
            traced = "" if int(position) in self.without else f"{PREDICATES[rule.kind]}({name})"
            return traced, [Say(int(position), rule.kind == "shield", ids)]
        action = self._actions[inside]
        return "", [
            Say(position, predicate == "forbid", self.program.actions[action])
            for position, block in enumerate(self.program.speakers)
            if isinstance(block, Block)
            if any(each.pattern is None or each.pattern.overlaps(action) for each in block.derives(predicate))
        ]

    def true_fluents(self, fluents: bytes) -> list[str]:
        return [each.label for each in compress(self.program.observed, fluents)]

    def where(self, fluents: bytes) -> str:
        true = self.true_fluents(fluents)
        return f"where the true fluents are {listing(true, 20)}" if true else "where no fluent is true"


def is_separable(program: Program) -> bool:
    """Whether the rules say in any state just what they say for each of its true fluents alone.

    Clingo is then asked once for each fluent, and not once for each combination of them.
    """

    def needs_one_fluent(rule: CheckedRule) -> bool:
        signs = [each.negated for each in rule.conditions if isinstance(each.claim, Pattern)]
        return rule.kind != "derived" and signs in ([], [False])

    return not (program.blocks or program.above) and all(map(needs_one_fluent, program.rules))


def _merged(groups: Iterable[Iterable[Say]]) -> tuple[Say, ...]:
    """One for each statement and sign, in order."""
    ids = defaultdict(list)
    for says in groups:
        for position, forbids, some in says:
            ids[position, forbids].append(some)
    return tuple(
        [Say(*key, first.union(*rest) if rest else first) for key, (first, *rest) in sorted(ids.items())]
    )


@lru_cache(maxsize=16)
def reasoner_for(program: Program, without: frozenset[int]) -> Reasoner:
    """Runs in one process share their solvers, since clingo does not free all of a discarded one."""
    return Reasoner(program, without)
