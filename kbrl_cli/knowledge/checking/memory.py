"""What a file remembers from step to step: `prev`, `once`, `within`, `since` and `step`.

Each keeps one value in the episode, under the number of the step of code that reads it.
"""

from dataclasses import dataclass
from typing import Protocol

from kbrl_cli.knowledge.checking.codegen import Code
from kbrl_cli.knowledge.checking.names import Bindings, Names, with_values
from kbrl_cli.knowledge.checking.values import Value, described, joined, untyped
from kbrl_cli.knowledge.diagnostics import Mistakes, Span, did_you_mean, listing, mistake
from kbrl_cli.knowledge.parsing import syntax
from kbrl_cli.knowledge.parsing.syntax import Atom, Node


class CircleError(Exception):
    """The argument of a `prev` needs a definition that is still being checked."""


class _Checker(Protocol):
    """What this needs of `Expressions`, which holds it."""

    code: Code
    names: Names

    def scalar(self, node: Node, bindings: Bindings) -> Value: ...
    def named(self, value: Value, span: Span) -> Value: ...
    def alike(self, a: Value, b: Value, span: Span, message: str) -> tuple[Value, Value]: ...
    def defining(self, node: Node, bindings: Bindings) -> bool: ...


@dataclass
class _Earlier:
    """One `prev`."""

    atom: Atom
    bindings: Bindings
    slot: str
    value: Value
    first: Value | None
    """Its second argument."""
    now: Value | None
    """Its first argument, or None while that waits for a definition."""
    is_own: bool = False
    """Whether it stands in the very definition that it names."""


class Memory:
    """Call `settle` once all expressions have been checked."""

    def __init__(self, checker: _Checker) -> None:
        self._checker, self._code = checker, checker.code
        self._earlier: dict[object, _Earlier] = {}
        self._waiting: list[_Earlier] = []
        self._expected: list[tuple[str, Value, Span]] = []
        self._texts: dict[int, frozenset[str | int] | None] = {}
        self.text_tests: list[str] = []
        self.state: dict[str, tuple[str, str]] = {}
        """By slot, for `step` and all that is defined by its own past: a name, and its present value."""
        self.depth = 0
        """How many `prev`s enclose the expression that is being checked."""

    def step(self, span: Span) -> Value:
        slot = self._code.slot("episode.memory.get(HERE, -1) + 1", span)
        self._code.remember(slot, slot, f"squash({slot})")
        self.state[slot] = "step", slot
        return Value("number", slot)

    def once(self, now: Value, span: Span) -> Value:
        slot = self._code.slot(f"episode.memory.get(HERE, False) or {now.code}", span)
        self._code.remember(slot, slot, slot)
        return Value("condition", slot)

    def within(self, steps: int, now: Value, span: Span) -> Value:
        left = self._code.slot(f"{steps} if {now.code} else max(episode.memory.get(HERE, 0) - 1, 0)", span)
        self._code.remember(left, left, f"{left} / {steps}")
        return Value("condition", f"({left} > 0)")

    def since(self, now: Value, span: Span) -> Value:
        slot = self._code.slot(f"0 if {now.code} else episode.memory.get(HERE, inf) + 1", span)
        self._code.remember(slot, slot, f"1 / (1 + log1p({slot}))")
        return Value("number", slot)

    def prev(self, atom: Atom, bindings: Bindings) -> Value:
        variables = {each.name: bindings.get(each.name) for each in syntax.free_variables(atom)}
        key = (*(arg.span.text for arg in atom.args), *variables.items())
        if key not in self._earlier:
            node, *rest = atom.args
            first = self._checker.scalar(rest[0], bindings) if rest else None
            self.depth += 1
            try:
                now: Value | None = self._checker.scalar(node, bindings)
            except CircleError:
                now = None
            finally:
                self.depth -= 1
            if now is not None and now.known is not None and first is None:
                return now
            if key not in self._earlier:  # checking its argument may have led to it
                self._earlier[key] = self._add(atom, bindings, first, now)
        return self._earlier[key].value

    def expect(self, text: str, value: Value, span: Span) -> None:
        """Note that `value` is compared with `text`, which is a mistake if it can never be that."""
        self._expected.append((text, value, span))

    def settle(self, mistakes: Mistakes) -> None:
        """Close the circles, and say what each `prev` starts as, keeps and shows to the network."""
        has_circles = bool(self._waiting)
        while self._waiting:
            with mistakes.collect():
                self._close(self._waiting.pop())
        cells = [(each, each.now) for each in self._earlier.values() if each.now is not None]
        needs = {each.slot: set(self._code.needed([now.code])) for each, now in cells if has_circles}
        circular = {slot for slot, needed in needs.items() if _number(slot) in needed}
        firsts = {now.code: each.first for each, now in cells if each.slot in circular and each.first}
        for each, now in cells if circular else ():
            # What it reads lies on a circle if it depends on a `prev` that depends on it in turn.
            within = (f"v{slot}" for slot in needs[each.slot])
            on_circle = now.known is None and any(
                _number(now.code) in needs[s] for s in within if s in circular
            )
            if each.first is None and on_circle:
                with mistakes.collect():
                    self._start_as(each, now, None if each.slot in circular else firsts.get(now.code))
        for each, now in cells:
            self._show(each, now, each.slot in circular)
        self._show_text_tests({_number(each.slot) for each, _ in cells if self._is_opaque(each.value)})
        for text, value, span in self._expected:
            with mistakes.collect():
                if (options := self._options(value)) and text not in options:
                    remedy = did_you_mean(text, options) or f"choose from {listing(options)}"
                    raise mistake(f"the other side is never `{text}`", span, help=remedy)

    def _add(self, atom: Atom, bindings: Bindings, first: Value | None, now: Value | None) -> _Earlier:
        code, span, node = self._code, atom.span, atom.args[0]
        if now is None:
            is_condition = _is_condition(node, self._checker.names)
            start = first or Value(
                "condition" if is_condition else "number", "0", raw=None if is_condition else "0"
            )
            slot = code.fresh(f"episode.memory.get(HERE, {start.raw or start.code})", span)
        else:
            if first is not None:
                now, first = self._checker.alike(now, first, span, _MISMATCH)
            now = self._kept(now, node.span)
            start = first or now
            reading = f"episode.memory.get(HERE, {start.raw or start.code})"
            slot = code.slot(reading, span) if first is None else code.fresh(reading, span)
        options = frozenset([_number(slot)]) if start.kind == "constant" else None
        value = (
            untyped(code, slot, span)
            if start.raw
            else Value(start.kind, slot, options=options, binary=start.binary)
        )
        earlier = _Earlier(
            atom, bindings, slot, value, first, None, now is None and self._checker.defining(node, bindings)
        )
        if now is None:
            self._waiting.append(earlier)
        else:
            self._keep(earlier, now)
        return earlier

    def _close(self, earlier: _Earlier) -> None:
        node, span = earlier.atom.args[0], earlier.atom.span
        now = self._checker.scalar(node, earlier.bindings)
        if earlier.first is not None:
            now = self._checker.alike(now, earlier.first, span, _MISMATCH)[0]
        self._keep(earlier, self._kept(now, node.span))

    def _kept(self, now: Value, span: Span) -> Value:
        if now.raw:
            return untyped(self._code, self._code.slot(f"frozen({now.raw})", span), span)
        return self._checker.named(now, span)

    def _keep(self, earlier: _Earlier, now: Value) -> None:
        earlier.now = now
        self._texts[_number(earlier.slot)] = joined([now, earlier.first or now])
        self._code.remember(earlier.slot, now.raw or now.code)

    def _start_as(self, earlier: _Earlier, now: Value, first: Value | None) -> None:
        """A value that depends on its own past starts at 0 or false, or at `first`, wherever it is read."""
        slot = _number(earlier.slot)
        if first is None and now.kind == "constant":
            remedy = f'write `prev({earlier.atom.args[0].span.text}, "start")`'
            raise mistake("this needs a first value", earlier.atom.span, f"it is {described(now)}", remedy)
        start = (first.raw or first.code) if first else "False" if now.kind == "condition" else "0"
        self._code.steps[slot] = f"episode.memory.get({slot}, {start})"
        self._texts[slot] = joined([now, first or now])

    def _show(self, earlier: _Earlier, now: Value, is_circular: bool) -> None:
        """State that carries itself on is shown as it is now, which is what its future depends on."""
        shown = [] if earlier.is_own else self._inputs(earlier.value if now.raw else now, earlier)
        kept = now.raw or now.code
        if is_circular:
            shown += self._inputs(now, earlier, kept)
            self.state[earlier.slot] = with_values(earlier.atom.args[0], earlier.bindings), kept
            if now.kind == "number":
                kept = self._code.slot(f"bounded({kept})", earlier.atom.span)
        self._code.remember(earlier.slot, kept, *shown)

    def _inputs(self, like: Value, earlier: _Earlier, code: str | None = None) -> list[str]:
        """The network's inputs for `code`, by default the earlier value, whose kind is that of `like`."""
        code, slot = code or earlier.slot, self._code.slot
        if like.kind == "condition":
            return [code]
        if like.kind == "constant" and (options := self._options(earlier.value)):
            return [f"{code} == {self._code.constant(text)}" for text in options]
        return [
            slot(
                f"{'encoded' if like.raw or like.kind == 'constant' else 'squash'}({code})", earlier.atom.span
            )
        ]

    def _is_opaque(self, value: Value) -> bool:
        return bool(value.raw) or (value.kind == "constant" and not self._options(value))

    def _show_text_tests(self, opaque: set[int]) -> None:
        """A network makes little of a digest, so it also gets the file's comparisons of it."""
        for test in self.text_tests if opaque else ():
            if not opaque.isdisjoint(self._code.needed([test])):
                self._code.remember(test, None, test)

    def _options(self, value: Value) -> list[str]:
        """Every text that `value` can be; none if the environment decides."""
        found: set[str | int] = set()
        pending = [value.options]
        while pending:
            if (options := pending.pop()) is None:
                return []
            pending += [self._texts.get(each) for each in options - found if isinstance(each, int)]
            found |= options
        return sorted(each for each in found if isinstance(each, str))


_MISMATCH = "this is {}, but its first value is {}"


def _number(slot: str) -> int:
    return int(slot[1:])


def _is_condition(node: Node, names: Names) -> bool:
    """As far as can be told before `node` is checked."""
    node, _ = syntax.strip_negation(node)
    if isinstance(node, Atom):
        family = names.family(node, len(syntax.split_time(node)[0]))
        return family.kind == "fluent" if family else node.name in ("once", "within", "did")
    return isinstance(node, syntax.Compare | syntax.Logic | syntax.Membership)
