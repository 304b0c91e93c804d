"""Gathers the steps of all expressions, and builds a Python function from those that a result needs.

No text of a rule file enters the generated code. It is made of our own operators, numbers printed
by `repr`, and references into a table of constants.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from kbrl_cli.knowledge.checking import entries, functions, runtime
from kbrl_cli.knowledge.checking.runtime import Episode
from kbrl_cli.knowledge.diagnostics import Span

NAMESPACE = runtime.NAMESPACE | entries.NAMESPACE | functions.NAMESPACE
_SLOT = re.compile(r"\bv(\d+)\b")
_CONSTANT = re.compile(r"\bconstants\[(\d+)\]")

Function = Callable[[Any, Any, Any, Episode], Any]


@dataclass(frozen=True)
class Cell:
    """A piece of memory, as code: what to keep for the next state, and what the network is shown."""

    kept: str | None
    shown: tuple[str, ...]


class Code:
    """Named steps (`v0`, `v1`, ...) over the state and the episode. Equal steps are stored once."""

    def __init__(self) -> None:
        self.steps: list[str] = []
        self.spans: list[Span] = []
        self.cells: dict[int, Cell] = {}
        self._slots: dict[str, int] = {}
        self._quick: dict[int, str] = {}
        self.constants: list[Any] = []
        self._places: dict[str, int] = {}

    def slot(self, code: str, span: Span) -> str:
        """The name of a step that computes `code`. In it, `HERE` stands for the step's own number."""
        if _SLOT.fullmatch(code):
            return code
        if code not in self._slots:
            self._slots[code] = len(self.steps)
            return self.fresh(code, span)
        return f"v{self._slots[code]}"

    def fresh(self, code: str, span: Span) -> str:
        """Like `slot`, for a step that no other shares."""
        self.steps.append(code.replace("HERE", str(len(self.steps))))
        self.spans.append(span)
        return f"v{len(self.steps) - 1}"

    def speed_up(self, slot: str, quick: str) -> str:
        """Have `quick` tried before the step's own code, which then runs only if that raises."""
        self._quick[int(slot[1:])] = quick
        return slot

    def constant(self, value: object) -> str:
        if (place := self._places.setdefault(repr(value), len(self.constants))) == len(self.constants):
            self.constants.append(value)
        return f"constants[{place}]"

    def fold(self, code: str) -> Any:
        """The value of code that reads no state, so that constants follow the same arithmetic."""
        return eval(code, {"__builtins__": NAMESPACE, "constants": self.constants})

    def remember(self, slot: str, kept: str | None, *shown: str) -> None:
        self.cells[int(slot[1:])] = Cell(kept, shown)

    def needed(self, results: Iterable[str]) -> list[int]:
        """The steps that `results` depend on, now or through memory, in order."""
        found: set[int] = set()
        pending = list(results)
        while pending:
            for slot in set(map(int, _SLOT.findall(pending.pop()))) - found:
                found.add(slot)
                pending.append(self.steps[slot])
                if cell := self.cells.get(slot):
                    pending += [cell.kept or "", *cell.shown]
        return sorted(found)

    def function(self, result: str) -> Function:
        """A function of `(obs, raw_obs, info, episode)` that returns `result`."""
        lines = ["def generated(obs, raw_obs, info, episode):"]
        for slot in self.needed([result]):
            if quick := self._quick.get(slot):
                lines += [f" try: v{slot} = {quick}", " except Exception:"]
            indent = "  " if quick else " "
            lines.append(f"{indent}try: v{slot} = {self.steps[slot]}")
            lines.append(f"{indent}except Exception as error: v{slot} = Fault(error, {slot})")
        lines.append(f" return {result}")
        text = "\n".join(lines)
        named = {f"c{place}": self.constants[int(place)] for place in _CONSTANT.findall(text)}
        namespace = {"__builtins__": NAMESPACE, **named}
        exec(compile(_CONSTANT.sub(r"c\1", text), "<rules>", "exec"), namespace)
        return namespace["generated"]


def tuple_of(items: Iterable[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"
