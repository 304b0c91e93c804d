"""A fault in the code that is played, most often a user's environment, as a message."""

from collections.abc import Iterator
from contextlib import contextmanager

from kbrl_cli.envs.imports import describe
from kbrl_cli.errors import RunError, UserError


@contextmanager
def failing_as(what: str) -> Iterator[None]:
    """Turn an exception that has no message of ours into a RunError, which says where it was raised."""
    try:
        yield
    except UserError, RunError:
        raise
    except (Exception, SystemExit) as error:  # `sys.exit(0)` would otherwise pass for success
        raise RunError(f"{what} failed: {describe(error)}") from error
