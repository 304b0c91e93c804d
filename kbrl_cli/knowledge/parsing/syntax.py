"""The syntax tree of a rule file."""

from collections.abc import Iterator
from dataclasses import dataclass

from kbrl_cli.knowledge.diagnostics import Span


@dataclass(frozen=True, eq=False)
class Node:
    span: Span

    def children(self) -> Iterator[Node]:
        for value in vars(self).values():
            for item in value if isinstance(value, tuple) else (value,):
                if isinstance(item, Node):
                    yield item

    def walk(self) -> Iterator[Node]:
        """This node and all below it, in the order of the text."""
        stack = [self]
        while stack:
            yield (node := stack.pop())
            stack.extend(reversed(list(node.children())))


@dataclass(frozen=True, eq=False)
class Constant(Node):
    value: bool | int | float | str


@dataclass(frozen=True, eq=False)
class Variable(Node):
    name: str


@dataclass(frozen=True, eq=False)
class Atom(Node):
    """A name with any arguments. Only the vocabulary says if it is a fluent, a number or a function."""

    name: str
    args: tuple[Node, ...] = ()

    @property
    def name_span(self) -> Span:
        start = max(self.span.start, self.span.source.text.find(self.name, self.span.start, self.span.end))
        return Span(self.span.source, start, start + len(self.name))


@dataclass(frozen=True, eq=False)
class Index(Node):
    base: Node
    keys: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Unary(Node):
    operator: str
    operand: Node


@dataclass(frozen=True, eq=False)
class Binary(Node):
    operator: str
    left: Node
    right: Node


@dataclass(frozen=True, eq=False)
class Compare(Node):
    operators: tuple[str, ...]
    operands: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Logic(Node):
    operator: str
    operands: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Conditional(Node):
    chosen: Node
    test: Node
    otherwise: Node


@dataclass(frozen=True, eq=False)
class Membership(Node):
    """`item in among`, or with `high`, `item in among..high`. `not in` is a negation of this."""

    item: Node
    among: Node
    high: Node | None


@dataclass(frozen=True, eq=False)
class Collection(Node):
    """`[a, b]`, `{a, b}`, or with `keys`, `{key: a, other: b}`."""

    items: tuple[Node, ...]
    keys: tuple[Node, ...]
    is_set: bool


@dataclass(frozen=True, eq=False)
class Range(Node):
    """`X in a..b` if `interval`, else `X in ITEM`, whose one item is a set or a table."""

    variable: str
    items: tuple[Node, ...]
    interval: bool


@dataclass(frozen=True, eq=False)
class Aggregate(Node):
    function: str
    body: Node
    ranges: tuple[Range, ...]
    filter: Node | None


@dataclass(frozen=True, eq=False)
class Rule(Node):
    head: Node
    body: tuple[Node, ...]
    default: tuple[Node, ...]
    ranges: tuple[Range, ...]
    is_else: bool = False


@dataclass(frozen=True, eq=False)
class Declaration(Node):
    keyword: str
    head: Atom
    values: tuple[Node, ...]
    ranges: tuple[Range, ...]


@dataclass(frozen=True, eq=False)
class Feature(Declaration):
    @property
    def defines(self) -> bool:
        """If not, as in `feature x.` or `feature x := x.`, the name is defined elsewhere."""
        return [value.span.text for value in self.values] != [self.head.span.text]


@dataclass(frozen=True, eq=False)
class Potential(Node):
    value: Node


@dataclass(frozen=True, eq=False)
class CloudDeclaration(Node):
    name: Atom
    parameters: tuple[Node, ...]
    open_side: Atom | None


@dataclass(frozen=True, eq=False)
class Premise(Node):
    input: Node
    cloud: Atom


@dataclass(frozen=True, eq=False)
class When(Node):
    premises: tuple[Premise, ...]
    cloud: Atom
    target: Node | None = None
    """The component that is advised, or None for `action`."""


@dataclass(frozen=True, eq=False)
class Fallback(Node):
    actions: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class AspBlock(Node):
    code: str
    """The clingo text between the braces, with its comments blanked."""
    offset: int
    """Where `code` starts in the source."""


def conjunction(nodes: tuple[Node, ...]) -> Node:
    """Conditions that commas separate, as one."""
    return nodes[0] if len(nodes) == 1 else Logic(nodes[0].span.through(nodes[-1].span), "and", nodes)


def free_variables(node: Node) -> list[Variable]:
    """Each occurrence of a variable that no `for` inside `node` gives values to."""
    if isinstance(node, Variable):
        return [node]
    bound = {each.variable for each in node.ranges} if isinstance(node, Aggregate) else set()
    return [found for child in node.children() for found in free_variables(child) if found.name not in bound]


def split_time(atom: Atom) -> tuple[tuple[Node, ...], Node | None]:
    """The atom's arguments without a last `t`, `t+1` or the like, and that last one."""
    match atom.args:
        case (*args, Atom(name="t", args=()) | Binary(left=Atom(name="t", args=())) as time):
            return tuple(args), time
    return atom.args, None


def strip_negation(node: Node) -> tuple[Node, bool]:
    """What is under any `-` and `not`, and whether there is an odd number of them."""
    negated = False
    while isinstance(node, Unary) and node.operator != "+":
        node, negated = node.operand, not negated
    return node, negated
