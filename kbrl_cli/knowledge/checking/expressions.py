"""Checks the names and types of an expression, expands its `for`, and turns it into a `Value`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence

from kbrl_cli.knowledge import limits
from kbrl_cli.knowledge.checking.codegen import Code, tuple_of
from kbrl_cli.knowledge.checking.names import BUILTINS, Bindings, Family, Member, Names, article
from kbrl_cli.knowledge.checking.terms import ANYTHING, Ground, Pattern
from kbrl_cli.knowledge.checking.values import StatePart, Value, Values
from kbrl_cli.knowledge.diagnostics import Diagnostic, LimitError, RuleError, Span, did_you_mean, mistake
from kbrl_cli.knowledge.parsing import syntax
from kbrl_cli.knowledge.parsing.parser import nested_too_deeply
from kbrl_cli.knowledge.parsing.syntax import Atom, Node
from kbrl_cli.knowledge.world import World


class Expressions(Values, ABC):
    """builtins.py completes this with the names that every file has."""

    def __init__(self, names: Names, world: World, overrides: Mapping[str, float]) -> None:
        """`overrides` replace the values of constant `let`s."""
        super().__init__(Code())
        self.names, self.world, self.overrides = names, world, overrides
        self._defined: dict[Member, Value | StatePart | RuleError | None] = {}
        self._operations = self._depth = 0
        self.counting: set[Node] = set()
        """The parts of `feature` and `progress` statements, in which a condition counts as 1 or 0."""

    @abstractmethod
    def builtin(self, atom: Atom, bindings: Bindings) -> Value | StatePart | None:
        """The value of a built-in name, or None if `atom` is none of them."""

    @abstractmethod
    def aggregate(self, node: syntax.Aggregate, bindings: Bindings) -> Value:
        """The value of `any(... for ...)` or the like."""

    def number(self, node: Node, bindings: Bindings) -> Value:
        if node in self.counting and isinstance(node, syntax.Unary) and node.operator == "-":
            return self.make("number", "-{}", [self.number(node.operand, bindings)], node.span)
        value = self.scalar(node, bindings)
        if node in self.counting and value.kind == "condition":
            return self.make("number", "1 if {} else 0", [value], node.span)
        if value.kind != "number":
            label = "this is true or false" if value.kind == "condition" else f"this is `{value.known}`"
            raise mistake("a number is needed here", node.span, label)
        return value

    def condition(self, node: Node, bindings: Bindings) -> Value:
        value = self.scalar(node, bindings, "fluent")
        if value.kind != "condition":
            remedy = f"compare it, as in `{node.span.text} > 0`"
            if node.span.source.text[node.span.end :].lstrip(" \t").startswith("%"):
                remedy = "`%` starts a comment: for a remainder, write `mod`"
            raise mistake("a condition must be true or false", node.span, f"this is a {value.kind}", remedy)
        return value

    def scalar(self, node: Node, bindings: Bindings, wanted: str = "number") -> Value:
        value = self.lower(node, bindings, wanted)
        return value.read(self.code, node.span) if isinstance(value, StatePart) else value

    def lower(self, node: Node, bindings: Bindings, wanted: str = "number") -> Value | StatePart:
        """`wanted` only words the message for an unknown name."""
        self.spend(1, node.span)
        if self._depth >= limits.NESTING:
            raise nested_too_deeply(node.span)
        self._depth += 1
        try:
            return self._lower(node, bindings, wanted)
        finally:
            self._depth -= 1

    def _lower(self, node: Node, bindings: Bindings, wanted: str) -> Value | StatePart:
        match node:
            case syntax.Constant():
                return self.fixed(node.value, node.span)
            case syntax.Variable():
                if node.name not in bindings:
                    remedy = did_you_mean(node.name, [*bindings, *(name for name, _ in self.names.families)])
                    remedy = remedy or f"give it values with `for {node.name} in 0..9`"
                    raise mistake(f"variable `{node.name}` has no value here", node.span, help=remedy)
                return self.fixed(bindings[node.name], node.span)
            case Atom():
                return self._atom(node, bindings, wanted)
            case syntax.Index():
                return self._index(node, bindings)
            case syntax.Unary():
                return self._unary(node, bindings, wanted)
            case syntax.Binary():
                a, b = self.number(node.left, bindings), self.number(node.right, bindings)
                operator = {"mod": "%"}.get(node.operator, node.operator)
                if operator == "*" and a.known is None and b.known is None:
                    operator = "* 1.0 *"  # integers would grow without limit
                right = "divisor({})" if operator in ("/", "//", "%") and not b.known else "{}"
                return self.make("number", f"{{}} {operator} {right}", [a, b], node.span)
            case syntax.Compare():
                return self._compare(node, bindings)
            case syntax.Logic():
                return self._logic(node, bindings)
        assert isinstance(node, syntax.Aggregate)
        return self.aggregate(node, bindings)

    def _index(self, node: syntax.Index, bindings: Bindings) -> StatePart:
        view = self.lower(node.base, bindings)
        if not isinstance(view, StatePart):
            remedy = "only `obs`, `info`, `ram` and their parts have indices; a family reads `name(1)`"
            raise mistake(f"`{node.base.span.text}` cannot be indexed", node.base.span, help=remedy)
        for key in node.keys:
            view = view.at(self.scalar(key, bindings), key.span)
        return view

    def _unary(self, node: syntax.Unary, bindings: Bindings, wanted: str) -> Value:
        if node.operator == "not":
            return self.make("condition", "not {}", [self.condition(node.operand, bindings)], node.span)
        value = self.scalar(node.operand, bindings, wanted)
        if value.kind == "condition" and node.operator == "-":
            return self.make("condition", "not {}", [value], node.span)
        if value.kind != "number":
            raise mistake("a number is needed here", node.operand.span, f"this is a {value.kind}")
        return value if node.operator == "+" else self.make("number", "-{}", [value], node.span)

    def _compare(self, node: syntax.Compare, bindings: Bindings) -> Value:
        if node.operators in (("==",), ("!=",)):
            named = any(isinstance(side, syntax.Variable) for side in node.operands)
            values = [(self.argument if named else self.scalar)(side, bindings) for side in node.operands]
            a, b = values
            if a.kind == b.kind == "constant":
                return self.fixed((a.known == b.known) == (node.operators == ("==",)), node.span)
            if a.kind != b.kind:
                for side, value in zip(node.operands, values, strict=True):
                    if isinstance(side, Atom) and value.kind == "constant":
                        self.number(side, bindings)  # most likely a misspelt number, which this reports
                remedy = "the state is read as plain numbers, with 1 for true and 0 for false"
                raise mistake(f"cannot compare a {a.kind} with a {b.kind}", node.span, help=remedy)
        else:
            values = [self.number(operand, bindings) for operand in node.operands]
        if values[0].kind == "number":
            values = [self.not_nan(v, operand.span) for v, operand in zip(values, node.operands, strict=True)]
        template = "{}" + "".join(f" {operator} {{}}" for operator in node.operators)
        # NumPy's own booleans would not add up, nor pack into bytes.
        return self.make("condition", f"True if {template} else False", values, node.span)

    def _logic(self, node: syntax.Logic, bindings: Bindings) -> Value:
        decisive, values = node.operator == "or", []
        for operand in node.operands:
            values.append(value := self.condition(operand, bindings))
            # In `I > 0 and obs[I - 1] > 0`, the index is out of range only where it is not read.
            if bindings and value.known is decisive:
                return value
        return self.chain("condition", f" {node.operator} ", values, node.span)

    def _atom(self, atom: Atom, bindings: Bindings, wanted: str) -> Value | StatePart:
        args = body_arguments(atom, self.names)
        if (family := self.names.family(atom, len(args))) is None:
            if (value := self.builtin(atom, bindings)) is not None:
                return value
            kinds = ("number", "fluent") if wanted == "number" else ("fluent", "derived", "number")
            raise self.names.unknown(atom, len(args), kinds, BUILTINS)
        if family.kind in ("action", "derived"):
            raise misplaced(atom, family.kind)
        values = [self.argument(arg, bindings, family, at) for at, arg in enumerate(args)]
        members = self.members(atom, family, values)
        if all(value.known is not None for value in values):
            return self.definition(members[0], atom.span)
        self.spend(len(members), atom.span)
        entries, kinds = [], set()
        for member in members:
            entry = self.definition(member, atom.span)
            entry = entry.read(self.code, atom.span) if isinstance(entry, StatePart) else entry
            kinds.add(entry.kind)
            entries.append(f"{self.code.constant(member.pattern.args)}: {entry.code}")
        table = self.code.slot(f"{{{', '.join(entries)}}}", atom.span)
        lookup = self.code.slot(f"member({table}, *{tuple_of(value.code for value in values)})", atom.span)
        return Value("condition" if kinds == {"condition"} else "number", lookup)

    def members(self, atom: Atom, family: Family, values: list[Value]) -> list[Member]:
        """Those of `family` that `atom` may mean, given the values of its arguments."""
        pattern = Pattern(atom.name, tuple(ANYTHING if v.known is None else v.known for v in values))
        if any(isinstance(arg, float) for arg in pattern.args) or not (
            found := family.patterns.overlapping(pattern)
        ):
            raise self.names.unmatched(atom, pattern, family.patterns.all())
        return [self.names.members[each] for each in found]

    def actions(self, atom: Atom, bindings: Bindings) -> list[Member]:
        """The actions that `atom` names in `did` or `fallback`, where `_` stands for any argument."""
        args, _ = syntax.split_time(atom)
        family = self.names.families.get((atom.name, len(args)))
        if family is None or family.kind != "action":
            raise self.names.unknown(atom, len(args), ("action",))
        values = []
        for at, arg in enumerate(args):
            if arg.span.text == ANYTHING.name:
                values.append(Value("number", ""))
            elif (value := self.argument(arg, bindings, family, at)).known is None:
                raise mistake("this action cannot depend on the state", arg.span)
            else:
                values.append(value)
        return self.members(atom, family, values)

    def argument(self, node: Node, bindings: Bindings, family: Family | None = None, at: int = 0) -> Value:
        """Like `scalar`, but a bare word is a constant such as `left`, unless it names a number."""
        if isinstance(node, Atom) and not node.args:
            named = self.names.families.get((node.name, 0))
            is_number = named.kind == "number" if named else node.name in self.names.state_words
            if not is_number or (family and (at, node.name) in family.patterns.constants):
                return self.fixed(node.name, node.span)
        value = self.scalar(node, bindings)
        if value.kind == "condition" and family:
            raise mistake("an argument must be an integer or a constant", node.span, "this is true or false")
        whole = isinstance(value.known, float) and value.known.is_integer()
        return self.fixed(int(value.known), node.span) if whole else value

    def definition(self, member: Member, use: Span) -> Value | StatePart:
        """The value of a declared number or fluent."""
        if member not in self._defined:
            self._defined[member] = None
            try:
                self._defined[member] = self._define(member)
            except RuleError as error:
                self._defined[member] = error
        value = self._defined[member]
        if value is None:
            remedy = "only rules may be recursive; for the last step's value, apply `prev` to the state"
            raise mistake(f"`{member.pattern}` is defined in terms of itself", use, help=remedy)
        if isinstance(value, RuleError):
            raise value
        return value

    def _define(self, member: Member) -> Value | StatePart:
        node = syntax.conjunction(member.declaration.values)
        if member.kind == "fluent":
            return self.named(self.condition(node, member.bindings), node.span)
        value = self.lower(node, member.bindings)
        if isinstance(value, Value) and value.kind == "condition" and member.declaration.keyword == "let":
            raise mistake(
                "`let` names a number", node.span, "this is true or false", "write `fluent` for `let`"
            )
        if isinstance(value, StatePart):
            return value
        if value.kind == "number" and value.known is not None and member.pattern.key in self.overrides:
            return self.fixed(self.overrides[member.pattern.key], node.span)
        return self.named(value, node.span)

    def integer(self, node: Node, bindings: Bindings) -> int:
        known = self.number(node, bindings).known
        if known is None or known != int(known) or abs(known) > limits.INTEGER:
            label = "this depends on the state" if known is None else f"this is {known}"
            raise mistake(f"a fixed integer, at most {limits.INTEGER:,}, is needed here", node.span, label)
        return int(known)

    def ground(self, node: Node, bindings: Bindings) -> Ground:
        """An argument in a declaration, or an item of `{a, b}`."""
        if isinstance(node, Atom) and not node.args:
            return node.name
        if isinstance(node, syntax.Variable) and node.name in bindings:
            return bindings[node.name]
        return self.integer(node, bindings)

    def choices(self, each: syntax.Range, bindings: Bindings) -> range | list[Ground]:
        if not each.interval:
            return [self.ground(item, bindings) for item in each.items]
        low, high = (self.integer(item, bindings) for item in each.items)
        if high < low and not bindings:
            raise mistake(
                "this range is empty", each.span, f"{low} is above {high}", "put the lower end first"
            )
        self.spend(max(0, high - low + 1), each.span)
        return range(low, high + 1)

    def expand(self, ranges: Sequence[syntax.Range], bindings: Bindings) -> Iterator[Bindings]:
        """`bindings` with each combination of the variables' values."""
        if len(ranges) > limits.NESTING:
            raise nested_too_deeply(ranges[-1].span)
        if not ranges:
            yield bindings
            return
        self.spend(len(ranges[0].items), ranges[0].span)
        for value in self.choices(ranges[0], bindings):
            yield from self.expand(ranges[1:], {**bindings, ranges[0].variable: value})

    def spend(self, operations: int, span: Span) -> None:
        self._operations += operations
        if self._operations > limits.OPERATIONS:
            message = f"the file expands too far: the limit is {limits.OPERATIONS:,} operations"
            raise LimitError(Diagnostic(message, span, "reached here", "use smaller ranges"))


def body_arguments(atom: Atom, names: Names) -> tuple[Node, ...]:
    """The arguments of an atom that is read, without the optional `t`."""
    args, time = syntax.split_time(atom)
    if time is None or (atom.name in BUILTINS and (atom.name, len(args)) not in names.families):
        return atom.args
    if not isinstance(time, Atom):
        remedy = "write `t`, or leave it out; `prev(...)` looks one step back"
        raise mistake("a condition speaks of the present state", time.span, help=remedy)
    return args


def misplaced(atom: Atom, kind: str) -> RuleError:
    remedy = f"to ask whether it was the last one taken, write `did({atom.span.text})`"
    if kind == "derived":
        remedy = "it may only stand alone in a rule's body, between `&`; for `or`, write two rules"
    return mistake(f"`{atom.name}` cannot be used here", atom.span, f"this is {article(kind)}", remedy)
