"""`else`, against plain Python and stock clingo."""

from itertools import product

import clingo
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kbrl_cli.knowledge.advisors import PythonRule
from kbrl_cli.knowledge.diagnostics import StateError
from kbrl_cli.knowledge.solving.translate import standalone

NAMES = {f"go({i})": {i} for i in range(4)} | {"low": {0, 1}, "odd": {1, 3}}
HEADER = "fluent on(I) := obs[I] > 0 for I in 0..2. action low := 0, 1. action odd := 1, 3.\n"
STATES = list(product((0, 1), repeat=3))
IDS = st.frozensets(st.integers(0, 3), min_size=1)
RULES = st.lists(
    st.tuples(
        st.sampled_from(["", "else ", "else ", "-"]),
        st.sampled_from(list(NAMES)),
        st.dictionaries(st.integers(0, 2), st.booleans(), max_size=2),
    ),
    max_size=7,
).map(lambda rules: [("", "low", {0: True}), *rules])


def text_of(rules, fallback):
    lines = [
        f"{prefix}{name} if " + " & ".join(["true", *(f"{'-' * (not on)}on({i})" for i, on in body.items())])
        for prefix, name, body in rules
    ]
    return HEADER + "\n".join(lines) + (f"\nfallback {fallback}" if fallback else "")


def expected(rules, fallback, state, legal=frozenset(range(4)), safe=frozenset(range(4)), off=()):
    fires = [
        at not in off and all(state[i] == on for i, on in rule[2].items()) for at, rule in enumerate(rules)
    ]
    forbidden = {
        i
        for rule, fired in zip(rules, fires, strict=True)
        if fired and rule[0] == "-"
        for i in NAMES[rule[1]]
    }
    allowed = (legal & safe) - forbidden or NAMES.get(fallback, set()) & legal
    advised, chain = set(), set()
    for (prefix, name, _), fired in zip(rules, fires, strict=True):
        if prefix == "":
            chain = set()
        if prefix != "-" and fired and not chain:
            chain = NAMES[name] & allowed
            advised |= chain
    return advised, allowed


@settings(derandomize=True, deadline=None, database=None, max_examples=120)
@given(
    RULES,
    st.sampled_from([None, *NAMES]),
    st.none() | IDS,
    st.none() | IDS,
    st.sets(st.integers(0, 7), max_size=1),
)
def test_chains_decide_as_plain_python(toy, rules, fallback, legal, safe, off):
    off = [at for at in off if at < len(rules)]
    shields = [PythonRule("safe", True, lambda env: lambda obs, info: set(safe))] if safe else []
    built, everything = toy(text_of(rules, fallback), functions=shields, without=off), frozenset(range(4))
    for state in STATES * 2:
        decision = built.decide([*state, 0], None, False, legal)
        wanted = expected(rules, fallback, state, legal or everything, safe or everything, off)
        assert (decision.advised, decision.allowed) == wanted


@settings(derandomize=True, deadline=None, database=None, max_examples=25)
@given(RULES, st.sampled_from([None, *NAMES]))
def test_stock_clingo_gives_the_same_advice(toy, rules, fallback):
    program = standalone(toy(text_of(rules, fallback)).program)
    for state in STATES:
        control = clingo.Control(["--warn=none"])
        control.add(program + "".join(f"holds(on({i}))." for i, on in enumerate(state) if on))
        control.ground()
        with control.solve(yield_=True) as models:
            atoms = [atom for model in models for atom in model.symbols(shown=True)]
        advised, allowed = expected(rules, fallback, state)
        said = {i for atom in atoms if atom.name == "advise" for i in NAMES[str(atom.arguments[0])]}
        assert said & allowed == advised


@pytest.mark.parametrize(
    "text",
    [
        "go(1) if obs[0] > 0. else go(2).",
        "go(1) if obs[0] > 0 else go(2)",
        "go(1) if obs[0] > 0\nELSE go(2)",
        "go(1) if obs[0] > 0.\nelse\n    go(2).",
        "let n := 1 if obs[0] > 0\n  else 2\ngo(A) if A == n",
        "let n := 1 if obs[0] > 0 else\n 0\ngo(1) if n == 1\nlet other := 2\nelse go(A) if A == other",
    ],
)
def test_ways_to_write_it(text, toy):
    rules = toy(text)
    assert [rules.decide([x, 0, 0, 0]).advised for x in (1, -1)] == [{1}, {2}]


def test_what_any_model_forbids_opens_the_next_rule(toy):
    rules = toy("a if not b. b if not a. -go(0) if a. go(0) if b. else go(1) if b.")
    assert rules.decide([0, 0, 0, 0]).advised == {1}


def test_only_the_rule_that_applied_counts_as_fired(toy):
    rules = toy("go(A) if obs[A] > 0. else go(3). else go(2).")
    assert rules.decide([0, 1, 1, 0]).fired == ((0, {1, 2}),)
    assert rules.decide([0, 0, 0, 0]).fired == ((1, {3}),)


def test_the_rules_above_guard_an_else_rule(toy):
    rules = toy("go(0) if obs[0] > 1.\nelse go(A) if [2, 3][obs[0]] == A.\n-go(0) if 1 / obs[1] < 0.")
    assert [rules.decide([x, 1, 0, 0]).advised for x in (0, 1, 5)] == [{2}, {3}, {0}]
    for obs, legal, line in (
        ([5, -1, 0, 0], None, 2),
        ([5, 1, 0, 0], frozenset({1}), 2),
        ([5, 0, 0, 0], None, 3),
    ):
        with pytest.raises(StateError, match=f"my.bc:{line}:"):
            rules.decide(obs, legal=legal)
