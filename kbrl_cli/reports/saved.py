"""Reading a saved CSV file as data, with errors that name the file."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from kbrl_cli.reading import reading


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
