"""Reading files as data, with errors that name the file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from kbrl_cli.errors import UserError

_OBJECT = TypeAdapter(dict[str, Any])


@contextmanager
def reading(path: Path, place: str = "") -> Iterator[None]:
    """Turn whatever is wrong with the file at `path`, or with one `place` in it, into a `UserError`."""
    where = f"{path}, {place}" if place else path
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        field = "".join(f"`{part}`: " for part in first["loc"])
        reason = first["msg"].removeprefix("Value error, ").lower()
        raise UserError(f"cannot read {where}: {field}{reason}") from None
    except UnicodeDecodeError:
        raise UserError(f"cannot read {where}: it is not UTF-8 text") from None
    except OSError as error:
        raise UserError(f"cannot read {where}: {error.strerror or error}") from None
    except (ValueError, OverflowError, RecursionError) as error:
        raise UserError(f"cannot read {where}: {str(error).strip()}") from None


def read_json(path: Path) -> dict[str, Any]:
    with reading(path):
        return _OBJECT.validate_json(path.read_text(encoding="utf-8-sig"))
