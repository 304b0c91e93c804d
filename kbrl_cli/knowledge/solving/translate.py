"""Writes a checked program as clingo text."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from kbrl_cli.knowledge.checking.program import Program
from kbrl_cli.knowledge.checking.terms import (
    ANYTHING,
    CheckedRule,
    Condition,
    Pattern,
    Var,
    VariableComparison,
    term_text,
)
from kbrl_cli.knowledge.diagnostics import Span

Line = tuple[str, Span | None]
"""A line of clingo text, and the statement that it comes from."""

PREDICATES = {"advice": "advise", "shield": "forbid", "derived": "holds"}
_DEFINED = "#defined holds/1. #defined advise/1. #defined forbid/1. #defined is_action/1."


def translate(program: Program, without: Collection[int] = ()) -> list[Line]:
    """The whole program, but for what it shows and the BC rules at the positions in `without`."""
    lines: list[Line] = [(_DEFINED, None)]
    for action, ids in program.actions.items():
        meaning = "a condition on act" if program.conditions else f"id {', '.join(map(str, sorted(ids)))}"
        lines.append((f"is_action({action}).  % {meaning}", None))
    lines += [(f"#external {atom}.", None) for atom in externals(program)]
    lines += [(f"holds({fact.pattern}).", None) for fact in program.facts if fact.value.known]
    for rule in program.rules:
        if program.positions.get(rule.node) not in without:
            lines.append(clause(rule, f"{PREDICATES[rule.kind]}({head_of(rule)})", rule.conditions))
    lines += _chains(program, without)
    return lines + [statement for block in program.blocks for statement in block.statements]


def _chains(program: Program, without: Collection[int]) -> list[Line]:
    """What `else` rules wait on: `kbrl_settled(N)` if link N, or one above it, advises something allowed.

    Where more than one model's shields decide what is allowed, the externals of `given` say it instead.
    """
    if not (links := [rule for rule in program.rules if rule.link is not None]):
        return []
    if program.conditions:  # only `JointDecision` knows what is allowed, and it waits in clingo's stead
        return [("#defined kbrl_settled/1.", None)]
    ids = f"{program.world.actions[0]}..{program.world.actions[-1]}"
    common = [
        f"#defined kbrl_settled/1. #external kbrl_given. #external kbrl_given({ids}).",
        *action_ids(program),
        "kbrl_allowed(I) :- kbrl_given(I).",
        f"kbrl_allowed(I) :- not kbrl_given, I = {ids}, not kbrl_banned(I).",
        *(f"kbrl_allowed({id_}) :- not kbrl_given, kbrl_dead_ends." for id_ in sorted(program.fallback)),
    ]
    lines: list[Line] = [(text, None) for text in common]
    for rule in links:
        settled = f"kbrl_settled({rule.link})"
        if program.positions[rule.node] not in without:
            allowed = f"kbrl_id({head_of(rule)}, _Id)", "kbrl_allowed(_Id)"
            lines.append(clause(rule, settled, rule.conditions, *allowed))
        if rule.follows is not None:
            lines.append((f"{settled} :- kbrl_settled({rule.follows}).", rule.node.span))
    return lines


def given(program: Program, allowed: Collection[int] | None) -> list[str]:
    """The externals that tell `else` rules which ids are allowed."""
    if allowed is None or not program.above:
        return []
    return ["kbrl_given", *(f"kbrl_given({id_})" for id_ in allowed)]


def action_ids(program: Program) -> list[str]:
    """Rules for each action's ids, those that are forbidden, and whether all of them are."""
    if program.conditions:
        return ["#defined kbrl_id/2. #defined kbrl_banned/1."]
    return [
        "#defined kbrl_id/2.",
        *(f"kbrl_id({action}, {id_})." for action, ids in program.actions.items() for id_ in sorted(ids)),
        "kbrl_banned(I) :- forbid(A), kbrl_id(A, I).",
        f"kbrl_dead_ends :- kbrl_banned(I) : I = {program.world.actions[0]}..{program.world.actions[-1]}.",
    ]


def traces(program: Program) -> list[Line]:
    """Rules that say which advice or shield fired, for which action. They change no model.

    A rule that is switched off is traced too, so that what it would forbid is known.
    """
    return [("#defined kbrl_fired/2.", None)] + [
        clause(rule, f"kbrl_fired({position}, {head_of(rule)})", rule.conditions)
        for position, rule in enumerate(program.speakers)
        if isinstance(rule, CheckedRule)
    ]


def standalone(program: Program) -> str:
    """The program as stock clingo runs it."""
    name = " ".join(program.source.name.split())
    lines = [
        f"% {name} for {program.world.name}. Add a state's true fluents as facts, `holds(...).`, and run",
        "%   clingo --enum-mode=brave --opt-mode=optN --quiet=1 0 FILE",
        "% An action is advised if the answer has its `advise`, and no `forbid` covers its id.",
        *(text + (f"  % line {span.line}" if span else "") for text, span in translate(program)),
        "#show advise/1. #show forbid/1.",
    ]
    return "\n".join(lines) + "\n"


def externals(program: Program) -> list[str]:
    return [f"holds({each.pattern})" for each in program.observed]


def head_of(rule: CheckedRule) -> Pattern:
    """The head, with a variable of its own for each `_`."""
    args = tuple(Var(f"_Any{at}") if arg == ANYTHING else arg for at, arg in enumerate(rule.head.args))
    return replace(rule.head, args=args)


def clause(rule: CheckedRule, head: str, conditions: Iterable[Condition], *more: str) -> Line:
    """`head :- conditions, more`, with the variables ranging as they do in `rule`."""
    body = [*map(literal, conditions), *more]
    if rule.follows is not None:
        body.append(f"not kbrl_settled({rule.follows})")
    if rule.kind != "derived" and not rule.head.is_ground:
        body.append(f"is_action({head_of(rule)})")
    for variable, values in rule.ranges:
        choices = f"{values[0]}..{values[-1]}" if isinstance(values, range) else ";".join(map(str, values))
        body.append(f"{variable} = ({choices})")
    return f"{head} :- {', '.join(body)}." if body else f"{head}.", rule.node.span


def literal(condition: Condition) -> str:
    claim, sign = condition.claim, "not " * condition.negated
    if isinstance(claim, bool):
        return f"{sign}#{str(claim).lower()}"
    if isinstance(claim, VariableComparison):
        first, *rest = map(term_text, claim.operands)
        operators = [operator.replace("==", "=") for operator in claim.operators]
        return sign + first + "".join(f" {op} {term}" for op, term in zip(operators, rest, strict=True))
    # A default holds unless contradicted. An observed one with variables also has to give them values.
    if condition.in_default and not condition.negated and not (condition.observed and condition.variables):
        sign = "not not "
    return f"{sign}holds({claim})"
