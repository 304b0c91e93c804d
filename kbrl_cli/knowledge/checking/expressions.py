"""Checks the names and types of an expression, expands its `for`, and turns it into a `Value`."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence

from kbrl_cli.knowledge import limits
from kbrl_cli.knowledge.checking.codegen import Code, tuple_of
from kbrl_cli.knowledge.checking.memory import CircleError, Memory
from kbrl_cli.knowledge.checking.names import BUILTINS, Bindings, Family, Member, Names, article
from kbrl_cli.knowledge.checking.state_parts import StatePart
from kbrl_cli.knowledge.checking.tables import ConstantTable
from kbrl_cli.knowledge.checking.terms import ANYTHING, Ground, Pattern
from kbrl_cli.knowledge.checking.values import AS_NUMBER, Kind, Value, Values, described, joined, untyped
from kbrl_cli.knowledge.diagnostics import Diagnostic, LimitError, RuleError, Span, did_you_mean, mistake
from kbrl_cli.knowledge.parsing import syntax
from kbrl_cli.knowledge.parsing.parser import nested_too_deeply
from kbrl_cli.knowledge.parsing.syntax import Atom, Node
from kbrl_cli.knowledge.world import World

Lowered = Value | StatePart | ConstantTable


class Expressions(Values, ABC):
    """builtins.py completes this with the names that every file has."""

    def __init__(self, names: Names, world: World, overrides: Mapping[str, float]) -> None:
        """`overrides` replace the values of constant `let`s."""
        super().__init__(Code())
        self.names, self.world, self.overrides = names, world, overrides
        self._defined: dict[Member, Lowered | RuleError] = {}
        self._open: dict[Member, int] = {}
        """The definitions that are being checked, with the number of `prev`s around each."""
        self.naming: set[Member] = set()
        """The actions whose conditions are being checked for a `did`."""
        self.memory = Memory(self)
        self._operations = self._depth = 0
        self.counting: set[Node] = set()
        """The parts of `feature` and `progress` statements, in which a condition counts as 1 or 0."""

    @abstractmethod
    def builtin(self, atom: Atom, bindings: Bindings) -> Value | StatePart | None:
        """The value of a built-in name, or None if `atom` is none of them."""

    @abstractmethod
    def compound(self, node: Node, bindings: Bindings) -> Value:
        """The value of a comparison, `in`, a conditional value, or `any(... for ...)` and the like."""

    def number(self, node: Node, bindings: Bindings) -> Value:
        if node in self.counting and isinstance(node, syntax.Unary) and node.operator == "-":
            return self.make("number", "-{}", [self.number(node.operand, bindings)], node.span)
        value = self.scalar(node, bindings)
        if node in self.counting and value.kind == "condition":
            return self.make("number", "1 if {} else 0", [value], node.span)
        if value.kind != "number":
            if value.kind == "condition":
                raise mistake("a number is needed here", node.span, "this is true or false", AS_NUMBER)
            raise mistake("a number is needed here", node.span, "this is text")
        return value

    def condition(self, node: Node, bindings: Bindings) -> Value:
        value = self.converted(self.scalar(node, bindings, "fluent"), "condition", node.span)
        if value.kind != "condition":
            remedy = f"compare it, as in `{node.span.text} {'> 0' if value.kind == 'number' else '== ...'}`"
            if node.span.source.text[node.span.end :].lstrip(" \t").startswith("%"):
                remedy = "`%` starts a comment: for a remainder, write `mod`"
            raise mistake(
                "a condition must be true or false", node.span, f"this is {described(value)}", remedy
            )
        return value

    def scalar(self, node: Node, bindings: Bindings, wanted: str = "number") -> Value:
        return self._single(self.lower(node, bindings, wanted), node.span)

    def _single(self, value: Lowered, span: Span) -> Value:
        if isinstance(value, ConstantTable):
            remedy = f"write `x in {span.text}`" if value.is_set else f"index it, as in `{span.text}[0]`"
            label = "this is a set" if value.is_set else "this is a table"
            raise mistake("a single value is needed here", span, label, remedy if len(span.text) < 40 else "")
        return value.read(self.code, span) if isinstance(value, StatePart) else value

    def lower(self, node: Node, bindings: Bindings, wanted: str = "number") -> Lowered:
        """`wanted` only words the message for an unknown name."""
        self.spend(1, node.span)
        if self._depth >= limits.NESTING:
            raise nested_too_deeply(node.span)
        self._depth += 1
        try:
            return self._lower(node, bindings, wanted)
        finally:
            self._depth -= 1

    def _lower(self, node: Node, bindings: Bindings, wanted: str) -> Lowered:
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
            case syntax.Collection():
                return self._table(node, bindings)
            case syntax.Logic():
                return self._logic(node, bindings)
        return self.compound(node, bindings)

    def _index(self, node: syntax.Index, bindings: Bindings) -> Lowered:
        view = self.lower(node.base, bindings)
        for key in node.keys:
            if isinstance(view, Value) and view.raw:
                view = StatePart(view.raw, None)
            if isinstance(view, Value):
                remedy = "only the state and tables have indices; a family reads `name(1)`"
                if key is not node.keys[0] or isinstance(node.base, syntax.Index):
                    raise mistake("one index too many", key.span, help="leave the index out")
                raise mistake(f"`{node.base.span.text}` cannot be indexed", node.base.span, help=remedy)
            is_word = isinstance(view, ConstantTable) and view.keys and isinstance(key, Atom)
            value = (self.argument if is_word else self.scalar)(key, bindings)
            negative = isinstance(key, syntax.Unary) or (value.known is not None and not bindings)
            from_end = negative and value.kind == "number" and (value.known is None or value.known < 0)
            if isinstance(view, ConstantTable):
                view = view.at(self, value, key.span, from_end)
            else:
                view = view.at(value, key.span, from_end)
        return view

    def _table(self, node: syntax.Collection, bindings: Bindings) -> ConstantTable:
        items: list[Value | ConstantTable] = []
        for item in node.items:
            value = self.argument(item, bindings) if self._is_constant(item) else self.lower(item, bindings)
            items.append(value.read(self.code, item.span) if isinstance(value, StatePart) else value)
        return ConstantTable.of(node, items, [self.argument(key, bindings) for key in node.keys])

    def _unary(self, node: syntax.Unary, bindings: Bindings, wanted: str) -> Value:
        if node.operator == "not":
            return self.make("condition", "not {}", [self.condition(node.operand, bindings)], node.span)
        value = self.scalar(node.operand, bindings, wanted)
        if wanted == "fluent" and node.operator == "-":
            value = self.converted(value, "condition", node.operand.span)
        if value.kind == "condition" and node.operator == "-":
            return self.make("condition", "not {}", [value], node.span)
        if value.kind != "number":
            raise mistake("a number is needed here", node.operand.span, f"this is {described(value)}")
        return value if node.operator == "+" else self.make("number", "-{}", [value], node.span)

    def _logic(self, node: syntax.Logic, bindings: Bindings) -> Value:
        decisive, values = node.operator == "or", []
        for operand in node.operands:
            values.append(value := self.condition(operand, bindings))
            # In `I > 0 and obs[I - 1] > 0`, the index is out of range only where it is not read.
            if bindings and value.known is decisive:
                return value
        return self.chain("condition", f" {node.operator} ", values, node.span)

    def _atom(self, atom: Atom, bindings: Bindings, wanted: str) -> Lowered:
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
        found = [self._single(self.definition(member, atom.span), atom.span) for member in members]
        for each in found:
            self.alike(found[0], each, atom.span, "this is {} for some arguments and {} for others")
        kind: Kind = next((each.kind for each in found if each.kind != "number"), "number")
        is_untyped = all(each.raw for each in found)
        codes = [each.raw if is_untyped else self.converted(each, kind, atom.span).code for each in found]
        entries = (
            f"{self.code.constant(m.pattern.args)}: {code}" for m, code in zip(members, codes, strict=True)
        )
        table = self.code.slot(f"{{{', '.join(entries)}}}", atom.span)
        lookup = self.code.slot(f"member({table}, *{tuple_of(v.raw or v.code for v in values)})", atom.span)
        if is_untyped:
            return untyped(self.code, lookup, atom.span)
        return Value(kind, lookup, binary=all(each.binary for each in found), options=joined(found))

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
            is_listed = family is not None and (at, node.name) in family.patterns.constants
            is_derived = family is not None and family.kind == "derived" and self.names.may_be_constant(node)
            if self._is_constant(node) or is_listed or is_derived:
                return self.fixed(node.name, node.span)
        value = self.scalar(node, bindings)
        if value.kind == "condition" and family:
            raise mistake("an argument must be an integer or a constant", node.span, "this is true or false")
        whole = isinstance(value.known, float) and value.known.is_integer()
        return self.fixed(int(value.known), node.span) if whole else value

    def _is_constant(self, node: Node) -> bool:
        if not isinstance(node, Atom) or node.args:
            return False
        named = self.names.families.get((node.name, 0))
        return named.kind != "number" if named else node.name not in self.names.state_words

    def text_test(self, code: str, span: Span) -> Value:
        self.memory.text_tests.append(slot := self.code.slot(code, span))
        return Value("condition", slot)

    def definition(self, member: Member, use: Span) -> Lowered:
        """The value of a declared number or fluent."""
        if member in self._open:
            if self._open[member] < self.memory.depth:
                raise CircleError
            remedy = f"for its value one step earlier, write `prev({use.text})`"
            raise mistake(
                f"`{member.pattern}` is defined in terms of itself", use, "with no `prev` between", remedy
            )
        if member not in self._defined:
            self._open[member] = self.memory.depth
            try:
                self._defined[member] = self._define(member)
            except RuleError as error:
                self._defined[member] = error
            finally:
                del self._open[member]
        if isinstance(value := self._defined[member], RuleError):
            raise value
        return value

    def defining(self, node: Node, bindings: Bindings) -> bool:
        """Whether `node` is the head of the definition that is being checked."""
        member = next(reversed(self._open), None)
        return (
            member is not None
            and node.span.text == member.declaration.head.span.text
            and bindings == member.bindings
        )

    def _define(self, member: Member) -> Lowered:
        node = syntax.conjunction(member.declaration.values)
        if member.kind == "fluent":
            return self.named(self.condition(node, member.bindings), node.span)
        value = self.lower(node, member.bindings)
        if isinstance(value, Value) and value.kind == "condition" and member.declaration.keyword == "let":
            raise mistake(
                "`let` names a number", node.span, "this is true or false", "write `fluent` for `let`"
            )
        if not isinstance(value, Value):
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
        if isinstance(node, syntax.Constant) and isinstance(node.value, str):
            if not _is_ground(node.value):
                remedy = "a constant starts with a small letter, and has only letters, digits and `_`"
                raise mistake(f"{node.span.text} cannot be an argument", node.span, help=remedy)
            return node.value
        return self.integer(node, bindings)

    def choices(self, each: syntax.Range, bindings: Bindings) -> range | list[Ground]:
        if not each.interval:
            return self._listed(each.items[0], bindings)
        low, high = (self.integer(item, bindings) for item in each.items)
        if high < low and not bindings:
            raise mistake(
                "this range is empty", each.span, f"{low} is above {high}", "put the lower end first"
            )
        self.spend(max(0, high - low + 1), each.span)
        return range(low, high + 1)

    def _listed(self, node: Node, bindings: Bindings) -> list[Ground]:
        if isinstance(node, syntax.Collection) and not node.keys:
            self.spend(len(node.items), node.span)
            return [self.ground(item, bindings) for item in node.items]
        table = self.lower(node, bindings)
        items = table.contents if isinstance(table, ConstantTable) and table.picked is None else ()
        values = [item.known if isinstance(item, Value) else None for item in items]
        if not values or not all(map(_is_ground, values)):
            remedy = "write a range, `0..9`, or integers or constants in a set, `{left, right}`"
            raise mistake("`for` cannot go through this", node.span, help=remedy)
        self.spend(len(values), node.span)
        return list(dict.fromkeys(values))  # type: ignore[arg-type]

    def expand(self, ranges: Sequence[syntax.Range], bindings: Bindings) -> Iterator[Bindings]:
        """`bindings` with each combination of the variables' values."""
        if len(ranges) > limits.NESTING:
            raise nested_too_deeply(ranges[-1].span)
        if not ranges:
            yield bindings
            return
        self.spend(1, ranges[0].span)
        for value in self.choices(ranges[0], bindings):
            yield from self.expand(ranges[1:], {**bindings, ranges[0].variable: value})

    def spend(self, operations: int, span: Span) -> None:
        self._operations += operations
        if self._operations > limits.OPERATIONS:
            message = f"the file expands too far: the limit is {limits.OPERATIONS:,} operations"
            raise LimitError(Diagnostic(message, span, "reached here", "use smaller ranges"))


def _is_ground(value: object) -> bool:
    """Whether clingo takes it as an argument."""
    if isinstance(value, str):
        return re.fullmatch(r"[a-z][A-Za-z0-9_]*", value) is not None and value != "not"
    return type(value) is int and abs(value) <= limits.INTEGER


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
