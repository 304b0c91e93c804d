"""The rows that a run gathers, and the CSV files that they become."""

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kbrl_cli.csv_text import write_rows
from kbrl_cli.injection.guide import Guide
from kbrl_cli.injection.task import EpisodeResult
from kbrl_cli.runs.evaluation import Scores

if TYPE_CHECKING:
    from kbrl_cli.knowledge.rules import Rules

_MONITOR = ("r", "l", "t", "step", "violations", "dead_ends")
_EVAL = ("step", "episode", "mode", "episodes", "mean_return", "std_return", "violations")
_RULES = ("step", "rule", "line", "kind", "text", "steps", "fired", "overrode", "agreed")
_PROGRESS = ("step", "advice_rate", "advice_probability", "teach_weight", "seconds")


class Records:
    """All rows so far. They are part of a checkpoint, so a resumed run has one unbroken curve."""

    STATE = ("episodes", "evaluations", "firings", "intervals", "started_at")

    def __init__(self, env: str, rules: "Rules | None") -> None:
        self._env, self._rules = env, rules
        self.count_names = list(rules.counts) if rules is not None else []
        self.episodes: list[list[Any]] = []
        self.evaluations: list[list[Any]] = []
        self.firings: list[list[Any]] = []
        self.intervals: list[list[Any]] = []
        self.started_at = time.time()

    def add_episode(self, episode: EpisodeResult, step: int, seconds: float) -> None:
        watched = [episode.violations, episode.dead_ends] if self._rules is not None else [None, None]
        counts = [episode.counts[name] for name in self.count_names]
        self.episodes.append(
            [episode.total_reward, episode.length, round(seconds, 6), step, *watched, *counts]
        )

    def add_evaluation(self, step: int, mode: str, scores: Scores) -> None:
        figures = [scores.episodes, scores.mean_return, scores.std_return, scores.violations]
        counts = [scores.counts[name] for name in self.count_names]
        self.evaluations.append([step, len(self.episodes), mode, *figures, *counts])

    def close_interval(self, step: int, guide: Guide, seconds: float) -> None:
        """Turn what `guide` has tallied since the last interval into rows."""
        length = step - (self.intervals[-1][0] if self.intervals else 0)
        if length == 0:
            return
        rates = [guide.advised_steps / length, guide.probability(step), guide.teach_weight(step)]
        self.intervals.append([step, *(round(rate, 6) for rate in rates), round(seconds, 6)])
        guide.advised_steps = 0
        for position, tally in enumerate(guide.tally.take()):
            self.firings.append([step, position, length, *tally])

    def recent_return(self) -> float | None:
        recent = self.episodes[-20:]
        return sum(row[0] for row in recent) / len(recent) if recent else None

    def write(self, folder: Path) -> None:
        comment = "#" + json.dumps({"t_start": self.started_at, "env_id": self._env}) + "\n"
        write_rows(folder / "monitor.csv", [*_MONITOR, *self.count_names], self.episodes, above=comment)
        write_rows(folder / "eval.csv", [*_EVAL, *self.count_names], self.evaluations)
        write_rows(folder / "progress.csv", _PROGRESS, self.intervals)
        rules = self._rules.statements if self._rules is not None else []
        about = [[rule.line, rule.kind, rule.text] for rule in rules]
        firings = ([step, position, *about[position], *rest] for step, position, *rest in self.firings)
        write_rows(folder / "rules.csv", _RULES, firings)
