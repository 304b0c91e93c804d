"""The policy map: over two inputs, what the network does, what the rules advise, and where they differ."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from kbrl_cli.csv_text import unguard
from kbrl_cli.reading import reading
from kbrl_cli.reports.plots import COLOURS, STYLE, clip, place, png
from kbrl_cli.reports.saved import read_sheet

_COLUMNS = ("network", "advised", "differs")
_SILENT, _SILENT_COLOUR = "no advice", "#cccccc"
_CELLS, _MOST_NAMES = 22, 16
_SIDE, _GAP, _LEFT, _WIDTH = 2.45, 0.3, 0.85, 9.0  # in inches

GridCell = tuple[int, int]


class PolicyMap(NamedTuple):
    inputs: list[str]
    points: np.ndarray
    """(2, states)"""
    network: np.ndarray
    advised: np.ndarray
    differs: np.ndarray
    """1 where the network's action is not among the advised, and NaN where nothing is advised."""

    @staticmethod
    def of(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> PolicyMap:
        x, y, network, advised, differs = zip(*(row[:5] for row in rows), strict=True)
        points = np.array([x, y], float)
        if not np.isfinite(points).all():
            raise ValueError("its first two columns must be finite numbers")
        names = (np.array([unguard(name) or _SILENT for name in column]) for column in (network, advised))
        shares = np.array([np.nan if cell in (None, "") else cell for cell in differs], float)
        return PolicyMap([unguard(name) for name in header[:2]], points, next(names), next(names), shares)


def read_policy_map(folder: Path) -> PolicyMap | None:
    """That of a run, if it saved one."""
    sheet = read_sheet(path := folder / "policy.csv", _COLUMNS)
    with reading(path):
        return PolicyMap.of(sheet.header, sheet.rows) if sheet.rows else None


def policy_png(policy: PolicyMap, title: str, beside: Iterable[PolicyMap] = ()) -> bytes:
    """An action has the same colour as in the maps `beside` it."""
    labels = {
        label for each in (policy, *beside) for panel in _panels(each).values() for label in panel.values()
    }
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        return png(_figure(policy, title, _colours(labels)))


def _cells(policy: PolicyMap) -> dict[GridCell, np.ndarray]:
    """The states in each cell that has any."""
    column, row = np.array([np.searchsorted(_edges(each)[1:-1], each, "right") for each in policy.points])
    return {
        at: np.flatnonzero((row == at[0]) & (column == at[1])) for at in set(zip(row, column, strict=True))
    }


def _panels(policy: PolicyMap) -> dict[str, dict[GridCell, str]]:
    """By title, the commonest action in each cell."""
    panels, cells = {"The network": policy.network}, _cells(policy)
    if np.isfinite(policy.differs).any():
        panels["The rules"] = policy.advised
    return {
        name: {cell: Counter(labels[states].tolist()).most_common(1)[0][0] for cell, states in cells.items()}
        for name, labels in panels.items()
    }


def _figure(policy: PolicyMap, title: str, colours: dict[str, Any]) -> Figure:
    edges, cells, commonest = [_edges(values) for values in policy.points], _cells(policy), _panels(policy)
    has_advice, used = len(commonest) > 1, {label for panel in commonest.values() for label in panel.values()}
    shown = [name for name in colours if name in used][:: len(used) // _MOST_NAMES + 1]
    across = 3 if max(map(len, shown)) < 24 else 2
    below = 0.75 + max(0.45 * has_advice, 0.2 * -(-len(shown) // across))
    figure = Figure(figsize=(_WIDTH, below + _SIDE + 0.65))
    figure.suptitle(clip(title), x=_LEFT / _WIDTH, y=1 - 0.1 / figure.get_figheight(), ha="left", size=10)

    def panel(at: int, name: str, colour_of: dict[GridCell, Any]) -> Axes:
        axes = figure.add_subplot(
            xlabel=clip(policy.inputs[0], 40), ylabel=clip(policy.inputs[1], 40) * (not at)
        )
        axes.set_title(name, size=9)
        image = np.ones((len(edges[1]) - 1, len(edges[0]) - 1, 4))
        for cell, colour in colour_of.items():
            image[cell] = to_rgba(colour)
        axes.pcolormesh(*edges, image)
        for axis, values in zip((axes.xaxis, axes.yaxis), policy.points, strict=True):
            axis.set_major_locator(MaxNLocator(5, integer=not (values % 1).any()))
        axes.tick_params(labelleft=not at)
        place(figure, axes, _LEFT + at * (_SIDE + _GAP), below, _SIDE, _SIDE)
        return axes

    for at, (name, labels) in enumerate(commonest.items()):
        panel(at, name, {cell: colours[label] for cell, label in labels.items()})
    handles = [
        Patch(color=colours[name], label=clip(re.sub(r"^-?\d+$", r"action \g<0>", name), 40))
        for name in shown
    ]
    corner = (_LEFT - 0.1) / _WIDTH, (below - 0.5) / figure.get_figheight()
    figure.legend(handles=handles, loc="upper left", bbox_to_anchor=corner, ncols=across)
    if has_advice:
        scale = matplotlib.cm.ScalarMappable(matplotlib.colors.Normalize(0, 1), "YlOrRd")
        known = {
            cell: each[np.isfinite(each)]
            for cell, states in cells.items()
            for each in [policy.differs[states]]
        }
        name = f"They differ on {np.nanmean(policy.differs):.0%} of advised steps"
        panel(
            2,
            name,
            {cell: scale.to_rgba(v.mean()) if len(v) else _SILENT_COLOUR for cell, v in known.items()},
        )
        bar = figure.add_subplot()
        place(figure, bar, _LEFT + 2 * (_SIDE + _GAP), below - 0.72, _SIDE, 0.1)
        figure.colorbar(scale, bar, orientation="horizontal", ticks=[0, 0.5, 1], format=PercentFormatter(1))
    return figure


def _edges(values: np.ndarray) -> np.ndarray:
    """Even cells, or one for each of a few whole numbers."""
    low, high = values.min(), values.max()
    if low == high or (not (values % 1).any() and high - low < 3 * _CELLS):
        return low - 0.5 + np.arange(int(high - low) + 2)
    return np.linspace(low, high, _CELLS + 1)


def _colours(labels: set[str]) -> dict[str, Any]:
    """Names that differ only in a number are taken in its order, and many of them shade into each other."""

    def order(label: str) -> tuple[Any, ...]:
        parts = re.split(r"(-?\d+(?:\.\d+)?)", label)
        return "|" in label, parts[::2], [float(part) for part in parts[1::2]]

    names = sorted(labels - {_SILENT}, key=order)
    palette = (
        COLOURS
        if len(names) <= len(COLOURS)
        else matplotlib.colormaps["turbo"](np.linspace(0, 1, len(names)))
    )
    return dict(zip(names, palette, strict=False)) | ({_SILENT: _SILENT_COLOUR} if _SILENT in labels else {})
