"""Seeded property tests."""

from itertools import product

import clingo
from hypothesis import given, settings
from hypothesis import strategies as st

from kbrl_cli import bundled
from kbrl_cli.envs.rule_files import load_rules
from kbrl_cli.knowledge.diagnostics import RuleError, StateError
from kbrl_cli.knowledge.rules import Rules
from kbrl_cli.knowledge.solving.reasoner import NoModelError

quick = settings(derandomize=True, deadline=None, database=None, max_examples=80)

DERIVED = ["a", "b", "c"]
LITERALS = st.lists(
    st.tuples(st.booleans(), st.sampled_from([*DERIVED, *(f"on({i})" for i in range(4))])), max_size=2
)
HEADS = st.sampled_from([*DERIVED * 2, *(f"{sign}go({i})" for sign in ("", "-") for i in range(4))])
STATES = list(product((0, 1), repeat=4))


def fresh_answer(program, state):
    """By a translation of its own, and by listing every model of a new solver."""
    text = "".join(f"holds(on({i}))." for i, true in enumerate(state) if true)
    for head, body, default in program:
        atom = (
            f"holds({head})"
            if head in DERIVED
            else f"forbid({head[1:]})"
            if head[0] == "-"
            else f"advise({head})"
        )
        literals = [f"{'not ' * negated}holds({name})" for negated, name in body]
        literals += [f"{'not' if negated else 'not not'} holds({name})" for negated, name in default]
        text += f"{atom} :- {', '.join(['#true', *literals])}."
    control = clingo.Control(["0", "--warn=none"])
    control.add(text)
    control.ground()
    with control.solve(yield_=True) as models:
        found = [set(map(str, model.symbols(atoms=True))) for model in models]
    if not found:
        return None
    advised, forbidden = (
        {i for i in range(4) if f"{p}(go({i}))" in set().union(*found)} for p in ("advise", "forbid")
    )
    return advised - forbidden, forbidden


@quick
@given(
    program=st.lists(st.tuples(HEADS, LITERALS, LITERALS), min_size=2, max_size=8),
    order=st.permutations(STATES),
)
def test_the_cached_answer_is_that_of_a_fresh_clingo(program, order, toy):
    text = "fluent on(I) := obs[I] > 0 for I in 0..3.\n"
    text += "".join(f"{name} if false. go(0) if {name} & false.\n" for name in DERIVED)
    for head, *clauses in program:
        text += head
        for keyword, literals in zip(("if", "default"), clauses, strict=True):
            if literals:
                text += f" {keyword} " + " & ".join("-" * negated + name for negated, name in literals)
        text += ".\n"
    rules, expected = toy(text), {state: fresh_answer(program, state) for state in STATES}
    for state in order * 2:
        try:
            decision = rules.decide(state, must_act=False)
        except NoModelError:
            assert expected[state] is None
        else:
            assert (decision.advised, decision.forbidden) == expected[state]


WORDS = """( ) [ ] { } , . .. := & - ¬ + * / // mod < == = if default for in let fluent action count cloud
when is then open fallback any sum min prev did once within abs sqrt obs info ram reward true not or t t+1
X Y _ 0 1 7 0.5 1e308 99999999999 "key" left a b move(left) move(X) leaning(X) pole_angle obs[X] % #
else feature progress step since clip round log argmax : prev(a) [1,2] {1,2} info["key"] "on" a[0]"""
WORD = st.sampled_from([*WORDS.split(), "\n"])
SOUND = [
    (bundled.RULES / "cartpole.bc").read_text(),
    "let x ( I ) := obs [ I ] * 2 for I in 0 .. 3 . "
    "move ( left ) if x ( X ) > 0 & X mod 2 == 1 default - once ( x ( 1 ) < 0 ) .",
    "a ( X ) if leaning ( X ) . - move ( X ) if a ( X ) & X != left . "
    "fallback move ( left ) . count n := reward > 0 .",
    "cloud c := ( 0 , 1 , 0.1 ) open left . when pole_angle is c & abs ( obs [ 0 ] ) is c then action is c .",
    "fluent f := any ( obs [ I ] > 1 for I in { 0 , 1 } if I != 1 ) . "
    "move ( right ) if within ( 3 , did ( move ( left ) ) ) , f .",
    'let a := "on" if obs [ - 1 ] in 1 .. 3 else prev ( a , "off" ) . '
    'move ( left ) if a == "on" . else move ( X ) .',
    "let a := { 0 : [ 1 , 2 ] , 1 : [ 3 , 4 ] } . feature b := prev ( b ) + a [ step ] [ 0 ] . "
    "progress := b .",
    'fluent a := prev ( a ) or "key" in info . '
    "move ( left ) if a & argmax ( obs [ X ] for X in [ 0 , 1 ] ) not in { 1 } .",
]


@st.composite
def damaged(draw):
    words = draw(st.sampled_from(SOUND)).split(" ")
    for _ in range(draw(st.integers(1, 2))):
        at = draw(st.integers(0, len(words) - 1))
        words[at : at + draw(st.integers(0, 2))] = draw(st.lists(WORD, max_size=2))
    return " ".join(words)


@settings(quick, max_examples=1500)
@given(st.one_of(damaged(), damaged(), st.lists(WORD, max_size=12).map(" ".join), st.text(max_size=40)))
def test_any_text_gives_a_program_or_a_located_error(text):
    try:
        Rules("my.bc", text, WORLD).decide([0.5, -1, 0, 2], {"key": 1}, must_act=False)
    except RuleError as error:
        assert "--> my.bc:" in str(error) or "--> vocabularies/" in str(error)
    except StateError as error:
        assert "in the state" in str(error)


WORLD = load_rules("cartpole.bc", "cartpole").program.world
