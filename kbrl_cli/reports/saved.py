"""Reading a run's saved files as data, with errors that name the file."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import TypeAdapter, ValidationError

from kbrl_cli.errors import UserError

_OBJECT = TypeAdapter(dict[str, Any])


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever is wrong with the file at `path` into a `UserError`."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        field = "".join(f"`{part}`: " for part in first["loc"])
        raise UserError(f"cannot read {path}: {field}{first['msg'].lower()}") from None
    except UnicodeDecodeError:
        raise UserError(f"cannot read {path}: it is not UTF-8 text") from None
    except (OSError, ValueError, OverflowError) as error:
        raise UserError(f"cannot read {path}: {str(error).strip()}") from None


def read_json(path: Path) -> dict[str, Any]:
    with reading(path):
        return _OBJECT.validate_json(path.read_text(encoding="utf-8-sig"))


def empty_table(columns: Mapping[str, Any]) -> pd.DataFrame:
    return pd.DataFrame({name: pd.Series(dtype=kind) for name, kind in columns.items()})


def read_table(path: Path, columns: Mapping[str, Any]) -> pd.DataFrame:
    """A CSV file with `columns` read as their types and any others as text. A missing file has no rows."""
    if not path.is_file() or not path.stat().st_size:
        return empty_table(columns)
    with reading(path):
        types = defaultdict(lambda: str, columns)
        # Only an empty cell is missing: "None" and "NA" are fine names.
        table = pd.read_csv(path, dtype=types, keep_default_na=False, na_values=[""], index_col=False)
        if missing := [name for name in columns if name not in table.columns]:
            raise ValueError(f"its first line should name the column `{missing[0]}`, between commas")
    return table
