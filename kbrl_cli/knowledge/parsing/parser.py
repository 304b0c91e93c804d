"""From text to the syntax tree, with a message for each syntax error."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from lark import Lark, Token, Tree, UnexpectedToken

from kbrl_cli.knowledge import limits
from kbrl_cli.knowledge.diagnostics import (
    Diagnostic,
    LimitError,
    Mistakes,
    RuleError,
    Source,
    Span,
    did_you_mean,
    mistake,
)
from kbrl_cli.knowledge.parsing import syntax, tokens
from kbrl_cli.knowledge.parsing.syntax import Atom, Node

_SPELLING = {"AND": "and", "OR": "or", "NOT": "not", "MOD": "mod"}
# In the order in which they are offered: the first few that fit explain the mistake best.
_EXPECTED = {
    "DEFINE": "`:=`",
    "IS": "`is`",
    "THEN": "`then`",
    "ELSE": "`else`",
    "IN": "`in`",
    "NAME": "a name",
    "NUMBER": "a number",
    "VARIABLE": "a variable",
    "RPAR": "`)`",
    "RSQB": "`]`",
    "RBRACE": "`}`",
    "IF": "`if`",
    "AND": "`&`",
    "COMMA": "`,`",
    "$END": "a full stop",
    "LPAR": "`(`",
}
_HABITS = {
    ":-": "write `if`; clingo's own syntax goes in an `asp { ... }` block",
    "!": "write `not`",
    "~": "write `not`",
    "|": "write `or`",
    ";": "end a statement with a full stop",
    "^": "there are no powers: write `x * x`",
    "*": "there are no powers: write `x * x`",
    "&": "write a single `&` between two conditions",
    "?": "a conditional value reads `a if c else b`",
    "=": "a definition reads `let speed := obs[1].`",
    ":": "a definition reads `let speed := obs[1].`",
}


def parse(source: Source) -> list[Node]:
    """The statements of a file, in order."""
    mistakes = Mistakes()
    text, blocks = tokens.lift_asp_blocks(source)
    found: list[Node] = [*blocks]
    for statement in tokens.statements(_lark(), text, source, mistakes):
        with mistakes.collect():
            found.append(_parse_statement(statement, source))
    mistakes.raise_any()
    return sorted(found, key=lambda node: node.span.start)


@cache
def _lark() -> Lark:
    grammar = Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8")
    start = ["statement", "layout"]
    return Lark(
        grammar, start=start, parser="lalr", lexer="basic", keep_all_tokens=True, maybe_placeholders=False
    )


def _parse_statement(statement: list[Token], source: Source) -> Node:
    parser = _lark().parse_interactive(start="statement")
    for position, token in enumerate([*statement, Token("$END", "")]):
        try:
            tree = parser.feed_token(token)
        except UnexpectedToken:
            raise _syntax_error(statement, position, source) from None
    node = _Builder(source).build(tree)
    level = [node]
    for _ in range(limits.NESTING):
        if not (level := [child for parent in level for child in parent.children()]):
            return node
    raise nested_too_deeply(level[0].span)


def nested_too_deeply(span: Span) -> LimitError:
    message = f"this is nested too deeply: the limit is {limits.NESTING} levels"
    remedy = "name its parts with `let`, above the line that uses them; a long sum is `sum(... for ...)`"
    return LimitError(Diagnostic(message, span, help=remedy))


def _syntax_error(statement: list[Token], position: int, source: Source) -> RuleError:
    # The parser that failed has already reduced past some of the choices, so start again.
    parser = _lark().parse_interactive(start="statement")
    for token in statement[: min(position, 1000)]:
        parser.feed_token(token)
    accepted = parser.accepts() if position <= 1000 else set()
    if "COMPARE" in accepted:  # after a value these can always follow, and are seldom what was meant
        accepted -= {"IN", "IF"} if accepted & {"RPAR", "RSQB", "RBRACE"} else {"IN"}
    choices = [text for name, text in _EXPECTED.items() if name in accepted][:3] or ["`action`"] * (
        "ACTION" in accepted
    )
    label = " or ".join(filter(None, [", ".join(choices[:-1]), *choices[-1:]]))
    label = label and f"expected {label}"
    if position == len(statement):
        end = tokens.span_of(statement[-1], source).end
        return mistake("this statement is unfinished", Span(source, end, end + 1), label)
    token = statement[position]
    if token == ":" and source.text.startswith("-", token.end_pos):
        token = token.update(value=":-")
    remedy = _HABITS.get(token, "")
    if statement[0].type != "ELSE" and statement[0].lower() in ("else", "elif", "elseif", "otherwise"):
        remedy = "an `else` rule reads `else ACTION if CONDITION.`"
    elif position == 1 and token.type == "NAME":
        remedy = did_you_mean(statement[0], [*tokens.OPENERS, "feature"]) or did_you_mean(
            token, ["if", "default"]
        )
    elif token.type == "IF" and statement[0].type not in tokens.DEFINERS:
        remedy = "in a rule, a conditional value needs brackets: `(a if c else b)`"
    elif token.type == "DEFINE":
        remedy = did_you_mean(statement[0], ["progress"]) or (
            "a definition starts with `let`, `fluent`, `action`, `feature`, `count` or `cloud`"
        )
    elif token.type == "LPAR" and statement[position - 1].type == "VARIABLE":
        remedy = f"a name starts with a small letter: `{statement[position - 1].lower()}`"
    elif token.startswith("__") or statement[0] in ("import", "def", "from", "lambda"):
        remedy = "a rule file cannot run Python; `--advisor` and `--allowed` take a function"
    elif token.type == "VARIABLE" and "NAME" in accepted:
        remedy = f"a name starts with a small letter: `{token.lower()}`"
    elif token.type == "OTHER" and not remedy:
        remedy = "names are made of the letters a to z, digits and `_`, and start with a letter"
    shown = f"`{token[:40]}`" if token.isprintable() else f"character U+{ord(token[0]):04X}"
    return mistake(f"unexpected {shown}", tokens.span_of(token, source), label, remedy)


def _conjuncts(nodes: tuple[Node, ...]) -> tuple[Node, ...]:
    flat: list[Node] = []
    stack = list(reversed(nodes))
    while stack:
        node = stack.pop()
        if isinstance(node, syntax.Logic) and node.operator == "and":
            stack.extend(reversed(node.operands))
        else:
            flat.append(node)
    return tuple(flat)


def _operator(token: Token) -> str:
    return "==" if token == "=" else _SPELLING.get(token.type, str(token))


def _of_type(kind: type, parts: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(part for part in parts if isinstance(part, kind))


class _Builder:
    """Makes a node of each of the grammar's rules. Lists are tuples, and a `for` clause is a list."""

    def __init__(self, source: Source) -> None:
        self.source = source

    def build(self, tree: Tree) -> Node:
        """From the leaves up, without recursion, since the depth is not yet known to be within the limit."""
        built: dict[int, Any] = {}
        for part in tree.iter_subtrees():
            children = [built.get(id(child), child) for child in part.children]
            built[id(part)] = getattr(self, part.data)(*children)
        return built[id(tree)]

    def span(self, *parts: Any) -> Span:
        first, last = parts[0], parts[-1]
        while isinstance(last, tuple | list):
            last = last[-1]
        start, end = (
            tokens.span_of(p, self.source) if isinstance(p, Token) else p.span for p in (first, last)
        )
        return start.through(end)

    def name(self, token: Token) -> Atom:
        return Atom(self.span(token), str(token))

    def conditions(self, *parts: Any) -> tuple[Node, ...]:
        return parts[::2]

    def ranges(self, *parts: Any) -> list[syntax.Range]:
        return list(parts[1::2])

    def range(self, variable: Token, _in: Token, *ends: Any) -> Node:
        return syntax.Range(self.span(variable, ends), str(variable), ends[::2], interval=len(ends) > 1)

    def rule(self, *parts: Any) -> Node:
        span, is_else = self.span(*parts), isinstance(parts[0], Token)
        parts = parts[is_else:]
        clauses = {keyword.type: clause for keyword, clause in zip(parts[1::2], parts[2::2], strict=False)}
        body, default = (_conjuncts(clauses.get(keyword, ())) for keyword in ("IF", "DEFAULT"))
        ranges = tuple(parts[-1]) if isinstance(parts[-1], list) else ()
        return syntax.Rule(span, parts[0], body, default, ranges, is_else)

    def declaration(
        self, keyword: Token, head: Atom, _define: Token, values: tuple, ranges: Any = ()
    ) -> Node:
        span = self.span(keyword, ranges or values)
        return syntax.Declaration(span, keyword.lower(), head, values, tuple(ranges))

    def feature(self, *parts: Any) -> Node:
        values = next(iter(_of_type(tuple, parts)), parts[1:2])
        ranges = tuple(parts[-1]) if isinstance(parts[-1], list) else ()
        return syntax.Feature(self.span(*parts), "feature", parts[1], values, ranges)

    def progress(self, keyword: Token, _define: Token, values: tuple) -> Node:
        return syntax.Potential(self.span(keyword, values), syntax.conjunction(values))

    def cloud(self, *parts: Any) -> Node:
        side = self.name(parts[-1]) if parts[-1].type == "NAME" else None
        return syntax.CloudDeclaration(self.span(*parts), self.name(parts[1]), _of_type(Node, parts), side)

    def when(self, *parts: Any) -> Node:
        target = parts[-3] if isinstance(parts[-3], Node) else None
        return syntax.When(self.span(*parts), _of_type(syntax.Premise, parts), self.name(parts[-1]), target)

    def premise(self, value: Node, _is: Token, cloud: Token) -> Node:
        return syntax.Premise(self.span(value, cloud), value, self.name(cloud))

    def fallback(self, keyword: Token, actions: tuple) -> Node:
        return syntax.Fallback(self.span(keyword, actions), actions)

    def logic(self, *parts: Any) -> Node:
        if len(parts) == 1:
            return parts[0]
        return syntax.Logic(self.span(*parts), _operator(parts[1]), parts[::2])

    def compare(self, *parts: Any) -> Node:
        if len(parts) == 1:
            return parts[0]
        return syntax.Compare(self.span(*parts), tuple(map(_operator, parts[1::2])), parts[::2])

    def membership(
        self, item: Node, keyword: Token, among: Node, _dots: Any = None, high: Any = None
    ) -> Node:
        node = syntax.Membership(self.span(item, high or among), item, among, high)
        return node if keyword.type == "IN" else syntax.Unary(node.span, "not", node)

    def conditional(self, chosen: Node, _if: Token, test: Node, _else: Token, otherwise: Node) -> Node:
        return syntax.Conditional(self.span(chosen, otherwise), chosen, test, otherwise)

    def listed(self, *parts: Any) -> tuple[Any, ...]:
        return parts

    def collection(self, opening: Token, parts: tuple, close: Token) -> Node:
        span, nodes = self.span(opening, close), _of_type(Node, parts)
        if ":" in _of_type(Token, parts):
            return syntax.Collection(span, nodes[1::2], nodes[::2], is_set=False)
        return syntax.Collection(span, nodes, (), is_set=opening == "{")

    def unary(self, operator: Token, operand: Node) -> Node:
        return syntax.Unary(self.span(operator, operand), _operator(operator), operand)

    def binary(self, left: Node, operator: Token, right: Node) -> Node:
        return syntax.Binary(self.span(left, right), _operator(operator), left, right)

    def aggregate(self, *parts: Any) -> Node:
        name, _, body, ranges, *rest = parts
        condition = rest[1] if len(rest) > 1 else None
        return syntax.Aggregate(
            self.span(*parts), str(name), syntax.conjunction(body), tuple(ranges), condition
        )

    def index(self, base: Node, _open: Token, keys: tuple, close: Token) -> Node:
        return syntax.Index(self.span(base, close), base, keys)

    def group(self, opening: Token, inside: tuple, close: Token) -> Node:
        return replace(syntax.conjunction(inside), span=self.span(opening, close))

    def atom(self, *parts: Any) -> Node:
        return Atom(self.span(*parts), str(parts[0]), parts[2] if len(parts) > 1 else ())

    def variable(self, token: Token) -> Node:
        return syntax.Variable(self.span(token), str(token))

    def constant(self, token: Token) -> Node:
        if token.type == "STRING":
            return syntax.Constant(self.span(token), token[1:-1])
        if token.type == "TRUTH":
            return syntax.Constant(self.span(token), token.lower() != "false")
        exact = token.isdigit() and len(token) <= 18  # longer ones may not fit 64 bits
        return syntax.Constant(self.span(token), int(token) if exact else float(token))
