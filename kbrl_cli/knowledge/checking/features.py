"""Checks the statements that are not about actions: `feature`, `progress` and `count`."""

from dataclasses import dataclass
from typing import Literal

from kbrl_cli.knowledge.checking.expressions import Expressions
from kbrl_cli.knowledge.checking.terms import Pattern
from kbrl_cli.knowledge.diagnostics import Mistakes, mistake
from kbrl_cli.knowledge.parsing import syntax


@dataclass(frozen=True)
class Quantity:
    """A `feature` or `progress` statement, with the code of each number that it gives, by name."""

    kind: Literal["feature", "progress"]
    node: syntax.Node
    codes: dict[str, str]


def check_quantities(
    expressions: Expressions, nodes: list[syntax.Node], mistakes: Mistakes
) -> list[Quantity]:
    found: list[Quantity] = []
    for node in nodes:
        with mistakes.collect():
            if isinstance(node, syntax.Feature):
                found.append(Quantity("feature", node, _feature(expressions, node, found)))
            elif isinstance(node, syntax.Potential):
                if first := next((each for each in found if each.kind == "progress"), None):
                    label = f"first given on line {first.node.span.line}"
                    raise mistake("`progress` is given twice", node.span, label, "write `progress := a + b.`")
                value = expressions.number(node.value, {})
                code = expressions.code.slot(f"as_input({value.code})", node.value.span)
                found.append(Quantity("progress", node, {"progress": code}))
    return found


def check_counts(expressions: Expressions, nodes: list[syntax.Node], mistakes: Mistakes) -> dict[str, str]:
    """The code of what a step adds to each count."""
    found: dict[str, str] = {}
    lines: dict[str, int] = {}
    for node in nodes:
        if not isinstance(node, syntax.Declaration) or node.keyword != "count":
            continue
        with mistakes.collect():
            name, span = node.head.name, node.head.span
            if node.head.args or node.ranges:
                remedy = "to count any of a family, write `count name := any(... for X in 0..9)`"
                raise mistake("a count has a plain name", span, help=remedy)
            if name in expressions.world.reserved_counts:
                remedy = f"choose another name, such as `{name}_count`"
                raise mistake(f"`{name}` is already a column of kbrl's tables", span, help=remedy)
            if name in lines:
                raise mistake(
                    f"count `{name}` is defined twice", span, f"first defined on line {lines[name]}"
                )
            lines[name] = span.line
            body = syntax.conjunction(node.values)
            value = expressions.scalar(body, {})
            code = (
                value.code if value.kind == "condition" else f"as_amount({expressions.number(body, {}).code})"
            )
            found[name] = expressions.code.slot(code, body.span)
    return found


def _feature(expressions: Expressions, node: syntax.Feature, earlier: list[Quantity]) -> dict[str, str]:
    codes, body = {}, syntax.conjunction(node.values)
    for bindings in expressions.expand(node.ranges, {}):
        name = str(
            Pattern(node.head.name, tuple(expressions.ground(arg, bindings) for arg in node.head.args))
        )
        if first := next((each for each in earlier if each.kind == "feature" and name in each.codes), None):
            label = f"first given on line {first.node.span.line}"
            raise mistake(f"`{name}` is defined twice", node.head.span, label, "remove one")
        value = expressions.scalar(node.head, bindings)
        if value.kind == "constant":
            raise mistake(
                "a feature is a number or a condition", body.span, "this is text", "compare it with `==`"
            )
        codes[name] = expressions.code.slot(f"as_input({value.code})", body.span)
    return codes
