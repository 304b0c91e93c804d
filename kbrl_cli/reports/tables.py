"""The report's tables as text, in no particular format."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from kbrl_cli.reports.arms import Arm
from kbrl_cli.reports.comparison import Comparison
from kbrl_cli.reports.figures import COUNT_PREFIX, OTHER_MODES, Figures, comparison_figures, identity

MISSING = "-"
_WORDS = {"env", "obs", "algo", "arm", "against", "rule", "verdict"}


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]

    @property
    def numeric(self) -> list[bool]:
        return [name not in _WORDS for name in self.header]


def one_line(text: str) -> str:
    """Users' text without line breaks or a terminal's control codes."""
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())


def _table(title: str, rows: Iterable[Mapping[str, str | None]]) -> Table:
    """Only with the columns in which some row has a cell."""
    rows = list(rows)
    names = dict.fromkeys(name for row in rows for name in row)
    header = [name for name in names if any(row.get(name) for row in rows)]
    cells = [[one_line(row.get(name) or MISSING) for name in header] for row in rows]
    return Table(one_line(title), [one_line(name) for name in header], cells)


def overview(figures: Mapping[Arm, Figures]) -> Table:
    """The headline figures of all arms but the ablated, whose place is in the rankings."""
    arms = [arm for arm in figures if not arm.whole]
    tasks = {arm.key.task for arm in arms}
    rows = []
    for arm in arms:
        row = figures[arm]
        task = {name: identity(arm)[name] for name in ("env", "obs", "algo")} if len(tasks) > 1 else {}
        rows.append(
            task
            | {
                "arm": arm.label,
                "seeds": _seeds(row),
                "final return": _interval(row, "final_return"),
                "steps to goal": _to_goal(arm, row, "steps"),
                "censored": str(row.get("censored", "")) if _any(figures, "censored") else None,
                "violations": _number(row.get("violations")) if _any(figures, "violations") else None,
                "speed-up": _speedup(row),
                "verdict": _verdict(row),
            }
        )
    return _table(str(*tasks) if len(tasks) == 1 else "All arms", rows)


def ranking(whole: Arm, comparisons: Sequence[Comparison]) -> Table:
    rows = (
        {"rank": str(rank), "rule": comparison.reference.key.without} | _gains(comparison_figures(comparison))
        for rank, comparison in enumerate(comparisons, 1)
    )
    return _table(f"What each rule is worth: {whole.label}, {whole.key.task}", rows)


def details(figures: Mapping[Arm, Figures]) -> list[Table]:
    """All figures of one task's arms."""
    tables = [
        _table("Learning", (_learning(arm, row) for arm, row in figures.items())),
        _table(
            "Against the baseline",
            (
                {"arm": arm.label, "against": row["against"]} | _gains(row)
                for arm, row in figures.items()
                if "verdict" in row
            ),
        ),
        _table("In training, mean of a run", (_incidents(arm, row) for arm, row in figures.items())),
    ]
    if any(f"{mode}_return" in row for row in figures.values() for mode in OTHER_MODES):
        tables.append(_table("Final return by who acts", (_modes(arm, row) for arm, row in figures.items())))
    tables.append(_table("Rules", (row for arm in figures if not arm.whole for row in _rules(arm))))
    return [table for table in tables if len(table.header) > 1]


def _learning(arm: Arm, row: Figures) -> dict[str, str | None]:
    return {
        "arm": arm.label,
        "seeds": _seeds(row),
        "final return": _interval(row, "final_return"),
        "IQM": _number(row.get("final_return_iqm")),
        "area under curve": _interval(row, "area"),
        "steps to goal": _to_goal(arm, row, "steps"),
        "episodes to goal": _to_goal(arm, row, "episodes"),
        "censored": str(row.get("censored", "")),
    }


def _gains(row: Figures) -> dict[str, str | None]:
    return {
        "speed-up": _speedup(row),
        "gain in area": _interval(row, "area_gain"),
        "gain in final return": _interval(row, "final_gain"),
        "P(improvement)": f"{row['probability_of_improvement']:.2f}",
        "verdict": _verdict(row),
    }


def _incidents(arm: Arm, row: Figures) -> dict[str, str | None]:
    counts = {
        f"count {name.removeprefix(COUNT_PREFIX)}": _number(value)
        for name, value in row.items()
        if name.startswith(COUNT_PREFIX)
    }
    return {
        "arm": arm.label,
        "violations": _number(row.get("violations")),
        "dead ends": _number(row.get("dead_ends")),
        "seconds": _number(row.get("train_seconds")),
        **counts,
    }


def _modes(arm: Arm, row: Figures) -> dict[str, str | None]:
    others = {mode: _number(row.get(f"{mode}_return")) for mode in OTHER_MODES}
    return {"arm": arm.label, "agent": _number(row.get("final_return")), **others}


def _rules(arm: Arm) -> list[dict[str, str | None]]:
    return [
        {
            "arm": arm.label,
            "rule": rule.name,
            "fired, of steps": _share(rule.fired.sum(), rule.steps.sum()),
            "overrode, of firings": _share(rule.overrode.sum(), rule.fired.sum()),
            "agreed, of firings": _share(rule.agreed.sum(), rule.fired.sum()),
        }
        for rule in arm.history.rules
    ]


def _any(figures: Mapping[Arm, Figures], name: str) -> bool:
    return any(row.get(name) for row in figures.values())


def _number(value: float | None) -> str | None:
    if value is None:
        return None
    if abs(value) >= 1000 or value == 0:
        return f"{value:z,.0f}"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}" if abs(value) >= 0.1 else f"{value:.2g}"


def _share(part: float, whole: float) -> str | None:
    return f"{part / whole:.1%}" if whole else None


def _seeds(row: Figures) -> str:
    lacking = row["failed"] + row["pending"]
    return f"{row['done']} of {row['done'] + lacking}" if lacking else str(row["done"])


def _interval(row: Figures, name: str, unit: str = "") -> str | None:
    value, low, high = (_number(row.get(name + end)) for end in ("", "_low", "_high"))
    return value and value + unit + (f" ({low} to {high})" if low else "")


def _to_goal(arm: Arm, row: Figures, unit: str) -> str | None:
    median = row.get(f"median_{unit}_to_goal")
    return None if median is None else ("> " if arm.median_is_censored(unit) else "") + f"{median:,.0f}"


def _speedup(row: Figures) -> str | None:
    text = _interval(row, "speedup", "×")
    return text and {"at least": "≥ ", "at most": "≤ ", None: ""}[row["speedup_bound"]] + text


def _verdict(row: Figures) -> str | None:
    if "verdict" not in row:
        return None
    return row["verdict"] + ", but ends lower" * row["ends_lower"] + " (provisional)" * row["provisional"]
