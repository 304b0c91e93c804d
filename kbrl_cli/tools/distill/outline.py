"""What a new file is made of: the actions that its rules may name, and the chains that they go into."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import numpy as np

from kbrl_cli.knowledge.checking.program import Program
from kbrl_cli.knowledge.checking.terms import CheckedRule
from kbrl_cli.knowledge.components.formulas import Formula
from kbrl_cli.knowledge.components.space import Component
from kbrl_cli.knowledge.decision import Decision

ALIKE = 0.25  # a name's ids count as one action if choosing among them costs this share of choosing among all
_NAMES_A_COMPONENT = 16


class Turn(NamedTuple):
    """A choice to be made: of an action's index, or of one component's."""

    decision: Decision
    component: int = 0
    meanings: tuple[tuple[int, ...], ...] = ()
    """The indices for which the user's names of this component stand in this state."""


class NamedAction(NamedTuple):
    name: str
    indices: frozenset[int]
    """Empty for a name whose meaning comes with each `Turn`."""
    definition: str | None = None
    """For an action that has no name yet."""
    component: int = 0


class OwnChain(NamedTuple):
    """The positions of the user's rules, which the new ones go above."""

    positions: tuple[int, ...]
    component: int


class OwnAdvice(NamedTuple):
    """What the user's rules still say in a state, as allowed indices."""

    allowed: frozenset[int]
    chains: tuple[frozenset[int], ...]
    fixed: frozenset[int]
    """From what no `else` can hold back: a block, a function, or a rule on several components."""
    otherwise: frozenset[int]
    """Where nothing else advises: a cloud's index, or any."""
    meanings: dict[int, frozenset[int]]
    """Those of the turn, by their place among the outline's actions."""


class Outline:
    def __init__(self, program: Program, amends: bool, turns: Collection[Turn], costs: np.ndarray) -> None:
        """`turns` and their `costs` are a sample of play."""
        self.amends, self._program = amends, program
        components = range(len(program.world.components or [None]))
        self.actions = list(
            _component_actions(program) if program.world.components else _id_actions(program, costs)
        )
        self.chains = _own_chains(program, turns) if amends else []
        self.chains += [OwnChain((), at) for at in components if all(c.component != at for c in self.chains)]
        self.chains_of = [
            [n for n, chain in enumerate(self.chains) if chain.component == at] for at in components
        ]
        self._by_turn = [
            [n for n, a in enumerate(self.actions) if a.component == at and not a.indices]
            for at in components
        ]
        self.fired = {at for turn in set(turns) for at, _ in turn.decision.fired}
        self._chained = {at for chain in self.chains for at in chain.positions}
        self._clouds = {at for at, rule in enumerate(program.statements) if rule.kind == "cloud"}
        self.advice = lru_cache(2**14)(self._advice)

    def _advice(self, turn: Turn) -> OwnAdvice:
        decision, allowed = turn.decision, frozenset(turn.decision.allowed_indices)
        fired = dict(decision.fired) if self.amends else {}

        def advised(positions: Iterable[int]) -> frozenset[int]:
            ids = decision.advised & {id_ for at in positions for id_ in fired.get(at, ())}
            return frozenset(id_ - decision.ids.start for id_ in ids)

        return OwnAdvice(
            allowed=allowed,
            chains=tuple(advised(chain.positions) for chain in self.chains),
            fixed=advised(fired.keys() - self._chained - self._clouds),
            otherwise=advised(self._clouds) or allowed,
            meanings=dict(zip(self._by_turn[turn.component], map(frozenset, turn.meanings), strict=True)),
        )


def names_by_component(program: Program) -> list[list[tuple[str, Formula]]]:
    """For each component, the user's names of actions that read it alone."""
    conditions = program.conditions
    named = list(zip(map(str, conditions.names), conditions.formulas, strict=True)) if conditions else []
    return [
        [(name, formula) for name, formula in named if formula.scope == (at,)][:_NAMES_A_COMPONENT]
        for at in range(len(program.world.components or ()))
    ]


def _own_chains(program: Program, turns: Iterable[Turn]) -> list[OwnChain]:
    """The file's advice rules, in runs that `else` can join without changing what they say.

    Rules that fired together offer alternatives, so they stay in different chains.
    """
    together = {frozenset(at for at, _ in turn.decision.fired) for turn in set(turns)}
    written: list[list[int]] = []
    for at, speaker in enumerate(program.speakers):
        if getattr(speaker.node, "is_else", False):
            written[-1].append(at)
        elif program.statements[at].advises:
            written.append([at])
    runs = [OwnChain((), 0)]
    for chain in written:
        scope, last = set().union(*(_scope(program, at) for at in chain)), runs[-1]
        if len(scope) != 1:  # no rule may be put above it, and no `else` below it
            runs.append(OwnChain((), 0))
        elif scope != {last.component} or any(
            each & {*chain} and each & {*last.positions} for each in together
        ):
            runs.append(OwnChain(tuple(chain), *scope))
        else:
            runs[-1] = last._replace(positions=(*last.positions, *chain))
    return [run for run in runs if run.positions]


def _scope(program: Program, position: int) -> set[int]:
    """The components on which a plain rule advises; none for a block or a cloud rule."""
    rule, conditions = program.speakers[position], program.conditions
    if not isinstance(rule, CheckedRule):
        return set()
    if conditions is None:
        return {0}
    named = zip(conditions.names, conditions.formulas, strict=True)
    return {at for name, formula in named if rule.head.overlaps(name) for at in formula.scope}


def _id_actions(program: Program, costs: np.ndarray) -> Iterable[NamedAction]:
    """An action for each id, by its narrowest name."""
    ids, members = program.world.actions, program.expressions.names.members
    meanings = program.conditions.fixed_ids(ids) if program.conditions else program.actions
    patterns, word = {str(pattern): pattern for pattern in meanings}, _unused("choose", program)
    actions: dict[NamedAction, None] = {}
    for index, id_ in enumerate(ids):
        if pattern := patterns.get(program.action_name(id_)):
            indices = sorted(each - ids.start for each in meanings[pattern])
            within = costs[:, indices].mean() - costs[:, indices].min(1).mean()
            if (
                members[pattern].declaration.span.source is not program.source
                or within <= ALIKE * costs.mean()
            ):
                actions[NamedAction(str(pattern), frozenset(indices))] = None
                continue
        definition = f"action {word}(A) := A for A in {ids[0]}..{ids[-1]}."
        actions[NamedAction(f"{word}({id_})", frozenset([index]), definition)] = None
    return actions


def _component_actions(program: Program) -> Iterator[NamedAction]:
    """The user's names come first, so that they win a tie with a bare value."""
    assert program.world.components is not None
    words: list[str] = []
    for at, (component, names) in enumerate(
        zip(program.world.components.components, names_by_component(program), strict=True)
    ):
        yield from (NamedAction(name, frozenset(), None, at) for name, _ in names)
        words.append(
            _unused("_".join(["set", *re.findall("[a-z0-9]+", component.name[3:].lower())]), program, words)
        )
        for index, value in enumerate(component.values):
            yield NamedAction(*_setting(words[-1], component, value, index), at)


def _setting(word: str, component: Component, value: object, index: int) -> tuple[str, frozenset[int], str]:
    if not component.is_float and not component.has_gaps:
        definition = f"action {word}(V) := {component.name} == V for V in {component.low}..{component.high}."
        return f"{word}({value})", frozenset([index]), definition
    number = str(value).removesuffix(".0")
    name = f"{word}_to_{number.replace('-', 'minus_').replace('.', '_').replace('+', '')}"
    return name, frozenset([index]), f"action {name} := {component.name} == {number}."


def _unused(word: str, program: Program, others: Collection[str] = ()) -> str:
    taken = {name for name, _ in program.expressions.names.families}
    words = (f"{word}{'_' * n}" for n in count())
    return next(
        w
        for w in words
        if w not in others and not any(name == w or name.startswith(f"{w}_to_") for name in taken)
    )
