"""Why the rules say what they say in one state, in the author's own lines."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import compress
from statistics import fmean, pstdev
from typing import Any

import numpy as np

from kbrl_cli.knowledge.checking.clouds import CloudRules
from kbrl_cli.knowledge.checking.codegen import tuple_of
from kbrl_cli.knowledge.checking.entries import readable
from kbrl_cli.knowledge.checking.names import FUNCTIONS, Bindings, with_values
from kbrl_cli.knowledge.checking.runtime import Episode, Fault
from kbrl_cli.knowledge.checking.state_parts import StatePart
from kbrl_cli.knowledge.checking.terms import ANYTHING, CheckedRule, Condition, Pattern, variables_in
from kbrl_cli.knowledge.components import review
from kbrl_cli.knowledge.components.compiler import ACT
from kbrl_cli.knowledge.components.joint import JointDecision
from kbrl_cli.knowledge.components.space import ActionSpace, plain
from kbrl_cli.knowledge.decision import Decision
from kbrl_cli.knowledge.diagnostics import RuleError
from kbrl_cli.knowledge.parsing import syntax
from kbrl_cli.knowledge.rules import Rules
from kbrl_cli.knowledge.solving.grounding import ground
from kbrl_cli.knowledge.solving.translate import Line, clause, given, head_of, translate

CLOUD_DRAWS = 10_000
_MOST_REASONS = 12
_FIRED = -1
_BECAUSE = re.compile(r"kbrl_because\((\d+),(-?\d+),(-?\d+),(\w+(?:\(.*?\))?),(.*)\)")

State = tuple[Any, Any, Any, Episode]


@dataclass
class Reason:
    """A fluent or a comparison, whether it holds, and the values that it was computed from."""

    fluent: str
    holds: bool
    values: dict[str, Any] = field(default_factory=dict)


@dataclass
class Definition:
    """The condition on `act` that a name stands for, and the values that it reads from the state."""

    name: str
    condition: str
    values: dict[str, Any]


@dataclass
class Account:
    """What became of one rule. `heads` are the actions or derived fluents concerned.

    `actions` are their ids; or where an action has components, the components that they read.
    """

    line: int
    text: str
    kind: str
    heads: list[str] = field(default_factory=list)
    actions: list[int] = field(default_factory=list)
    because: list[Reason] = field(default_factory=list)
    default: str | None = None
    """The default that blocked it, if one did."""
    settled_by: int | None = None
    """For an `else` rule that was not reached, the line above it that advised something allowed."""
    advises: bool = False
    forbids: bool = False
    cancelled: bool = False
    """Whether no allowed action follows its advice."""
    definitions: list[Definition] = field(default_factory=list)


@dataclass
class CloudAccount:
    line: int
    text: str
    inputs: dict[str, float]
    certainty: float
    """With each cloud at its mean width En."""


@dataclass
class Explanation:
    advised: list[int]
    forbidden: list[int]
    allowed: list[int]
    dead_end: bool
    true_fluents: list[str]
    facts: list[str]
    """The state, to be added to the program of `check --show-asp`."""
    fired: list[Account] = field(default_factory=list)
    derived: list[Account] = field(default_factory=list)
    blocked: list[Account] = field(default_factory=list)
    silent: list[Account] = field(default_factory=list)
    clouds: list[CloudAccount] = field(default_factory=list)
    cloud_distribution: dict[int, float] = field(default_factory=dict)
    cloud_controls: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each component that cloud rules advise on, the `mean` and `deviation` of their draws."""
    components: list[review.ComponentAccount] = field(default_factory=list)
    """Where an action has components, these stand in for `advised`, `forbidden` and `allowed`."""
    example: list[float] | None = None
    """The values of the allowed action nearest to zero that follows the advice, if there are components."""
    values: dict[str, Any] = field(default_factory=dict)
    """What is defined by its own past, `step`, the features and `progress`."""
    notes: list[str] = field(default_factory=list)


def explain(
    rules: Rules, decision: Decision | JointDecision, fluents: bytes, state: State | None
) -> Explanation:
    """The reasons for the last `decision`. Without the `state` there are no values and no clouds."""
    program, joint = rules.program, rules.joint.last if rules.joint else None
    result = Explanation(
        advised=[],
        forbidden=[],
        allowed=[],
        dead_end=decision.dead_end,
        true_fluents=rules.reasoner.true_fluents(fluents),
        facts=[f"holds({each.pattern})." for each in compress(program.observed, fluents)],
    )
    if isinstance(decision, Decision):
        result.advised, result.forbidden = sorted(decision.advised), sorted(decision.forbidden)
        result.allowed = sorted(decision.allowed)
        heeded = {position for position, ids in decision.fired if not decision.allowed.isdisjoint(ids)}
    else:
        result.components = review.accounts(decision)
        if decision.has_advice:
            result.example = [*map(plain, decision.follow(decision.space.rest))]
        heeded = {each.position for each in decision.said if any(map(decision.is_open, each.formulas))}
    evidence = _Evidence(rules, fluents, state, frozenset(result.allowed))
    if state:
        result.values = rules.state(state[0], state[2])
    # A condition may be true of no id, and its rule has fired all the same.
    fired = dict.fromkeys(dict(joint.fired) if joint else (), frozenset[int]()) | dict(decision.fired)
    for index, rule in enumerate(program.rules):
        position = program.positions.get(rule.node)
        if position in rules.reasoner.without:
            continue
        line = None if position is None else _settled_by(rules, heeded, position)
        outcomes = {} if line and position not in fired else evidence.outcomes[index]
        if _FIRED in outcomes:
            account = evidence.account(rule, outcomes[_FIRED])
            account.actions = sorted(fired.pop(position, ())) if position is not None else []
            account.cancelled = account.advises and position not in heeded
            (result.derived if position is None else result.fired).append(account)
        for at, found in sorted(outcomes.items()):
            if found := {head: found[head] for head in found if head not in outcomes.get(_FIRED, ())}:
                result.blocked.append(
                    replace(evidence.account(rule, found), default=rule.conditions[at].node.span.text)
                )
        if not outcomes and position is not None:
            because = [] if line else evidence.first_failure(rule)
            result.silent.append(replace(evidence.account(rule, {}), because=because, settled_by=line))
    space = program.world.components
    for position, ids in fired.items():
        info = rules.statements[position]
        names = [
            f"values of {space.components[at].name}" if space else program.action_name(at)
            for at in sorted(ids)
        ]
        account = Account(info.line, info.text, info.kind, list(dict.fromkeys(names)), sorted(ids))
        cancelled = not info.forbids and position not in heeded
        result.fired.append(replace(account, advises=info.advises, forbids=info.forbids, cancelled=cancelled))
    result.fired.sort(key=lambda account: account.line)
    if state and rules.clouds.rules:
        _explain_clouds(result, rules.clouds, program.observe(*state)[1], space)
    return result


def _settled_by(rules: Rules, heeded: set[int], position: int) -> int | None:
    """The line of the rule, above an `else` rule in its chain, whose advice stands."""
    while position in rules.program.above:
        if (position := rules.program.above[position]) in heeded:
            return rules.statements[position].line
    return None


def _explain_clouds(
    result: Explanation, clouds: CloudRules, inputs: tuple[float, ...], space: ActionSpace | None
) -> None:
    distances = clouds.distances(inputs, clouds.mean_widths())
    for rule, premises, d in zip(clouds.rules, clouds.premises, distances, strict=True):
        values = {
            p.input.span.text: inputs[at] for p, (at, _) in zip(rule.node.premises, premises, strict=True)
        }
        span = rule.node.span
        result.clouds.append(CloudAccount(span.line, f"{span.text}.", values, math.exp(-d * d / 2)))
    rng = np.random.default_rng(0)
    widths = (clouds.draw_widths(rng, 1)[0] for _ in range(CLOUD_DRAWS))
    if space is None:
        draws = Counter(clouds.infer(inputs, each)[0] for each in widths)
        result.cloud_distribution = {action: draws[action] / CLOUD_DRAWS for action in sorted(draws)}
        return
    for controls in zip(*(clouds.controls(inputs, each) for each in widths), strict=True):
        component = space.components[controls[0][0]]
        drawn = [float(component.cast(control)) for _, control, _, _ in controls]
        result.cloud_controls[component.name] = {"mean": fmean(drawn), "deviation": pstdev(drawn)}


Instances = dict[str, list[tuple[int, str]]]
"""For each ground head: the conditions behind it, as their position in the rule and their ground fluent."""


class _Evidence:
    """Asks clingo which instances of each rule fired, and which a default blocked."""

    def __init__(self, rules: Rules, fluents: bytes, state: State | None, allowed: frozenset[int]) -> None:
        program = rules.program
        self._program, self._state = program, state
        self._observed = {each.pattern.key: each for each in (*program.observed, *program.facts)}
        lines = [line for index, rule in enumerate(program.rules) for line in _questions(index, rule)]
        show = ("#defined kbrl_because/5. #show kbrl_because/5. #show holds/1.", None)
        solver = ground(program, [*translate(program, rules.reasoner.without), *lines, show])
        self._true: set[str] = set()
        self.outcomes: dict[int, dict[int, Instances]] = defaultdict(dict)
        for atom in sorted(
            solver.consequences(fluents, [] if program.conditions else given(program, allowed)) or ()
        ):
            if match := _BECAUSE.fullmatch(atom):
                index, outcome, at = map(int, match.groups()[:3])
                self.outcomes[index].setdefault(outcome, {}).setdefault(match[4], []).append((at, match[5]))
            else:
                self._true.add(atom.removeprefix("holds(")[:-1])

    def account(self, rule: CheckedRule, instances: Instances) -> Account:
        heads = sorted(instances, key=lambda head: [part.zfill(10) for part in re.split(r"\W", head)])
        claims = dict.fromkeys(
            claim for head in heads for claim in sorted(instances[head]) if claim[0] != _FIRED
        )
        because = [self._reason(fluent) for _, fluent in list(claims)[:_MOST_REASONS]]
        span = rule.node.span
        names = [head.replace(",", ", ") for head in heads]
        account = Account(span.line, f"{span.text}.", rule.kind, names, [], because)
        if self._program.conditions and rule.kind != "derived":
            account.definitions = [*map(self._definition, heads[:_MOST_REASONS])]
        return replace(account, advises=rule.kind == "advice", forbids=rule.kind == "shield")

    def first_failure(self, rule: CheckedRule) -> list[Reason]:
        """The first condition that fails by itself, if there is one."""
        for condition in rule.conditions:
            if isinstance(claim := condition.claim, Pattern) and claim.is_ground:
                if (claim.key in self._true) == condition.negated:
                    return [self._reason(claim.key)]
            elif isinstance(claim, Pattern) and condition.observed and not condition.negated:
                true = (self._observed[key].pattern for key in self._true & self._observed.keys())
                if not any(map(claim.overlaps, true)):
                    return [Reason(condition.node.span.text, False)]
        return []

    def _reason(self, fluent: str) -> Reason:
        if (observed := self._observed.get(fluent)) is None:
            return Reason(fluent.replace(",", ", "), fluent in self._true)
        return Reason(observed.label, fluent in self._true, self._values(observed.node, observed.bindings))

    def _definition(self, name: str) -> Definition:
        member = next(
            each for each in self._program.expressions.names.of_kind("action") if each.pattern.key == name
        )
        node = syntax.conjunction(member.declaration.values)
        return Definition(
            str(member.pattern), with_values(node, member.bindings), self._values(node, member.bindings)
        )

    def _values(self, whole: syntax.Node, bindings: Bindings) -> dict[str, Any]:
        if self._state is None:
            return {}
        expressions, codes = self._program.expressions, {}
        for node in _quantities(whole):
            # A constant such as `left` has no value, nor has an index that a guard keeps from being read.
            with suppress(RuleError):
                part = expressions.lower(node, bindings)
                if isinstance(part, StatePart) and part.layout is None and part.keys and part.code != ACT:
                    code = part.whole(expressions.code, node.span)
                else:
                    value = expressions.named(expressions.scalar(node, bindings), node.span)
                    code = value.raw or value.code
                reads_act = any(
                    ACT + "[" in expressions.code.steps[at] for at in expressions.code.needed([code])
                )
                if (node is not whole or isinstance(part, StatePart)) and not reads_act:
                    codes[with_values(node, bindings)] = code
        values = expressions.code.function(tuple_of(codes.values()))(*self._state)
        return {
            text: readable(value)
            for text, value in zip(codes, values, strict=True)
            if not isinstance(value, Fault)
        }


def _quantities(node: syntax.Node) -> Iterator[syntax.Node]:
    """The names, readings and aggregates that an expression is made of."""
    is_function = isinstance(node, syntax.Atom) and node.args and node.name in (*FUNCTIONS, "min", "max")
    if isinstance(node, syntax.Atom | syntax.Index | syntax.Aggregate) and not is_function:
        yield node
    else:
        for child in node.children():
            yield from _quantities(child)


def _questions(index: int, rule: CheckedRule) -> Iterator[Line]:
    """Rules for `kbrl_because(rule, blocking default or -1, condition or -1, head, fluent)`."""
    numbered = list(enumerate(rule.conditions))
    body = [condition for condition in rule.conditions if not condition.in_default]
    cases: list[tuple[int, list[Condition], list[tuple[int, Condition]]]] = [
        (_FIRED, [*rule.conditions], numbered)
    ]
    for at, default in numbered[len(body) :]:
        contradicted = [*body, replace(default, negated=not default.negated, in_default=False)]
        needed = variables_in(rule.head.args).union(*(each.variables for each in contradicted))
        if needed - {ANYTHING.name} <= rule.bound_by(contradicted):
            cases.append((at, contradicted, [(at, default)]))
    for outcome, conditions, shown in cases:
        claims = [
            (at, c.claim) for at, c in shown if isinstance(c.claim, Pattern) and ANYTHING not in c.claim.args
        ]
        for at, claim in [(_FIRED, "none"), *claims]:
            yield clause(
                rule, f"kbrl_because({index}, {outcome}, {at}, {head_of(rule)}, {claim})", conditions
            )
