"""`check`, `explain` and `init` on state, `else`, text, features and progress."""

import re
from pathlib import Path

import pytest

CARTPOLE = ["my.bc", "--env", "cartpole"]
CHAIN = """move(left) if pole_angle < 0.
else move(right) if info["shift"] == "night" & "bomb" in info["labels"].
else move(left).
-move(left) if cart_position > 1.
"""
COUNTER = """let lefts := prev(lefts) + (1 if did(move(left)) else 0).
move(left) if lefts < 3 & prev(lefts) >= 0 & step < 9.
else move(right).
feature twice := 2 * lefts. feature one := 1. progress := -lefts.
"""


def test_explain_says_which_link_of_a_chain_applied(kbrl, kbrl_json):
    info = ["--info", '{"shift": "night", "labels": ["wall", "bomb"]}']
    found = kbrl_json("explain", *CARTPOLE, "--state", "0,0,-0.1,0", *info, rules=CHAIN)
    assert [(each["line"], each["settled_by"]) for each in found["silent"]] == [(2, 1), (3, 1), (4, None)]
    shown = kbrl("explain", *CARTPOLE, "--state", "2,0,-0.1,0", *info).stdout
    assert "advised:   move(right)" in shown and "is not reached: line 2 gave advice" in shown
    assert 'info["shift"] = "night"' in shown and 'info["labels"] = ["bomb", "wall"]' in shown


def test_explain_follows_a_chain_past_an_illegal_move(kbrl_json):
    rules = "action go(A) := A for A in 0..5.\ngo(4).\nelse go(1).\nelse go(0)."
    state = ["--state", "0", "--info", '{"action_mask": [1, 1, 1, 0, 0, 0]}', "--allowed", "env"]
    found = kbrl_json("explain", "my.bc", "--env", "Taxi-v4", *state, rules=rules)
    assert found["advised"] == [1] and [each["settled_by"] for each in found["silent"]] == [3]


def test_explain_gives_the_state_at_a_step(kbrl_json):
    found = kbrl_json("explain", *CARTPOLE, "--step", 2, rules=COUNTER)
    assert found["values"] == {"lefts": 2, "step": 2, "twice": 4, "one": 1, "progress": -2}
    values = [reason["values"] for reason in found["fired"][0]["because"]]
    assert values == [{"lefts": 2}, {"prev(lefts)": 1}, {"step": 2}]


def test_check_gives_the_range_of_features_and_progress(kbrl_json):
    found = kbrl_json("check", *CARTPOLE, "--episodes", 2, rules=COUNTER + "-move(left) if lefts >= 3.")
    assert found["ranges"] == {"twice": [0, 6], "one": [1, 1], "progress": [-3, 0]}
    assert "never changed in play: `one`" in found["notes"]
    assert kbrl_json("check", *CARTPOLE, "--episodes", 2, rules="feature lean := pole_angle.")["ok"]


def test_check_is_brief_and_does_not_warn_where_there_is_a_fallback(kbrl_json):
    wide = " & ".join(f"cart_position + pole_angle * {i} + abs(cart_velocity) < 1000" for i in range(12))
    rules = f"move(left) if {wide}. -move(left) if {wide} & step > 2. -move(right) if step > 5. fallback any."
    found = kbrl_json("check", *CARTPOLE, "--episodes", 2, rules=rules)
    assert found["dead_ends"][0]["seen"] and not any(
        "dead end" in text for text in found["warnings"] + found["notes"]
    )
    assert len(found["notes"]) == 2 and max(map(len, found["notes"])) <= 160


def test_advice_that_an_else_replaces_is_not_reported_as_cancelled(kbrl_json):
    rules = "move(left). else move(right). -move(left) if pole_angle > 0."
    assert kbrl_json("check", *CARTPOLE, "--episodes", 2, rules=rules)["cancelled_advice"] == []


@pytest.mark.parametrize(
    ("env", "last"),
    [
        (
            ["Acrobot-v1", "--env-wrapper", "gymnasium.wrappers:FrameStackObservation(stack_size=8)"],
            "obs[7][5]",
        ),
        (["MiniGrid-Empty-5x5-v0", "--gym-packages", "minigrid"], 'obs["mission"]'),
    ],
)
def test_init_names_every_part_and_its_examples_play(env, last, kbrl, kbrl_json):
    text = Path(kbrl_json("init", "--env", *env)["file"]).read_text()
    assert f":= {last}." in text
    text, examples = re.subn(r"(?m)^% (?=(let|else|feature|progress|fallback) |\S+ if .*\.$)", "", text)
    found = kbrl_json("check", "my.bc", "--env", *env, "--episodes", 1, rules=text)
    assert examples >= 6 and not found["faults"] and list(found["ranges"]) == ["times", "progress"]


def test_init_names_the_components_of_an_action(kbrl, kbrl_json):
    text = Path(kbrl_json("init", "--env", "Pendulum-v1")["file"]).read_text()
    text = re.sub(r"(?m)^% (?=(else|feature|progress|fallback) |\S+ if .*\.$)", "", text)
    shown = kbrl("check", "my.bc", "--env", "Pendulum-v1", "--show-asp", rules=text).stdout
    assert "action high_0 := act[0] > 0." in text and "advise(high_0)" in shown and "forbid(low_0)" in shown
