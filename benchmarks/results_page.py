"""Make docs/results.md from docs/results/: its template and its CSV files, and nothing else.

    python benchmarks/results_page.py [RUNS]

With RUNS, the summaries in docs/results/ are first replaced by those of the experiments that it holds:
RUNS/NAME, as `kbrl reproduce --out RUNS` leaves it, and RUNS/teach/NAME, the sweep of
experiments/teach/NAME.toml. The others stay as they are, and smoke runs are never taken.
"""

import argparse
import shutil
from dataclasses import replace
from pathlib import Path

import jinja2

from kbrl_cli import bundled
from kbrl_cli.errors import UserError
from kbrl_cli.reports.figures import Figures
from kbrl_cli.reports.markup import markdown_table, markdown_text
from kbrl_cli.reports.report import build_report
from kbrl_cli.reports.statistics import Estimate
from kbrl_cli.reports.tables import MISSING
from kbrl_cli.reproduce.claims import RULE
from kbrl_cli.reproduce.findings import estimate_text
from kbrl_cli.reproduce.methods import overview_cells
from kbrl_cli.reproduce.study import studies
from kbrl_cli.reproduce.summary import Summary, about, read_summary, summarise, unfinished, write_summary
from kbrl_cli.runs.folder import SUMMARY
from kbrl_cli.sweeps.experiment import read_experiment

RESULTS = Path(__file__).parents[1] / "docs" / "results"
TEMPLATE = "page.md.jinja"
TEACH = {f"teach/{path.stem}": path for path in sorted((bundled.EXPERIMENTS / "teach").glob("*.toml"))}


def collect(runs: Path, results: Path) -> list[str]:
    """Gives the names of the experiments that it took."""
    found = {}
    for study in studies():
        for scaled in [study, replace(study, pixels=True)] if study.spec.paper_scale else [study]:
            folder = runs / scaled.folder_name
            if _has_finished_runs(folder):
                found[scaled.folder_name] = summarise(scaled, folder)
    for name, path in TEACH.items():
        if _has_finished_runs(runs / name):
            found[name] = teach_summary(path, runs / name)
    if not found:
        raise UserError(f"{runs} holds no finished run of a bundled experiment")
    for name, summary in found.items():
        shutil.rmtree(results / name, ignore_errors=True)
        write_summary(summary, results / name)
    return list(found)


def _has_finished_runs(folder: Path) -> bool:
    return any(folder.glob(f"*/{SUMMARY}")) or any(folder.glob("*-seed*.json"))


def teach_summary(path: Path, folder: Path) -> Summary:
    """The figures of the sweep's own report that its way of evaluating can support."""
    experiment, report = read_experiment(path), build_report(folder)
    stops = experiment.fixed.get("stop_at_goal", False)
    # With evaluations only at the start and the end, nothing is known of when the goal was reached.
    timed = stops or any(len(curve.steps) > 2 for arm in report.figures for curve in arm.history.returns)

    table = []
    for arm, cells in overview_cells(report).items():
        figures = report.figures[arm]
        name = "no rules" if arm.key.method == "none" else arm.key.method
        row = {
            "learner": arm.key.subject.algo,
            "arm": f"{name} {arm.key.variant}".strip(),
            "seeds": cells["seeds"],
        }
        if timed:
            row |= {key: cells.get(key, MISSING) for key in ("steps to goal", "censored")}
            row["mean episodes to goal"] = _estimate(figures, "mean_episodes_to_goal")
        if not stops:
            row["final return"] = _estimate(figures, "final_return")
        row["violations"] = cells.get("violations", MISSING)
        shown = ("learning", "ending", "verdict") if timed else ("ending",)
        row |= {key: cells.get(key, MISSING) for key in shown}
        table.append(row)
    # No path of the machine that made them goes into the repository.
    runs = [
        run.model_dump(exclude={"folder", "error", "counts"}) | {"rules": Path(run.rules).name}
        for run in report.results
    ]
    command = f"kbrl sweep experiments/teach/{path.name}"
    return Summary(about(experiment.description, [], command, folder, unfinished(report)), table, runs=runs)


def _estimate(figures: Figures, name: str) -> str:
    if name not in figures:
        return MISSING
    return estimate_text(Estimate(*(figures.get(name + end) for end in ("", "_low", "_high"))), 1)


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
