"""Learning curves, and what the rules did over training."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from kbrl_cli.reports.arms import Arm
from kbrl_cli.reports.history import Curve, RuleHistory
from kbrl_cli.reports.statistics import CONFIDENCE, mean_band
from kbrl_cli.reports.tables import one_line

# Okabe and Ito's colours, which the colour-blind can tell apart, and two more. Baselines are grey.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#882255", "#999933")
_GREY = "#555555"
ARMS_A_PLOT = len(_COLOURS)
_RULES_A_PLOT = 24
_POINTS = 400
# Margins are fixed, in inches: an automatic layout would draw every figure twice.
_WIDTH, _LINE = 9.0, 0.21


@contextmanager
def _style() -> Iterator[None]:
    settings = {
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
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def learning_curves(arms: Sequence[Arm]) -> dict[str, bytes]:
    """The plot of one task's arms by file type, or nothing if they have no curves."""
    if not any(arm.history.returns for arm in arms):
        return {}
    with _style():
        figure = Figure()
        axes = figure.add_subplot()
        alone = {}
        for arm, colour in _coloured(arms):
            _draw_mean(axes, arm.history.returns, arm, colour)
            if arm.history.finals["rules"] and not arm.whole:
                alone[arm.key.rules, arm.key.variant] = np.mean(arm.history.finals["rules"]), colour
        for (rules, variant), (level, colour) in alone.items():
            label = ", ".join(filter(None, [f"the rules alone: {_clip(rules)}", _clip(variant)]))
            axes.axhline(level, color=colour, linestyle="--", linewidth=1, label=label)
        for goal in sorted({arm.goal for arm in arms if arm.goal is not None}):
            axes.axhline(goal, color="black", linestyle=":", linewidth=1, label=f"goal: {goal:g}")
        axes.set(title=_clip(str(arms[0].key.task)), xlabel="training steps")
        axes.set_ylabel(f"return with advice off (mean, {CONFIDENCE:.0%} band)")
        below = 0.65 + _LINE * len(axes.lines)
        figure.set_size_inches(_WIDTH, 4.0 + below)
        _place(axes, 0.85, below, _WIDTH - 1.15, 3.65)
        axes.legend(loc="upper left", bbox_to_anchor=(0, -0.14))
        return {kind: _render(figure, kind) for kind in ("png", "pdf")}


def rule_activity(arms: Sequence[Arm]) -> dict[str, bytes]:
    """The advice rate, and below it each rule's firing and agreement."""
    advised = [(arm, colour) for arm, colour in _coloured(arms) if arm.history.advice]
    rules = [
        (arm, colour, rule) for arm, colour in _coloured(arms) if not arm.whole for rule in arm.history.rules
    ]
    if not advised and not rules:
        return {}
    busiest = sorted(range(len(rules)), key=lambda row: -rules[row][2].fired.sum())[:_RULES_A_PLOT]
    shown = [rules[row] for row in sorted(busiest)]
    strips = _LINE * len(shown)
    below = (strips + 1.4 if shown else 0) + 0.6 + _LINE * len(advised)
    with _style():
        figure = Figure(figsize=(_WIDTH, below + 2.1))
        axes = figure.add_subplot(title=f"Share of steps under advice: {_clip(str(arms[0].key.task))}")
        _place(axes, 0.85, below, _WIDTH - 1.15, 1.75)
        for arm, colour in advised:
            _draw_mean(axes, arm.history.advice, arm, colour)
        axes.set(xlabel="training steps", ylim=(-0.02, 1.02))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        if advised:
            axes.legend(loc="upper left", bbox_to_anchor=(0, -0.26))
        if shown:
            _draw_rules(figure, shown, len(rules))
        return {"png": _render(figure, "png")}


def _coloured(arms: Sequence[Arm]) -> list[tuple[Arm, str]]:
    lone_baseline = sum(arm.key.method == "none" for arm in arms) == 1
    colours = iter(_COLOURS)
    return [(arm, _GREY if lone_baseline and arm.key.method == "none" else next(colours)) for arm in arms]


def _draw_mean(axes: Axes, curves: Sequence[Curve], arm: Arm, colour: str) -> None:
    if not curves:
        return
    steps = np.unique(np.concatenate([curve.steps for curve in curves]))
    if len(steps) > _POINTS:
        steps = np.linspace(steps[0], steps[-1], _POINTS)
    values = np.array([curve.at(steps) for curve in curves])
    mean, half_width = mean_band(values)
    seeds = f"{len(curves)} seed{'s' * (len(curves) > 1)}" + ("" if arm.done else ", unfinished")
    axes.plot(steps, mean, color=colour, marker="o" * (len(steps) == 1), label=f"{seeds}: {_clip(arm.label)}")
    # With two or three seeds a band would otherwise run far past any return that the task can give.
    low, high = np.clip([mean - half_width, mean + half_width], values.min(), values.max())
    axes.fill_between(steps, low, high, color=colour, alpha=0.18, linewidth=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.margins(x=0.005)
    axes.grid(color="#e8e8e8")
    axes.set_axisbelow(True)


def _draw_rules(figure: Figure, shown: Sequence[tuple[Arm, str, RuleHistory]], total: int) -> None:
    """A strip a rule, which stays readable with many rules where lines would not."""
    height, width, left = _LINE * len(shown), 2.1, 4.3
    fired = figure.add_subplot(title="Fired, of steps")
    agreed = figure.add_subplot(title="Agent agreed, of firings")
    end = max(rule.ends[-1] for *_, rule in shown)
    for row, (_, colour, rule) in enumerate(shown):
        for axes, part, whole in ((fired, rule.fired, rule.steps), (agreed, rule.agreed, rule.fired)):
            share = np.ma.divide(part, whole)
            mesh = axes.pcolormesh([0, *rule.ends], [row + 0.05, row + 0.95], share[None], vmin=0, vmax=1)
        place = fired.get_yaxis_transform()
        fired.text(
            -0.03,
            row + 0.5,
            _clip(rule.name, 66),
            color=colour,
            size=8,
            ha="right",
            va="center",
            transform=place,
        )
    for column, axes in enumerate((fired, agreed)):
        _place(axes, left + column * (width + 0.2), 1.0, width, height)
        axes.set(xlim=(0, max(end, 1)), ylim=(len(shown), 0), yticks=[], xlabel="training steps")
        axes.xaxis.set(major_locator=MaxNLocator(3), major_formatter=EngFormatter(sep=""))
    scale = figure.add_subplot()
    _place(scale, left + width / 2, 0.3, width + 0.2, 0.1)
    figure.colorbar(mesh, scale, orientation="horizontal", ticks=[0, 0.5, 1], format=PercentFormatter(1))
    if total > len(shown):
        figure.text(0.02, 0.02, f"The {len(shown)} rules that fired most, of {total}")


def _place(axes: Axes, left: float, bottom: float, width: float, height: float) -> None:
    """In inches from the figure's lower left corner."""
    across, up = axes.get_figure(root=True).get_size_inches()  # type: ignore[union-attr]
    axes.set_position((left / across, bottom / up, width / across, height / up))


def _clip(text: str, length: int = 100) -> str:
    text = one_line(text)
    return text if len(text) <= length else text[: length - 1] + "…"


def _render(figure: Figure, kind: str) -> bytes:
    file = io.BytesIO()
    # Without a date, the same runs give the same bytes.
    figure.savefig(file, format=kind, dpi=130, metadata={"CreationDate": None} if kind == "pdf" else None)
    return file.getvalue()
