"""Files as people write and save them."""

import pytest

from kbrl_cli import bundled
from kbrl_cli.envs.rule_files import load_rules, read_rules
from kbrl_cli.errors import UserError

CLEAN = """\
let limit := 0.1.
-move(left) if pole_angle >= limit & cart_position != 2.
move(right) if leaning(right) default -at(rightest).
asp {
  advise(move(left)) :- holds(leaning(left)).
}
"""
STATES = [[0, 0, angle, 0] for angle in (-0.2, 0, 0.05, 0.2)] + [[2, 0, 0.2, 0], [2.35, 0, 0.2, 0]]
ANSWERS = [([0], []), ([], []), ([1], []), ([1], [0]), ([1], []), ([], [0])]
SAVED = {
    "clean": CLEAN,
    "CRLF and BOM": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(" ", "\t"),
    "no-break spaces": CLEAN.replace(" ", "\u00a0"),
    "blank lines": CLEAN.replace("\n", " \n\n\t\n"),
    "no final newline": CLEAN.rstrip(),
    "comments in any script": "# правила {\n" + CLEAN.replace("\n", " % 倒立摆 } שלום 🙂 it's \"\n"),
    "no full stops": CLEAN.replace(".\n", "\n", 3),
    "one line": CLEAN.replace("\n", " "),
    "capitals": CLEAN.replace("let", "LET")
    .replace("if", "If")
    .replace("default", "DEFAULT")
    .replace("asp", "ASP"),
    "breaks before keywords": CLEAN.replace(" if", "\n if")
    .replace(" &", "\n &")
    .replace(" default", "\ndefault"),
    "breaks after keywords": CLEAN.replace("if ", "if\n").replace("& ", "&\n").replace(":= ", ":=\n"),
    "breaks in brackets": CLEAN.replace("(", "(\n"),
    "full-width signs": CLEAN.translate(str.maketrans("()&", "（），")).replace(">=", "≥").replace("!=", "≠"),
    "the papers' signs": CLEAN.replace("-move", "¬move").replace("-at", "−at").replace("&", "∧ ⊤ ∧"),
    "words for signs": CLEAN.replace("-move", "not move").replace("-at", "not at").replace("&", "and"),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_form_gives_the_clean_result(form, tmp_path):
    path = tmp_path / "my rules (new).bc"
    path.write_bytes(SAVED[form].encode())
    rules = load_rules(path, "cartpole")
    decisions = [rules.decide(state) for state in STATES]
    assert [(sorted(each.advised), sorted(each.forbidden)) for each in decisions] == ANSWERS


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "gbk", "cp1252"])
def test_another_encoding_is_named(encoding, tmp_path):
    path = tmp_path / "my.bc"
    path.write_bytes(f"% 12°\n{CLEAN}".encode(encoding))
    with pytest.raises(UserError, match="not UTF-8 text"):
        load_rules(path, "cartpole")


def test_a_superscript_is_no_digit(toy):
    with pytest.raises(UserError, match="unexpected `²`"):
        toy("go(0) if obs[0] < 10².")


def test_a_full_stop_after_a_number_ends_the_statement(toy):
    assert toy("let a := 3. let b := .5. go(1) if a * b == 1.5. go(2) if 1e-3 < b.").decide(
        [0] * 4
    ).advised == {1, 2}


def test_keywords_may_be_names_where_they_cannot_be_keywords(toy):
    text = "action open := 1. fluent count(in) := true. cloud if count(in). open if cloud."
    text += "go(Action) if Action > 2."
    assert toy(text).decide([0] * 4).advised == {1, 3}


@pytest.mark.parametrize("comment", ["% 4 pixels", "% 1. the first", "% x is the position", "# show this"])
def test_a_comment_is_not_taken_for_a_remainder(comment, toy):
    assert toy(f"let x := obs[0] {comment}\nlet y := 0 % 0 = none\ngo(1) if x > y").decide(
        [1] * 4
    ).advised == {1}


def test_a_path_comes_before_a_bundled_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert read_rules("pong")[1] == read_rules("pong.bc")[1] == (bundled.RULES / "pong.bc").read_text()
    (tmp_path / "pong.bc").write_text("stay.")
    assert read_rules("pong.bc") == ("pong.bc", "stay.")
    with pytest.raises(UserError, match=r"unknown rule file `cartpol.bc`: did you mean `cartpole.bc`"):
        read_rules("cartpol.bc")
    with pytest.raises(UserError, match="is a folder"):
        read_rules(tmp_path)
