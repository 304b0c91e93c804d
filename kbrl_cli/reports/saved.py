"""Reading a saved CSV file as data, also after a spreadsheet has saved it again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kbrl_cli.reading import reading

_SEPARATORS = ",;\t"
_stripped = np.frompyfunc(str.strip, 1, 1)


def empty_table(columns: Mapping[str, Any]) -> pd.DataFrame:
    return pd.DataFrame({name: pd.Series(dtype=kind) for name, kind in columns.items()})


def read_table(path: Path, columns: Mapping[str, Any]) -> pd.DataFrame:
    """A CSV file with `columns` read as their types, `float` or `str`, and any others as text.

    Rows are numbered as in a spreadsheet, and an empty cell is NaN. A missing file has no rows.
    """
    if not path.is_file() or not path.stat().st_size:
        return empty_table(columns)
    with reading(path), path.open(encoding="utf-8-sig") as file:
        header = file.readline()
        separator = max(_SEPARATORS, key=header.count)
        names = [_column_name(cell) for cell in header.split(separator)]
        if missing := [name for name in columns if name not in names]:
            raise ValueError(f"its first line should name the columns, and has no `{missing[0]}`")
        file.seek(0)
        # With the header read as a row, a longer row is an error and does not shift the columns.
        # Nothing is taken for missing here, since "None" and "NA" are fine names.
        text = pd.read_csv(
            file,
            sep=separator,
            header=None,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
        cells = _stripped(text.to_numpy()[1:])
        filled = (cells != "").any(axis=1)
        rows, cells = (np.flatnonzero(filled) + 2).tolist(), np.where(cells == "", np.nan, cells)[filled]
        table = dict(zip(names, cells.T, strict=True))
        for name in (name for name, kind in columns.items() if kind is float):
            table[name] = np.array(
                [_number(cell, name, row) for cell, row in zip(table[name], rows, strict=True)]
            )
    return pd.DataFrame(table, index=rows)


def _column_name(cell: str) -> str:
    """Our names start with a small letter, so `Mean Return` is one that was retyped."""
    name = "_".join(cell.replace('"', "").split())
    return name.lower() if name[:1].isupper() else name


def _number(cell: str | float, column: str, row: int) -> float:
    try:
        return float(cell)
    except ValueError:
        raise ValueError(f"row {row} has `{cell}` as its `{column}`: write a number such as 12.5") from None
