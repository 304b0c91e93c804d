"""Places in a rule file, and the messages that point at them."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from unicodedata import east_asian_width

from kbrl_cli.errors import UserError

MAX_SHOWN = 20
QUOTED = r"""(?P<quoted>"[^"\n]*"|'[^'\n]*')"""
_GAP = re.compile(rf"{QUOTED}|(\s|(%|#\s).*\n)+")
_MARGIN = 100  # characters shown on either side of a mistake's start, in a very long line


@dataclass(frozen=True, eq=False)
class Source:
    """A rule file's display name and text."""

    name: str
    text: str

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]


@dataclass(frozen=True, slots=True)
class Span:
    """A stretch of a source, by character offsets."""

    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return bisect_right(self.source.line_starts, self.start)

    @property
    def column(self) -> int:
        return self.start - self.source.line_starts[self.line - 1] + 1

    @property
    def text(self) -> str:
        """The text on one line, without the comments that end its inner lines."""
        return _GAP.sub(lambda match: match["quoted"] or " ", self.source.text[self.start : self.end]).strip()

    def through(self, last: Span) -> Span:
        return Span(self.source, self.start, last.end)


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """One mistake: what it is, where it is, and the remedy."""

    message: str
    span: Span
    label: str = ""
    help: str = ""
    note: str = ""

    def __str__(self) -> str:
        span = self.span
        line = span.source.text[span.start - span.column + 1 :].partition("\n")[0]
        before = _printable(line[: span.column - 1][-_MARGIN:])
        rest = line[span.column - 1 :][:_MARGIN]
        carets = "^" * max(1, _width(_printable(rest[: span.end - span.start])))
        gutter = " " * len(str(span.line))
        lines = [
            self.message,
            f"{gutter}--> {span.source.name}:{span.line}:{span.column}",
            f"{gutter} |",
            f"{span.line} | {before}{_printable(rest)}",
            f"{gutter} | {' ' * _width(before)}{carets} {self.label}",
            *([f"{gutter} = note: {self.note}"] if self.note else []),
            *([f"{gutter} = help: {self.help}"] if self.help else []),
        ]
        return "\n".join(text.rstrip() for text in lines)


class RuleError(UserError):
    """Mistakes found while loading a rule file. Whoever prints it puts `error: ` before the first."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        more = f"\n\nOnly the first {MAX_SHOWN} mistakes are shown." * (len(self.diagnostics) > MAX_SHOWN)
        return "\n\nerror: ".join(map(str, self.diagnostics[:MAX_SHOWN])) + more


class LimitError(RuleError):
    """A file past a documented limit, which ends the search for further mistakes."""


class StateError(UserError):
    """A fault that shows only in some state: a dead end, no stable model, NaN, a missing key."""


def mistake(message: str, span: Span, label: str = "", help: str = "") -> RuleError:
    return RuleError(Diagnostic(message, span, label, help))


class Mistakes:
    """Collects mistakes, so that a file's are all reported at once."""

    def __init__(self) -> None:
        self._found: dict[Span, Diagnostic] = {}

    @contextmanager
    def collect(self) -> Iterator[None]:
        try:
            yield
        except LimitError:
            raise
        except RuleError as error:
            for diagnostic in error.diagnostics:
                self._found.setdefault(diagnostic.span, diagnostic)
            if len(self._found) > MAX_SHOWN:
                raise LimitError(*self._sorted()) from None

    def raise_any(self) -> None:
        if self._found:
            raise RuleError(*self._sorted())

    def _sorted(self) -> list[Diagnostic]:
        return sorted(self._found.values(), key=lambda found: (found.span.source.name, found.span.start))


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A remedy that names the nearest of `known`, or nothing if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in sorted(known)}
    nearest = get_close_matches(name.lower()[:_MARGIN], by_lower_case, n=1, cutoff=0.65)
    return f"did you mean `{by_lower_case[nearest[0]]}`?" if nearest else ""


def listing(names: Iterable[object], most: int = 8) -> str:
    """Names in backticks, cut short if there are many."""
    quoted = [f"`{name}`" for name in dict.fromkeys(names)]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


def _width(text: str) -> int:
    return sum(2 if east_asian_width(c) in "WF" else 1 for c in text)
