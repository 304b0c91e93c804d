"""The report's tables as text, in no particular format."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from kbrl_cli.reports.arms import ArmResults, Subject
from kbrl_cli.reports.comparison import ENDING, LEARNING, METRIC
from kbrl_cli.reports.figures import OTHER_MODES, Figures, identity
from kbrl_cli.reports.measures import COUNT_PREFIX
from kbrl_cli.reports.statistics import LEVEL

MISSING = "-"
_WORDS = {"env", "obs", "algo", "arm", "against", "where", "rule", "on", "finding", "verdict"}

Cells = dict[str, str | None]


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


def table_of(title: str, rows: Iterable[Mapping[str, str | None]]) -> Table:
    """Only with the columns in which some row has a cell."""
    rows = list(rows)
    names = dict.fromkeys(name for row in rows for name in row)
    header = [name for name in names if any(row.get(name) for row in rows)]
    cells = [[one_line(row.get(name) or MISSING) for name in header] for row in rows]
    return Table(one_line(title), [one_line(name) for name in header], cells)


def overview(figures: Mapping[ArmResults, Figures]) -> Table:
    """The headline figures of all arms but the ablated, whose place is in the rankings."""
    names = arm_names([arm for arm in figures if not arm.whole])
    rows = []
    for arm, name in names.items():
        row = figures[arm]
        rows.append(
            name
            | {
                "seeds": _seeds(row),
                "final return": interval(row, "final_return"),
                "steps to goal": _to_goal(arm, row, "steps"),
                "censored": str(row.get("censored", "")) if _any(figures, "censored") else None,
                "violations": number(row.get("violations")) if _any(figures, "violations") else None,
                "verdict": verdict(row),
            }
        )
    subjects = {arm.key.subject for arm in names}
    return table_of(str(*subjects) if len(subjects) == 1 else "All arms", rows)


def findings(figures: Mapping[ArmResults, Figures]) -> Table:
    """What each verdict of the overview follows from."""
    names = arm_names([arm for arm in figures if not arm.whole])
    compared = {arm: figures[arm] for arm in names if "verdict" in figures[arm]}
    against = {row["against"] for row in compared.values()}
    rows = (
        line
        for arm, row in compared.items()
        for line in _findings(names[arm] | {"against": row["against"] if len(against) > 1 else None}, row)
    )
    return table_of(f"Against {against.pop() if len(against) == 1 else 'the baselines'}", rows)


def ranking(whole: ArmResults, ranked: Sequence[Figures]) -> list[Table]:
    """The rules in order, and what their verdicts follow from."""
    rules = (
        {"rank": str(row["rank"]), "rule": row["without"]}
        | {
            "violations without it": number(row.get("violations"))
            if any(r.get("violations") for r in ranked)
            else None
        }
        | {f"{name} without it": cell for name, cell in _counts(row).items()}
        | {"verdict": verdict(row)}
        for row in ranked
    )
    lines = (line for row in ranked for line in _findings({"rule": row["without"].partition(":")[0]}, row))
    return [
        table_of(f"What each rule is worth: {whole.label}, {whole.key.subject}", rules),
        table_of("With each rule against without it", lines),
    ]


def details(figures: Mapping[ArmResults, Figures]) -> list[Table]:
    """All figures of one subject's arms."""
    tables = [
        table_of("Learning", (_learning(arm, row) for arm, row in figures.items())),
        table_of("In training, mean of a run", (_incidents(arm, row) for arm, row in figures.items())),
        table_of("Final return by who acts", (_modes(arm, row) for arm, row in figures.items())),
        table_of("Rules", (row for arm in figures if not arm.whole for row in _rules(arm))),
    ]
    return [table for table in tables if len(table.header) > 1 and table.header != ["arm", "agent"]]


def arm_names(arms: Sequence[ArmResults]) -> dict[ArmResults, Cells]:
    """The cells that tell each arm from the others."""
    axes = [axis for axis in Subject._fields if len({identity(arm)[axis] for arm in arms}) > 1]
    return {arm: {axis: identity(arm)[axis] for axis in axes} | {"arm": arm.label} for arm in arms}


def _findings(name: Cells, row: Figures) -> Iterator[Cells]:
    for kind in [METRIC] if METRIC in row else [LEARNING, ENDING]:
        on = row.get(f"{kind}_on")
        yield name | {
            "on": row["metric_name"] if kind == METRIC else kind,
            "finding": row[kind] if on else "not compared",
            "effect": effect(row, kind),
            "p": p_value(row.get(f"{kind}_p")),
            "seeds to settle": f"{seeds:,}" if (seeds := row.get(f"{kind}_seeds_needed")) else None,
        }


def effect(row: Figures, kind: str) -> str | None:
    if kind == LEARNING and "speedup" in row:
        bound = {"at least": "≥ ", "at most": "≤ ", None: ""}[row["speedup_bound"]]
        return f"{bound}{interval(row, 'speedup', '×')}"
    text = interval(row, f"{kind}_effect")
    if text is None:
        return None
    return "+" * (row[f"{kind}_effect"] > 0) + text + " in area" * (kind == LEARNING)


def p_value(p: float | None) -> str | None:
    if p is None:
        return None
    # Rounding must not carry it up to the level that it is below.
    return "< 0.001" if p < 0.001 else "0.049" if 0.049 < p < LEVEL else f"{p:.2g}"


def _learning(arm: ArmResults, row: Figures) -> Cells:
    return {
        "arm": arm.label,
        "seeds": _seeds(row),
        "final return": interval(row, "final_return"),
        "IQM": number(row.get("final_return_iqm")),
        "area under curve": interval(row, "area"),
        "steps to goal": _to_goal(arm, row, "steps"),
        "episodes to goal": _to_goal(arm, row, "episodes"),
        "censored": str(row.get("censored", "")),
    }


def _counts(row: Figures) -> Cells:
    return {
        f"count {name.removeprefix(COUNT_PREFIX)}": number(value)
        for name, value in row.items()
        if name.startswith(COUNT_PREFIX)
    }


def _incidents(arm: ArmResults, row: Figures) -> Cells:
    return {
        "arm": arm.label,
        "violations": number(row.get("violations")),
        "dead ends": number(row.get("dead_ends")),
        "seconds": number(row.get("train_seconds")),
        **_counts(row),
    }


def _modes(arm: ArmResults, row: Figures) -> Cells:
    shares = {"forbidden choices": "forbidden_choices", "episodes at a step cap": "truncated_share"}
    return (
        {"arm": arm.label, "agent": number(row.get("final_return"))}
        | {mode: number(row.get(f"{mode}_return")) for mode in OTHER_MODES}
        | {title: _share(row[name], 1) if name in row else None for title, name in shares.items()}
    )


def _rules(arm: ArmResults) -> list[Cells]:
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


def _any(figures: Mapping[ArmResults, Figures], name: str) -> bool:
    return any(row.get(name) for row in figures.values())


def number(value: float | None) -> str | None:
    if value is None:
        return None
    if abs(value) >= 1000 or value == 0:
        return f"{value:z,.0f}"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}" if abs(value) >= 1 else f"{value:#.3g}"


def _share(part: float, whole: float) -> str | None:
    return f"{part / whole:.1%}" if whole else None


def _seeds(row: Figures) -> str:
    lacking = row["failed"] + row["pending"]
    return f"{row['done']} of {row['done'] + lacking}" if lacking else str(row["done"])


def interval(row: Figures, name: str, unit: str = "") -> str | None:
    value, low, high = (number(row.get(name + end)) for end in ("", "_low", "_high"))
    return value and value + unit + (f" ({low} to {high})" if low else "")


def _to_goal(arm: ArmResults, row: Figures, unit: str) -> str | None:
    median = row.get(f"median_{unit}_to_goal")
    return None if median is None else ("> " if arm.median_is_censored(unit) else "") + f"{median:,.0f}"


def verdict(row: Figures) -> str | None:
    return row["verdict"] + " (provisional)" * row["provisional"] if "verdict" in row else None
