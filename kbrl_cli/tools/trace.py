"""One episode, step by step: what the agent proposed, what the rules said, and what was done."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from math import isfinite
from pathlib import Path
from typing import NamedTuple

from kbrl_cli.csv_text import write_rows
from kbrl_cli.envs.rule_files import build_rules
from kbrl_cli.injection.component_task import ComponentTask
from kbrl_cli.injection.task import Task
from kbrl_cli.knowledge.checking.program import RuleInfo
from kbrl_cli.knowledge.decision import Decision
from kbrl_cli.knowledge.rules import Rules
from kbrl_cli.runs.evaluation import Choice, Player, walk
from kbrl_cli.runs.readings import Readings

HEADER = (
    "step,action,action_name,wanted,wanted_name,intervention,violation,advised,forbidden,rules,reward,return"
)


class Action(NamedTuple):
    id: int | Decimal | str
    """For an action with components, their values."""
    name: str


@dataclass
class TraceStep:
    """A step, counted from 0, and the state in which it was chosen."""

    step: int
    action: Action
    proposed: Action | None
    """The network's own choice; None where no network plays."""
    intervention: str
    """What changed the network's choice: `shield`, `advice` or nothing."""
    violation: bool
    dead_end: bool
    follows: bool | None
    """Whether the action is as advised; None where nothing is."""
    advised: str
    forbidden: str
    fired: list[RuleInfo]
    """Those that speak of `action` or `proposed` come first."""
    return_before: float
    return_after: float = 0.0
    state: dict[str, object] = field(default_factory=dict)


class Trace(NamedTuple):
    records: list[TraceStep]
    finished: bool
    total_reward: float


Made = list[tuple[Decision, Choice]]
"""The choices of one action so far, each with what the rules said of it."""


def trace(player: Player, task: Task, seed: int, steps: range, watch: Callable[[TraceStep], None]) -> Trace:
    """These steps of the episode that `seed` picks. `watch` gets each before it is taken."""
    # With no rules, a built-in environment's vocabulary still names the actions.
    rules, read = task.rules or build_rules(None, "none", task.env), Readings(task)
    records: list[TraceStep] = []
    made: Made = []
    finished = True
    for choice in walk(player, task, seed):
        made = [*made[: len(task.chosen)], (task.decision, choice)]
        if len(made) < task.n_choices:
            continue
        if records:
            records[-1].return_after = task.total_reward
        if task.steps == steps.stop:
            finished = False
            break
        readings = read()
        if task.steps in steps:
            records.append(_record(task, rules, made, player.scores is not None))
            records[-1].state = _state(task, read, readings)
            watch(records[-1])
    if records:
        records[-1].return_after = task.total_reward
    return Trace(records, finished, task.total_reward)


def _record(task: Task, rules: Rules, made: Made, has_network: bool) -> TraceStep:
    first = task.first_id
    taken, wanted = ([choice.action for _, choice in made], [choice.proposed for _, choice in made])
    if isinstance(task, ComponentTask):
        joint, space, values = task.joint, task.components, task.values_of(taken)
        values = joint.follow(values) if task.exact else values
        # The network also scores the places that pad a short component, which are no action.
        wanted = [w if w < size else t for w, t, size in zip(wanted, taken, task.choices.sizes, strict=True)]
        own = values if wanted == taken else space.values(space.action(task.choices.indices(wanted)))
        action, proposed = (
            Action(_number_or_text(each), f"[{', '.join(map(str, each))}]") for each in (values, own)
        )
        violation, follows = joint.is_unsafe(values), joint.follows(values) if joint.has_advice else None
        indices = task.choices.indices(taken)
        decisions = [(each.values, joint.next(indices[:at])) for at, each in enumerate(space.components)]
        positions = [position for position, _ in joint.fired]
    else:
        decision = task.decision
        action, proposed = (
            Action(i + first, rules.program.action_name(i + first)) for i in (*taken, *wanted)
        )
        violation = action.id in decision.unsafe
        follows = action.id in decision.advised if decision.advised else None
        decisions = [(tuple(decision.ids), decision)]
        positions = [
            at
            for at, ids in sorted(
                decision.fired, key=lambda each: each[1].isdisjoint({action.id, proposed.id})
            )
        ]
    causes = [
        w in d.allowed_indices
        for (d, _), w, t in zip(made, wanted, taken, strict=True)
        if w != t and has_network
    ]
    advised, forbidden = (
        " | ".join(
            _joined(v for i, v in enumerate(values, first) if i in getattr(d, which))
            for values, d in decisions
        )
        for which in ("advised", "forbidden")
    )
    return TraceStep(
        step=task.steps,
        action=action,
        proposed=proposed if has_network else None,
        intervention="" if not causes else "advice" if all(causes) else "shield",
        violation=violation,
        dead_end=task.in_dead_end,
        follows=follows,
        advised=advised if advised.strip("| ") else "",
        forbidden=forbidden if forbidden.strip("| ") else "",
        fired=[rules.statements[position] for position in positions],
        return_before=task.total_reward,
    )


def _state(task: Task, read: Readings, readings: list[float]) -> dict[str, object]:
    """The names, with the rules' own state among them, and then the observation."""
    numbers = list(
        zip(read.columns, (_rounded(each, 7) if isfinite(each) else None for each in readings), strict=True)
    )
    named: dict[str, object] = {column.text: value for column, value in numbers if column.named}
    for name, value in task.rules.state(task.raw, task.info).items() if task.rules else ():
        if name != "step":
            named.setdefault(name, value)
    own = {f"let {name}" if name in HEADER.split(",") else name: value for name, value in named.items()}
    return own | {column.text: value for column, value in numbers if not column.named}


def cite(rule: RuleInfo) -> str:
    text = " ".join(rule.text.split())
    return f"line {rule.line}: {text}" if rule.line else text


def write_csv(path: Path, records: Sequence[TraceStep]) -> None:
    names = list(dict.fromkeys(name for record in records for name in record.state))
    rows = (
        (
            record.step,
            *record.action,
            *(record.proposed or (None, None)),
            record.intervention,
            int(record.violation),
            record.advised,
            record.forbidden,
            " | ".join(map(cite, record.fired)),
            _rounded(record.return_after - record.return_before),
            _rounded(record.return_after),
            *map(record.state.get, names),
        )
        for record in records
    )
    write_rows(path, [*HEADER.split(","), *names], rows)


def is_trace(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(HEADER)) == HEADER.encode()


def _number_or_text(values: Sequence[object]) -> Decimal | str:
    """One value stays a number for a spreadsheet, where text that starts with a minus would be quoted."""
    return Decimal(str(values[0])) if len(values) == 1 else _joined(values)


def _joined(numbers: Iterable[object]) -> str:
    return " ".join(map(str, numbers))


def _rounded(value: float, digits: int = 10) -> Decimal:
    """Without the noise that a float32, or a difference of two sums, has in its last digits."""
    return Decimal(f"{value:.{digits}g}")
