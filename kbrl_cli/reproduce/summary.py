"""An experiment's summary: worked out from its folder alone, and kept there as small files."""

import csv
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from kbrl_cli.atomic import write_bytes
from kbrl_cli.csv_text import unguard
from kbrl_cli.errors import UserError
from kbrl_cli.reports.report import write_report
from kbrl_cli.reports.results import write_csv
from kbrl_cli.reports.statistics import Estimate
from kbrl_cli.reports.survey import survey
from kbrl_cli.reports.tables import MISSING, Table
from kbrl_cli.reproduce.advice.findings import advice
from kbrl_cli.reproduce.controllers import controllers
from kbrl_cli.reproduce.episodes import episodes
from kbrl_cli.reproduce.findings import Findings, estimate_text
from kbrl_cli.reproduce.methods import methods
from kbrl_cli.reproduce.pairs import evaluations, training
from kbrl_cli.reproduce.study import Study
from kbrl_cli.reproduce.timing import timing
from kbrl_cli.runs.folder import locked
from kbrl_cli.sweeps.driver import MANIFEST
from kbrl_cli.sweeps.origin import ORIGIN, read_origins

SUMMARY, PLOT = "summary", "plot.png"
SMOKE_RUN = (
    "Smoke run: it shows only that the experiment runs. Its figures mean nothing, and get no verdicts."
)
_LAYOUTS = {layout.__name__: layout for layout in (episodes, evaluations, training, timing, methods)}
_MORE_TABLES = "table-[2-9].csv"
_COMPARISONS = ("learning", "ending", "verdict")

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Summary:
    """`about` has the description, note, command, code and hardware."""

    about: dict[str, str]
    table: Rows
    claims: Rows = field(default_factory=list)
    runs: Rows = field(default_factory=list)
    plot: bytes | None = None
    more_tables: list[Rows] = field(default_factory=list)

    @property
    def tables(self) -> list[Table]:
        """The figures and then, if there are claims, the verdicts."""
        figures = [_without_repeats(rows) for rows in (self.table, *self.more_tables)]
        return [_as_table(rows) for rows in (*figures, self._verdicts()) if rows]

    def _verdicts(self) -> Rows:
        """A row a claim or, where the claims are made of several learners or tasks, a row for each."""
        if len({row["group"] for row in self.claims}) == 1:
            return [{name: row[name] for name in ("claim", "ours", "verdict")} for row in self.claims]
        groups: dict[str, dict[str, str]] = {}
        for row in self.claims:
            cells = groups.setdefault(row["group"], {"claim for": row["group"]})
            cells[row["claim"]] = f"{row['verdict']}: {row['ours']}".removesuffix(f": {MISSING}")
        return list(groups.values())


def summarise(study: Study, folder: Path) -> Summary:
    """Write the report and the summary of a folder that has a finished run."""
    with locked(folder, ORIGIN if study.spec.layout == "controllers" else MANIFEST):
        if study.spec.layout == "controllers":
            findings = controllers(study, folder)
            lacking = findings.runs["seed"].nunique() * len(study.spec.names) - len(findings.runs)
        else:
            results = survey(folder, [])
            if not (done := sum(run.status == "done" for run in results)):
                raise UserError(f"no run in {folder} has finished yet")
            lacking = len(results) - done
            if study.spec.layout == "advice":
                findings = advice(study, folder, results)
            else:
                findings = _LAYOUTS[study.spec.layout](study, write_report(folder))
        summary = _summary(study, folder, findings, lacking)
        write_summary(summary, folder / SUMMARY)
    return summary


def about(description: str, notes: list[str], command: str, folder: Path, lacking: int) -> dict[str, str]:
    """`lacking` is the number of runs that are planned and not done."""
    origins = read_origins(folder)
    if lacking:
        notes = [*notes, f"Provisional: {lacking} of the runs failed or have not finished."]
    return {
        "description": description,
        "note": " ".join(" ".join(notes).split()),
        "command": command,
        "code": " and ".join(dict.fromkeys(origin.code for origin in origins)) or "an unrecorded version",
        "hardware": " and ".join(dict.fromkeys(each.hardware for each in origins)) or "unrecorded hardware",
    }


def write_summary(summary: Summary, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    files = {"about": [summary.about], "table": summary.table, "claims": summary.claims, "runs": summary.runs}
    files |= {f"table-{place}": rows for place, rows in enumerate(summary.more_tables, 2)}
    for path in folder.glob(_MORE_TABLES):
        path.unlink()
    for name, rows in files.items():
        if rows:
            write_csv(folder / f"{name}.csv", pd.DataFrame(rows, dtype=object))
    if summary.plot:
        write_bytes(folder / PLOT, summary.plot)


def read_summary(folder: Path) -> Summary:
    """What `write_summary` wrote, with every cell as text."""

    def rows(name: str) -> Rows:
        path = folder / f"{name}.csv"
        lines = path.read_text(encoding="utf-8").splitlines() if path.is_file() else []
        return [{unguard(key): unguard(cell) for key, cell in row.items()} for row in csv.DictReader(lines)]

    plot = (folder / PLOT).read_bytes() if (folder / PLOT).is_file() else None
    more = [rows(path.stem) for path in sorted(folder.glob(_MORE_TABLES))]
    return Summary(rows("about")[0], rows("table"), rows("claims"), rows("runs"), plot, more)


def _summary(study: Study, folder: Path, findings: Findings, lacking: int) -> Summary:
    runs, table, command = findings.runs, findings.table, study.command + findings.options
    description = (
        study.experiment.description + ", on objects" * study.on_objects + ", on pixels" * study.pixels
    )
    seeds = sorted(runs["seed"].unique())
    if study.quick:
        description, notes, claims = f"SMOKE RUN of {description}", [SMOKE_RUN], []
        table = [{key: cell for key, cell in row.items() if key not in _COMPARISONS} for row in table]
    else:
        counts = runs.groupby(list(findings.arm_columns)).size()
        span = " to ".join(map(str, dict.fromkeys([counts.min(), counts.max()])))
        notes = [study.spec.note, f"Seeds an arm: {span}.", *findings.notes]
        claims = _claims(study, runs, provisional=lacking > 0) if study.spec.claims else []
        if seeds != study.experiment.seeds:
            command += f" --seeds {','.join(map(str, seeds))}"
    rows: Rows = [{str(key): cell for key, cell in row.items()} for row in runs.round(4).to_dict("records")]
    described = about(description, notes, command, folder, lacking)
    return Summary(described, table, claims, rows, findings.plot, findings.more_tables)


def _claims(study: Study, runs: pd.DataFrame, provisional: bool) -> Rows:
    claims = []
    for group, own in runs.groupby("group", sort=False):
        for claim in study.spec.claims:
            row = claim.assess(str(group), own, study.on_objects, study.limits(claim.figure))
            estimate = Estimate(row["value"], row["low"], row["high"])
            row["ours"] = estimate_text(estimate, study.spec.digits) if row["seeds"] else MISSING
            row["verdict"] += " (provisional)" * provisional
            claims.append(row)
    return claims


def _without_repeats(rows: Rows) -> Rows:
    """A run of rows that begin alike says so once."""
    first = next(iter(rows[0]))
    return [
        row | {first: ""} if place and row[first] == rows[place - 1][first] else row
        for place, row in enumerate(rows)
    ]


class _TextTable(Table):
    """Its cells mix words and numbers, so none is aligned to the right."""

    @property
    def numeric(self) -> list[bool]:
        return [False] * len(self.header)


def _as_table(rows: Rows) -> Table:
    header = [name for name in rows[0] if any(row[name] != MISSING for row in rows)]
    return _TextTable("", header, [[row[name] for name in header] for row in rows])
