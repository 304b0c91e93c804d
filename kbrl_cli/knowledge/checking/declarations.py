"""Checks what a file declares: numbers, fluents, actions and the fallback."""

from collections.abc import Iterable

from kbrl_cli.knowledge import limits
from kbrl_cli.knowledge.checking import act
from kbrl_cli.knowledge.checking.expressions import Expressions
from kbrl_cli.knowledge.checking.names import Member
from kbrl_cli.knowledge.checking.terms import Pattern
from kbrl_cli.knowledge.diagnostics import Diagnostic, LimitError, Mistakes, mistake
from kbrl_cli.knowledge.parsing import syntax
from kbrl_cli.knowledge.parsing.syntax import Atom, Declaration, Node

_TAKEN = {"obs", "info", "ram", "t"}


def declare(expressions: Expressions, vocabulary: list[Node], own: list[Node], mistakes: Mistakes) -> None:
    """Define all names, and check the file's own definitions, used or not.

    The vocabulary's are checked when they are used, so that those that a file never reads cost nothing.
    """
    expressions.names.vocabulary = vocabulary[0].span.source if vocabulary else None
    declarations = [
        node
        for nodes in (vocabulary, own)
        # Plain names come first, so that a range may use a number from any line.
        for node in sorted(
            (node for node in nodes if isinstance(node, Declaration) and node.keyword != "count"),
            key=lambda node: bool(node.ranges or node.head.args),
        )
    ]
    for declaration in declarations:
        with mistakes.collect():
            _define(expressions, declaration)
    families = _by_declaration(expressions.names.of_kind("number", "fluent"))
    for members in (families[node] for node in own if node in families):
        with mistakes.collect():
            for member in members:
                expressions.definition(member, member.declaration.span)


def _define(expressions: Expressions, declaration: Declaration) -> None:
    head, names = declaration.head, expressions.names
    if head.name in _TAKEN:
        raise mistake(f"`{head.name}` is a word of the language", head.span, help="choose another name")
    args, _ = syntax.split_time(head)
    for bindings in expressions.expand(declaration.ranges, {}):
        pattern = Pattern(head.name, tuple(expressions.ground(arg, bindings) for arg in args))
        names.define(Member(pattern, declaration, bindings))
        if len(names.members) > limits.MEMBERS:
            message = f"too many names: the limit is {limits.MEMBERS:,}"
            raise LimitError(Diagnostic(message, head.span, "reached here", "use smaller ranges"))


def _by_declaration(members: Iterable[Member]) -> dict[Node, list[Member]]:
    """Families are reported on once, however many of their members share a mistake."""
    groups: dict[Node, list[Member]] = {}
    for member in members:
        groups.setdefault(member.declaration, []).append(member)
    return groups


def action_meanings(expressions: Expressions, mistakes: Mistakes) -> dict[Pattern, act.Meaning]:
    meanings = {}
    for members in _by_declaration(expressions.names.of_kind("action")).values():
        with mistakes.collect():
            for member in members:
                meanings[member.pattern] = act.meaning(expressions, member)
    return meanings


def fallback(
    expressions: Expressions,
    nodes: list[Node],
    ids: dict[Pattern, frozenset[int]],
    by_number: bool,
    mistakes: Mistakes,
) -> frozenset[int]:
    """The ids that are allowed in a dead end. If `by_number`, they are the numbers of names, as in `ids`."""
    allowed: set[int] = set()
    statements = [node for node in nodes if isinstance(node, syntax.Fallback)]
    with mistakes.collect():
        if len(statements) > 1:
            label = f"first given on line {statements[0].span.line}"
            raise mistake("the fallback is given twice", statements[1].span, label, "write `fallback a, b.`")
        for action in statements[0].actions if statements else ():
            if action.span.text.lower() == "any":
                allowed.update([act.ANY_ACTION] if by_number else expressions.world.actions)
            elif isinstance(action, Atom):
                allowed.update(*(ids.get(member.pattern, ()) for member in expressions.actions(action, {})))
            else:
                raise mistake("a fallback is an action, or `any`", action.span)
    return frozenset(allowed)
