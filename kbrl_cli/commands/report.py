"""`kbrl report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kbrl_cli.commands import output
from kbrl_cli.commands.options import Json

if TYPE_CHECKING:
    from kbrl_cli.reports.report import Report


def report(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A sweep's folder, or one run's.")],
    baseline: Annotated[
        str | None,
        typer.Option(metavar="ARM", help="Compare with this arm: its label, rule file, method or learner."),
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(metavar="NAME[:higher]", help="Give verdicts on a figure or count, like violations."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Say whether the rules helped, in tables, plots and report.html."""
    from kbrl_cli.reports.report import write_report

    written = write_report(folder, baseline, metric)
    if as_json:
        output.print_json(written.as_json())
    else:
        show(written)


def show(report: Report) -> None:
    for table in report.headline:
        output.print_table(table.header, table.rows, table.title)
        print()
    for note in report.notes:
        print(note)
    print(f"Plots, all figures and their method: {report.page}")
