"""Checks BC rules against the declared names, and resolves them for translation."""

from collections import Counter, defaultdict
from dataclasses import replace

from kbrl_cli.knowledge import limits
from kbrl_cli.knowledge.checking.expressions import Expressions, body_arguments, misplaced
from kbrl_cli.knowledge.checking.names import BUILTINS, Family, article
from kbrl_cli.knowledge.checking.observed import Observations, VariableValues, domain
from kbrl_cli.knowledge.checking.terms import (
    ANYTHING,
    CheckedRule,
    Condition,
    Ground,
    Operation,
    Pattern,
    Patterns,
    Signature,
    Term,
    Var,
    VariableComparison,
    largest,
    variables_in,
)
from kbrl_cli.knowledge.diagnostics import Mistakes, RuleError, Span, did_you_mean, listing, mistake
from kbrl_cli.knowledge.parsing import syntax
from kbrl_cli.knowledge.parsing.syntax import Atom, Node, strip_negation

_MOST_DIVISIONS = 3  # each one repeats its operands in the clingo text


class RuleChecker:
    """Call `head` for every rule, then `rule` for every rule, then `used` for every derived head."""

    def __init__(self, expressions: Expressions, mistakes: Mistakes, has_asp: bool) -> None:
        self.expressions, self.names, self.mistakes = expressions, expressions.names, mistakes
        self.has_asp = has_asp
        self.observations = Observations(expressions)
        self._read: dict[Signature, Patterns] = defaultdict(Patterns)

    def head(self, node: syntax.Rule) -> CheckedRule:
        """The rule with its head alone resolved."""
        atom, negated = strip_negation(node.head)
        if not isinstance(atom, Atom):
            remedy = "write `ACTION if ...` to advise, or `-ACTION if ...` to forbid"
            raise mistake("a rule starts with an action or a fluent", atom.span, help=remedy)
        args, time = syntax.split_time(atom)
        family = self.names.families.get((atom.name, len(args)))
        if family and family.kind == "action":
            if negated and node.is_else:
                remedy = "a shield always applies: give it its own conditions"
                raise mistake("only advice can follow `else`", node.head.span, "this is a shield", remedy)
            if time and time.span.text.replace(" ", "") != "t+1":
                raise mistake("an action is taken next", time.span, help="write `t+1`, or leave it out")
            pattern = self._pattern(atom, args, family)
            self._matches(atom, pattern, family)
            return CheckedRule("shield" if negated else "advice", pattern, (), (), node)
        if node.is_else:
            (diagnostic,) = self.names.unknown(atom, len(args), ("action",)).diagnostics
            raise RuleError(replace(diagnostic, note="only advice can follow `else`"))
        if negated or isinstance(time, syntax.Binary):
            if family and family.kind != "derived":
                label = f"this is {article(family.kind)}"
                raise mistake("only an action can be negated or take `t+1` in a head", atom.span, label)
            why = "only an action can be negated in a head" if negated else "only an action takes `t+1`"
            (diagnostic,) = self.names.unknown(atom, len(args), ("action",)).diagnostics
            raise RuleError(replace(diagnostic, note=why))
        pattern = self._pattern(atom, args, None)
        self.derive(pattern, atom.span)
        return CheckedRule("derived", pattern, (), (), node)

    def derive(self, pattern: Pattern, span: Span) -> None:
        family = self.names.families.get(pattern.signature)
        if family and family.kind != "derived":
            clash = [each for each in family.patterns.overlapping(pattern) if each in self.names.members]
            if clash or family.kind != "fluent":
                remedy = "give the derived fluent a name of its own"
                label = f"this is {article(family.kind)} that the file or its vocabulary declares"
                raise mistake(f"`{pattern.name}` cannot be derived", span, label, remedy)
        self.names.derive(pattern)

    def read(self, atom: Atom, pattern: Pattern) -> tuple[list[Pattern], bool]:
        """Note that a body reads `pattern`. Gives what it may mean, and whether all of that is observed."""
        self._read[pattern.signature].add(pattern)
        family = self.names.families.get(pattern.signature)
        if family is None or family.kind not in ("fluent", "derived"):
            raise self.names.unknown(atom, len(pattern.args), ("fluent", "derived"))
        found = self._matches(atom, pattern, family)
        declared = [each for each in found if each in self.names.members]
        self.observations.use(declared)
        return found, len(declared) == len(found)

    def read_everything(self) -> None:
        """For an `asp` block's `holds(F)`."""
        for (name, arity), family in self.names.families.items():
            if family.kind in ("fluent", "derived"):
                self._read[name, arity].add(Pattern(name, (ANYTHING,) * arity))
        self.observations.use([member.pattern for member in self.names.of_kind("fluent")])

    def action(self, atom: Atom, pattern: Pattern) -> None:
        family = self.names.families.get(pattern.signature)
        if family is None or family.kind != "action":
            raise self.names.unknown(atom, len(pattern.args), ("action",))
        self._matches(atom, pattern, family)

    def rule(self, head: CheckedRule) -> CheckedRule | None:
        """The whole rule, or None if a condition has a mistake, which is then collected."""
        node = head.node
        ranges = tuple((each.variable, self.expressions.choices(each, {})) for each in node.ranges)
        tables = [VariableValues((variable,), [(value,) for value in values]) for variable, values in ranges]
        if head.kind != "derived" and not head.head.is_ground:
            actions = self.names.families[head.head.signature].patterns
            tables.append(VariableValues.of(head.head, actions.overlapping(head.head)))
        parts = [(part, False) for part in node.body] + [(part, True) for part in node.default]
        resolved: dict[int, Condition | None] = {}
        for at, (part, in_default) in enumerate(parts):
            with self.mistakes.collect():
                resolved[at] = self._condition(part, in_default, tables)
        tests = [c for c in resolved.values() if c and isinstance(c.claim, VariableComparison)]
        for test in tests:
            self._check_comparison(test, tables)
        conditions: list[Condition] = []
        for at, condition in resolved.items():
            with self.mistakes.collect():
                part, in_default = parts[at]
                if condition is None:
                    pattern = self.observations.unnamed(part, tables, conditions, tests)
                    condition = Condition(pattern, False, in_default, True, part)
                conditions.append(condition)
        if len(conditions) < len(parts):
            return None
        rule = replace(head, conditions=tuple(conditions), ranges=ranges)
        self._check_variables(rule, tables)
        return rule

    def used(self, pattern: Pattern, atom: Atom, bodies: set[str]) -> None:
        """A derived atom that nothing reads is how a misspelt action looks.

        `bodies` has the names in rules with other mistakes, whose conditions may not have been read.
        """
        if self._read[pattern.signature].overlapping(pattern) or pattern.name in bodies:
            return
        actions = [name for (name, _), family in self.names.families.items() if family.kind == "action"]
        if pattern.name in actions:
            raise self.names.unknown(atom, len(pattern.args), ("action",))
        meaning = "CONDITION" if self.expressions.world.components else "ID"
        remedy = did_you_mean(pattern.name, actions) or (
            f"use it in a rule's body, or declare it with `action {atom.span.text} := {meaning}`"
            + f"; the actions are {listing(actions)}" * bool(actions)
        )
        label = f"not an action of {self.names.environment}"
        raise mistake(f"nothing uses `{pattern}`", atom.span, label, remedy)

    def _condition(self, node: Node, in_default: bool, tables: list[VariableValues]) -> Condition | None:
        """None if `node` is an expression over the state, which becomes an unnamed fluent."""
        inner, negated = strip_negation(node)
        if isinstance(inner, syntax.Constant) and isinstance(inner.value, bool):
            return Condition(inner.value, negated, in_default, False, node)
        if isinstance(inner, syntax.Compare) and syntax.free_variables(inner):
            operands = tuple(term for side in inner.operands if (term := self._term(side)) is not None)
            if len(operands) == len(inner.operands):
                return Condition(
                    VariableComparison(inner.operators, operands), negated, in_default, True, node
                )
        if isinstance(node, syntax.Membership) and isinstance(node.item, syntax.Variable):
            self._limit_variable(node.item.name, node, tables)
        if not isinstance(inner, Atom):
            return None
        args = body_arguments(inner, self.names)
        family = self.names.families.get((inner.name, len(args)))
        if family is None and inner.name not in BUILTINS:
            raise self.names.unknown(inner, len(args), ("fluent", "derived"))
        if family is None or family.kind == "number":
            return None
        if family.kind == "action":
            raise misplaced(inner, "action")
        if family.kind == "fluent" and any(
            self._term(arg, family, at) is None for at, arg in enumerate(args)
        ):
            return None
        pattern = self._pattern(inner, args, family)
        found, observed = self.read(inner, pattern)
        if observed and not negated and not pattern.is_ground:
            tables.append(VariableValues.of(pattern, found))
        return Condition(pattern, negated, in_default, observed, node)

    def _limit_variable(self, name: str, node: syntax.Membership, tables: list[VariableValues]) -> None:
        """`X in {a, b}` says which values `X` can have, where the items are written out."""
        items = node.among.items if isinstance(node.among, syntax.Collection) else ()
        terms = [self._term(item) for item in items]
        if terms and all(isinstance(term, Ground) for term in terms):
            tables.append(VariableValues((name,), [(term,) for term in terms]))  # type: ignore[misc]

    def _pattern(self, atom: Atom, args: tuple[Node, ...], family: Family | None) -> Pattern:
        terms = []
        for at, arg in enumerate(args):
            if (term := self._term(arg, family, at)) is None:
                self.expressions.lower(arg, {each.name: 1 for each in syntax.free_variables(arg)})
                remedy = "an argument is a constant, a variable, or integer arithmetic that reads no state"
                if len(args) == 1 and not isinstance(arg, syntax.Constant):
                    remedy += f"; write `{atom.name}(X)`, with the condition `X == {arg.span.text}`"
                raise mistake(
                    f"`{arg.span.text}` cannot be an argument of `{atom.name}`", arg.span, help=remedy
                )
            terms.append(term)
        return Pattern(atom.name, tuple(terms))

    def _term(self, node: Node, family: Family | None = None, at: int = 0, divisions: int = 0) -> Term | None:
        """`node` as a term that clingo can work out, if it is one."""
        if not syntax.free_variables(node):
            known = self.expressions.argument(node, {}, family, at).known
            if isinstance(known, str):
                return known if isinstance(node, Atom) else None
            return known if type(known) is int and abs(known) <= limits.INTEGER else None
        match node:
            case syntax.Variable():
                return Var(node.name)
            case syntax.Binary(operator=operator) if operator != "/":
                divisions += operator in ("//", "mod")
            case syntax.Unary(operator="-" as operator) | Atom(name="abs" as operator, args=(_,)):
                pass
            case _:
                return None
        operands = tuple(self._term(child, divisions=divisions) for child in node.children())
        if divisions > _MOST_DIVISIONS or any(term is None or isinstance(term, str) for term in operands):
            return None
        return Operation(operator, operands)  # type: ignore[arg-type]

    def _matches(self, atom: Atom, pattern: Pattern, family: Family) -> list[Pattern]:
        if not (found := family.patterns.overlapping(pattern)):
            raise self.names.unmatched(atom, pattern, family.patterns.all())
        return found

    def _check_comparison(self, test: Condition, tables: list[VariableValues]) -> None:
        """Clingo orders constants above all integers, so a misspelt name would compare quietly."""
        node, _ = strip_negation(test.node)
        assert isinstance(test.claim, VariableComparison) and isinstance(node, syntax.Compare)
        ordered = not set(test.claim.operators) <= {"==", "!="}
        domains = {name: domain(name, tables) for name in sorted(test.variables)}
        for term, side in zip(test.claim.operands, node.operands, strict=True):
            if isinstance(term, str):
                known = {value for values in domains.values() for value in values or ()}
                if None in domains.values():
                    known |= {c for f in self.names.families.values() for _, c in f.patterns.constants}
                words = sorted(value for value in known if isinstance(value, str))
                if ordered or not words:
                    self.expressions.number(side, {})
                if term not in words and not self.has_asp:
                    remedy = did_you_mean(term, words) or f"choose from {listing(words)}"
                    raise mistake(f"unknown constant `{term}`", side.span, help=remedy)
            if largest(term, domains) > limits.INTEGER:
                remedy = "use smaller numbers"
                label = f"the limit is {limits.INTEGER:,}"
                raise mistake("this may be too large for clingo's integers", side.span, label, remedy)
            for name in sorted(variables_in([term])) if ordered or isinstance(term, Operation) else ():
                if words := [value for value in domains[name] or () if isinstance(value, str)]:
                    label = f"`{name}` may be `{words[0]}`"
                    raise mistake("a number is needed here", side.span, label, "constants take `==` and `!=`")

    def _check_variables(self, rule: CheckedRule, tables: list[VariableValues]) -> None:
        bound = rule.bound_by(rule.conditions)
        parts = [rule.node.head, *rule.node.body, *rule.node.default]
        uses = [use for part in parts for use in syntax.free_variables(part)]
        atoms = [strip_negation(c.node)[0] for c in rule.conditions if isinstance(c.claim, Pattern)]
        atoms += [strip_negation(rule.node.head)[0]] * (rule.kind != "derived")
        wildcards = {arg for atom in atoms if isinstance(atom, Atom) for arg in atom.args}
        times = Counter(use.name for use in uses)
        for use in uses:
            if use.name not in bound and not (use.name == ANYTHING.name and use in wildcards):
                remedy = f"use it in a fluent that is not negated, or add `for {use.name} in 0..9`"
                raise mistake(f"unsafe variable `{use.name}`", use.span, "nothing gives it a value", remedy)
            # `move(Left) if ...` would quietly advise every move.
            if times[use.name] == 1 and use.name.lower() in (domain(use.name, tables) or ()):
                remedy = f"did you mean `{use.name.lower()}`? For any value, write `_`"
                raise mistake(f"`{use.name}` is a variable, and is used only once", use.span, help=remedy)
