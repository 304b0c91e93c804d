"""Learning curves, and what the rules did over training."""

import io
import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from kbrl_cli.reports.arms import ArmResults
from kbrl_cli.reports.history import Curve, RuleHistory, mean_since_start
from kbrl_cli.reports.statistics import CONFIDENCE, mean_band
from kbrl_cli.reports.tables import number, one_line

# Okabe and Ito's colours, which the colour-blind can tell apart, and two more. Baselines are grey.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#882255", "#999933")
GREY = "#555555"
ARMS_A_PLOT = len(COLOURS)
_RULES_A_PLOT = 24
_POINTS = 400
# The share of a mean curve that may lie below the plot.
_LOW_SHARE = 0.2
# Margins are fixed, in inches: an automatic layout would draw every figure twice.
_WIDTH, _LINE = 9.0, 0.21
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A dollar sign in a name is a dollar sign.
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titley": 1.0,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Many journals refuse the default, Type 3.
}


def draw(groups: Sequence[Sequence[ArmResults]]) -> tuple[list[dict[str, bytes]], bytes]:
    """Each group's "curves" and "rules" as PNG, where it has them, and a PDF with a page of curves a group.

    It is one PDF because embedding the font takes longer than drawing a plot.
    """
    images: list[dict[str, bytes]] = []
    pdf = io.BytesIO()
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        # Without a date, the same runs give the same bytes.
        with PdfPages(pdf, metadata={"CreationDate": None}) as pages:
            for arms in groups:
                figures = {"curves": learning_curves(arms), "rules": rule_activity(arms)}
                images.append({name: png(figure) for name, figure in figures.items() if figure})
                if figures["curves"]:
                    pages.savefig(figures["curves"])
    return images, pdf.getvalue()


def learning_curves(arms: Sequence[ArmResults]) -> Figure | None:
    if not any(arm.history.returns for arm in arms):
        return None
    figure = Figure()
    axes = figure.add_subplot(title=clip(str(arms[0].key.subject)), xlabel="training steps")
    axes.set_ylabel(f"return with advice off (mean, {CONFIDENCE:.0%} band)")
    alone: dict[str, list[tuple[float, str]]] = defaultdict(list)
    for arm, colour in _coloured(arms):
        if arm.history.returns:
            draw_mean(axes, arm.history.returns, colour, _label(arm, len(arm.history.returns)))
        if arm.history.finals["rules"] and not arm.whole:
            name = ", ".join(part for part in (arm.key.rules, arm.key.variant) if part not in ("", "none"))
            alone[name] += [(level, colour) for level in arm.history.finals["rules"]]
    for name, scores in alone.items():
        levels, colours = zip(*scores, strict=True)
        label = clip(f"the rules alone: {name}".removesuffix(": "))
        axes.axhline(np.mean(levels), color=colours[-1], linestyle="--", linewidth=1, label=label)
    for goal in sorted({arm.goal for arm in arms if arm.goal is not None}):
        axes.axhline(goal, color="black", linestyle=":", linewidth=1, label=f"goal: {goal:g}")
    _focus(axes)
    below = 0.65 + _LINE * len(axes.lines)
    figure.set_size_inches(_WIDTH, below + 4.0)
    place(figure, axes, 0.85, below, _WIDTH - 1.15, 3.65)
    axes.legend(loc="upper left", bbox_to_anchor=(0, -0.14))
    return figure


def _focus(axes: Axes) -> None:
    """Cut off the bottom of the plot where only the first evaluations, brief dips or bands reach it."""
    lines = [np.asarray(line.get_ydata()) for line in axes.lines]
    lowest, highest = axes.dataLim.intervaly
    typical = (np.quantile(values[1:], _LOW_SHARE) for values in lines if len(values) > 1)
    # With 0 among them, a return that rises from there is shown from its start.
    floor = min(0, *typical, *(values[-1] for values in lines))
    ceiling = max(highest, *(values.max() for values in lines))
    span = ceiling - floor
    if span > 0 and lowest < floor - span / 2:
        axes.set_ylim(floor - span / 4, ceiling + span / 20)
        axes.set_title(f"the axis is cut: returns go down to {number(lowest)}", loc="right", size=8)


def rule_activity(arms: Sequence[ArmResults]) -> Figure | None:
    """The advice rate, and below it each rule's firing, agreement and trust."""
    advised = [(arm, colour) for arm, colour in _coloured(arms) if arm.history.advice]
    rules = [(colour, rule) for arm, colour in _coloured(arms) if not arm.whole for rule in arm.history.rules]
    if not advised and not rules:
        return None
    busiest = sorted(range(len(rules)), key=lambda row: -rules[row][1].fired.sum())[:_RULES_A_PLOT]
    shown = [rules[row] for row in sorted(busiest)]
    below = (_LINE * len(shown) + 1.4 if shown else 0) + 0.6
    below += _LINE * sum(1 + bool(arm.history.weights) for arm, _ in advised)
    figure = Figure(figsize=(_WIDTH, below + 2.1))
    axes = figure.add_subplot(title=f"Advice rate: {clip(str(arms[0].key.subject))}", xlabel="training steps")
    place(figure, axes, 0.85, below, _WIDTH - 1.15, 1.75)
    for arm, colour in advised:
        _draw_advice(axes, arm, colour)
    axes.set_ylim(-0.02, 1.02)
    axes.yaxis.set(ticks=[0, 0.5, 1], major_formatter=PercentFormatter(1))
    if advised:
        axes.legend(loc="upper left", bbox_to_anchor=(0, -0.26))
    if shown:
        _draw_rules(figure, shown)
    if len(shown) < len(rules):
        figure.text(0.02, 0.02, f"The {len(shown)} rules that fired most, of {len(rules)}")
    return figure


def _coloured(arms: Sequence[ArmResults]) -> list[tuple[ArmResults, str]]:
    lone_baseline = sum(arm.key.method == "none" for arm in arms) == 1
    colours = iter(COLOURS)
    return [(arm, GREY if lone_baseline and arm.key.method == "none" else next(colours)) for arm in arms]


def _aligned(curves: Sequence[Curve]) -> tuple[np.ndarray, np.ndarray]:
    """Common steps, and the curves' values at them: (runs, steps)."""
    steps = np.unique(np.concatenate([curve.steps for curve in curves]))
    if len(steps) > _POINTS:
        steps = np.linspace(steps[0], steps[-1], _POINTS)
    return steps, np.array([curve.at(steps) for curve in curves])


def draw_mean(axes: Axes, curves: Sequence[Curve], colour: str, label: str) -> None:
    """The mean of a curve a run, with its band."""
    steps, values = _aligned(curves)
    mean, half_width = mean_band(values)
    _draw_line(axes, Curve(steps, mean), colour, label)
    # With two or three seeds a band would otherwise run far past any return that the task can give.
    low, high = np.clip([mean - half_width, mean + half_width], values.min(), values.max())
    axes.fill_between(steps, low, high, color=colour, alpha=0.18, linewidth=0)


def _draw_advice(axes: Axes, arm: ArmResults, colour: str) -> None:
    """The mean of the runs that are still training: one that has stopped takes no advice."""
    steps, values = _aligned(arm.history.advice)
    training = np.array([steps <= curve.steps[-1] for curve in arm.history.advice])
    _draw_line(axes, Curve(steps, values.mean(0, where=training)), colour, _label(arm, len(values)))
    if weights := arm.history.weights:
        axes.plot(
            steps, mean_since_start(weights, steps), "--", color=colour, label="the weight of its advice"
        )


def _label(arm: ArmResults, seeds: int) -> str:
    return f"{seeds} seed{'s' * (seeds > 1)}{', unfinished' * (not arm.done)}: {clip(arm.label)}"


def _draw_line(axes: Axes, curve: Curve, colour: str, label: str) -> None:
    axes.plot(*curve, color=colour, marker="o" * (len(curve.steps) == 1), label=label)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.margins(x=0.005)
    axes.grid(color="#e8e8e8")
    axes.set_axisbelow(True)


def _draw_rules(figure: Figure, shown: Sequence[tuple[str, RuleHistory]]) -> None:
    """A strip a rule, which stays readable with many rules where lines would not."""
    titles = ["Fired, of steps", "Agreed, of firings"] + ["Trust"] * any(rule.trust for _, rule in shown)
    left, gap = 4.3, 0.2
    width = 4.6 / len(titles) - gap
    fired, *_ = strips = [figure.add_subplot(title=title) for title in titles]
    for row, (colour, rule) in enumerate(shown):
        shares = np.ma.divide(rule.fired, rule.steps), np.ma.divide(rule.agreed, rule.fired)
        trust = mean_since_start(rule.trust.values(), rule.ends)
        for axes, share in zip(strips, (*shares, trust), strict=False):
            mesh = axes.pcolormesh([0, *rule.ends], [row + 0.05, row + 0.95], share[None], vmin=0, vmax=1)
        name = fired.text(-0.03, row + 0.5, clip(rule.name, 66), color=colour, size=8)
        name.set(ha="right", va="center", transform=fired.get_yaxis_transform())
    end = max(1, *(rule.ends[-1] for _, rule in shown))
    for column, axes in enumerate(strips):
        place(figure, axes, left + column * (width + gap), 1.0, width, _LINE * len(shown))
        axes.set(xlim=(0, end), ylim=(len(shown), 0), yticks=[], xlabel="training steps")
        axes.xaxis.set(major_locator=MaxNLocator(3), major_formatter=EngFormatter(sep=""))
    scale = figure.add_subplot()
    place(figure, scale, left + 1.05, 0.3, 2.3, 0.1)
    figure.colorbar(mesh, scale, orientation="horizontal", ticks=[0, 0.5, 1], format=PercentFormatter(1))


def place(figure: Figure, axes: Axes, left: float, bottom: float, width: float, height: float) -> None:
    """In inches from the figure's lower left corner."""
    across, up = figure.get_size_inches()
    axes.set_position((left / across, bottom / up, width / across, height / up))


def clip(text: str, length: int = 100) -> str:
    text = one_line(text)
    return text if len(text) <= length else text[: length - 1] + "…"


def png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=120)
    return file.getvalue()
