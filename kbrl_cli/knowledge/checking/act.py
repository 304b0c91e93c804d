"""`act`, the action in a condition, and the names that stand for such conditions."""

import re
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from gymnasium import spaces

from kbrl_cli.knowledge import limits
from kbrl_cli.knowledge.checking.codegen import NAMESPACE, Cell, Code, Function, tuple_of
from kbrl_cli.knowledge.checking.expressions import Expressions
from kbrl_cli.knowledge.checking.names import Member
from kbrl_cli.knowledge.checking.runtime import Episode, Fault
from kbrl_cli.knowledge.checking.state_parts import StatePart
from kbrl_cli.knowledge.checking.terms import Pattern
from kbrl_cli.knowledge.checking.values import Value, index_code
from kbrl_cli.knowledge.components.compiler import ACT, Compiler
from kbrl_cli.knowledge.components.formulas import Formula, Parameters, among, is_hashable
from kbrl_cli.knowledge.components.space import ActionSpace, name_of
from kbrl_cli.knowledge.diagnostics import (
    Diagnostic,
    Mistakes,
    Span,
    StateError,
    did_you_mean,
    listing,
    mistake,
)
from kbrl_cli.knowledge.parsing import syntax
from kbrl_cli.knowledge.world import World

ANY_ACTION = -1
"""Among the numbers of a fallback's names, `fallback any`."""

MOST_OPERATIONS = 20_000

Meaning = frozenset[int] | Value
"""What an action's name stands for: ids, or a condition."""

_EARLIER = re.compile(r"episode\.memory\.get\(\d+, (v\d+)\)")


def space_of(world: World) -> ActionSpace:
    """A Discrete space is one component."""
    return world.components or ActionSpace.of(spaces.Discrete(len(world.actions), start=world.actions.start))


@dataclass(frozen=True, slots=True)
class ActionPart(StatePart):
    """`act` with the indices given so far. `keys` has the code of those that depend on the state."""

    parts: tuple[tuple[tuple[str | int, ...], int], ...] = ()
    """For each component that it may be: what is left of its path, after a position for each of `keys`."""
    space: ActionSpace | None = None

    @staticmethod
    def of(world: World) -> ActionPart:
        space = world.components
        paths = [each.path for each in space.components] if space else [()]
        return ActionPart(ACT, None, parts=tuple((path, at) for at, path in enumerate(paths)), space=space)

    def at(self, key: Value, span: Span, from_end: bool = False) -> ActionPart:
        depth = len(self.keys)
        if len(self.parts[0][0]) == depth:
            raise mistake(
                "one index too many", span, "what it indexes is a single number", "leave the index out"
            )
        if key.kind == "condition":
            raise mistake("an index must be a number or a key", span, "this is true or false")
        choices = list(dict.fromkeys(path[depth] for path, _ in self.parts))
        if isinstance(choices[0], str):
            if (chosen := key.known) not in choices:
                remedy = did_you_mean(str(chosen), map(str, choices)) or f"choose from {listing(choices)}"
                raise mistake(f"the action has no part `{span.text}`", span, help=remedy)
        elif key.known is None:
            shapes = {
                frozenset(p[depth + 1 :] for p, _ in self.parts if p[depth] == each) for each in choices
            }
            if len(shapes) > 1:
                raise mistake("this index cannot depend on the state", span, "the parts differ in shape")
            return replace(self, keys=(*self.keys, index_code(key, len(choices), span, from_end)))
        else:
            chosen = int(index_code(key, len(choices), span, from_end))
        parts = (((*p[:depth], *p[depth + 1 :]), at) for p, at in self.parts if p[depth] == chosen)
        return replace(self, parts=tuple(parts))

    def read(self, code: Code, span: Span) -> Value:
        if rest := self.parts[0][0][len(self.keys) :]:
            size = len(self.parts)
            example = span.text + name_of(rest).removeprefix("act")
            label = f"it has {size} component{'s' * (size > 1)}"
            raise mistake(f"`{span.text}` is not a single number", span, label, f"write `{example}`")
        components = [self.space.components[at] for _, at in self.parts] if self.space else []
        binary = bool(components) and all(each.values == (0, 1) and not each.is_float for each in components)
        return Value("number", code.slot(_picked(self.parts, self.keys), span), binary=binary)

    def whole(self, code: Code, span: Span) -> str:
        raise mistake(
            "`in` cannot look through the action", span, help="write `any(act[P] == x for P in 0..9)`"
        )


def _picked(parts: Sequence[tuple[tuple[str | int, ...], int]], keys: tuple[str, ...]) -> str:
    if not keys:
        return f"{ACT}[{parts[0][1]}]"
    options = (
        _picked([(path[1:], at) for path, at in parts if path[0] == choice], keys[1:])
        for choice in dict.fromkeys(path[0] for path, _ in parts)
    )
    return f"{tuple_of(options)}[{keys[0]}]"


def meaning(expressions: Expressions, member: Member) -> Meaning:
    world, nodes, bindings = expressions.world, member.declaration.values, member.bindings
    if world.components or (
        "act" in nodes[0].span.source.text and expressions.scalar(nodes[0], bindings).kind == "condition"
    ):
        node = syntax.conjunction(nodes)
        first = expressions.scalar(nodes[0], bindings)
        if world.components and first.kind == "number" and first.known is not None:
            remedy = (
                f"write a condition, as in `{world.components.components[0].name} == {nodes[0].span.text}`"
            )
            raise mistake("an action with components has no id", node.span, help=remedy)
        condition = expressions.condition(node, bindings)
        return replace(condition, code=expressions.code.slot(condition.code, node.span))
    found = {expressions.integer(node, bindings): node for node in nodes}
    for id_, node in found.items():
        if id_ not in world.actions:
            remedy = f"{world.name} has the actions {world.actions[0]} to {world.actions[-1]}"
            raise mistake(f"action id {id_} is out of range", node.span, f"for `{member.pattern}`", remedy)
    return frozenset(found)


def did(expressions: Expressions, members: list[Member], span: Span) -> Value:
    """Whether the action last executed was one of `members`, in the state in which it was taken."""
    code, meanings = expressions.code, []
    for member in members:
        if member in expressions.naming:
            remedy = "for the last action's own values, write `prev(act[0])`"
            raise mistake(f"`{member.pattern}` is defined in terms of itself", span, help=remedy)
        expressions.naming.add(member)
        try:
            meanings.append(meaning(expressions, member))
        finally:
            expressions.naming.remove(member)
    ids = frozenset[int]().union(*(each for each in meanings if isinstance(each, frozenset)))
    if not (conditions := [each for each in meanings if isinstance(each, Value)]):
        slot = code.slot(f"episode.action in {code.constant(ids)}", span)
        code.remember(slot, None, slot)
        return Value("condition", slot)
    conditions += [Value("condition", f"({ACT}[0] in {code.constant(ids)})")] * bool(ids)
    taken = code.slot(expressions.chain("condition", " or ", conditions, span).code, span)
    slot = code.slot(f"episode.memory.get(HERE, {taken})", span)
    if int(slot[1:]) not in code.cells:  # `explain` reads a condition again, after its memory was deferred
        code.remember(slot, taken, slot)
    return Value("condition", slot)


@dataclass(frozen=True, eq=False)
class Conditions:
    """The actions' names as formulas, where ids are not enough. A name's *number* is its place among them."""

    space: ActionSpace
    formulas: list[Formula]
    names: list[Pattern]
    kept: dict[int, Formula]
    """The memory that depends on the action, by its step. It is kept once that has been executed."""
    parameters: list[str]
    """The code of what they read from the state."""
    code: Code

    def read(self, *state: Any) -> tuple[Parameters, bool]:
        """The parameters in a state, safe from later changes to it, and whether they can be hashed."""
        parameters = self._read(*state)
        return (parameters, True) if is_hashable(parameters) else (tuple(map(_copy, parameters)), False)

    @cached_property
    def has_picks(self) -> bool:
        """Whether the state chooses a component."""
        return any("pick" in each.ops for each in self.formulas)

    def fixed_ids(self, ids: range) -> dict[Pattern, frozenset[int]]:
        """For a Discrete space, the ids of the names that are the same in every state."""
        pairs = zip(self.names, self.formulas, strict=True)
        return {name: ids_where(formula, ids) for name, formula in pairs if not formula.reads}

    def remember(self, episode: Episode) -> None:
        kept = {step: each.evaluate(episode.act, episode.parameters) for step, each in self.kept.items()}
        episode.memory = episode.memory | kept

    @cached_property
    def _read(self) -> Function:
        return self.code.function(tuple_of(self.parameters))


def _copy(value: Any) -> Any:
    return np.array(value).data if isinstance(value, memoryview) else deepcopy(value)


def resolve(
    expressions: Expressions,
    meanings: dict[Pattern, Meaning],
    stateful: Iterable[tuple[str, Span]],
    mistakes: Mistakes,
) -> tuple[dict[Pattern, frozenset[int]], Conditions | None]:
    """Each name's ids; or if there are `Conditions`, its number. Call it once memory is settled.

    `stateful` has the code of all that is computed before the action is known, and its place.
    """
    world, code = expressions.world, expressions.code
    ids = {name: each for name, each in meanings.items() if isinstance(each, frozenset)}
    if (
        not world.components
        and len(ids) == len(meanings)
        and not any(f"{ACT}[" in each for each in code.steps)
    ):
        return ids, None
    kept = _defer_memory(code, mistakes)
    compiler, space = _compiler(code), space_of(world)
    for each, span in stateful:
        with mistakes.collect():
            if compiler.scope(each):
                remedy = "name it, with `action NAME := CONDITION.`; the last action is `prev(act[0])`"
                raise mistake("only an `action` or a `count` can read `act`", span, "this reads it", remedy)
    formulas = {
        name: among(0, each) if isinstance(each, frozenset) else compiler.formula(each.code)
        for name, each in meanings.items()
    }
    _check_formulas(expressions, space, formulas, mistakes)
    if not (world.components or kept or any(each.reads for each in formulas.values())):
        return {name: ids_where(each, world.actions) for name, each in formulas.items()}, None
    memory = {step: compiler.formula(slot) for step, slot in kept.items()}
    conditions = Conditions(space, [*formulas.values()], [*formulas], memory, [*compiler.parameters], code)
    return {name: frozenset([number]) for number, name in enumerate(formulas)}, conditions


def ids_where(formula: Formula, ids: range) -> frozenset[int]:
    """For a formula of a Discrete action that reads no state."""
    return frozenset(id_ for id_ in ids if formula.evaluate((id_,), ()))


def _check_formulas(
    expressions: Expressions, space: ActionSpace, formulas: dict[Pattern, Formula], mistakes: Mistakes
) -> None:
    """A family may have members that do not read `act`, as at the edge of `I > 0 and act[I - 1] > 0`."""
    families: dict[syntax.Declaration, list[Formula]] = {}
    for name, formula in formulas.items():
        families.setdefault(expressions.names.members[name].declaration, []).append(formula)
    for declaration, family in families.items():
        with mistakes.collect():
            span, first = syntax.conjunction(declaration.values).span, space.components[0].name
            if not any(each.scope for each in family):
                remedy = f"write one such as `{first} > 0`, and put the rest after the `if` of a rule"
                raise mistake("an action's condition must read `act`", span, "this does not", remedy)
            if any(each.size > MOST_OPERATIONS or each.depth > limits.NESTING for each in family):
                label = f"the limit is {MOST_OPERATIONS:,} operations on `act`, in {limits.NESTING} levels"
                raise mistake("this condition is too large", span, label, "write long sums with `sum`")


def _defer_memory(code: Code, mistakes: Mistakes) -> dict[int, str]:
    """Take out of `code` the memory that depends on the action, and give what each piece of it keeps.

    Such memory starts at 0 or false, since there is no action before the first.
    """
    kept: dict[int, str] = {}
    while True:
        scope = _compiler(code).scope
        # The first in the file, since a later one may seem to read `act` only through its start.
        starts = ((step, _EARLIER.fullmatch(code.steps[step])) for step in sorted(code.cells))
        if (step := next((step for step, match in starts if match and scope(match[1])), None)) is None:
            break
        code.steps[step] = f"episode.memory.get({step}, 0)"
    for step, cell in list(code.cells.items()):
        with mistakes.collect():
            if cell.kept and scope(f"v{step}"):
                code.cells[step] = Cell(None, ())
                remedy = "name the condition with `action`, and write `did(NAME)` here"
                raise mistake("only `prev` and `did` can remember `act`", code.spans[step], help=remedy)
            if cell.kept and scope(cell.kept):
                kept[step] = code.slot(cell.kept, code.spans[step])
                shown = [each for each in cell.shown if not scope(each)]
                code.cells[step] = Cell(
                    None, tuple(shown) or (code.slot(f"squash(v{step})", code.spans[step]),)
                )
    return kept


def _compiler(code: Code) -> Compiler:
    return Compiler(code.steps, code.spans, partial(_run, code))


def _run(code: Code, source: str) -> Any:
    def located(error: Exception, step: int) -> StateError:
        reason, step = Fault(error, step).cause
        return StateError(str(Diagnostic(reason, code.spans[step], note="for one of the actions")))

    namespace: dict[str, Any] = {"__builtins__": NAMESPACE, "constants": code.constants}
    namespace |= {"located": located, "isinstance": isinstance}
    exec(compile(source, "<rules>", "exec"), namespace)
    return namespace["generated"]
