"""Past a limit there is a refusal that names it, and no process is left."""

import multiprocessing

import clingo
import psutil
import pytest

from kbrl_cli.envs.rule_files import load_rules
from kbrl_cli.errors import UserError
from kbrl_cli.knowledge import limits, sandbox
from kbrl_cli.knowledge.diagnostics import StateError
from kbrl_cli.knowledge.solving import possibilities

PIGEONS = "asp { 1 { in(P, 1..13) } 1 :- P = 1..14. :- in(P, H), in(Q, H), P < Q. advise(go(0)). }"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("go(0) if " + "(1 + " * 5000 + "1" + ")" * 5000 + " > 0.", "nested too deeply"),
        ("go(0) if " + "not " * 5000 + "true.", "nested too deeply"),
        ("".join(f"let x{i} := x{i + 1} + 1.\n" for i in range(500)) + "let x500 := 0.", "nested too deeply"),
        ("let x(I) := I for I in 0..1000000000.", "expands too far"),
        ("go(0) if sum(1 for I in 0..999, J in 0..999, K in 0..999) > 0.", "expands too far"),
        ("action a(I) := 0 for I in 0..60000.", "too many names"),
        (
            "let x0 := 9. " + "".join(f"let x{i + 1} := x{i} * x{i}. " for i in range(50)),
            "number is too large",
        ),
        ("go(X) if X * 2000000000 > 0.", "too large for clingo's integers"),
        ("go(0) if obs" + "[0]" * 5000, "nested too deeply"),
        ("go(99999999999).", "cannot be an argument"),
        ("a b.\n" * 5000, "Only the first 20 mistakes"),
        ("asp { a(" + "1+" * 200_000 + "1). }", "nested too deeply"),
        ("asp { a(@getcwd()). }", "cannot call"),
    ],
    ids=lambda value: value[:30],
)
def test_refusal(text, cause, toy):
    with pytest.raises(UserError, match=cause):
        toy(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("n(0). n(X + 1) if n(X). go(0) if n(7).", "takes too long"),
        ("asp { n(1..999). :- n(A), n(B), n(C), n(D), A * B = C * D + 1000000. }", "takes too long"),
        ("asp { n(1..2000000000). }", "needs too much memory"),
    ],
)
def test_runaway_grounding_ends_and_leaves_no_process(text, cause, toy, monkeypatch):
    smaller = ("GROUNDING_SECONDS", 1) if "long" in cause else ("GROUNDING_BYTES", 2**27)
    monkeypatch.setattr(limits, *smaller)
    before = psutil.Process().children()
    with pytest.raises(UserError, match=f"grounding {cause}"):
        toy(text)
    assert psutil.Process().children() == before


@pytest.mark.parametrize("smaller", [{"CONFLICTS": 500}, {"CONFLICTS": 10**9, "SOLVING_SECONDS": 0.2}])
def test_runaway_solving_ends(smaller, toy, monkeypatch):
    for name, value in smaller.items():
        monkeypatch.setattr(limits, name, value)
    with pytest.raises(StateError, match="solving is too hard"):
        toy(f"{PIGEONS} % {smaller}").decide([0] * 4)


def test_a_large_file_is_not_read(tmp_path):
    with (tmp_path / "large.bc").open("wb") as file:
        file.truncate(100_000_000)
    with pytest.raises(UserError, match="too large: the limit on a rule file's size is 1,000,000 bytes"):
        load_rules(tmp_path / "large.bc", "cartpole")


def test_an_include_is_refused_wherever_clingo_might_see_it(toy, tmp_path):
    (other := tmp_path / "other.lp").write_text("advise(go(0)).")
    for before in ("", "%* %* *% ", 'a("\\x '):
        with pytest.raises(UserError, match=r"`#include` is not allowed|never closed"):
            toy(f'asp {{ {before} #include "{other}".\n}}')


def test_small_files_need_no_second_process(toy, monkeypatch):
    monkeypatch.setattr(sandbox, "run", None)
    assert toy("a(A) if obs[A] > 0 for A in 0..3. go(A) if a(A).").decide([0, 1, 0, 0]).advised == {1}


def test_a_block_larger_than_a_pipe_loads(toy):
    assert toy("asp {" + " " * 500_000 + "advise(go(1)). }").decide([0] * 4).advised == {1}


def test_a_daemon_process_can_load_an_asp_block(tmp_path):
    (path := tmp_path / "my.bc").write_text("asp { advise(move(left)). }")
    worker = multiprocessing.get_context("spawn").Process(
        target=load_rules, args=(path, "cartpole"), daemon=True
    )
    worker.start()
    worker.join()
    assert worker.exitcode == 0


def test_the_cache_is_bounded(toy, monkeypatch):
    monkeypatch.setattr(limits, "CACHE_BYTES", 0)
    rules = toy("go(A mod 4) if obs[0] == A for A in 0..99.")
    assert [rules.decide([x, 0, 0, 0]).advised for x in [*range(100)] * 2] == [{x % 4} for x in range(200)]
    assert rules.reasoner.decide.cache_info().currsize == 16


def test_which_rules_can_fire_takes_few_models(toy, monkeypatch):
    rules = toy(
        "".join(f"go(0) if obs[0] > {at} & obs[1] < {at}.\n" for at in range(300)) + "go(1) if false."
    )
    models, solve = [], clingo.Control.solve
    monkeypatch.setattr(clingo.Control, "solve", lambda *a, **k: solve(*a, on_model=models.append, **k))
    assert possibilities.search(rules.reasoner).never_fire == {300}
    assert 0 < len(models) < 50
