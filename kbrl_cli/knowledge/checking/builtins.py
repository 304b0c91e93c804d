"""The names that every rule file has: the state, functions, aggregates and memory."""

import math

from kbrl_cli.knowledge.checking import act, comparisons
from kbrl_cli.knowledge.checking.codegen import tuple_of
from kbrl_cli.knowledge.checking.expressions import Expressions
from kbrl_cli.knowledge.checking.names import AGGREGATES, BUILTINS, FUNCTIONS, OUTCOMES, RAW_OBS, Bindings
from kbrl_cli.knowledge.checking.state_parts import StatePart
from kbrl_cli.knowledge.checking.values import Value, joined
from kbrl_cli.knowledge.diagnostics import listing, mistake
from kbrl_cli.knowledge.parsing import syntax
from kbrl_cli.knowledge.parsing.syntax import Atom, Node
from kbrl_cli.knowledge.world import RAM

_TAKE_A_SECOND = ("prev", "round")


class ExpressionsWithBuiltins(Expressions):
    def builtin(self, atom: Atom, bindings: Bindings) -> Value | StatePart | None:
        return _lower(self, atom, bindings)

    def compound(self, node: Node, bindings: Bindings) -> Value:
        match node:
            case syntax.Compare():
                return comparisons.compare(self, node, bindings)
            case syntax.Membership():
                return comparisons.membership(self, node, bindings)
            case syntax.Conditional():
                return comparisons.conditional(self, node, bindings)
        assert isinstance(node, syntax.Aggregate)
        return _aggregate(self, node, bindings)


def _lower(expressions: Expressions, atom: Atom, bindings: Bindings) -> Value | StatePart | None:
    name, args, span, world = atom.name, atom.args, atom.span, expressions.world
    if (form := BUILTINS.get(name)) is None:
        return None
    if name in ("min", "max") and len(args) >= 2:
        values = [expressions.not_nan(expressions.number(arg, bindings), arg.span) for arg in args]
        return _extreme(expressions, name, values, atom)
    extra = len(args) - form.count("(") - form.count(",")
    if name in AGGREGATES or not 0 <= extra <= (name in _TAKE_A_SECOND):
        example = f"{name}[0]" if name in ("obs", RAW_OBS, "ram", "act") else form
        raise mistake(f"wrong arguments for `{name}`", span, help=f"write `{example}`")
    if name in FUNCTIONS:
        values = [expressions.number(arg, bindings) for arg in args]
        value = expressions.make("number", f"{name}({', '.join(['{}'] * len(args))})", values, span)
        return expressions.named(value, span) if name in ("log", "exp", "clip") else value
    match name:
        case "obs":
            return StatePart("obs", world.observation)
        case "raw_obs":
            known = expressions.code.slot("raw_obs if raw_obs is not None else raw_unknown()", span)
            return StatePart(known, world.raw.layout)
        case "act":
            return act.ActionPart.of(world)
        case "info":
            return StatePart("info", None)
        case "ram":
            if not world.has_ram:
                raise mistake(
                    "only Atari games have `ram`", span, f"not defined for {world.name}", "use `obs`"
                )
            key = expressions.code.constant("ram")
            return StatePart(f"entry(info, {key})", RAM, quick=f"info[{key}]")
        case "pi":
            return expressions.fixed(math.pi, span)
        case "reward" | "terminated" | "truncated":
            return Value(
                "number" if name == "reward" else "condition", expressions.code.slot(OUTCOMES[name], span)
            )
        case "did":
            return _did(expressions, args[0], bindings)
    return _remember(expressions, atom, bindings)


def _aggregate(expressions: Expressions, node: syntax.Aggregate, bindings: Bindings) -> Value:
    name, span = node.function, node.span
    if name not in AGGREGATES:
        raise mistake(f"`{name}` does not take `for`", span, help=f"choose from {listing(AGGREGATES)}")
    if name in ("argmin", "argmax") and len(node.ranges) > 1:
        remedy = f"put the others inside, as in `{name}({name[3:]}(... for J in 0..9) for I in 0..9)`"
        raise mistake(f"`{name}` takes one variable", node.ranges[1].span, help=remedy)
    make, logical, items, places = expressions.make, name in ("any", "all"), [], []
    is_filtered = False
    for each in expressions.expand(node.ranges, bindings):
        keep = expressions.condition(node.filter, each) if node.filter else expressions.fixed(True, span)
        if keep.known is False:
            continue
        item = (expressions.condition if logical else expressions.scalar)(node.body, each)
        if not logical and (item.kind, name) != ("condition", "sum"):
            item = expressions.not_nan(expressions.number(node.body, each), node.body.span)
        if keep.known is None:
            templates = {"any": "{} and {}", "all": "not {} or {}", "sum": "{1} if {0} else 0"}
            item, is_filtered = (
                make(item.kind, templates.get(name, "{1} if {0} else None"), [keep, item], span),
                True,
            )
        items.append(item)
        places.append(expressions.fixed(each[node.ranges[0].variable], span))
    if name in ("min", "max") and not is_filtered:
        return _extreme(expressions, name, items, node)
    if name in ("min", "max", "argmin", "argmax"):
        return _best(expressions, name, items, places, node)
    neutral = expressions.fixed(name == "all" if logical else 0, span)
    separator = {"any": " or ", "all": " and ", "sum": " + "}[name]
    return expressions.chain(neutral.kind, separator, [neutral, *items], span)


def _extreme(expressions: Expressions, name: str, values: list[Value], node: Node) -> Value:
    if not values:
        raise mistake(f"`{name}` of nothing", node.span, "the range is empty")
    return expressions.make("number", f"{name}(({'{}, ' * len(values)}))", values, node.span)


def _best(expressions: Expressions, name: str, values: list[Value], places: list[Value], node: Node) -> Value:
    """The least or greatest of the values that their filter keeps, or for `arg...`, the first place of it."""
    if not values:
        raise mistake(f"`{name}` of nothing", node.span, "the range is empty")
    results = places if name.startswith("arg") else values
    if len({each.kind for each in results}) > 1:
        raise mistake(f"`{name}` cannot choose among both numbers and constants", node.span)
    listed = tuple_of(["{}"] * len(values))
    best = expressions.make(
        results[0].kind, f"best({name[-3:]}, {listed}, {listed})", values + results, node.span
    )
    if best.known is not None:
        return best
    return Value(best.kind, expressions.code.slot(best.code, node.span), options=joined(results))


def _did(expressions: Expressions, action: Node, bindings: Bindings) -> Value:
    if not isinstance(action, Atom):
        raise mistake("`did` takes an action", action.span, help="write `did(action)`")
    return act.did(expressions, expressions.actions(action, bindings), action.span)


def _remember(expressions: Expressions, atom: Atom, bindings: Bindings) -> Value:
    memory, span = expressions.memory, atom.span
    if atom.name == "step":
        return memory.step(span)
    if atom.name == "prev":
        return memory.prev(atom, bindings)
    now = expressions.condition(atom.args[-1], bindings)
    if atom.name != "within":
        return (memory.once if atom.name == "once" else memory.since)(now, span)
    if (steps := expressions.integer(atom.args[0], bindings)) < 1:
        raise mistake(
            "`within` needs at least 1 step", atom.args[0].span, help="1 is the present state alone"
        )
    return memory.within(steps, now, span)
