"""One plot with a panel for each learner or environment, and one legend."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from kbrl_cli.reports.history import Curve
from kbrl_cli.reports.plots import COLOURS, GREY, STYLE, draw_mean, png


@dataclass(frozen=True)
class Panel:
    """Each arm has a curve a run. `levels` are dashed lines, and the axis ends just below `floor`."""

    title: str
    arms: Mapping[str, Sequence[Curve]]
    levels: Mapping[str, float] = field(default_factory=dict)
    floor: float | None = None


def draw_panels(
    panels: Sequence[Panel], xlabel: str, ylabel: str, columns: int = 5, log: bool = False
) -> bytes:
    """The first arm is the baseline, and is grey. An arm has one colour in all panels."""
    names = dict.fromkeys(name for panel in panels for name in panel.arms)
    colours = dict(zip(names, (GREY, *COLOURS), strict=False))
    columns = min(columns, len(panels))
    rows = ceil(len(panels) / columns)
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(max(8, 2.4 * columns), 0.7 + 2.4 * rows), layout="constrained")
        legend: dict[str, Line2D] = {}
        for place, panel in enumerate(panels):
            axes = figure.add_subplot(rows, columns, place + 1, title=panel.title)
            _draw(axes, panel, colours)
            if log:
                axes.set_xscale("log", nonpositive="mask")
                axes.xaxis.set(major_formatter=EngFormatter(sep=""), minor_formatter=NullFormatter())
            axes.set_xlabel(xlabel * (place >= len(panels) - columns))
            axes.set_ylabel(ylabel * (place % columns == 0))
            legend |= {str(line.get_label()): line for line in axes.lines}
        labels = sorted(legend, key=lambda label: label not in names)
        figure.legend([legend[each] for each in labels], labels, loc="outside upper left", ncols=6)
        return png(figure)


def _draw(axes: Axes, panel: Panel, colours: Mapping[str, str]) -> None:
    for name, curves in panel.arms.items():
        if curves:
            draw_mean(axes, curves, colours[name], name)
    for name, level in panel.levels.items():
        axes.axhline(level, color="black", linestyle="--", linewidth=0.8, label=name)
    if panel.floor is not None:
        top = max(axes.dataLim.ymax, *panel.levels.values())
        margin = abs(top - panel.floor) / 10
        axes.set_ylim(panel.floor - margin, top + margin)
    axes.xaxis.set(major_locator=MaxNLocator(5, steps=[1, 2, 5, 10]), major_formatter=EngFormatter(sep=""))
