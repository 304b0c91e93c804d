"""results.csv: a row for each run, from the plan and the runs' own summaries, which are the record."""

import itertools
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, FiniteFloat, model_validator

from kbrl_cli.csv_text import Verbatim, unguard, write_rows
from kbrl_cli.errors import UserError
from kbrl_cli.reading import read_json, reading
from kbrl_cli.reports.manifest import arm_of, planned_settings, run_settings
from kbrl_cli.reports.saved import Sheet, read_sheet

RESULTS = "results.csv"
_DELETED = "deleted"


class Result(BaseModel):
    """One run. The figures are None until it is done."""

    model_config = ConfigDict(frozen=True)

    env: str
    obs: str = ""
    algo: str
    rules: str
    method: str
    variant: str = ""
    without: str = ""
    seed: int
    status: Literal["done", "failed", "pending"] = "pending"
    steps: int | None = None
    episodes: int | None = None
    final_return: FiniteFloat | None = None
    best_return: float | None = None
    goal: float | None = None
    steps_to_goal: int | None = None
    episodes_to_goal: int | None = None
    violations: int | None = None
    dead_ends: int | None = None
    train_seconds: float | None = None
    compiled: bool | None = None
    exact: bool | None = None
    error: str = ""
    folder: str
    # Format 1 has none of these.
    stopped_at_goal: bool | None = None
    final_episodes: int | None = None
    truncated: int | None = None
    forbidden_choices: float | None = None
    random_return: float | None = None
    rules_return: float | None = None
    seeded: bool | None = None
    device: str | None = None
    counts: dict[str, int | float] = {}

    @model_validator(mode="after")
    def _has_figures_when_done(self) -> Self:
        if self.status == "done" and None in (self.steps, self.episodes, self.final_return):
            raise ValueError("a finished run needs `steps`, `episodes` and `final_return`")
        return self


COLUMNS = [name for name in Result.model_fields if name != "counts"]
_FORMAT_1_COLUMNS = COLUMNS[: COLUMNS.index("stopped_at_goal")]
_PLANNED = {"env", "obs", "algo", "rules", "method", "variant", "without", "seed", "folder"}
_REQUIRED = ("env", "algo", "rules", "method", "seed", "status", "folder")


def refreshed(folder: Path, results: Iterable[Result]) -> list[Result]:
    """The runs, with the figures of their summaries where they have finished by now."""
    lengths = {name: arm.get("steps") for name, arm in planned_settings(folder).items()}
    return [_refreshed(folder, result, lengths.get(arm_of(result.folder))) for result in results]


def _refreshed(folder: Path, result: Result, length: object) -> Result:
    path = folder / result.folder / "summary.json"
    if not path.is_file():
        return result
    planned = result.model_dump(include=_PLANNED)
    try:
        with reading(path):
            done = Result.model_validate(read_json(path) | planned | {"status": "done"})
    except UserError as error:
        return Result(**planned, status="failed", error=str(error))
    if isinstance(length, int) and done.steps != length:
        # A sweep that was given more steps leaves a run's summary in place until that run goes on.
        allowed = run_settings(path.parent).get("steps")
        if isinstance(allowed, int) and allowed < length:
            return result
    return done


def _planned(run: Mapping[str, Any]) -> Result:
    return Result(**run, status="failed" if run.get("error") else "pending")


def read_plan(folder: Path) -> list[Result]:
    """The runs that a folder's results.csv lists, without their figures."""
    sheet, results = read_sheet(folder / RESULTS, _REQUIRED), []
    wanted = {name: sheet.names.index(name) for name in (*_PLANNED, "status", "error") if name in sheet.names}
    for number, row in zip(sheet.numbers, sheet.rows, strict=True):
        cells = {name: unguard(row[column].strip()) for name, column in wanted.items()}
        # A row with no folder is the user's own.
        if cells.pop("status") != _DELETED and cells["folder"]:
            with reading(folder / RESULTS, f"row {number}"):
                results.append(_planned(cells))
    return results


def write_results(folder: Path, planned: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """Write the results.csv of a sweep, and return its runs' rows.

    Each planned run gives its `folder` (relative), `env`, `obs`, `algo`, `rules`, `method`, `seed`,
    `variant`, `without` and, if it crashed, its `error`.
    """
    return save_results(folder, refreshed(folder, map(_planned, planned)))


def save_results(folder: Path, results: Sequence[Result]) -> pd.DataFrame:
    """Write results.csv, with the columns and rows that the user added to it."""
    names = sorted({name for result in results for name in result.counts})
    counts = {name: f"count_{name}" if name in COLUMNS else name for name in names}
    header = COLUMNS + list(counts.values())
    rows = [
        [*(getattr(result, name) for name in COLUMNS), *(result.counts.get(name) for name in counts)]
        for result in results
    ]
    write_rows(folder / RESULTS, *_with_additions(_earlier(folder / RESULTS), header, rows))
    return pd.DataFrame(rows, columns=header, dtype=object)


def _earlier(path: Path) -> Sheet:
    """A table that cannot be read is kept under another name, so that a running sweep can go on."""
    try:
        return read_sheet(path, _REQUIRED)
    except UserError as error:
        names = (path.with_name(f"{path.stem}-{number}.csv") for number in itertools.count(1))
        kept = path.rename(next(name for name in names if not name.exists()))
        logging.getLogger("kbrl").warning("%s. It is kept as %s", error, kept.name)
        return read_sheet(path, _REQUIRED)


def _with_additions(
    earlier: Sheet, header: list[str], rows: list[list[Any]]
) -> tuple[list[str], list[list[Any]]]:
    if not earlier.rows:
        return header, rows
    known = COLUMNS if set(COLUMNS) <= set(earlier.names) else _FORMAT_1_COLUMNS
    ours = {name: earlier.names.index(name) for name in known if name in earlier.names}
    # A count's name is matched exactly, since `Fell` beside `fell` is the user's.
    written = [unguard(name.strip()) for name in earlier.header]
    ours |= {name: written.index(name) for name in header[len(COLUMNS) :] if name in written}
    added = [
        column
        for column, name in enumerate(earlier.header)
        if column not in ours.values() and (name or any(row[column] for row in earlier.rows))
    ]

    def additions(row: list[str]) -> list[Verbatim]:
        return [Verbatim(row[column]) for column in added]

    waiting = dict(enumerate(earlier.rows))
    places = {unguard(row[ours["folder"]].strip()): place for place, row in reversed(waiting.items())}
    blank = [""] * len(earlier.header)
    merged = [
        row + additions(waiting.pop(places.get(row[header.index("folder")], -1), blank)) for row in rows
    ]
    for row in waiting.values():
        cells = {name: Verbatim(row[column]) for name, column in ours.items()}
        if cells["folder"].strip():
            if not any(additions(row)):
                continue
            cells = {name: cells[name] for name in _PLANNED & set(cells)} | {"status": Verbatim(_DELETED)}
        merged.append([cells.get(name) for name in header] + additions(row))
    return header + list(additions(earlier.header)), merged


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write a table of `object` columns, which keep whole numbers whole beside empty cells."""
    write_rows(path, table.columns, np.where(table.isna(), None, table.to_numpy()))  # type: ignore[call-overload]
