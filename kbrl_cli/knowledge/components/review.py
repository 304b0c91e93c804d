"""What `check`, `explain` and `play` ask of a joint decision. None of it is needed in order to act."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from kbrl_cli.knowledge.components.bounds import Domain
from kbrl_cli.knowledge.components.formulas import Formula
from kbrl_cli.knowledge.components.joint import JointDecision
from kbrl_cli.knowledge.components.region import Region
from kbrl_cli.knowledge.components.space import Number, plain


@dataclass
class ComponentAccount:
    """The levels of one component that some allowed action has, and that some advised action has."""

    name: str
    levels: list[float]
    allowed: list[float]
    advised: list[float]


def accounts(joint: JointDecision) -> list[ComponentAccount]:
    region = joint.shield.region
    advised: dict[int, Domain] = {}
    for piece in joint.advice.pieces:
        following = Region([*region.joint, piece.negation], joint.adviser.grid)
        for at in piece.scope if joint.has_allowed else ():
            found = following.possible_for(at)
            advised[at] = tuple(i for i in advised.get(at, ()) if i in found) or found or advised.get(at, ())
    return [
        ComponentAccount(
            component.name,
            [*map(plain, values)],
            [plain(values[index]) for index in region.possible_for(at)],
            [plain(values[index]) for index in advised.get(at, ())],
        )
        for at, (component, values) in enumerate(zip(joint.space.components, region.grid.values, strict=True))
    ]


def runs(chosen: Sequence[float], levels: Sequence[float]) -> str:
    """Such as `0 to 3, 5`."""
    stretches = [[*same] for is_chosen, same in groupby(levels, set(chosen).__contains__) if is_chosen]
    return ", ".join(
        f"{each[0]:g} to {each[-1]:g}" if len(each) > 2 else ", ".join(f"{x:g}" for x in each)
        for each in stretches
    )


def is_possible(joint: JointDecision, formula: Formula) -> bool:
    """Whether `formula` is true of any action on the levels, allowed or not."""
    return not Region([formula.negation], joint.adviser.grid._replace(domains=joint.space.domains)).is_empty


def speaking(joint: JointDecision) -> set[int]:
    """The positions of the statements that advise, or that forbid some action on the levels."""
    return {
        each.position
        for each in joint.said
        if any(not each.forbids or is_possible(joint, formula) for formula in each.formulas)
    }


def forbidding(joint: JointDecision, values: Sequence[Number]) -> list[int]:
    """The positions of the shields that forbid this action."""
    state = joint.adviser.parameters
    return [
        s.position for s in joint.said if s.forbids and any(f.evaluate(values, state) for f in s.formulas)
    ]


def troubles(joint: JointDecision, followed: Sequence[Number]) -> set[str]:
    """What is amiss with the advice, given an action on the levels that follows as much of it as can be."""
    found, pieces = set(), joint.advice.pieces
    unmet = [each for each in pieces if not each.evaluate(followed, joint.adviser.parameters)]
    advice = [formula for each in joint.said if not each.forbids for formula in each.formulas]
    if len(advice) > len(pieces) or any(len(each.scope) > 1 for each in advice):
        unmet += [each for each in advice if not joint.is_open(each)]
    for formula in unmet:
        found.add("cancelled_advice" if is_possible(joint, formula) else "empty_advice")
    for at, own in joint.advice.own.items():
        allowed = joint.adviser.grid.domains[at]
        if len(allowed) > 1 and set(own).issuperset(allowed) and sum(f.scope == (at,) for f in advice) > 1:
            found.add("advises_everything")
    return found
