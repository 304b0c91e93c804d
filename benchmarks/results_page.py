"""Make docs/results.md from docs/results/: its template and its CSV files, and nothing else.

    python benchmarks/results_page.py [RUNS]

With RUNS, the summaries in docs/results/ are first replaced by those of the experiments that it holds:
RUNS/NAME, as `kbrl reproduce --out RUNS` leaves it.
The others stay as they are, and smoke runs are never taken.
"""

import argparse
import shutil
from dataclasses import replace
from pathlib import Path

import jinja2

from kbrl_cli.errors import UserError
from kbrl_cli.reports.markup import markdown_table, markdown_text
from kbrl_cli.reproduce.claims import RULE
from kbrl_cli.reproduce.study import studies
from kbrl_cli.reproduce.summary import read_summary, summarise, write_summary
from kbrl_cli.runs.folder import SUMMARY

RESULTS = Path(__file__).parents[1] / "docs" / "results"
TEMPLATE = "page.md.jinja"


def collect(runs: Path, results: Path) -> list[str]:
    """Gives the names of the experiments that it took."""
    found = {}
    for study in studies():
        for scaled in [study, replace(study, pixels=True)] if study.spec.paper_scale else [study]:
            folder = runs / scaled.folder_name
            if _has_finished_runs(folder):
                found[scaled.folder_name] = summarise(scaled, folder)
    if not found:
        raise UserError(f"{runs} holds no finished run of a bundled experiment")
    for name, summary in found.items():
        shutil.rmtree(results / name, ignore_errors=True)
        write_summary(summary, results / name)
    return list(found)


def _has_finished_runs(folder: Path) -> bool:
    return any(folder.glob(f"*/{SUMMARY}")) or any(folder.glob("*-seed*.json"))


def render(results: Path) -> str:
    summaries = {
        path.parent.relative_to(results).as_posix(): read_summary(path.parent)
        for path in results.rglob("about.csv")
    }
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(results),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"markdown": markdown_text, "markdown_table": markdown_table}
    return templates.get_template(TEMPLATE).render(summaries=summaries, rule=RULE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", metavar="RUNS", nargs="?", type=Path)
    runs = parser.parse_args().runs
    try:
        if runs:
            print("Took", ", ".join(collect(runs, RESULTS)))
    except UserError as error:
        parser.error(str(error))
    RESULTS.with_suffix(".md").write_text(render(RESULTS), encoding="utf-8")


if __name__ == "__main__":
    main()
