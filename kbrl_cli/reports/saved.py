"""Reading a saved CSV file as data, also after a spreadsheet has saved it again."""

import csv
import math
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kbrl_cli.reading import reading

_SEPARATORS = ",;\t"
_GROUPED = re.compile(r"^\d{1,3}\.\d{3}$", re.MULTILINE)

Columns = dict[str, np.ndarray]


class Sheet(NamedTuple):
    """A CSV file's cells as they were written. Rows are equally long, and numbered as in a spreadsheet."""

    header: list[str]
    # The header as kbrl spells it.
    names: list[str]
    rows: list[list[str]]
    numbers: list[int]


def read_sheet(path: Path, required: Iterable[str]) -> Sheet:
    """A missing file has no rows, and empty rows are left out."""
    if not path.is_file() or not path.stat().st_size:
        return Sheet(list(required), list(required), [], [])
    with reading(path), path.open(encoding="utf-8-sig", newline="") as file:
        separator = max(_SEPARATORS, key=file.readline().count)
        file.seek(0)
        try:
            header, *rows = [*csv.reader(file, delimiter=separator, skipinitialspace=True)] or [[]]
        except csv.Error as error:
            raise ValueError(error) from None
        sheet = Sheet(header, [_column_name(cell) for cell in header], [], [])
        if missing := [name for name in required if name not in sheet.names]:
            raise ValueError(f"its first line should name the columns, and has no `{missing[0]}`")
        for number, row in enumerate(rows, 2):
            if len(row) != len(header):
                if any(row[len(header) :]):
                    raise ValueError(f"row {number} has {len(row)} cells, and the first has {len(header)}")
                row = (row + [""] * len(header))[: len(header)]
            if "".join(row).strip():
                sheet.rows.append(row)
                sheet.numbers.append(number)
    return sheet


def no_rows(columns: Mapping[str, type]) -> Columns:
    return {name: np.array([], object if kind is str else float) for name, kind in columns.items()}


def read_columns(path: Path, columns: Mapping[str, type], optional: Collection[str] = ()) -> Columns:
    """These columns, each as `str`, `float` or `int`. Numbers come as floats, and an empty cell as NaN.

    An `optional` column that the file lacks has empty cells.
    """
    sheet, table = read_sheet(path, [name for name in columns if name not in optional]), {}
    with reading(path):
        for name, kind in columns.items():
            column = sheet.names.index(name) if name in sheet.names else None
            cells = ["" if column is None else row[column].strip() for row in sheet.rows]
            if kind is int and (grouped := _GROUPED.search("\n".join(cells))):
                raise ValueError(f"its `{name}` has `{grouped[0]}`: write whole numbers with no separator")
            if kind is not str:
                rows = zip(cells, sheet.numbers, strict=True)
                table[name] = np.array([_number(cell, name, row) for cell, row in rows], float)
            else:
                table[name] = np.array(cells, object)
    return table


def _column_name(cell: str) -> str:
    """Our names start with a small letter, so `Mean Return` is one that was retyped."""
    name = "_".join(cell.split())
    return name.lower() if name[:1].isupper() else name


def _number(cell: str, column: str, row: int) -> float:
    try:
        return float(cell) if cell else math.nan
    except ValueError:
        raise ValueError(f"row {row} has `{cell}` as its `{column}`: write a number such as 12.5") from None
