"""Cloud rules: advice drawn from normal cloud models (Li et al. 2018, doi:10.11999/JEIT170347)."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import ClassVar, Literal

import numpy as np

from kbrl_cli.knowledge.checking.act import ActionPart
from kbrl_cli.knowledge.checking.expressions import Expressions
from kbrl_cli.knowledge.diagnostics import Mistakes, did_you_mean, mistake
from kbrl_cli.knowledge.parsing import syntax

_OPEN = {"left": -1, "right": 1}


@dataclass(frozen=True)
class Cloud:
    name: str
    ex: float
    """Expectation: the centre."""
    en: float
    """Entropy: the width."""
    he: float
    """Hyper-entropy: how much the width varies from one use to the next."""
    open_side: int
    """-1 if the certainty is 1 below `ex`, 1 if above, else 0."""
    line: int

    def offset(self, x: float) -> float:
        """How far `x` is from the cloud: 0 on its open side."""
        offset = x - self.ex
        return 0.0 if offset * self.open_side > 0 else offset


@dataclass(frozen=True, eq=False)
class CloudRule:
    kind: ClassVar[Literal["cloud"]] = "cloud"
    node: syntax.When
    inputs: tuple[str, ...]
    """The code of each premise's input."""
    premises: tuple[Cloud, ...]
    consequent: Cloud
    component: int = 0
    """The one that it advises on."""


class CloudRules:
    """Infers an action by `rules`, less those that are `off`. Inputs are those of all their premises."""

    def __init__(self, rules: Sequence[CloudRule], actions: range, off: Collection[CloudRule] = ()) -> None:
        self.inputs = [code for rule in rules for code in rule.inputs]
        self.rules = [rule for rule in rules if rule not in off]
        self._low, self._high = actions.start, actions.stop - 1
        self._of_component: dict[int, list[int]] = {}
        for at, rule in enumerate(self.rules):
            self._of_component.setdefault(rule.component, []).append(at)
        uses = [cloud for rule in rules for cloud in rule.premises] + [rule.consequent for rule in self.rules]
        self._en, self._he = np.array([cloud.en for cloud in uses]), np.array([cloud.he for cloud in uses])
        starts = accumulate((len(rule.premises) for rule in rules), initial=0)
        self.premises = [
            list(enumerate(rule.premises, start))
            for rule, start in zip(rules, starts, strict=False)
            if rule not in off
        ]
        """For each rule, its clouds with the positions of their inputs."""

    def draw_widths(self, rng: np.random.Generator, rows: int) -> list[list[float]]:
        """A row for each inference: |En′| for every premise, then for every consequent."""
        widths: np.ndarray = np.abs(self._en + self._he * rng.standard_normal((rows, len(self._en))))
        return widths.tolist()

    def mean_widths(self) -> list[float]:
        return self._en.tolist()

    def distances(self, inputs: Sequence[float], widths: list[float]) -> list[float]:
        """Each rule's d. Its certainty is exp(−d²/2), which would underflow far from every cloud."""
        found = []
        for premises in self.premises:
            d = 0.0
            for at, cloud in premises:
                d = math.hypot(d, cloud.offset(inputs[at]) / widths[at])
            found.append(d if d < 1e100 else 1e100)
        return found

    def infer(self, inputs: Sequence[float], widths: list[float]) -> tuple[int, int, int]:
        """The action id, and the two most certain rules (the same one twice, if it is alone)."""
        merged, i, j = self._merge(self._of_component[0], self.distances(inputs, widths), inputs, widths)
        return math.floor(max(self._low, min(self._high, merged)) + 0.5), i, j

    def controls(self, inputs: Sequence[float], widths: list[float]) -> list[tuple[int, float, int, int]]:
        """For each component that has rules: itself, its value unrounded, and its two most certain rules."""
        d = self.distances(inputs, widths)
        return [(at, *self._merge(rules, d, inputs, widths)) for at, rules in self._of_component.items()]

    def _merge(
        self, rules: list[int], d: list[float], inputs: Sequence[float], widths: list[float]
    ) -> tuple[float, int, int]:
        order = sorted(rules, key=d.__getitem__)
        i, j = order[0], order[len(order) > 1]
        a_i, a_j = self._drop(i, d[i], inputs, widths), self._drop(j, d[j], inputs, widths)
        total = d[i] + d[j]
        return (a_i * d[j] + a_j * d[i]) / total if total else (a_i + a_j) / 2, i, j

    def _drop(self, rule: int, d: float, inputs: Sequence[float], widths: list[float]) -> float:
        at, first = self.premises[rule][0]
        reach = widths[len(inputs) + rule] * d
        return self.rules[rule].consequent.ex + (reach if inputs[at] >= first.ex else -reach)


def check_clouds(expressions: Expressions, nodes: list[syntax.Node], mistakes: Mistakes) -> list[CloudRule]:
    clouds: dict[str, Cloud] = {}
    declarations = [node for node in nodes if isinstance(node, syntax.CloudDeclaration)]
    for node in declarations:
        with mistakes.collect():
            if first := clouds.get(name := node.name.name):
                raise mistake(
                    f"cloud `{name}` is defined twice", node.name.span, f"first defined on line {first.line}"
                )
            clouds[name] = _cloud(expressions, node)
    declared = {node.name.name for node in declarations}
    rules = []
    for when in (node for node in nodes if isinstance(node, syntax.When)):
        with mistakes.collect():
            used = [*(premise.cloud for premise in when.premises), when.cloud]
            for use in used:
                if use.name not in declared:
                    remedy = did_you_mean(use.name, declared) or f"write `cloud {use.name} := (Ex, En, He).`"
                    raise mistake(f"unknown cloud `{use.name}`", use.span, help=remedy)
            if all(use.name in clouds for use in used):
                rules.append(_rule(expressions, when, clouds))
    return rules


def _cloud(expressions: Expressions, node: syntax.CloudDeclaration) -> Cloud:
    numbers = []
    for name, parameter in zip(("Ex", "En", "He"), node.parameters, strict=True):
        known = expressions.number(parameter, {}).known
        if known is None:
            raise mistake(f"a cloud's {name} cannot depend on the state", parameter.span)
        if known < 0 and name != "Ex":
            raise mistake(
                f"a cloud's {name} cannot be negative", parameter.span, help="the order is (Ex, En, He)"
            )
        numbers.append(float(known))
    if (side := node.open_side) and side.name not in _OPEN:
        raise mistake(
            f"a cloud cannot be open `{side.name}`", side.span, help="write `open left` or `open right`"
        )
    ex, en, he = numbers
    return Cloud(node.name.name, ex, en, he, _OPEN[side.name] if side else 0, node.span.line)


def _rule(expressions: Expressions, when: syntax.When, clouds: dict[str, Cloud]) -> CloudRule:
    inputs = []
    for premise in when.premises:
        if clouds[premise.cloud.name].en == 0:
            remedy = "give it an En above 0, or use a comparison in a crisp rule"
            raise mistake(
                f"cloud `{premise.cloud.name}` has no width", premise.cloud.span, "its En is 0", remedy
            )
        value = expressions.number(premise.input, {})
        inputs.append(expressions.code.slot(f"finite({value.code})", premise.input.span))
    consequent, world = clouds[when.cloud.name], expressions.world
    at = _component(expressions, when)
    if world.components:
        component = world.components.components[at]
        if (
            not component.low - (slack := 0.5 * (not component.is_float))
            <= consequent.ex
            <= component.high + slack
        ):
            remedy = f"{component.name} is from {component.low:g} to {component.high:g}"
            raise mistake(f"{consequent.ex:g} is out of range", when.cloud.span, "this cloud's Ex", remedy)
    elif not world.actions[0] - 0.5 <= consequent.ex <= world.actions[-1] + 0.5:
        remedy = f"{world.name} has the actions {world.actions[0]} to {world.actions[-1]}"
        raise mistake(
            f"action id {consequent.ex:g} is out of range", when.cloud.span, "this cloud's Ex", remedy
        )
    return CloudRule(when, tuple(inputs), tuple(clouds[p.cloud.name] for p in when.premises), consequent, at)


def _component(expressions: Expressions, when: syntax.When) -> int:
    space = expressions.world.components
    if when.target is None:
        if space and len(space) > 1:
            remedy = f"name one, as in `then {space.components[0].name} is {when.cloud.name}`"
            raise mistake(f"the action has {len(space)} components", when.span, help=remedy)
        return 0
    if isinstance(part := expressions.lower(when.target, {}), ActionPart) and not part.keys:
        part.read(expressions.code, when.target.span)  # which refuses more than one
        return part.parts[0][1]
    remedy = "write `then action is ...`, or name a component with fixed indices, as in `then act[0] is ...`"
    raise mistake("a cloud rule advises on the action", when.target.span, help=remedy)
