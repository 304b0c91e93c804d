"""From a file as someone saved it to the text that the grammar reads."""

from pathlib import Path

from kbrl_cli.errors import UserError
from kbrl_cli.knowledge import limits
from kbrl_cli.knowledge.diagnostics import Source, Span, mistake
from kbrl_cli.reading import reading

# A fixed table and not NFKC, which would turn `10²` into `102`.
_TO_ASCII = str.maketrans(
    {"（": "(", "）": ")", "，": ",", "。": ".", "−": "-", "≤": "<=", "≥": ">=", "≠": "!=", "\r": "\n"}
    | dict.fromkeys("\u00a0\u2007\u202f\u3000", " ")
)


def read_text(path: Path) -> str:
    """The text of a rule file, read no further than the limit on its size."""
    with reading(path), path.open("rb") as file:
        data = file.read(limits.FILE_BYTES + 1)
        _check_size(len(data), str(path))
        return data.decode("utf-8-sig")


def make_source(name: str, text: str) -> Source:
    """`text` with plain line ends, no byte-order mark, and ASCII for full-width punctuation."""
    _check_size(len(text), name)
    source = Source(name, text.removeprefix("\ufeff").replace("\r\n", "\n").translate(_TO_ASCII))
    if (at := source.text.find("\0")) >= 0:
        span = Span(source, at, at + 1)
        raise mistake("this is not UTF-8 text", span, "a null byte", "save the file with the encoding UTF-8")
    return source


def _check_size(size: int, name: str) -> None:
    if size > limits.FILE_BYTES:
        raise UserError(
            f"{name} is too large: the limit on a rule file's size is {limits.FILE_BYTES:,} bytes; "
            "`for` and variables say in one line what many similar lines do"
        )
