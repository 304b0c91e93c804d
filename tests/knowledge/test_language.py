"""What each construct means, from rule text through the real solver."""

import pickle

import numpy as np
import pytest
from gymnasium import spaces

from kbrl_cli.knowledge.diagnostics import StateError

STATE = [1, -2, 0.5, 0]


@pytest.mark.parametrize(
    "condition",
    [
        "1 + 2 * 3 - obs[0] == 6",
        "obs[1] / 4 == -0.5 and obs[1] // 4 == -1 and obs[1] mod 4 == 2",
        "-3 < obs[1] < -1 and not 0 < obs[1] < 5",
        "obs[0] < 0 or obs[0] > 0 and obs[2] > 0",
        "abs(obs[1]) == 2 and min(obs[0], obs[1], 3) == -2 and max(obs[0], 0) == 1",
        "sqrt(obs[0] + 3) == 2 and sin(pi * obs[2]) == 1 and cos(obs[3]) == 1",
        "obs[obs[0] + 1] == 0.5",
        "sum(obs[I] for I in 0..3) == -0.5 and sum(obs[I] > 0 for I in 0..3) == 2",
        "sum(obs[I] for I in 0..3 if obs[I] > 0) == 1.5 and max(obs[I] for I in 1..3) == 0.5",
        "any(obs[I] < 0 for I in 0..3) and not all(obs[I] < 0 for I in 0..3)",
        "all(obs[I] != obs[J] for I in 0..3, J in I + 1..3)",
        "all(I == 0 or obs[I - 1] != 0 for I in 0..3)",
        "(obs[0] > 0) == (obs[2] > 0)",
        "sum(obs[0] for I in 1..5000) == 5000",
    ],
)
def test_expression_is_true(condition, toy):
    assert toy(f"go(1) if {condition}. go(2) if not ({condition}).").decide(STATE).advised == {1}


@pytest.mark.parametrize(
    ("text", "advised"),
    [
        ("go(A) if obs[A] > 0.", {0, 2}),
        ("go(A) if A > 0 & obs[A - 1] > 0.", {1, 3}),
        ("go(_) if obs[0] > 0.", {0, 1, 2, 3}),
        ("go(A + 2) if obs[A] > 0 for A in 0..3.", {2}),
        ("go(A) if (A - 3) // 2 == -1 & (A - 3) mod 2 == 1.", {2}),
        ("let x(I) := obs[I] for I in 0..3. big(I) if x(I) > 0.7. go(I) if big(I).", {0}),
        ("let x(I) := I * 10 for I in 0..3. go(1) if x(obs[0] + 1) == 20.", {1}),
        ("fluent on(I) := obs[I] > 0 for I in 0..3. go(3) if on(obs[0] + 1).", {3}),
        ("fluent on(I) := obs[I] > 0 for I in 0..3. some if not on(_). go(0) if some. go(1) if on(_).", {1}),
        ("fluent on(I) := obs[I] > 0 for I in 0..3. a(I) default on(I). go(I) if a(I).", {0, 2}),
        ("let n := 2. go(n). go(A) if A < n - 1.", {0, 2}),
        (
            "let x(a) := 1. let x(b) := 2. on if x(S) > obs[0] & S != a for S in {a, b}. go(0) if on.",
            {0},
        ),
        ("near(0) if obs[0] > 0. near(X + 1) if near(X) & X < 2. go(X) if near(X).", {0, 1, 2}),
        ("n(1). m(Y) if n(X) & Y == X + 2. go(Y) if m(Y).", {3}),
        ("a default a. go(1) if a. go(2) if not a.", {1, 2}),
        ("a if a. go(1) if a. go(2) if not a.", {2}),
        ("action go(0) := 3. go(0).", {3}),
        ("action low := 0, 1. action odd := 1, 3. low. -odd.", {0}),
        (
            "fluent on(I) := obs[I] > 0 for I in 0..3. asp { advise(go(2)) :- 2 = #count { F : holds(F) }. }",
            {2},
        ),
        ("asp { #const n = 2. holds(far(n)). #show x/0. } go(X) if far(X).", {2}),
        ('asp { %* } *% advise(A) :- is_action(A), A != go(0). a("}"). }', {1, 2, 3}),
        ("go(0) if false. go(1) if not false.", {1}),
    ],
)
def test_advice(text, advised, toy):
    assert toy(text).decide(STATE).advised == advised


def test_ids_need_not_start_at_zero(toy):
    decision = toy("go(-1). go(1). -go(1).", actions=range(-1, 2)).decide(STATE)
    assert (decision.advised, decision.allowed) == ({-1}, {-1, 0})
    assert (decision.advised_indices, decision.allowed_indices) == ((0,), (0, 1))
    assert decision.masks.tolist() == [[1, 1, 0], [1, 0, 0]]


def test_nested_spaces_read_as_plain_numbers(toy):
    space = spaces.Dict(
        {"grid": spaces.Box(0, 255, (2, 2), np.uint8), "pair": spaces.Tuple([spaces.Discrete(3)] * 2)}
    )
    text = 'let grid := obs["grid"]. go(1) if grid[0][1] - grid[1, 0] == -199'
    text += ' & obs["pair"][1] - info["n"][0] == -1.'
    obs = {"grid": np.array([[0, 1], [200, 0]], np.uint8), "pair": (0, np.int64(2))}
    assert toy(text, space).decide(obs, {"n": np.array([3], np.uint8)}).advised == {1}


def test_fired_names_each_statement_and_without_switches_it_off(toy):
    text = "go(0).\ngo(1) if obs[0] < 0.\n-go(2).\nasp { advise(go(0; 3)). }"
    assert [(each.line, each.kind) for each in toy(text).statements] == [
        (1, "advice"),
        (2, "advice"),
        (3, "shield"),
        (4, "asp"),
    ]
    assert toy(text).decide(STATE).fired == ((0, {0}), (2, {2}), (3, {3}))
    assert toy(text, without=[0]).decide(STATE).fired == ((2, {2}), (3, {0, 3}))
    ablated = toy(text, without=[2, 3])
    assert (ablated.decide(STATE).advised, ablated.has_advice, ablated.has_shield) == ({0}, True, False)


def test_a_dead_end_stops_the_run_unless_there_is_a_fallback(toy):
    text = "-go(A) if obs[0] > 0.\ngo(1). go(2)."
    assert toy(text).decide(STATE, must_act=False).dead_end
    with pytest.raises(StateError) as error:
        toy(text).decide(STATE)
    assert str(error.value) == (
        "my.bc: a dead end: every action is forbidden, by line 1\n"
        "  = note: where the true fluents are `obs[0] > 0`\n"
        "  = note: in the state [1, -2, 0.5, 0]\n"
        "  = help: say what is allowed then, with `fallback ACTION.` or `fallback any.` in the rule file"
    )
    decision = toy(f"{text} fallback go(0), go(1).").decide(STATE)
    assert (decision.dead_end, decision.forbidden) == (True, {0, 1, 2, 3})
    assert (decision.allowed, decision.advised) == ({0, 1}, {1})
    assert toy(f"{text} fallback any.").decide(STATE).allowed == {0, 1, 2, 3}
    assert toy("-go(0). fallback go(0).").decide(STATE).allowed == {1, 2, 3}


@pytest.mark.parametrize(
    ("condition", "state", "reason"),
    [
        ("1 / obs[3] > 0", STATE, "division by zero"),
        ("sqrt(obs[1]) > 0", STATE, "the square root of a negative number, -2"),
        ("obs[obs[1]] > 0", STATE, "index -2.0 is not one of 0 to 3"),
        ("obs[0] > 0", [np.nan] * 4, "this is NaN"),
        ("obs[0] != 0", [np.nan] * 4, "this is NaN"),
        ("max(0, obs[0]) > 0", [np.nan] * 4, "this is NaN"),
        ("obs[0] - obs[1] > 0", [np.inf] * 4, "this is NaN"),
        ('info["lives"] > 0', STATE, "`info` has no key 'lives' (it has 'name')"),
        ('info["name"] > 0', STATE, "this is the text 'x', not a number"),
        ("obs[0] > 0", [1, 2], "the environment's space says shape (4,), but the state has shape (2,)"),
        ("once(1 / obs[3] > 0)", STATE, "division by zero"),
    ],
)
def test_a_fault_gives_the_line_and_the_state(condition, state, reason, toy):
    with pytest.raises(StateError) as error:
        toy(f"\n-go(0) if {condition}.").decide(state, {"name": "x"})
    message = str(error.value)
    assert message.startswith(reason) and "--> my.bc:2:" in message and f"in the state {state}" in message


@pytest.mark.parametrize(
    "text",
    [
        "go(1) if obs[3] != 0 & 1 / obs[3] > 1.",
        "let ratio := 1 / obs[3]. go(1) if obs[3] != 0 & ratio > 1.",
        "let ratio := 1 / obs[3]. fluent steep := obs[3] != 0 and ratio > 1. go(1) if steep.",
        'let unused := info["missing"]. go(1) if obs[3] > 0.',
    ],
)
def test_a_fault_that_is_guarded_or_unused_is_none(text, toy):
    rules = toy(text)
    assert [rules.decide([0, 0, 0, x]).advised for x in (0, 0.5)] == [set(), {1}]


def play(rules, values, actions):
    """The advice, and the memory shown to the network, in each state."""
    rules.reset()
    for value, action in zip(values, actions, strict=True):
        yield sorted(rules.decide([value, 0, 0, 0]).advised), rules.memory.tolist()
        rules.record(action, 0, False, False, [value, 0, 0, 0], {})


@pytest.mark.parametrize(
    ("condition", "holds", "shown"),
    [
        ("prev(obs[0] > 0)", [1, 1, 0, 1, 0], [[1], [1], [0], [1], [0]]),
        ("obs[0] > prev(prev(obs[0]))", [0, 0, 1, 0, 0], None),
        ("once(obs[0] == 0)", [0, 1, 1, 1, 1], [[0], [1], [1], [1], [1]]),
        ("within(2, obs[0] == 2)", [0, 0, 1, 1, 0], [[0], [0], [1], [0.5], [0]]),
        ("did(go(3))", [0, 1, 0, 0, 0], [[0], [1], [0], [0], [0]]),
        ("within(2, did(go(3)))", [0, 1, 1, 0, 0], [[0, 0], [1, 1], [0, 0.5], [0, 0], [0, 0]]),
        ("obs[0] == 2 and once(obs[0] == 0)", [0, 0, 1, 0, 0], None),
    ],
)
def test_memory(condition, holds, shown, toy):
    rules = toy(f"go(1) if {condition}.")
    for _episode in range(2):
        advice, memory = zip(*play(rules, [1, 0, 2, 0, 0], [3, 0, 0, 0, 3]), strict=True)
        assert list(map(len, advice)) == holds
        assert shown is None or list(memory) == shown
    assert rules.needs_record == ("did" in condition)


def test_counts_see_the_step_and_are_hidden_from_the_network(toy):
    rules = toy(
        "count fell := terminated and reward == 0. count rose := obs[0] > prev(obs[0]) and did(go(1))."
    )
    rules.decide([0] * 4)
    for action, value, over in [(1, 1, False), (0, 2, False), (1, 1, False), (1, 2, True)]:
        rules.record(action, 0, over, False, [value] * 4, {})
        rules.decide([value] * 4, must_act=False)
    assert (rules.counts, rules.memory_size, rules.needs_record) == ({"fell": 1, "rose": 2}, 0, True)
    rules.reset()
    assert rules.counts == {"fell": 0, "rose": 0}


def test_a_sibling_has_its_own_memory_and_a_pickle_keeps_it(toy):
    rules = toy("go(1) if once(obs[0] > 0).")
    decision = rules.decide(STATE)
    assert rules.spawn().decide([0] * 4).advised == set()
    assert rules.spawn().decide(STATE) is decision
    assert pickle.loads(pickle.dumps(rules)).decide([0] * 4).advised == {1}
