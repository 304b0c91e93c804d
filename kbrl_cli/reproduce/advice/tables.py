"""The benchmark's tables, from the rows of runs.csv alone."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from kbrl_cli.algos.hyperparams import ALGOS
from kbrl_cli.injection.methods import BASELINE, METHODS
from kbrl_cli.reports import statistics
from kbrl_cli.reports.statistics import Estimate
from kbrl_cli.reports.tables import MISSING
from kbrl_cli.reproduce.advice import figures
from kbrl_cli.reproduce.advice_tasks import CLONE, GRADES, MAIN_LEARNERS, ONE_WRONG, PARTS, TEACH, AdviceTask
from kbrl_cli.reproduce.findings import TITLES, estimate_text, number

SPEEDUPS, MOST_COST, LEAST_NAMED = {"good": 10, "partial": 4, "flawed": 3}, 1.25, 0.8
TIE = 0.05  # final returns this close, as a share of the way from a task's floor to its best, are level

Row = dict[str, str]
# A figure's name, its target, our value, and the verdict.
Line = tuple[str, str, str, str]


@dataclass(frozen=True)
class Tables:
    """`least` is the steps that an untrained network at the goal counts as."""

    runs: pd.DataFrame
    tasks: Mapping[str, AdviceTask]
    least: float

    def targets(self, verdicts: bool) -> list[Row]:
        """For each part and figure, a cell a learner."""
        rows: dict[tuple[str, str], Row] = {}
        learners = [algo for algo in MAIN_LEARNERS if (self.runs["algo"] == algo).any()]
        for part, algo, own in self._groups():
            for figure, target, ours, verdict in self._lines(own) if algo in learners else ():
                blank = {"part": part, "figure": figure, "target": target}
                row = rows.setdefault((part, figure), blank | {TITLES[each]: MISSING for each in learners})
                row[TITLES[algo]] = f"{verdict}: {ours}" if verdict and verdicts else ours
        return list(rows.values())

    def learners(self) -> list[Row]:
        """Each learner's speed-up with each grade."""
        return [
            {"part": part, "learner": TITLES.get(algo, algo), "tasks": str(own["task"].nunique())}
            | {f"speed-up: {grade}": self._speedup_text(own, grade) for grade in GRADES}
            for part, algo, own in self._groups()
        ]

    def steps(self) -> list[Row]:
        rows = []
        for name, own in self._tasks():
            baseline = figures.arm(own, BASELINE.name, "")
            if baseline.empty:
                continue
            steps = number(math.exp(figures.log_steps(baseline, self.least).mean()))
            row = name | {"goal": f"{self.tasks[name['task']].goal:g}".replace("-", "−")}
            row["steps with no rules"] = "> " * bool(figures.censored(baseline)) + steps
            row |= {f"speed-up: {grade}": self._speedup_text(own, grade) for grade in GRADES}
            shown = own[own["method"].isin([BASELINE.name, TEACH]) & (own["grade"] != ONE_WRONG)]
            rows.append(row | {"never reached": f"{figures.censored(shown)} of {len(shown)}"})
        return rows

    def endings(self) -> list[Row]:
        rows = []
        for name, own in self._tasks():
            if own["algo"].iloc[0] in MAIN_LEARNERS:
                digits = 2 if self.tasks[name["task"]].span < 10 else 1
                row = name | {
                    "return with no rules": _text(figures.final_return(own, BASELINE.name, ""), digits)
                }
                for grade in GRADES:
                    ours, alone = figures.final_return(own, TEACH, grade), figures.rules_return(own, grade)
                    both = f"{_text(ours, digits)} [{_text(alone, digits)}]"
                    row[f"{grade} [alone]"] = MISSING if math.isnan(ours) else both
                rows.append(
                    row | {"flawed, clone": _text(figures.final_return(own, CLONE, "flawed"), digits)}
                )
        return rows

    def ablations(self) -> list[Row]:
        """How much sooner `teach` reaches the goal with each part than without it."""
        return [
            {"part": part, "learner": TITLES.get(algo, algo), "against": method}
            | {f"speed-up: {grade}": self._speedup_text(own, grade, method) for grade in GRADES}
            for part, algo, own in self._groups()
            for method in sorted(set(own["method"]) - set(METHODS))
        ]

    def _groups(self) -> Iterator[tuple[str, str, pd.DataFrame]]:
        for part in PARTS:
            for algo in dict.fromkeys((*MAIN_LEARNERS, *ALGOS)):
                if len(own := self.runs[(self.runs["part"] == part) & (self.runs["algo"] == algo)]):
                    yield part, algo, own

    def _tasks(self) -> Iterator[tuple[Row, pd.DataFrame]]:
        for part, algo, runs in self._groups():
            for task in self.tasks:
                if len(own := runs[runs["task"] == task]):
                    yield {"part": part, "learner": TITLES.get(algo, algo), "task": task}, own

    def _speedup_text(self, runs: pd.DataFrame, grade: str, rival: str = BASELINE.name) -> str:
        ratio = figures.speedup(runs, rival, self.least, [grade])
        return ratio.text if ratio else MISSING

    def _lines(self, runs: pd.DataFrame) -> Iterator[Line]:
        yield from self._learning(runs)
        yield from self._ending(runs)
        for rival in (name for name in METHODS if name not in (TEACH, BASELINE.name)):
            if ratio := figures.speedup(runs, rival, self.least):
                yield f"speed-up over {rival}, all grades", "> 1×", ratio.text, _ratio_verdict(ratio, 1)
        yield from self._naming(runs)

    def _learning(self, runs: pd.DataFrame) -> Iterator[Line]:
        for grade, target in SPEEDUPS.items():
            if ratio := figures.speedup(runs, BASELINE.name, self.least, [grade]):
                yield f"speed-up, {grade} rules", f"> {target}×", ratio.text, _ratio_verdict(ratio, target)
        if costs := figures.costs(runs, "harmful", self.least):
            task, worst = max(costs.items(), key=lambda item: item[1].log.value)
            verdict = _ratio_verdict(worst, MOST_COST, above=False)
            if verdict == "met" and any(cost.censored_above for cost in costs.values()):
                verdict = "met, unsure"
            yield "cost of harmful rules, worst task", f"< {MOST_COST}×", f"{worst.text}, {task}", verdict

    def _ending(self, runs: pd.DataFrame) -> Iterator[Line]:
        for name, rival in (("no rules", BASELINE.name), ("the rules alone", None)):
            leads = figures.leads(runs, rival, GRADES)
            if shares := [(lead / self.tasks[task].span, task, grade) for task, grade, lead in leads]:
                below, (share, task, grade) = sum(each[0] < -TIE for each in shares), min(shares)
                ours = f"{below} of {len(shares)}; lowest {number(100 * share)}%, {task} {grade}"
                yield f"tasks and grades that end below {name}", "0", ours, "missed" if below else "met"
        for name, rival in (("the rules alone", None), (CLONE, CLONE)):
            leads = figures.leads(runs, rival, ["flawed"])
            # Cut to the whole way, or a task with no bottom to its returns would decide the mean.
            if cut := [np.clip(lead / self.tasks[task].span, -1, 1) for task, _, lead in leads]:
                lead = statistics.mean(100 * np.array(cut))
                above, below = sum(each > TIE for each in cut), sum(each < -TIE for each in cut)
                ours = f"{estimate_text(lead, 0)}; above on {above}, below on {below} of {len(cut)}"
                yield f"flawed rules: % ending above {name}", "> 0", ours, _verdict(lead, 0)

    def _naming(self, runs: pd.DataFrame) -> Iterator[Line]:
        if len(own := figures.arm(runs, TEACH, ONE_WRONG)):
            named = sum(
                self.tasks[task].wrong == text for task, text in zip(own["task"], own["doubted"], strict=True)
            )
            verdict = "met" if named >= LEAST_NAMED * len(own) else "missed"
            yield (
                "runs that name the one wrong rule",
                f"≥ {LEAST_NAMED:.0%}",
                f"{named} of {len(own)}",
                verdict,
            )
        if len(own := figures.arm(runs, TEACH, "good")):
            named = int((own["doubted"].fillna("") != "").sum())
            yield "runs that name one of the good rules", MISSING, f"{named} of {len(own)}", ""


def _verdict(estimate: Estimate, target: float, above: bool = True, open_ended: bool = False) -> str:
    """By the estimate. It is unsure unless the interval lies wholly on the same side."""
    met = estimate.value > target if above else estimate.value < target
    unsure = (
        open_ended or estimate.low is None or estimate.high is None or estimate.low <= target <= estimate.high
    )
    return ("met" if met else "missed") + ", unsure" * unsure


def _ratio_verdict(ratio: figures.Ratio, target: float, above: bool = True) -> str:
    """It is also unsure where runs that never reached the goal might have carried it past the target."""
    against = ratio.censored_below if ratio.estimate.value > target else ratio.censored_above
    return _verdict(ratio.estimate, target, above, open_ended=against > 0)


def _text(value: float, digits: int) -> str:
    return MISSING if math.isnan(value) else number(value, digits)
