"""Legal moves, rules that are switched off, and constants."""

import gc
import pickle
import weakref
from itertools import product
from random import Random

import numpy as np
import pytest

from kbrl_cli import load_rules
from kbrl_cli.errors import UserError
from kbrl_cli.knowledge import limits
from kbrl_cli.knowledge.decision import Decision
from kbrl_cli.knowledge.rules import DeadEndError
from kbrl_cli.knowledge.solving.reasoner import is_separable

ZEROS = [0, 0, 0, 0]


def test_legal_moves_act_as_one_more_shield():
    random, ids = Random(0), range(3, 8)
    for _ in range(500):
        advice, forbidden, fallback, legal = ({a for a in ids if random.random() < 0.5} for _ in range(4))
        decision = Decision.build(ids, advice, forbidden, fallback)
        cut = decision.within(legal)
        assert cut.allowed == (legal - forbidden or legal & fallback)
        assert (cut.advised, cut.dead_end) == (advice & cut.allowed, legal <= forbidden)
        assert cut.unsafe == cut.forbidden == forbidden | set(ids) - legal
        assert [set(np.flatnonzero(row) + 3) for row in cut.masks] == [cut.allowed, cut.advised]
        assert decision.within(frozenset(legal)) is cut


def test_masks_that_never_repeat_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(limits, "CACHE_BYTES", 0)
    random, silent = Random(0), Decision.silent(53)
    made = [weakref.ref(silent.within(random.sample(range(53), 20))) for _ in range(300)]
    gc.collect()
    assert sum(each() is not None for each in made) == 16


def test_a_dead_end_within_the_legal_moves(toy):
    with pytest.raises(DeadEndError, match=r"every legal move \(`0`\) is forbidden, by line 1"):
        toy("-go(0).").decide(ZEROS, legal=frozenset({0}))
    with pytest.raises(DeadEndError, match="the environment has no legal move"):
        toy("fallback any.").decide(ZEROS, legal=frozenset())
    decision = toy("-go(0). -go(1). go(1). fallback go(1), go(2).").decide(ZEROS, legal=frozenset({0, 1}))
    assert (decision.dead_end, decision.allowed, decision.advised) == (True, {1}, {1})


@pytest.mark.parametrize(
    ("without", "forbidden"),
    [((), {0, 1, 2}), ((0,), {1, 2}), ((1,), {0, 1, 2}), ((2,), {0, 1}), ((1, 2), {0})],
)
def test_a_shield_that_is_switched_off_is_still_watched(without, forbidden, toy):
    rules = toy("-go(0). -go(1). asp { forbid(go(1..2)). } go(3).", without=(*without, 3))
    decision = rules.decide(ZEROS)
    assert (decision.forbidden, decision.unsafe, decision.advised) == (forbidden, {0, 1, 2}, set())
    assert not {position for position, _ in decision.fired} & {*without, 3}
    assert decision.within({2, 3}).unsafe == {0, 1, 2}


def test_constants_reach_what_is_defined_from_them(toy):
    text = "let low := 1. let high := 2 * low. let n := 0. let x := obs[0]. -go(A) if x > high for A in 0..n."
    assert toy(text).constants == {"low": 1, "high": 2, "n": 0}
    rules = toy(text, constants={"low": np.float64(-0.5), "n": 2.0})
    assert rules.constants == {"low": -0.5, "high": -1, "n": 2}
    for each in (rules, rules.spawn(), pickle.loads(pickle.dumps(rules))):
        assert each.decide(ZEROS).forbidden == {0, 1, 2}
    assert toy(text).decide(ZEROS).forbidden == set()


def test_a_vocabularys_constant_can_be_set():
    state = [-1, 0, -0.1, -0.1]
    assert load_rules("cartpole.bc", "cartpole").decide(state).advised == {0}
    assert load_rules("cartpole.bc", "cartpole", {"track_end": 0.5}).decide(state).advised == set()


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        ({"limt": 1}, "cannot set `limt`: the rules do not define it; did you mean `limit`?"),
        ({"x": 1}, "cannot set `x`: in the rules it is not a constant number; choose from `limit`"),
        ({"limit": "high"}, "the constant `limit` must be set to a finite number, not 'high'"),
        ({"limit": float("nan")}, "the constant `limit` must be set to a finite number, not nan"),
        ({"limit": True}, "the constant `limit` must be set to a finite number, not True"),
    ],
)
def test_what_cannot_be_set(constants, message, toy):
    with pytest.raises(UserError) as error:
        toy("let limit := 1. let x := obs[0]. go(0) if x > limit.", constants=constants)
    assert str(error.value) == message


@pytest.mark.parametrize(
    ("rules", "separable"),
    [
        ("-go(A) if on(A). go(0) if on(3). go(1).", True),
        ("-go(A) if on(B) & A < B. go(A) default on(A).", True),
        ("-go(A) if on(A). go(0) if -on(3).", False),
        ("-go(A) if on(A). go(0) if on(2) & on(3).", False),
        ("both if on(2) & on(3). go(0) if both.", False),
        ("go(0) if on(1). else go(1) if on(2).", False),
    ],
)
def test_asking_for_each_fluent_alone_gives_the_whole_states_answer(toy, rules, separable):
    reasoner = toy(f"fluent on(A) := obs[A] > 0 for A in 0..3. {rules}").reasoner
    assert is_separable(reasoner.program) == separable
    for fluents in map(bytes, product((0, 1), repeat=len(reasoner.program.observed))):
        assert reasoner.says(fluents) == reasoner._solve(fluents)
