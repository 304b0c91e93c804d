"""The numbers, fluents and actions that a file and its vocabulary define."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from kbrl_cli.knowledge.checking.terms import Ground, Pattern, Patterns, Signature
from kbrl_cli.knowledge.diagnostics import QUOTED, RuleError, Source, did_you_mean, listing, mistake
from kbrl_cli.knowledge.parsing.syntax import AspBlock, Atom, Declaration, Node, Range, Rule

KINDS = {"let": "number", "fluent": "fluent", "action": "action", "feature": "number"}
Bindings = Mapping[str, Ground]
OUTCOMES = {name: f"episode.{name}" for name in ("reward", "terminated", "truncated")}
"""What a step ended with. Only `count` may read these."""
RAW_OBS = "raw_obs"
"""Unlike `obs`, this is not reserved: a file may use it for a name or a constant of its own."""
FUNCTIONS = {
    **{
        name: f"{name}(x)"
        for name in ("abs", "sqrt", "sin", "cos", "exp", "log", "sign", "round", "floor", "ceil")
    },
    "atan2": "atan2(y, x)",
    "clip": "clip(x, low, high)",
}
AGGREGATES = ("any", "all", "sum", "min", "max", "argmin", "argmax")
BUILTINS = {
    **{name: name for name in ("obs", RAW_OBS, "info", "ram", "pi", "step", "act", *OUTCOMES)},
    **FUNCTIONS,
    **{name: f"{name}(... for X in 0..9)" for name in AGGREGATES},
    **{name: f"{name}(x, y)" for name in ("min", "max")},
    "prev": "prev(x)",
    "since": "since(condition)",
    "did": "did(action)",
    "once": "once(condition)",
    "within": "within(steps, condition)",
}
"""The names that every file has, and how each is written. Its commas give its number of arguments."""


@dataclass(frozen=True, eq=False)
class Member:
    """One name that a declaration defines, with the values of its `for` variables."""

    pattern: Pattern
    declaration: Declaration
    bindings: Bindings

    @property
    def kind(self) -> str:
        return KINDS[self.declaration.keyword]


@dataclass
class Family:
    """All that goes by one name with one number of arguments. Kind "derived" has no members."""

    kind: str
    patterns: Patterns = field(default_factory=Patterns)


class Names:
    def __init__(self, environment: str) -> None:
        self.environment = environment
        self.families: dict[Signature, Family] = {}
        self.members: dict[Pattern, Member] = {}
        self.declarations: dict[str, set[Declaration]] = {}
        self.vocabulary: Source | None = None
        self.state_words = {"obs", RAW_OBS, "step", "act"}
        """The bare words that stand for the state, and not for a constant, in an argument."""
        self.released: set[str] = set()
        """Those that the file has taken for constants of its own."""

    def release_constants(self, nodes: list[Node]) -> None:
        """Give up each state word that stands in a head, in a list of constants or in an `asp` block."""
        parts = [part for node in nodes for part in node.walk()]
        places = [p.head for p in parts if isinstance(p, Declaration | Rule)]
        places += [item for p in parts if isinstance(p, Range) and not p.interval for item in p.items]
        words = {each.name for place in places for each in place.walk() if isinstance(each, Atom)}
        words |= {word for p in parts if isinstance(p, AspBlock) for word in re.findall(r"\w+", p.code)}
        self.released = (words & self.state_words) - {"obs"}
        self.state_words -= self.released

    def may_be_constant(self, node: Node) -> bool:
        """Whether `node` is a word for the state that is a constant where nothing else would make sense."""
        is_word = isinstance(node, Atom) and not node.args and node.name in self.state_words - {"obs"}
        return is_word and (node.name, 0) not in self.families  # type: ignore[attr-defined]

    def family(self, atom: Atom, arity: int) -> Family | None:
        """What `atom` names, unless that is built in."""
        if atom.name == RAW_OBS and atom.span.source is self.vocabulary:
            return None
        return self.families.get((atom.name, arity))

    def define(self, member: Member) -> None:
        """Add `member`. It replaces a vocabulary's definition, and must not repeat one of its own file."""
        pattern, span = member.pattern, member.declaration.head.span
        family = self.families.setdefault(pattern.signature, Family(member.kind))
        rival = self.members.get(pattern if family.kind == member.kind else family.patterns.all()[0])
        if rival is not None and rival.declaration.span.source is span.source:
            line = rival.declaration.span.line
            label = f"first defined on line {line}, as {article(rival.kind)}"
            remedy = "remove one, or give it another name"
            if rival.declaration is member.declaration:
                label, remedy = "`for` gives this name more than once", "make each variable an argument"
            raise mistake(f"`{pattern}` is defined twice", span, label, remedy)
        if family.kind != member.kind:
            for replaced in family.patterns.all():
                del self.members[replaced]
            family = self.families[pattern.signature] = Family(member.kind)
        family.patterns.add(pattern)
        self.members[pattern] = member
        self.declarations.setdefault(pattern.name, set()).add(member.declaration)

    def derive(self, pattern: Pattern) -> None:
        self.families.setdefault(pattern.signature, Family("derived")).patterns.add(pattern)

    def of_kind(self, *kinds: str) -> list[Member]:
        return [member for member in self.members.values() if member.kind in kinds]

    def unknown(
        self, atom: Atom, arity: int, kinds: tuple[str, ...], builtins: Iterable[str] = ()
    ) -> RuleError:
        """The error for a name that is wanted as one of `kinds`, and is not defined with this arity."""
        fitting = {signature: family for signature, family in self.families.items() if family.kind in kinds}
        for (name, count), family in fitting.items():
            if name == atom.name:
                return mistake(
                    f"`{name}` takes {count or 'no'} argument{'s' * (count != 1)}, not {arity}",
                    atom.span,
                    f"as defined for {self.environment}",
                    f"choose from {listing(family.patterns.all())}",
                )
        own = [name for name, _ in fitting]
        keyword = next(keyword for keyword, kind in KINDS.items() if kind == kinds[0])
        remedy = did_you_mean(atom.name, [*own, *builtins]) or (
            f"choose from {listing(own)}, or " * bool(own) + f"define it with `{keyword} {atom.name} := ...`"
        )
        label = f"not defined for {self.environment}"
        return mistake(f"unknown {kinds[0]} `{atom.name}`", atom.name_span, label, remedy)

    def unmatched(self, atom: Atom, pattern: Pattern, known: list[Pattern]) -> RuleError:
        """The error for a known name whose arguments fit none of `known`."""
        label = f"not defined for {self.environment}"
        for at, (arg, node) in enumerate(zip(pattern.args, atom.args, strict=False)):
            choices = [each.args[at] for each in known]
            if isinstance(arg, str) and arg not in choices and all(isinstance(c, Ground) for c in choices):
                remedy = did_you_mean(arg, map(str, choices)) or (
                    f"choose from {listing(choices)}; a variable starts with a capital: `{arg.capitalize()}`"
                )
                return mistake(f"unknown constant `{arg}` in `{atom.name}`", node.span, label, remedy)
        return mistake(f"there is no `{pattern}`", atom.span, label, f"choose from {listing(known)}")


def with_values(node: Node, bindings: Bindings) -> str:
    """The text of `node`, with each variable's value in its place."""
    return re.sub(
        rf"{QUOTED}|\b[A-Z]\w*", lambda match: str(bindings.get(match[0], match[0])), node.span.text
    )


def article(kind: str) -> str:
    return {"action": "an action", "derived": "a derived fluent"}.get(kind, f"a {kind}")
