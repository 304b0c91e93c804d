"""One episode, step by step: what the agent proposed, what the rules said, and what was done."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from kbrl_cli.csv_text import write_rows
from kbrl_cli.envs.rule_files import build_rules
from kbrl_cli.injection.task import Task
from kbrl_cli.knowledge.checking.program import RuleInfo
from kbrl_cli.knowledge.decision import Decision
from kbrl_cli.runs.evaluation import Player, walk

HEADER = (
    "step,action,action_name,wanted,wanted_name,intervention,violation,advised,forbidden,rules,reward,return"
)


class Action(NamedTuple):
    id: int
    name: str


@dataclass
class TraceStep:
    """A step, counted from 0, and the state in which it was chosen."""

    step: int
    action: Action
    proposed: Action | None
    """The network's own choice; None where no network plays."""
    decision: Decision
    fired: list[RuleInfo]
    """Those that speak of `action` or `proposed` come first."""
    return_before: float
    return_after: float = 0.0

    @property
    def intervention(self) -> str:
        """What changed the network's choice: `shield`, `advice` or nothing."""
        if self.proposed is None or self.proposed == self.action:
            return ""
        return "advice" if self.proposed.id in self.decision.allowed else "shield"

    @property
    def violation(self) -> bool:
        return self.action.id in self.decision.unsafe


class Trace(NamedTuple):
    records: list[TraceStep]
    finished: bool
    total_reward: float


def trace(player: Player, task: Task, seed: int, steps: range, watch: Callable[[TraceStep], None]) -> Trace:
    """These steps of the episode that `seed` picks. `watch` gets each before it is taken."""
    # With no rules, a built-in environment's vocabulary still names the actions.
    rules = task.rules or build_rules(None, "none", task.env)

    def named(index: int) -> Action:
        return Action(index + task.first_id, rules.program.action_name(index + task.first_id))

    records: list[TraceStep] = []
    finished = True
    for step, choice in enumerate(walk(player, task, seed)):
        if records:
            records[-1].return_after = task.total_reward
        if step == steps.stop:
            finished = False
            break
        if step in steps:
            action, proposed = named(choice.action), None if player.scores is None else named(choice.proposed)
            concerned = {action.id, (proposed or action).id}
            fired = sorted(task.decision.fired, key=lambda each: concerned.isdisjoint(each[1]))
            said = [rules.statements[position] for position, _ in fired]
            records.append(TraceStep(step, action, proposed, task.decision, said, task.total_reward))
            watch(records[-1])
    if records:
        records[-1].return_after = task.total_reward
    return Trace(records, finished, task.total_reward)


def cite(rule: RuleInfo) -> str:
    text = " ".join(rule.text.split())
    return f"line {rule.line}: {text}" if rule.line else text


def write_csv(path: Path, records: Iterable[TraceStep]) -> None:
    rows = (
        (
            record.step,
            *record.action,
            *(record.proposed or (None, None)),
            record.intervention,
            int(record.violation),
            _ids(record.decision.advised),
            _ids(record.decision.forbidden),
            " | ".join(map(cite, record.fired)),
            _rounded(record.return_after - record.return_before),
            _rounded(record.return_after),
        )
        for record in records
    )
    write_rows(path, HEADER.split(","), rows)


def is_trace(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(HEADER)) == HEADER.encode()


def _ids(ids: frozenset[int]) -> str:
    return " ".join(map(str, sorted(ids)))


def _rounded(value: float) -> Decimal:
    """Without the noise that a difference of two sums has in its last digits."""
    return Decimal(f"{value:.10g}")
