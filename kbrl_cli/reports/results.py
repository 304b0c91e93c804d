"""results.csv: a row for each run, from the plan and the runs' own summaries."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, FiniteFloat, model_validator

from kbrl_cli.csv_text import unguard, write_rows
from kbrl_cli.errors import UserError
from kbrl_cli.reading import read_json, reading
from kbrl_cli.reports.saved import read_table

RESULTS = "results.csv"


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
    counts: dict[str, int] = {}

    @model_validator(mode="after")
    def _has_figures_when_done(self) -> Self:
        if self.status == "done" and None in (self.steps, self.episodes, self.final_return):
            raise ValueError("a finished run needs `steps`, `episodes` and `final_return`")
        return self


COLUMNS = [name for name in Result.model_fields if name != "counts"]


def refreshed(folder: Path, result: Result) -> Result:
    """`result` with the figures of its run's summary, if the run has one by now."""
    path = folder / result.folder / "summary.json"
    if not path.is_file():
        return result
    planned = result.model_dump(
        include={"env", "obs", "algo", "rules", "method", "variant", "without", "seed"}
    )
    planned["folder"] = result.folder
    try:
        with reading(path):
            return Result.model_validate(read_json(path) | planned | {"status": "done"})
    except UserError as error:
        return Result(**planned, status="failed", error=str(error))


def write_results(folder: Path, planned: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """Write the results.csv of a sweep, and return its rows.

    Each planned run gives its `folder` (relative), `env`, `obs`, `algo`, `rules`, `method`, `seed`,
    `variant`, `without` and, if it crashed, its `error`.
    """
    results = [Result(**run, status="failed" if run.get("error") else "pending") for run in planned]
    return save_results(folder, [refreshed(folder, result) for result in results])


def save_results(folder: Path, results: Sequence[Result]) -> pd.DataFrame:
    counts = sorted({name for result in results for name in result.counts} - set(COLUMNS))
    rows = [result.counts | result.model_dump(exclude={"counts"}) for result in results]
    table = pd.DataFrame(rows, columns=COLUMNS + counts, dtype=object)
    write_csv(folder / RESULTS, table)
    return table


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write a table of `object` columns, which keep whole numbers whole beside empty cells."""
    write_rows(path, table.columns, np.where(table.isna(), None, table.to_numpy()))  # type: ignore[call-overload]


def read_results(folder: Path) -> list[Result]:
    """The rows of a folder's results.csv, if it has one."""
    path = folder / RESULTS
    table = read_table(
        path, dict.fromkeys(["env", "algo", "rules", "method", "seed", "status", "folder"], str)
    )
    results = []
    for number, row in table.to_dict("index").items():
        cells = {unguard(str(name)): cell for name, cell in row.items() if not pd.isna(cell)}
        fields = {name: unguard(cells.pop(name)) for name in COLUMNS if name in cells}
        with reading(path, f"row {number}"):
            for name in (name for name, cell in cells.items() if not re.fullmatch(r"\d+(\.0*)?", cell)):
                raise ValueError(f"the column `{name}` is not one of kbrl's, and would be lost")
            results.append(Result.model_validate(fields | {"counts": cells}))
    return results
