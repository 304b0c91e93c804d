"""Definitions that use their own past, `step` and `since`, against plain Python."""

import math
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

quick = settings(derandomize=True, deadline=None, database=None, max_examples=40)
TRACES = st.lists(
    st.lists(st.tuples(st.integers(15, 24), st.integers(0, 3)), min_size=1, max_size=25), max_size=3
)


def play(rules, trace):
    """For each state: the decision, and the features. The rules are pickled halfway."""
    rules.reset()
    for at, (x, action) in enumerate(trace):
        if at == len(trace) // 2:
            rules = pickle.loads(pickle.dumps(rules))
        yield rules.decide([x, 0, 0, 0], {}), rules.features
        rules.record(action, 0.0, False, False, [x, 0, 0, 0], {})


@quick
@given(TRACES)
def test_a_latch_a_budget_and_two_clocks(toy, traces):
    rules = toy("""
        fluent heating := obs[0] < 18 or (prev(heating) and obs[0] < 21).
        let shots := prev(shots) + (1 if did(go(3)) else 0).
        let fuel := prev(fuel, 10) - (obs[0] if did(go(1)) else 0).
        go(0) if heating.
        go(1) if heating & -prev(heating).
        -go(3) if shots >= 2 & step < 12.
        -go(2) if since(obs[0] == 20) < 3.
        feature fuel. feature shots. feature clock := step.""")
    for trace in traces:
        heating, shots, fuel, last, seen = False, 0, 10, None, -math.inf
        for step, ((x, action), (decision, features)) in enumerate(
            zip(trace, play(rules, trace), strict=True)
        ):
            before, heating = heating, x < 18 or (heating and x < 21)
            shots, fuel, seen = shots + (last == 3), fuel - x * (last == 1), step if x == 20 else seen
            assert decision.advised == {a for a, c in enumerate([heating, heating and not before]) if c}
            assert decision.forbidden == {
                a for a, c in [(3, shots >= 2 and step < 12), (2, step - seen < 3)] if c
            }
            assert features == {"fuel": fuel, "shots": shots, "clock": step}
            last = action


@quick
@given(TRACES, st.permutations(range(4)))
def test_the_order_of_mutual_definitions_does_not_matter(toy, traces, order):
    lines = [
        "let a := prev(b) + 1.",
        "let b := (prev(a) + c) mod 7.",
        "let c := obs[0] - prev(a).",
        "let d := prev(c).",
    ]
    rules = toy("".join(lines[at] for at in order) + "feature a. feature b. feature c. feature d.")
    for trace in traces:
        a = b = c = 0
        for (x, _), (_, features) in zip(trace, play(rules, trace), strict=True):
            a, b, c, d = b + 1, (a + x - a) % 7, x - a, c
            assert features == {"a": a, "b": b, "c": c, "d": d}


@quick
@given(st.lists(st.lists(st.integers(0, 3), min_size=2, max_size=2), min_size=4, max_size=4), TRACES)
def test_any_automaton(toy, table, traces):
    names = [[f'"s{to}"' for to in row] for row in table]
    rows = ", ".join(f'"s{at}": [{", ".join(row)}]' for at, row in enumerate(names))
    rules = toy(f"""
        let next := {{{rows}}}.
        let state := next[prev(state, "s0")][obs[0] mod 2].
        let number := {table}[prev(number)][obs[0] mod 2].
        go(A) if A == number.
        progress := {{"s0": 0, "s1": 1, "s2": 2, "s3": 3}}[state].""")
    for trace in traces:
        state = 0
        rules.reset()
        for x, _ in trace:
            state = table[state][x % 2]
            assert (rules.decide([x, 0, 0, 0]).advised, rules.progress) == ({state}, state)


def inputs(rules, xs, infos=None):
    rows = []
    for at, x in enumerate(xs):
        rules.decide([x, 0, 0, 0], infos and infos[at])
        rows.append(rules.memory.tolist())
    return rows


def test_the_network_sees_state_as_it_is_now(toy):
    latch = toy("fluent on := obs[0] > 1 or (prev(on) and obs[0] > 0). go(0) if on.")
    assert inputs(latch, [1, 2, 1, 0]) == [[0], [1], [1], [0]]
    total = toy("let n := prev(n) + obs[0]. go(0) if n > 3.")
    assert np.allclose(inputs(total, [1, 2, -7]), [[math.log(2)], [math.log(4)], [-math.log(5)]])
    mode = toy('let mode := "b" if obs[0] > 0 else prev(mode, "a"). go(0) if mode == b.')
    assert inputs(mode, [0, 1, 0]) == [[1, 0], [0, 1], [0, 1]]
    clocks = toy("go(0) if step > 2 & since(obs[0] > 0) > 1.")
    assert np.allclose(
        inputs(clocks, [0, 1, 0]), [[0, 0], [math.log(2), 1], [math.log(3), 1 / (1 + math.log(2))]]
    )


def test_remembered_text_and_sets_are_copied_and_shown(toy):
    rules, labels = (
        toy('go(0) if "bomb" in prev(info["labels"]). go(1) if prev(info["shift"]) != info["shift"].'),
        {"bomb"},
    )
    rules.decide([0] * 4, {"labels": labels, "shift": "day"})
    labels.clear()
    assert rules.decide([0] * 4, {"labels": labels, "shift": "night"}).advised == {0, 1}
    seen = rules.memory.copy()
    assert rules.decide([0] * 4, {"labels": labels, "shift": "night"}).advised == set()
    assert (seen != rules.memory).all() and (seen[1], rules.memory[1]) == (1, 0)


def test_a_family_can_latch_and_prev_of_the_state_starts_as_before(toy):
    rules = toy("""
        fluent seen(I) := obs[0] == I or prev(seen(I)) for I in 0..2.
        let old(0) := obs[0]. let old(I) := prev(old(I - 1)) for I in 1..2.
        go(I) if seen(I). feature a := old(2). feature b := prev(obs[0], 9).""")
    found = [(rules.decide([x, 0, 0, 0]).advised, *rules.features.values()) for x in (2, 0, 5, 5)]
    assert found == [({2}, 2, 9), ({0, 2}, 2, 2), ({0, 2}, 2, 0), ({0, 2}, 0, 5)]


@pytest.mark.parametrize("growth", ["prev(n) + 1", "2 * prev(n, 1)"])
def test_memory_stays_flat_while_a_counter_grows(growth, toy):
    rules, obs = toy(f"let n := {growth}. go(0) if n > 50 & step > 9."), np.zeros(4, np.float32)
    for _ in range(100):
        rules.decide(obs)
    tracemalloc.start()
    for _ in range(20_000):
        decision = rules.decide(obs)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert decision.advised == {0} and np.isfinite(rules.memory).all() and held < 2000
