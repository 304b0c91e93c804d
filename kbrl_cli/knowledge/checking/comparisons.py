"""Comparisons, `in` and conditional values: where two values must be of one kind."""

from kbrl_cli.knowledge.checking.expressions import Expressions
from kbrl_cli.knowledge.checking.names import BUILTINS, Bindings
from kbrl_cli.knowledge.checking.state_parts import StatePart
from kbrl_cli.knowledge.checking.tables import ConstantTable
from kbrl_cli.knowledge.checking.values import Value, described, joined, untyped
from kbrl_cli.knowledge.diagnostics import Span, did_you_mean, mistake
from kbrl_cli.knowledge.parsing import syntax
from kbrl_cli.knowledge.parsing.syntax import Atom, Node
from kbrl_cli.knowledge.world import Array, Record

_LONGEST_CHAIN = 16  # items of a set that are compared one by one


def compare(expressions: Expressions, node: syntax.Compare, bindings: Bindings) -> Value:
    if node.operators not in (("==",), ("!=",)):
        return _ordered(expressions, node.operands, node.operators, bindings, node.span)
    left, right = node.operands
    named = any(isinstance(side, syntax.Variable) for side in node.operands)
    a, b = (_side(expressions, side, other, bindings) for side, other in ((left, right), (right, left)))
    for side, other, other_side in ((left, b, right), (right, a, left)):
        both_words = not named and _is_word(expressions, other_side)
        if _is_word(expressions, side) and (other.kind != "constant" or both_words):
            if other.raw and not both_words:
                remedy = did_you_mean(
                    side.span.text, (m.pattern.name for m in expressions.names.of_kind("number"))
                )
                remedy = remedy or f'for text, write `"{side.span.text}"`'
                raise mistake(f"unknown number `{side.span.text}`", side.span, help=remedy)
            expressions.number(side, bindings)  # most likely a misspelt number, which this reports
    equal = _equal(expressions, (a, left), (b, right), node.span)
    return equal if node.operators == ("==",) else expressions.make("condition", "not {}", [equal], node.span)


def membership(expressions: Expressions, node: syntax.Membership, bindings: Bindings) -> Value:
    span, among = node.span, node.among
    if node.high is not None:
        return _ordered(expressions, (among, node.item, node.high), ("<=", "<="), bindings, span)
    item = expressions.scalar(node.item, bindings)
    if isinstance(among, syntax.Collection) and not among.keys:
        items = [(expressions.argument(each, bindings), each) for each in among.items]
        return _one_of(expressions, (item, node.item), items, span)
    held = expressions.lower(among, bindings)
    if isinstance(held, ConstantTable):
        values = [each for each in held.contents if isinstance(each, Value)]
        if not values:
            raise mistake("`in` cannot look through a table of tables", among.span, help="index it first")
        if held.picked is None:
            return _one_of(expressions, (item, node.item), [(each, among) for each in values], span)
        expressions.alike(item, values[0], span, "cannot look for {} among items that are {}")
        code = f"(key for key, in {held.picked})" if held.keys else held.picked
        code = f"tuple({code})"
    elif isinstance(held, StatePart):
        _check_part(held, item, node)
        code = held.whole(expressions.code, among.span)
    elif held.raw or held.kind == "constant":
        if not (held.raw or item.raw or item.kind == "constant"):
            raise mistake(f"cannot look for {described(item)} in text", span)
        code = held.raw or held.code
    else:
        remedy = "write a set, as in `x in {1, 2}`, or a range, as in `x in 1..9`"
        raise mistake("`in` needs a set, a table or a text", among.span, f"this is {described(held)}", remedy)
    return expressions.text_test(f"contains({code}, {item.raw or item.code})", span)


def conditional(expressions: Expressions, node: syntax.Conditional, bindings: Bindings) -> Value:
    span, test = node.span, expressions.condition(node.test, bindings)
    # In `obs[I - 1] if I > 0 else 0`, the index is out of range only where it is not read.
    if bindings and test.known is not None:
        return expressions.scalar(node.chosen if test.known else node.otherwise, bindings)
    a, b = (expressions.scalar(side, bindings) for side in (node.chosen, node.otherwise))
    a, b = expressions.alike(a, b, span, "this is {} in one case and {} in the other")
    if test.known is not None:
        return a if test.known else b
    if a.raw and b.raw:
        return untyped(
            expressions.code, expressions.code.slot(f"{a.raw} if {test.code} else {b.raw}", span), span
        )
    code = expressions.make(a.kind, "{} if {} else {}", [a, test, b], span).code
    return Value(a.kind, code, options=joined([a, b]))


def _side(expressions: Expressions, node: Node, other: Node, bindings: Bindings) -> Value:
    """One side of `==`, where a bare word may be a constant."""
    if isinstance(other, syntax.Variable):
        if isinstance(bindings.get(other.name), str) and expressions.names.may_be_constant(node):
            return expressions.fixed(node.span.text.strip("() "), node.span)
        return expressions.argument(node, bindings)
    return (expressions.argument if _is_word(expressions, node) else expressions.scalar)(node, bindings)


def _ordered(
    expressions: Expressions,
    nodes: tuple[Node, ...],
    operators: tuple[str, ...],
    bindings: Bindings,
    span: Span,
) -> Value:
    values = [expressions.number(node, bindings) for node in nodes]
    values = expressions.comparable(values, [node.span for node in nodes])
    template = "{}" + "".join(f" {operator} {{}}" for operator in operators)
    # NumPy's own booleans would not add up, nor pack into bytes.
    return expressions.make("condition", f"True if {template} else False", values, span)


def _equal(
    expressions: Expressions, left: tuple[Value, Node], right: tuple[Value, Node], span: Span
) -> Value:
    (a, a_node), (b, b_node) = left, right
    if a.raw and b.raw:
        return Value("condition", expressions.code.slot(f"same({a.raw}, {b.raw})", span))
    a, b = expressions.alike(a, b, span, "cannot compare {} with {}")
    if a.kind == "constant":
        if a.known is not None and b.known is not None:
            return expressions.fixed(a.known == b.known, span)
        for value, node, other in ((a, a_node, b), (b, b_node, a)):
            if value.known is not None and isinstance(node, syntax.Constant | Atom):
                expressions.memory.expect(value.known, other, node.span)
        return expressions.text_test(f"same({a.code}, {b.code})", span)
    if a.kind == "number":
        a, b = expressions.comparable([a, b], [a_node.span, b_node.span])
    return expressions.make("condition", "True if {} == {} else False", [a, b], span)


def _one_of(
    expressions: Expressions, item: tuple[Value, Node], items: list[tuple[Value, Node]], span: Span
) -> Value:
    value, node = item
    expressions.spend(len(items), span)
    for each, place in items:
        if (
            each.kind == "constant"
            and value.kind != "constant"
            and not value.raw
            and _is_word(expressions, place)
        ):
            expressions.number(place, {})
    numbers = all(each.kind == "number" and each.known is not None for each, _ in items)
    if numbers and value.kind == "number" and value.known is None and len(items) > _LONGEST_CHAIN:
        listed = expressions.code.constant(tuple(each.known for each, _ in items))
        return Value("condition", f"({expressions.not_nan(value, node.span).code} in {listed})")
    return expressions.chain(
        "condition", " or ", [_equal(expressions, item, each, span) for each in items], span
    )


def _check_part(part: StatePart, item: Value, node: syntax.Membership) -> None:
    if isinstance(part.layout, Array) and not item.raw:
        is_text = part.layout.dtype == "str"
        if not is_text and len(part.keys) == len(part.layout.shape):
            raise mistake("`in` needs a set, a table or a text", node.among.span, "this is a number")
        if item.kind != ("constant" if is_text else "number"):
            raise mistake(
                f"cannot look for {described(item)} {'in text' if is_text else 'among numbers'}", node.span
            )
    elif isinstance(part.layout, Record) and 0 not in dict(part.layout.parts):
        remedy = "the observation always has the same parts: index one of them"
        raise mistake("`in` needs a set, a table or a text", node.among.span, "this is a dictionary", remedy)


def _is_word(expressions: Expressions, node: Node) -> bool:
    """Whether `node` is a bare word that names nothing, such as `left`."""
    if not isinstance(node, Atom) or node.args:
        return False
    is_built_in = (
        node.name in BUILTINS
        and "(" not in BUILTINS[node.name]
        and node.name not in expressions.names.released
    )
    return not is_built_in and (node.name, 0) not in expressions.names.families
