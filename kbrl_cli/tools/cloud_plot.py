"""Draws the clouds of a rule file as drops, with one state's inputs and advice."""

from collections import defaultdict
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from kbrl_cli.atomic import atomic_write
from kbrl_cli.errors import UserError
from kbrl_cli.knowledge.checking.clouds import Cloud, CloudRules
from kbrl_cli.knowledge.components.space import ActionSpace
from kbrl_cli.knowledge.explanation import Explanation
from kbrl_cli.reports.plots import COLOURS, STYLE

_FORMATS = ("png", "pdf", "svg")
_DROPS = 1500


def plot_clouds(
    path: Path, clouds: CloudRules, explanation: Explanation | None, space: ActionSpace | None = None
) -> None:
    """A panel for each input, and one for the action or for each of its components that is advised."""
    if not clouds.rules:
        raise UserError("--plot draws cloud rules, and this file has none")
    if (suffix := path.suffix.lower().lstrip(".")) not in _FORMATS:
        raise UserError(f"--plot writes {', '.join(_FORMATS)}: give a name such as clouds.png")
    if not path.parent.is_dir() or path.is_dir():
        raise UserError(f"cannot write {path}: give a file in a folder that exists")
    panels: dict[str, dict[Cloud, None]] = defaultdict(dict)
    outputs: dict[str, dict[Cloud, None]] = defaultdict(dict)
    for rule in clouds.rules:
        outputs[space.components[rule.component].name if space else "action id"][rule.consequent] = None
        for premise, cloud in zip(rule.node.premises, rule.premises, strict=True):
            panels[premise.input.span.text][cloud] = None
    inputs = {
        name: x for each in (explanation.clouds if explanation else ()) for name, x in each.inputs.items()
    }
    rng = np.random.default_rng(0)
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(9, 2.4 * (len(panels) + len(outputs))), layout="constrained")
        rows = figure.subplots(len(panels) + len(outputs))
        for axes, (name, members) in zip(rows, panels.items(), strict=False):
            if name in inputs:
                axes.axvline(
                    inputs[name], color="black", linewidth=1, label=f"this state: {inputs[name]:.4g}"
                )
            _panel(axes, name, list(members), rng)
        if explanation and (shares := explanation.cloud_distribution):
            rows[-1].bar(
                list(shares), list(shares.values()), 0.25, color="#cccccc", label="share of draws here"
            )
        for axes, (name, members) in zip(rows[len(panels) :], outputs.items(), strict=True):
            if explanation and (draws := explanation.cloud_controls.get(name)):
                axes.axvline(
                    draws["mean"], color="black", linewidth=1, label=f"mean here: {draws['mean']:.4g}"
                )
            _panel(axes, name, list(members), rng)
        if space is None:
            rows[-1].xaxis.set_major_locator(MaxNLocator(integer=True))
        with atomic_write(path) as file:
            figure.savefig(file, format=suffix, dpi=130)


def _panel(axes: Axes, name: str, clouds: list[Cloud], rng: np.random.Generator) -> None:
    """The forward cloud generator: En′ ~ N(En, He²), x ~ N(Ex, En′²), and x's certainty under that En′."""
    for at, cloud in enumerate(sorted(clouds, key=lambda cloud: cloud.ex)):
        widths = np.abs(rng.normal(cloud.en, cloud.he, _DROPS)).clip(1e-12)
        drops = rng.normal(cloud.ex, widths)
        certainties = np.exp(-((np.array([cloud.offset(x) for x in drops]) / widths) ** 2) / 2)
        colour = COLOURS[at % len(COLOURS)]
        axes.scatter(drops, certainties, s=2, color=colour, linewidths=0, label=cloud.name)
    axes.set(xlabel=name, ylabel="certainty", ylim=(0, 1.05))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), markerscale=5)
