"""Checks a file's rules as a whole: what is derived is used, and each `else` has advice above it."""

from dataclasses import replace
from itertools import count

from kbrl_cli.knowledge.checking import asp
from kbrl_cli.knowledge.checking.rule_checker import RuleChecker
from kbrl_cli.knowledge.checking.terms import CheckedRule
from kbrl_cli.knowledge.diagnostics import Mistakes, Span, mistake
from kbrl_cli.knowledge.parsing import syntax


def check_rules(
    statements: list[syntax.Node], blocks: list[asp.Block], checker: RuleChecker
) -> list[CheckedRule]:
    nodes = [node for node in statements if isinstance(node, syntax.Rule)]
    mistakes, heads = checker.mistakes, []
    for node in nodes:
        with mistakes.collect():
            heads.append(checker.head(node))
    for block in blocks:
        asp.derive(block, checker)
    rules = []
    for head in heads:
        with mistakes.collect():
            if rule := checker.rule(head):
                rules.append(rule)
    for block in blocks:
        asp.check_mentions(block, checker)
    faulty = set(nodes) - {rule.node for rule in rules}
    parts = [part for node in faulty for part in (*node.body, *node.default)]
    unread = {each.name for part in parts for each in part.walk() if isinstance(each, syntax.Atom)}
    derived = [
        (head.head, syntax.strip_negation(head.node.head)[0]) for head in heads if head.kind == "derived"
    ]
    derived += [
        (each.pattern, each.atom) for block in blocks for each in block.derives("holds") if each.pattern
    ]
    for pattern, atom in derived:
        with mistakes.collect():
            assert isinstance(atom, syntax.Atom)
            checker.used(pattern, atom, unread)
    return _link_chains(rules, statements, blocks, mistakes)


def _link_chains(
    rules: list[CheckedRule], nodes: list[syntax.Node], blocks: list[asp.Block], mistakes: Mistakes
) -> list[CheckedRule]:
    """`rules`, with `link` and `follows` set. Shields and derived fluents may stand within a chain."""
    checked = {rule.node: rule for rule in rules}
    other_advice = {block.node for block in blocks if block.derives("advise")}
    above: syntax.Node | None = None
    links = count(1)
    for node in nodes:
        if isinstance(node, syntax.When) or node in other_advice:
            above = node
        # A rule that has a mistake of its own may have been advice.
        if not isinstance(node, syntax.Rule) or (node in checked and checked[node].kind != "advice"):
            continue
        with mistakes.collect():
            if node.is_else and not isinstance(above, syntax.Rule):
                raise _nothing_above(node, above)
        if node.is_else and node in checked and isinstance(above, syntax.Rule) and above in checked:
            link = next(links)
            checked[above], checked[node] = (
                replace(checked[above], link=link),
                replace(checked[node], follows=link),
            )
        above = node
    return list(checked.values())


def _nothing_above(node: syntax.Rule, above: syntax.Node | None) -> Exception:
    word = Span(node.span.source, node.span.start, node.span.start + len("else"))
    if above is None:
        remedy = "leave `else` out, or put the exception first; a shield always comes before advice"
        return mistake("`else` has no advice rule above it", word, help=remedy)
    what = "a cloud rule" if isinstance(above, syntax.When) else "an `asp` block"
    remedy = "put it after an advice rule, `ACTION if CONDITION.`"
    return mistake(
        f"`else` cannot follow {what}", word, f"the advice above is on line {above.span.line}", remedy
    )
