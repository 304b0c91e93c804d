"""The names that every rule file has: the state, functions, aggregates and memory."""

import math

from kbrl_cli.knowledge.checking.expressions import Expressions
from kbrl_cli.knowledge.checking.names import BUILTINS, OUTCOMES, RAW_OBS, Bindings
from kbrl_cli.knowledge.checking.values import StatePart, Value
from kbrl_cli.knowledge.diagnostics import listing, mistake
from kbrl_cli.knowledge.parsing import syntax
from kbrl_cli.knowledge.parsing.syntax import Atom, Node
from kbrl_cli.knowledge.world import RAM

_AGGREGATES = ("any", "all", "sum", "min", "max")


class ExpressionsWithBuiltins(Expressions):
    def builtin(self, atom: Atom, bindings: Bindings) -> Value | StatePart | None:
        return _lower(self, atom, bindings)

    def aggregate(self, node: syntax.Aggregate, bindings: Bindings) -> Value:
        return _aggregate(self, node, bindings)


def _lower(expressions: Expressions, atom: Atom, bindings: Bindings) -> Value | StatePart | None:
    name, args, span, world = atom.name, atom.args, atom.span, expressions.world
    if (form := BUILTINS.get(name)) is None:
        return None
    if name in ("min", "max") and len(args) >= 2:
        values = [expressions.not_nan(expressions.number(arg, bindings), arg.span) for arg in args]
        return _extreme(expressions, name, values, atom)
    if name in _AGGREGATES or len(args) != form.count("(") + form.count(","):
        example = f"{name}[0]" if name in ("obs", RAW_OBS, "ram") else form
        raise mistake(f"wrong arguments for `{name}`", span, help=f"write `{example}`")
    match name:
        case "obs":
            return StatePart("obs", world.observation)
        case "raw_obs":
            known = expressions.code.slot("raw_obs if raw_obs is not None else raw_unknown()", span)
            return StatePart(known, world.raw.layout, is_untyped=not world.raw.has_space)
        case "info":
            return StatePart("info", None, is_untyped=True)
        case "ram":
            if not world.has_ram:
                raise mistake(
                    "only Atari games have `ram`", span, f"not defined for {world.name}", "use `obs`"
                )
            return StatePart(f"entry(info, {expressions.code.constant('ram')})", RAM)
        case "pi":
            return expressions.fixed(math.pi, span)
        case "reward" | "terminated" | "truncated":
            return Value(
                "number" if name == "reward" else "condition", expressions.code.slot(OUTCOMES[name], span)
            )
        case "abs" | "sqrt" | "sin" | "cos":
            return expressions.make("number", name + "({})", [expressions.number(args[0], bindings)], span)
        case "did":
            return _did(expressions, args[0], bindings)
    return _remember(expressions, atom, bindings)


def _aggregate(expressions: Expressions, node: syntax.Aggregate, bindings: Bindings) -> Value:
    name, span = node.function, node.span
    if name not in _AGGREGATES:
        raise mistake(f"`{name}` does not take `for`", span, help=f"choose from {listing(_AGGREGATES)}")
    make, logical, items = expressions.make, name in ("any", "all"), []
    for each in expressions.expand(node.ranges, bindings):
        keep = expressions.condition(node.filter, each) if node.filter else expressions.fixed(True, span)
        if keep.known is False:
            continue
        item = (expressions.condition if logical else expressions.scalar)(node.body, each)
        if not logical and (item.kind, name) != ("condition", "sum"):
            item = expressions.not_nan(expressions.number(node.body, each), node.body.span)
        if node.filter and keep.known is None:
            if name in ("min", "max"):
                raise mistake(f"the `if` of `{name}` cannot depend on the state", node.filter.span)
            template = {"any": "{} and {}", "all": "not {} or {}", "sum": "{1} if {0} else 0"}[name]
            item = make(item.kind, template, [keep, item], span)
        items.append(item)
    if name in ("min", "max"):
        return _extreme(expressions, name, items, node)
    neutral = expressions.fixed(name == "all" if logical else 0, span)
    separator = {"any": " or ", "all": " and ", "sum": " + "}[name]
    return expressions.chain(neutral.kind, separator, [neutral, *items], span)


def _extreme(expressions: Expressions, name: str, values: list[Value], node: Node) -> Value:
    if not values:
        raise mistake(f"`{name}` of nothing", node.span, "the range is empty")
    return expressions.make("number", f"{name}(({'{}, ' * len(values)}))", values, node.span)


def _did(expressions: Expressions, action: Node, bindings: Bindings) -> Value:
    if not isinstance(action, Atom):
        raise mistake("`did` takes an action", action.span, help="write `did(action)`")
    members = expressions.actions(action, bindings)
    ids = frozenset(expressions.integer(id_, m.bindings) for m in members for id_ in m.declaration.values)
    slot = expressions.code.slot(f"episode.action in {expressions.code.constant(ids)}", action.span)
    expressions.code.remember(slot, kept=None, shown=slot)
    return Value("condition", slot)


def _remember(expressions: Expressions, atom: Atom, bindings: Bindings) -> Value:
    """`prev`, `once` and `within`. Each keeps one value, under the number of its step."""
    code, span, last = expressions.code, atom.span, atom.args[-1]
    if atom.name == "prev":
        now = expressions.named(expressions.scalar(last, bindings), last.span)
        if now.known is not None:
            return now
        slot = code.slot(f"episode.memory.get(HERE, {now.code})", span)
        shown = code.slot(f"squash({slot})", span) if now.kind == "number" else slot
        code.remember(slot, kept=now.code, shown=shown)
        return Value(now.kind, slot)
    now = expressions.condition(last, bindings)
    if atom.name == "once":
        slot = code.slot(f"episode.memory.get(HERE, False) or {now.code}", span)
        code.remember(slot, kept=slot, shown=slot)
        return Value("condition", slot)
    if (steps := expressions.integer(atom.args[0], bindings)) < 1:
        raise mistake(
            "`within` needs at least 1 step", atom.args[0].span, help="1 is the present state alone"
        )
    left = code.slot(f"{steps} if {now.code} else max(episode.memory.get(HERE, 0) - 1, 0)", span)
    code.remember(left, kept=left, shown=f"{left} / {steps}")
    return Value("condition", f"({left} > 0)")
