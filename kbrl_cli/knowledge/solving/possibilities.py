"""What can go wrong under some values of the fluents, whether or not the environment has such a state."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from random import Random

from kbrl_cli.knowledge.checking.terms import CheckedRule
from kbrl_cli.knowledge.clingo_api import GaveUpError
from kbrl_cli.knowledge.diagnostics import StateError
from kbrl_cli.knowledge.solving.grounding import ground, may_search
from kbrl_cli.knowledge.solving.reasoner import NoModelError, Reasoner
from kbrl_cli.knowledge.solving.translate import action_ids, traces, translate

ALL_UP_TO = 10
"""With more fluents than this, a program that needs search is tried on a sample of their values."""
SAMPLES = 300
_SHRINK_UP_TO = 100


@dataclass
class Possibilities:
    examples: dict[str, bytes] = field(default_factory=dict)
    """For each of the `TROUBLES` that can happen, fluents under which it does."""
    never_fire: set[int] = field(default_factory=set)
    """Positions of the statements that fire under no values at all."""
    complete: bool = True
    """Whether the lack of an example is a proof."""


def cancels_advice(reasoner: Reasoner, fluents: bytes) -> bool:
    """Advice with an `else` rule below it is meant to give way."""
    decision = reasoner.decide(fluents)
    cancelled = decision.advice - decision.allowed
    statements = reasoner.program.statements
    return any(
        statements[position].advises and position not in reasoner.links and not cancelled.isdisjoint(ids)
        for position, ids in (decision.fired if cancelled else ())
    )


def _has_no_model(reasoner: Reasoner, fluents: bytes) -> bool:
    try:
        reasoner.decide(fluents)
    except NoModelError:
        return True
    return False


TROUBLES: dict[str, Callable[[Reasoner, bytes], bool]] = {
    "dead_ends": lambda reasoner, fluents: reasoner.decide(fluents).dead_end,
    "cancelled_advice": cancels_advice,
    "no_model": _has_no_model,
}


def search(reasoner: Reasoner) -> Possibilities:
    program, found = reasoner.program, Possibilities()
    goals = [
        *action_ids(program),
        "kbrl_cancelled_advice :- advise(A), kbrl_id(A, I), kbrl_banned(I).",
        "kbrl_fires(P) :- kbrl_fired(P, _).",
        "#show kbrl_fires/1.",
    ]
    solver = ground(
        program, [*translate(program), *traces(program), *((g, None) for g in goals)], stoppable=True
    )
    try:
        witnesses = [solver.witness(f"kbrl_{trouble}") for trouble in TROUBLES]
        can_fire = set(solver.possible())
        found.never_fire = {
            position
            for position, speaker in enumerate(program.speakers)
            if isinstance(speaker, CheckedRule) and f"kbrl_fires({position})" not in can_fire
        }
        candidates = [witness for witness in witnesses if witness is not None]
        # One query cannot show that there is no model, nor what several models forbid between them.
        if may_search(program):
            found.complete = len(program.observed) <= ALL_UP_TO
            candidates += _assignments(len(program.observed))
        for trouble in ["no_model"] if program.conditions else TROUBLES:
            example = next((each for each in candidates if _shows(trouble, reasoner, each)), None)
            if example is not None:
                found.examples[trouble] = _shrink(trouble, reasoner, example)
    except GaveUpError, StateError:
        found.complete = False
    return found


def _shows(trouble: str, reasoner: Reasoner, fluents: bytes) -> bool:
    with suppress(NoModelError):
        return TROUBLES[trouble](reasoner, fluents)
    return False


def _assignments(size: int) -> Iterator[bytes]:
    if size <= ALL_UP_TO:
        yield from map(bytes, product((0, 1), repeat=size))
        return
    random = Random(0)
    for sample in range(SAMPLES):
        share = (sample / (SAMPLES - 1)) ** 2  # most fluents are false in most real states
        yield bytes(random.random() < share for _ in range(size))


def _shrink(trouble: str, reasoner: Reasoner, fluents: bytes) -> bytes:
    """Make false the fluents that the trouble does not need."""
    for at in [at for at, true in enumerate(fluents) if true][:_SHRINK_UP_TO]:
        if _shows(trouble, reasoner, fewer := fluents[:at] + b"\0" + fluents[at + 1 :]):
            fluents = fewer
    return fluents
