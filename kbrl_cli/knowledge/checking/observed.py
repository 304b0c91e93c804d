"""The observed fluents that rules read: declared ones, and the comparisons written in rule bodies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

from kbrl_cli.knowledge.checking.expressions import Expressions
from kbrl_cli.knowledge.checking.names import Bindings, Names
from kbrl_cli.knowledge.checking.terms import ANYTHING, Condition, Ground, Pattern, Var, VariableComparison
from kbrl_cli.knowledge.checking.values import Value
from kbrl_cli.knowledge.diagnostics import mistake
from kbrl_cli.knowledge.parsing import syntax
from kbrl_cli.knowledge.parsing.syntax import Atom, Node

UNNAMED = "condition"
"""In clingo, the comparison `x < 3` is the fluent `condition("x < 3")`, followed by its variables."""
_PLAIN_KEY = syntax.Constant | syntax.Variable


@dataclass(frozen=True)
class Observed:
    pattern: Pattern
    value: Value
    label: str
    """How a message names it."""
    node: Node
    bindings: Bindings

    @property
    def is_unnamed(self) -> bool:
        return self.pattern.name == UNNAMED and any(str(arg).startswith('"') for arg in self.pattern.args)


@dataclass(frozen=True)
class VariableValues:
    """The values that some variables can take together."""

    variables: tuple[str, ...]
    rows: Sequence[tuple[Ground, ...]]

    @staticmethod
    def of(pattern: Pattern, members: list[Pattern]) -> VariableValues:
        places = {arg.name: at for at, arg in enumerate(pattern.args) if isinstance(arg, Var)}
        places.pop(ANYTHING.name, None)
        rows = [tuple(member.args[at] for at in places.values()) for member in members]
        return VariableValues(tuple(places), rows)  # type: ignore[arg-type]


def domain(variable: str, tables: list[VariableValues]) -> list[Ground] | None:
    """The values that every table has for `variable`, or None if no table has the variable."""
    columns = [
        dict.fromkeys(row[table.variables.index(variable)] for row in table.rows)
        for table in tables
        if variable in table.variables
    ]
    return [value for value in columns[0] if all(value in c for c in columns)] if columns else None


class Observations:
    def __init__(self, expressions: Expressions) -> None:
        self._expressions = expressions
        self.used: dict[Pattern, Observed] = {}

    def use(self, patterns: list[Pattern]) -> None:
        """Note that a rule reads these declared fluents."""
        for pattern in patterns:
            if pattern not in self.used:
                member = self._expressions.names.members[pattern]
                node = syntax.conjunction(member.declaration.values)
                value = self._expressions.definition(member, node.span)
                assert isinstance(value, Value)
                self.used[pattern] = Observed(pattern, value, str(pattern), node, member.bindings)

    def unnamed(
        self, node: Node, tables: list[VariableValues], before: list[Condition], tests: list[Condition]
    ) -> Pattern:
        """Make a fluent of the expression `node`, for each value that its variables can take.

        `before` are the conditions to its left, and `tests` the rule's comparisons of variables.
        """
        variables = list(dict.fromkeys(each.name for each in syntax.free_variables(node)))
        # All fluents are computed in every state, so `x != 0 & 1 / x > 2` must carry its guard along.
        guards = (
            [c.node for c in before if _can_guard(c, variables)]
            if _can_fail(node, self._expressions.names)
            else []
        )
        text = " & ".join(part.span.text for part in (*guards, node))
        quoted = '"{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"'))
        whole = syntax.Logic(node.span, "and", (*guards, node)) if guards else node
        filters = [test.node for test in tests if test.variables <= set(variables)]
        expressions = self._expressions
        for bindings in self._assignments(node, variables, tables):
            pattern = Pattern(UNNAMED, (quoted, *bindings.values()))
            if pattern in self.used or not all(expressions.condition(f, bindings).known for f in filters):
                continue
            value = expressions.named(expressions.condition(whole, bindings), node.span)
            where = ", ".join(f"{name} = {bound}" for name, bound in bindings.items())
            self.used[pattern] = Observed(pattern, value, text + (where and f" for {where}"), node, bindings)
        return Pattern(UNNAMED, (quoted, *map(Var, variables)))

    def _assignments(
        self, node: Node, variables: list[str], tables: list[VariableValues]
    ) -> Iterator[Bindings]:
        domains = []
        for variable in variables:
            values = domain(variable, tables)
            if values is None and (values := domain(variable, self._tables_inside(node))) is None:
                use = next(each for each in syntax.free_variables(node) if each.name == variable)
                known = {name for name, _ in self._expressions.names.families}
                remedy = f"add `for {variable} in 0..9` to the rule, or use it in a declared fluent"
                if variable.lower() in known:
                    remedy = f"did you mean `{variable.lower()}`? A capital starts a variable"
                raise mistake(
                    f"the values of `{variable}` must be known when the file loads", use.span, help=remedy
                )
            domains.append(values)
        self._expressions.spend(prod(map(len, domains)), node.span)
        joint = [
            (t.variables, set(t.rows)) for t in tables if t.variables and set(t.variables) <= set(variables)
        ]
        for values_together in product(*domains):
            bindings = dict(zip(variables, values_together, strict=True))
            if all(tuple(bindings[name] for name in names) in rows for names, rows in joint):
                yield bindings

    def _tables_inside(self, node: Node) -> list[VariableValues]:
        """In `load(M) > 3`, the family of numbers says which values `M` has."""
        tables = []
        for atom in (each for each in node.walk() if isinstance(each, Atom)):
            args, _ = syntax.split_time(atom)
            family = self._expressions.names.families.get((atom.name, len(args)))
            if family and family.kind != "derived":
                terms = tuple(Var(a.name) if isinstance(a, syntax.Variable) else ANYTHING for a in args)
                tables.append(VariableValues.of(Pattern(atom.name, terms), family.patterns.all()))
        return tables


def _can_guard(condition: Condition, variables: list[str]) -> bool:
    if not condition.observed or isinstance(condition.claim, VariableComparison):
        return False
    return condition.variables <= set(() if condition.negated else variables)


def _can_fail(node: Node, names: Names) -> bool:
    """Whether `node`, or a definition it uses, may be undefined in some state, as a division may."""
    pending, seen = [node], set()
    while pending:
        for part in pending.pop().walk():
            match part:
                case syntax.Binary(operator="/" | "//" | "mod", right=syntax.Constant()):
                    pass
                case syntax.Binary(operator="/" | "//" | "mod") | Atom(name="sqrt" | "info"):
                    return True
                case syntax.Aggregate(function="min" | "max" | "argmin" | "argmax", filter=Node()):
                    return True
                case Atom(name="log" | "exp" | "clip" | "since" as name) if name not in names.declarations:
                    return True
                case syntax.Index(keys=keys) if not all(isinstance(key, _PLAIN_KEY) for key in keys):
                    return True
                case Atom(name=name) if name not in seen:
                    seen.add(name)
                    pending += [value for each in names.declarations.get(name, ()) for value in each.values]
    return False
