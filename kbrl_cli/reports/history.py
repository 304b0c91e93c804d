"""What an arm's runs recorded as they trained: eval.csv, progress.csv and rules.csv."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kbrl_cli.csv_text import unguard
from kbrl_cli.errors import UserError
from kbrl_cli.reports.saved import Columns, no_rows, read_columns

_EVAL = {"step": int, "mode": str, "mean_return": float}
_PROGRESS = {"step": int, "advice_rate": float, "teach_weight": float}
_TALLIES = ["steps", "fired", "overrode", "agreed"]
_RULES = {"step": int, "rule": float, "line": float, "text": str, "trust": float} | dict.fromkeys(
    _TALLIES, int
)
_OPTIONAL = ("trust", "teach_weight")
_RULE_INTERVALS = 50


class Curve(NamedTuple):
    steps: np.ndarray
    values: np.ndarray

    def at(self, steps: np.ndarray) -> np.ndarray:
        """Straight between the points, and level after the last, where a run stopped early."""
        return np.interp(steps, self.steps, self.values)

    def area(self, horizon: float) -> float:
        """The area under the curve from step 0 to `horizon`, divided by `horizon`: a mean return."""
        steps = np.union1d(self.steps[self.steps < horizon], [0, horizon])
        return float(np.trapezoid(self.at(steps), steps) / horizon)


def mean_since_start(curves: Iterable[Curve], steps: np.ndarray) -> np.ma.MaskedArray:
    """At each step, the mean of the curves that have begun. It is masked where none has."""
    values = [np.interp(steps, *curve, left=np.nan) for curve in curves] or [np.full(len(steps), np.nan)]
    return np.ma.masked_invalid(values).mean(0)


@dataclass(frozen=True, eq=False)
class RuleHistory:
    """One rule's tallies, summed over the seeds, in intervals of training that end at `ends`.

    `trust` has a curve for each run that recorded one, by the run's place in its arm.
    """

    line: int | None
    text: str
    ends: np.ndarray
    steps: np.ndarray
    fired: np.ndarray
    overrode: np.ndarray
    agreed: np.ndarray
    trust: dict[int, Curve]

    @property
    def name(self) -> str:
        return f"line {self.line}: {self.text}" if self.line else self.text


@dataclass
class History:
    """`finals` has a return a run for each evaluation mode, and the lists of curves have one a run.

    `weights` are those of the advice as a whole, in the runs that recorded trust.
    """

    returns: list[Curve] = field(default_factory=list)
    advice: list[Curve] = field(default_factory=list)
    weights: list[Curve] = field(default_factory=list)
    finals: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    rules: list[RuleHistory] = field(default_factory=list)


def read_history(folders: Sequence[Path], with_rules: bool, notes: list[str]) -> History:
    history, tallies = History(), []
    for folder in folders:
        evaluations = _read(folder / "eval.csv", _EVAL, notes)
        steps, modes, returns = (evaluations[column] for column in _EVAL)
        history.returns += _curves(steps[modes == "agent"], returns[modes == "agent"])
        for mode, last in dict(zip(modes, returns, strict=True)).items():
            if np.isfinite(last):
                history.finals[mode].append(last)
        if with_rules:
            progress = _read(folder / "progress.csv", _PROGRESS, notes)
            history.advice += _curves(progress["step"], progress["advice_rate"])
            tallies.append(_read(folder / "rules.csv", _RULES, notes))
            if np.isfinite(tallies[-1]["trust"]).any():
                history.weights += _curves(progress["step"], progress["teach_weight"])
    if tallies:
        rows = {name: np.concatenate([run[name] for run in tallies]) for name in _RULES}
        rows["run"] = np.repeat(range(len(tallies)), [len(run["step"]) for run in tallies])
        history.rules = _rule_histories(rows)
    return history


def _read(path: Path, columns: Mapping[str, type], notes: list[str]) -> Columns:
    """One run's damaged file should not cost the report of all the others."""
    try:
        return read_columns(path, columns, _OPTIONAL)
    except UserError as error:
        notes.append(f"Left out: {error}.")
        return no_rows(columns)


def _curves(steps: np.ndarray, values: np.ndarray) -> list[Curve]:
    """The curve through the valid points, if there are any. Of two at one step the later counts."""
    valid = np.isfinite(steps) & np.isfinite(values)
    ordered, last = np.unique(steps[valid][::-1], return_index=True)
    return [Curve(ordered, values[valid][::-1][last])] if valid.any() else []


def _rule_histories(rows: Columns) -> list[RuleHistory]:
    valid = np.isfinite(np.stack([rows[name] for name in ("step", "rule", *_TALLIES)])).all(0)
    rows = {name: column[valid] for name, column in rows.items()}
    # Every so many of the recorded steps, counted back from the last, so that no interval is empty.
    recorded = np.unique(rows["step"])
    ends = recorded[:: -(len(recorded) // _RULE_INTERVALS + 1)][::-1]
    histories = []
    order = np.argsort(rows["rule"], kind="stable")
    for places in np.split(order, np.unique(rows["rule"][order], return_index=True)[1])[1:]:
        own = {name: column[places] for name, column in rows.items()}
        interval = np.searchsorted(ends, own["step"])
        sums = {tally: np.bincount(interval, own[tally], len(ends)) for tally in _TALLIES}
        trust = {
            int(run): curve
            for run in np.unique(own["run"])
            for curve in _curves(own["step"][own["run"] == run], own["trust"][own["run"] == run])
        }
        line = int(own["line"][0]) if 0 < own["line"][0] < np.inf else None
        histories.append(RuleHistory(line, unguard(own["text"][0]), ends, trust=trust, **sums))
    return histories
