"""The rows that a run gathers, and the CSV files that they become."""

import csv
import json
import time
from collections.abc import Iterable, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kbrl_cli.csv_text import write_rows
from kbrl_cli.injection.guide import Guide
from kbrl_cli.injection.task import EpisodeResult
from kbrl_cli.reading import reading
from kbrl_cli.runs.evaluation import Scores
from kbrl_cli.runs.migration import stored_evaluation, stored_firing

if TYPE_CHECKING:
    from kbrl_cli.knowledge.rules import Rules

_MONITOR = ("r", "l", "t", "step", "violations", "dead_ends")
_EVAL = ("step", "episode", "mode", "episodes", "mean_return", "std_return", "violations")
_EVAL_ADDED = ("truncated", "forbidden_choices")
_RULES = ("step", "rule", "line", "kind", "text", "steps", "fired", "overrode", "agreed", "trust")
_PROGRESS = ("step", "advice_rate", "advice_probability", "teach_weight", "seconds")


class Records:
    """All rows so far. They are part of a checkpoint, so a resumed run has one unbroken curve."""

    STATE = ("episodes", "evaluations", "firings", "intervals", "abandoned", "started_at")

    def __init__(self, env: str, rules: Rules | None) -> None:
        self._env, self._rules = env, rules
        self.count_names = list(rules.counts) if rules is not None else []
        self.episodes: list[list[Any]] = []
        self.evaluations: list[list[Any]] = []
        self.firings: list[list[Any]] = []
        self.intervals: list[list[Any]] = []
        # The violations, dead ends and counts of episodes that could not be taken up again.
        self.abandoned: list[list[float]] = []
        self.started_at = time.time()

    def add_episode(self, episode: EpisodeResult, step: int, seconds: float) -> None:
        watched = [episode.violations, episode.dead_ends] if self._rules is not None else [None, None]
        counts = [episode.counts[name] for name in self.count_names]
        self.episodes.append(
            [episode.total_reward, episode.length, round(seconds, 6), step, *watched, *counts]
        )

    def add_evaluation(self, step: int, mode: str, scores: Scores) -> None:
        self.evaluations.append(self._evaluation(step, mode, scores))

    def _evaluation(self, step: int, mode: str, scores: Scores) -> list[Any]:
        figures = [getattr(scores, name) for name in (*_EVAL[3:], *_EVAL_ADDED)]
        return [step, len(self.episodes), mode, *figures, *(scores.counts[name] for name in self.count_names)]

    def curve(self) -> list[tuple[int, float]]:
        """The step and the mean return of each point of the learning curve."""
        return [(row[0], row[4]) for row in self.evaluations if row[2] == "agent"]

    def totals_of(self, episode: EpisodeResult) -> list[float]:
        return [episode.violations, episode.dead_ends, *(episode.counts[name] for name in self.count_names)]

    def totals(self, unfinished: Iterable[EpisodeResult] = ()) -> list[float]:
        """The violations, the dead ends and each count in all of training. Only for a run with rules."""
        rows = [*(row[4:] for row in self.episodes), *self.abandoned, *map(self.totals_of, unfinished)]
        return [sum(row[column] for row in rows) for column in range(2 + len(self.count_names))]

    def close_interval(self, step: int, guide: Guide, seconds: float, choices: int) -> None:
        """Turn what `guide` has tallied since the last interval into rows. An action takes `choices`."""
        length = step - (self.intervals[-1][0] if self.intervals else 0)
        if length == 0:
            return
        rates = [guide.advised_steps / length / choices, guide.probability(step), guide.teach_weight(step)]
        self.intervals.append([step, *(round(rate, 6) for rate in rates), round(seconds, 6)])
        guide.advised_steps = 0
        trusts = guide.trust.judged() if guide.trust else []
        for position, (tally, trust) in enumerate(zip_longest(guide.tally.take(), trusts)):
            self.firings.append([step, position, length * choices, *tally, trust and round(trust, 6)])

    def advice_rate(self) -> float | None:
        """That of the latest interval."""
        return self.intervals[-1][1] if self.intervals else None

    def recent_return(self) -> float | None:
        recent = self.episodes[-20:]
        return sum(row[0] for row in recent) / len(recent) if recent else None

    def write(self, folder: Path, step: int, last: Mapping[str, Scores]) -> None:
        """`last` has the last evaluations by mode. They are not kept, since a longer run has its own."""
        comment = "#" + json.dumps({"t_start": self.started_at, "env_id": self._env}) + "\n"
        write_rows(folder / "monitor.csv", [*_MONITOR, *self.count_names], self.episodes, above=comment)
        evaluations = [*self.evaluations, *(self._evaluation(step, *item) for item in last.items())]
        write_rows(folder / "eval.csv", self._eval_header(), evaluations)
        write_rows(folder / "progress.csv", _PROGRESS, self.intervals)
        rules = self._rules.statements if self._rules is not None else []
        about = [[rule.line, rule.kind, rule.text] for rule in rules]
        firings = ([step, position, *about[position], *rest] for step, position, *rest in self.firings)
        write_rows(folder / "rules.csv", _RULES, firings)

    def read(self, folder: Path) -> None:
        """Take the rows back from the files of a finished run."""
        self.episodes = _read_rows(folder / "monitor.csv", skip=2)
        width = len(self._eval_header())
        rows = [stored_evaluation(row, width) for row in _read_rows(folder / "eval.csv")]
        self.evaluations = [row for row in rows if row[2] in ("agent", "confirm")]
        self.intervals = _read_rows(folder / "progress.csv")
        self.firings = [stored_firing([*row[:2], *row[5:]]) for row in _read_rows(folder / "rules.csv")]

    def _eval_header(self) -> list[str]:
        """A count may bear the name of a column that was added after its rule file was written."""
        header = [*_EVAL, *_EVAL_ADDED]
        return header + [f"count_{name}" if name in _EVAL_ADDED else name for name in self.count_names]


def _read_rows(path: Path, skip: int = 1) -> list[list[Any]]:
    with reading(path), path.open(encoding="utf-8", newline="") as file:
        return [[_value(cell) for cell in row] for row in list(csv.reader(file))[skip:] if row]


def _value(cell: str) -> Any:
    try:
        return json.loads(cell or "null")
    except ValueError:
        return cell
