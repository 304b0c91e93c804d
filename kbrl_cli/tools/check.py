"""`kbrl check`: what clingo finds over the fluents, beside what happens when the rules are played."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from heapq import nlargest
from math import hypot, sqrt
from random import Random
from statistics import fmean, variance
from textwrap import shorten
from typing import NamedTuple

from kbrl_cli.envs.catalog import is_atari
from kbrl_cli.injection.component_task import ComponentTask
from kbrl_cli.injection.steering import Steering
from kbrl_cli.injection.task import Task
from kbrl_cli.knowledge.components import review
from kbrl_cli.knowledge.components.joint import JointDecision
from kbrl_cli.knowledge.decision import Decision
from kbrl_cli.knowledge.diagnostics import StateError, listing
from kbrl_cli.knowledge.rules import DeadEndError, Rules, state_text
from kbrl_cli.knowledge.solving import possibilities
from kbrl_cli.knowledge.solving.reasoner import NoModelError
from kbrl_cli.runs.evaluation import episode_seeds
from kbrl_cli.runs.settings import Knowledge
from kbrl_cli.runs.tasks import open_tasks
from kbrl_cli.seeding import Stream

EPISODES, STEPS, SLOW_STEPS = 100, 20_000, 5_000
"""Each policy plays this many episodes, but starts none after this many steps.

Steps are slow on Atari, and where actions have components.
"""
_MOST_EXAMPLES = 10
_TITLES = {
    "dead_ends": "a dead end, where every action is forbidden",
    "no_model": "no stable model",
    "cancelled_advice": "advice that the shield cancels",
    "advises_everything": "advice that names every allowed action, and so says nothing",
    "empty_advice": "advice that no action follows",
}


@dataclass
class Example:
    fluents: list[str]
    """The true ones."""
    seen: bool
    """Whether play came to it. If not, the environment may have no such state."""
    state: str | None = None
    times: int = 0
    rules: list[int] = field(default_factory=list)
    """The lines of those that fired there, if it was seen."""


@dataclass
class PolicyResult:
    """One policy's episodes. The shares are of the states in which it acted."""

    mean_return: float | None
    standard_error: float | None
    episodes: int
    steps: int
    advised_share: float
    shielded_share: float
    counts: dict[str, float]


@dataclass
class RuleActivity:
    line: int
    text: str
    kind: str
    fired: int
    can_fire: bool


@dataclass
class CheckResult:
    ok: bool = True
    """There are no warnings."""
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    dead_ends: list[Example] = field(default_factory=list)
    no_model: list[Example] = field(default_factory=list)
    cancelled_advice: list[Example] = field(default_factory=list)
    advises_everything: list[Example] = field(default_factory=list)
    empty_advice: list[Example] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    never_fire: list[RuleActivity] = field(default_factory=list)
    rules: list[RuleActivity] = field(default_factory=list)
    coverage: float = 0.0
    """The share of states in the rules' own play where they advise or forbid."""
    worse_than_random: bool = False
    stuck: int = 0
    """How many episodes stopped in a dead end that no fallback led out of."""
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The least and greatest value in play of each feature, and of `progress`."""
    steps: int = 0
    """All that were played."""
    play: dict[str, PolicyResult] = field(default_factory=dict)


def check_rules(knowledge: Knowledge, episodes: int | None = None, seed: int = 0) -> CheckResult:
    with open_tasks(knowledge, 1) as (task,):
        rules = task.rules
        assert rules is not None
        possible, recorder = possibilities.search(rules.reasoner), _PlayRecorder(task, rules)
        seeds = episode_seeds(seed, Stream.USER_EPISODES, episodes or EPISODES)
        steps = None if episodes else SLOW_STEPS if is_atari(task.env) or task.components else STEPS
        alone = recorder.play("rules", seeds, steps)
        # A learner explores, so a shield must also hold where the advice is not followed.
        chance = recorder.play("random", seeds, steps) if rules.has_advice else alone
    result = CheckResult(play={"rules": alone, "random": chance}, steps=recorder.steps)
    result.coverage, result.faults = recorder.coverage, list(recorder.faults.values())
    result.stuck, result.ranges = recorder.stuck, recorder.ranges
    result.rules = [
        RuleActivity(rule.line, rule.text, rule.kind, recorder.fired[at], at not in possible.never_fire)
        for at, rule in enumerate(rules.statements)
    ]
    result.never_fire = [rule for rule in result.rules if not rule.fired]
    for trouble in _TITLES:
        examples = recorder.examples(trouble)
        if not examples and trouble in possible.examples:
            examples = [Example(rules.reasoner.true_fluents(possible.examples[trouble]), seen=False)]
        setattr(result, trouble, examples)
        if examples:
            _report_trouble(result, trouble, examples[0], recorder.times[trouble], rules)
    if not possible.complete:
        result.notes.append(
            "clingo could not try all values of the fluents, so it may have missed an example"
        )
    _add_warnings(result, rules)
    return result


def _report_trouble(result: CheckResult, trouble: str, example: Example, times: int, rules: Rules) -> None:
    true = f"the true fluents are {_few(example.fluents)}" if example.fluents else "no fluent is true"
    seen = f"{times:,} time{'s' * (times > 1)}"
    if trouble == "dead_ends" and rules.program.fallback and not result.stuck:
        result.notes += [f"the fallback was used {seen}, as where {true}"] * example.seen
    elif not example.seen:
        result.notes.append(f"not seen in play, but possible if {true}: {_TITLES[trouble]}")
    elif trouble == "cancelled_advice":
        result.notes.append(f"{_TITLES[trouble]}: seen {seen}, as where {true}")
    else:
        state = shorten(example.state or "", 80)
        text = f"{_TITLES[trouble]}: seen {seen}, as in the state {state}, where {true}"
        if trouble == "dead_ends":
            text += "; training stops there unless the file has a `fallback` that is a legal move"
        if trouble == "empty_advice":
            text += "; its condition is out of range, or falls between two of the --levels"
        if trouble == "advises_everything":
            lines = [line for line in example.rules if line]
            text += f"; see line{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:8]))}" * bool(lines)
            text += ". Put the exception first, and `else` before the general rule"
        result.warnings.append(text)


def _few(fluents: list[str]) -> str:
    """As many as fit in part of a line. `--json` has them all."""
    shown = [text if len(text) <= 50 else f"{text[:47]}..." for text in fluents]
    return listing(
        shown, max(1, sum(len(listing(shown[:most])) <= 56 for most in range(1, min(len(shown), 8) + 1)))
    )


def _add_warnings(result: CheckResult, rules: Rules) -> None:
    result.warnings += result.faults
    if not (rules.statements or rules.switches):
        result.warnings.append("the file has no advice and no shield yet")
    if fixed := [name for name, (low, high) in result.ranges.items() if low == high]:
        result.notes.append(f"never changed in play: {_few(fixed)}")
    # A fault cuts play short, which is no sign that a rule is idle.
    for rule in (rule for rule in result.never_fire if not (rule.can_fire and result.faults)):
        verdict = f"never fired in {result.steps:,} steps of play" if rule.can_fire else "can never fire"
        result.warnings.append(
            f"line {rule.line} {verdict}: {rule.text}" if rule.line else f"{rule.text} {verdict}"
        )
    ours, chance = result.play["rules"], result.play["random"]
    if ours.standard_error is not None and chance.standard_error is not None:
        assert ours.mean_return is not None and chance.mean_return is not None
        margin = 2 * hypot(ours.standard_error, chance.standard_error)
        result.worse_than_random = bool(rules.statements) and ours.mean_return < chance.mean_return - margin
        if result.worse_than_random:
            result.warnings.append(
                f"the rules do worse than a random policy, {ours.mean_return:.4g} against "
                f"{chance.mean_return:.4g}: look for a reversed sign or swapped actions"
            )
    result.ok = not result.warnings


@dataclass
class _Sighting:
    state: str
    fired: Collection[int]
    times: int = 0


class _Seen(NamedTuple):
    """What the rules did in one state. `fired` has positions, and `troubles` keys of _TITLES."""

    advises: bool
    forbids: bool
    fired: Collection[int]
    troubles: set[str]


def _of_ids(rules: Rules, decision: Decision) -> _Seen:
    troubles = {"dead_ends"} if decision.dead_end else set()
    if rules.has_advice and rules.has_shield and possibilities.cancels_advice(rules.reasoner, rules.fluents):
        troubles.add("cancelled_advice")
    # Ids that share one name, as Pong's do, are one action.
    if (
        decision.advised == decision.allowed
        and len(set(map(rules.program.action_name, decision.allowed))) > 1
    ):
        troubles.add("advises_everything")
    return _Seen(bool(decision.advised), bool(decision.forbidden), [*dict(decision.fired)], troubles)


def _of_conditions(joint: JointDecision) -> _Seen:
    troubles = {"dead_ends"} if joint.dead_end else set()
    if joint.has_allowed and not all(each.forbids for each in joint.said):
        troubles |= review.troubles(joint, joint.on_levels(joint.space.rest, advised=True))
    return _Seen(joint.has_advice, joint.has_shield, review.speaking(joint), troubles)


class _PlayRecorder:
    """Plays, always under the shield, and keeps what the rules did."""

    def __init__(self, task: Task, rules: Rules) -> None:
        self._task, self._rules = task, rules
        self.fired: Counter[int] = Counter()
        self.seen: dict[str, dict[bytes, _Sighting]] = {trouble: {} for trouble in _TITLES}
        self.times: Counter[str] = Counter()
        self.faults: dict[str, str] = {}
        self.coverage, self.steps, self.stuck = 0.0, 0, 0
        self.ranges: dict[str, tuple[float, float]] = {}

    def play(self, policy: str, seeds: list[int], most_steps: int | None) -> PolicyResult:
        returns: list[float] = []
        tally, counts = Counter[str](), Counter(dict.fromkeys(self._rules.counts, 0))
        for seed in seeds:
            if most_steps and tally["steps"] >= most_steps and len(returns) != 1:
                break
            try:
                self._episode(policy, seed, tally)
            except NoModelError:
                self._note("no_model")
            except DeadEndError as error:  # nothing is allowed, so the episode cannot go on
                self.stuck += 1
                self._record(error.decision, tally)
            except StateError as error:
                # The first two lines give the fault and its place; the state differs each time.
                self.faults.setdefault("".join(str(error).splitlines()[:2]), str(error))
                break
            else:
                returns.append(self._task.total_reward)
                counts.update(self._rules.counts)
        self.steps += tally["steps"]
        steps = max(1, tally["steps"])
        if policy == "rules":
            self.coverage = tally["covered"] / steps
        return PolicyResult(
            mean_return=fmean(returns) if returns else None,
            standard_error=sqrt(variance(returns) / len(returns)) if len(returns) > 1 else None,
            episodes=len(returns),
            steps=tally["steps"],
            advised_share=tally["advised"] / steps,
            shielded_share=tally["shielded"] / steps,
            counts=dict(counts),
        )

    def _episode(self, policy: str, seed: int, tally: Counter[str]) -> None:
        task, random, steering = self._task, Random(seed), Steering()
        if isinstance(task, ComponentTask):
            task.exact = policy == "rules"
        task.reset(seed)
        over = False
        while not over:
            if not task.chosen:
                self._record(task.decision, tally)
            preferences = [random.random() for _ in range(task.n_actions)]
            _, action = steering.choose(task, preferences, policy == "rules", random)
            over = any(task.step(action)[1:])

    def _record(self, decision: Decision, tally: Counter[str]) -> None:
        rules = self._rules
        seen = _of_ids(rules, decision) if rules.joint is None else _of_conditions(rules.joint.last)
        tally["steps"] += 1
        tally["advised"] += seen.advises
        tally["shielded"] += seen.forbids
        tally["covered"] += bool(seen.fired and (seen.advises or seen.forbids))
        self.fired.update(seen.fired)
        for name, value in (
            rules.features | ({"progress": rules.progress} if rules.has_progress else {})
        ).items():
            low, high = self.ranges.get(name, (value, value))
            self.ranges[name] = min(low, value), max(high, value)
        for trouble in seen.troubles:
            self._note(trouble, seen.fired)

    def _note(self, trouble: str, fired: Collection[int] = ()) -> None:
        rules, seen = self._rules, self.seen[trouble]
        self.times[trouble] += 1
        if rules.fluents not in seen:
            seen[rules.fluents] = _Sighting(state_text(self._task.raw), fired)
        seen[rules.fluents].times += 1

    def examples(self, trouble: str) -> list[Example]:
        """The commonest first."""
        rules = self._rules
        return [
            Example(
                rules.reasoner.true_fluents(fluents),
                True,
                seen.state,
                seen.times,
                sorted({rules.statements[position].line for position in seen.fired}),
            )
            for fluents, seen in nlargest(
                _MOST_EXAMPLES, self.seen[trouble].items(), lambda item: item[1].times
            )
        ]
