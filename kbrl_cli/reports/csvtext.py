"""Text cells that a spreadsheet shows as text and never runs as a formula."""

_QUOTE = "'"
# The quote is among them so that `unguard` undoes `guard` for every text.
_TRIGGERS = ("=", "+", "-", "@", _QUOTE)


def _needs_quote(text: str) -> bool:
    return text.startswith(("\t", "\r")) or text.lstrip().startswith(_TRIGGERS)


def guard(text: str) -> str:
    """`text` as it goes into a CSV cell. For text only: a negative number would be quoted too."""
    return _QUOTE + text if _needs_quote(text) else text


def unguard(cell: str) -> str:
    """The text that `guard` turned into `cell`."""
    return cell[1:] if cell.startswith(_QUOTE) and _needs_quote(cell[1:]) else cell
