"""From a file as someone saved it to the text that the grammar reads."""

import re
from pathlib import Path

from kbrl_cli.errors import UserError
from kbrl_cli.knowledge import limits
from kbrl_cli.knowledge.diagnostics import QUOTED, Source, Span, mistake
from kbrl_cli.reading import reading

# A fixed table and not NFKC, which would turn `10²` into `102`.
_TO_ASCII = str.maketrans(
    {"（": "(", "）": ")", "，": ",", "。": ".", "−": "-", "≤": "<=", "≥": ">=", "≠": "!="}
    | dict.fromkeys("\u00a0\u2007\u202f\u3000", " ")
)
_TO_TRANSLATE = re.compile(rf"{QUOTED}|[“”](?P<curly>[^“”\"\n]*)[“”]|[%#].*|[^\0-\x7f]")


def read_text(path: Path) -> str:
    """The text of a rule file, read no further than the limit on its size."""
    with reading(path), path.open("rb") as file:
        data = file.read(limits.FILE_BYTES + 1)
        _check_size(len(data), str(path))
        return data.decode("utf-8-sig")


def make_source(name: str, text: str) -> Source:
    """`text` with plain line ends, no byte-order mark, and ASCII punctuation outside quotes."""
    _check_size(len(text), name)
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    source = Source(name, _TO_TRANSLATE.sub(_as_ascii, text))
    if (at := source.text.find("\0")) >= 0:
        span = Span(source, at, at + 1)
        raise mistake("this is not UTF-8 text", span, "a null byte", "save the file with the encoding UTF-8")
    return source


def _as_ascii(match: re.Match[str]) -> str:
    if match["curly"] is not None:
        return f'"{match["curly"]}"'
    return match["quoted"] or match[0].translate(_TO_ASCII)


def _check_size(size: int, name: str) -> None:
    if size > limits.FILE_BYTES:
        raise UserError(
            f"{name} is too large: the limit on a rule file's size is {limits.FILE_BYTES:,} bytes; "
            "`for` and variables say in one line what many similar lines do"
        )
