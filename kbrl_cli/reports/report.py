"""A folder's report: worked out from its saved files, and written beside them."""

import base64
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from kbrl_cli.atomic import write_bytes
from kbrl_cli.errors import UserError
from kbrl_cli.reports import markup, plots, tables
from kbrl_cli.reports.arms import ArmResults, group_arms
from kbrl_cli.reports.baselines import pair_with_baselines
from kbrl_cli.reports.caveats import METHOD, caveats
from kbrl_cli.reports.comparison import against_baselines, rank_rules
from kbrl_cli.reports.figures import Figures, arm_figures, comparison_figures
from kbrl_cli.reports.manifest import MANIFEST
from kbrl_cli.reports.measures import find_metric
from kbrl_cli.reports.policy_map import PolicyMap, policy_png, read_policy_map
from kbrl_cli.reports.results import Result, save_results, write_csv
from kbrl_cli.reports.survey import survey
from kbrl_cli.reports.tables import Table
from kbrl_cli.reports.trust import trust_json, trust_table

PAGE, FILES = "report.html", "report"
_MOST_PLOTS, _MOST_MAPS = 50, 8
_MOST_FILE_NOTES = 10


@dataclass(frozen=True)
class Report:
    folder: Path
    results: list[Result]
    # Each arm's figures, with those of its comparison with the baseline if it has one.
    figures: dict[ArmResults, Figures]
    # For each arm with ablations, a row for each rule: its ablated arm, and the whole arm against that.
    rankings: dict[ArmResults, list[Figures]]
    notes: list[str]

    @property
    def page(self) -> Path:
        return self.folder / PAGE

    @property
    def headline(self) -> list[Table]:
        ranked = (table for item in self.rankings.items() for table in tables.ranking(*item))
        found = [tables.overview(self.figures), tables.findings(self.figures), *ranked]
        found.append(trust_table(list(self.figures)))
        return [table for table in found if table.rows]

    def as_json(self) -> dict[str, Any]:
        return {
            "arms": list(self.figures.values()),
            "ranking": [row for ranking in self.rankings.values() for row in ranking],
            "trust": trust_json(list(self.figures)),
            "notes": self.notes,
            "page": str(self.page),
        }


@dataclass(frozen=True)
class _Section:
    title: str
    tables: list[Table]
    # File name to content.
    plots: dict[str, bytes]


def build_report(folder: Path, baseline: str | None = None, metric: str | None = None) -> Report:
    """The figures and verdicts, against the arm named `baseline` and on `metric`. It writes nothing."""
    left_out: list[str] = []
    results = survey(folder, left_out)
    arms = group_arms(folder, results, left_out)
    chosen = None if metric is None else find_metric(metric, arms)
    on_pairs: list[str] = []
    baselines = pair_with_baselines(arms, baseline, (folder / MANIFEST).exists(), on_pairs)
    comparisons, ranked = against_baselines(baselines, chosen), rank_rules(arms, chosen)
    figures = {arm: arm_figures(arm) for arm in arms}
    rankings = {
        whole: [
            figures[each.reference] | {"rank": rank} | comparison_figures(each)
            for rank, each in enumerate(ranking, 1)
        ]
        for whole, ranking in ranked.items()
    }
    for arm, comparison in comparisons.items():
        figures[arm] |= comparison_figures(comparison)

    if (more := len(left_out) - _MOST_FILE_NOTES) > 0:
        left_out[_MOST_FILE_NOTES:] = [f"Left out: {more} more."]
    shown = [each for each in comparisons.values() if not each.arm.whole]
    shown += [each for ranking in ranked.values() for each in ranking]
    notes = on_pairs + caveats(figures, shown) + left_out
    if (plotted := len(list(_plot_groups(arms)))) > _MOST_PLOTS:
        notes.append(f"Only the first {_MOST_PLOTS} of {plotted} groups of arms are plotted.")
    return Report(folder, results, figures, rankings, [tables.one_line(note) for note in notes])


def write_report(folder: Path, baseline: str | None = None, metric: str | None = None) -> Report:
    """Write results.csv, report.html and the folder `report` for a sweep, a folder of runs or one run."""
    report = build_report(folder, baseline, metric)
    files = folder / FILES
    if files.is_symlink() or files.is_file():
        raise UserError(f"{files} is in the way of the report's own folder of that name: move it")
    groups = list(_plot_groups(list(report.figures)))[:_MOST_PLOTS]
    images, pdf = plots.draw(groups)
    sections = _sections(report, groups, images, _policy_maps(report))
    contents = {name: content for section in sections for name, content in section.plots.items()}
    if pdf:
        contents["curves.pdf"] = pdf
    contents["tables.md"] = _document("tables.md", report, sections)
    contents["tables.tex"] = _document("tables.tex", report, sections)

    files.mkdir(exist_ok=True)
    save_results(folder, report.results)
    write_csv(files / "arms.csv", pd.DataFrame(report.figures.values(), dtype=object))
    for name, content in contents.items():
        write_bytes(files / name, content)
    write_bytes(report.page, _document(PAGE, report, sections))
    for path in files.iterdir():
        if path.name not in contents and re.fullmatch(
            r"(curves|rules|policy)-[a-z0-9-]*-\d+\.png", path.name
        ):
            path.unlink()
    return report


def _plot_groups(arms: Sequence[ArmResults]) -> Iterator[list[ArmResults]]:
    """Each subject's arms, as many together as there are colours."""
    for _, own in groupby(arms, lambda arm: arm.key.subject):
        subject = list(own)
        for start in range(0, len(subject), plots.ARMS_A_PLOT):
            yield subject[start : start + plots.ARMS_A_PLOT]


def _policy_maps(report: Report) -> dict[ArmResults, bytes]:
    """Of each arm's median run. Arms with rules come first, as there is room only for a few."""
    maps: dict[ArmResults, tuple[PolicyMap, str]] = {}
    arms = [arm for arm in report.figures if arm.done and not arm.whole]
    for arm in sorted(arms, key=lambda arm: arm.key.method == "none"):
        run = sorted(arm.done, key=lambda run: run.final_return or 0)[len(arm.done) // 2]
        try:
            if len(maps) < _MOST_MAPS and (policy := read_policy_map(report.folder / run.folder)):
                maps[arm] = policy, f"Policy map: {arm.label}, seed {run.seed}"
        except UserError as error:
            report.notes.append(tables.one_line(f"Left out: {error}."))
    return {
        arm: policy_png(*own, [maps[other][0] for other in maps if other.key.subject == arm.key.subject])
        for arm, own in maps.items()
    }


def _sections(
    report: Report,
    groups: list[list[ArmResults]],
    images: list[dict[str, bytes]],
    maps: dict[ArmResults, bytes],
) -> list[_Section]:
    arms = list(report.figures)
    sections = {}
    for subject, own in groupby(arms, lambda arm: arm.key.subject):
        figures = {arm: report.figures[arm] for arm in own}
        shown = [*tables.details(figures), trust_table(list(figures), whole=True)]
        sections[subject] = _Section(tables.one_line(str(subject)), [t for t in shown if t.rows], {})

    def add(name: str, arm: ArmResults, number: int, png: bytes) -> None:
        words = "-".join(re.findall("[a-z0-9]+", " ".join(arm.key.subject).lower()))[-80:]
        sections[arm.key.subject].plots[f"{name}-{words}-{number}.png"] = png

    for number, (group, own_images) in enumerate(zip(groups, images, strict=True), 1):
        for name, png in own_images.items():
            add(name, group[0], number, png)
    for number, (arm, png) in enumerate(maps.items(), 1):
        add("policy", arm, number, png)
    return list(sections.values())


def _document(name: str, report: Report, sections: list[_Section]) -> bytes:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("kbrl_cli.reports"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "base64": lambda content: base64.b64encode(content).decode(),
        "markdown": markup.markdown_text,
        "markdown_table": markup.markdown_table,
        "latex_table": markup.latex_table,
    }
    title = tables.one_line(report.folder.resolve().name)
    return (
        templates.get_template(name)
        .render(title=title, report=report, sections=sections, method=METHOD)
        .encode()
    )
