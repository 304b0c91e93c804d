"""The errors that reach a user as a message rather than a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """A mistake in what the user gave. The command line prints it and exits 2."""


class RunError(Exception):
    """A run that started and could not finish. The command line prints it and exits 1."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that is not among `known`, with the nearest one or else all of them."""
    choices = sorted(known)
    nearest = get_close_matches(name, choices, n=1)
    hint = f"did you mean `{nearest[0]}`?" if nearest else f"choose from {', '.join(choices)}"
    return UserError(f"unknown {kind} `{name}`: {hint}")
