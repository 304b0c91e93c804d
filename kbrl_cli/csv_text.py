"""Writing CSV files whose text a spreadsheet shows as text, and never runs as a formula."""

import csv
import io
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from kbrl_cli.atomic import write_bytes

_QUOTE = "'"
# The quote is among them so that `unguard` undoes `guard` for every text.
_TRIGGERS = ("=", "+", "-", "@", _QUOTE)


class Verbatim(str):
    """A cell that was read from a file, and goes back as it was: the user's own number, text or formula."""


def _needs_quote(text: str) -> bool:
    return text.startswith(("\t", "\r")) or text.lstrip().startswith(_TRIGGERS)


def guard(text: str) -> str:
    """`text` as it goes into a CSV cell. For text only: a negative number would be quoted too."""
    return _QUOTE + text if _needs_quote(text) else text


def unguard(cell: str) -> str:
    """The text that `guard` turned into `cell`."""
    return cell[1:] if cell.startswith(_QUOTE) and _needs_quote(cell[1:]) else cell


def write_rows(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]], above: str = "") -> None:
    """Write a table with all its text guarded. None is an empty cell, and `above` precedes the header."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [guard(cell) if isinstance(cell, str) and not isinstance(cell, Verbatim) else cell for cell in row]
        for row in chain([header], rows)
    )
    # A file name that is not UTF-8 reaches us with surrogates in it.
    write_bytes(path, (above + text.getvalue()).encode(errors="replace"))
