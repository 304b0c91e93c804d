"""Rules compute on floats as NumPy does."""

from pathlib import Path
from random import Random

import numpy as np
import pytest
from gymnasium import spaces

from kbrl_cli.knowledge.diagnostics import StateError

BOILER = f"{Path(__file__).parent / 'small_envs.py'}:Boiler"
FUNCTIONS = {"abs": abs, "min": min, "max": max, "sqrt": np.sqrt, "sin": np.sin}
# How a rule reads a number, and how Python does.
READINGS = [
    ('obs["a"][0]', "a[0]"),
    ("named", "a[1]"),
    ('obs["b"]', "b"),
    ('info["c"]', "c"),
    ("prev(named)", "p"),
]
FORMS = [
    "{} + {k}",
    "{} * {k}",
    "{} - {}",
    "{} * {}",
    "{} / {k}",
    "{k} / (1 + abs({}))",
    "-{}",
    "max({}, {})",
]
FORMS += ["sqrt(abs({}))", "sin({})", "{} // {k}", "{} mod {k}"]


def expression(random, depth):
    if not depth:
        return random.choice(READINGS)
    form, k = random.choice(FORMS), random.choice([0.1, 0.3, 2, 10])
    sides = zip(expression(random, depth - 1), expression(random, depth - 1), strict=True)
    ours, python = (f"({form.format(*side, k=k)})" for side in sides)
    return ours, python.replace("mod", "%")


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_comparisons_agree_with_numpy(dtype, toy):
    random = Random(0)
    space = spaces.Dict({"a": spaces.Box(0, 1, (2,), dtype), "b": spaces.Box(0, 1, (), np.float32)})
    for _ in range(60):
        a0, a1, b, c, p = (random.randrange(1, 10) / 10 for _ in range(5))
        values = {"a": np.array([a0, a1], dtype), "b": np.float32(b), "c": dtype(c), "p": dtype(p)}
        ours, python = expression(random, random.randrange(3))
        result = eval(python, FUNCTIONS | values)
        # The digits that NumPy prints are the boundary that a user would write.
        limit, operators = float(str(result)), ["<", "<=", "==", ">=", ">", "!="]
        text = 'let named := obs["a"][1]. let limit := 0.\n'
        text += "".join(f"-go({id_}) if {ours} {operator} limit.\n" for id_, operator in enumerate(operators))
        rules = toy(text, space, range(7), constants={"limit": limit})
        rules.decide({"a": np.array([p, p], dtype), "b": values["b"]}, {"c": values["c"]})
        forbidden = rules.decide({"a": values["a"], "b": values["b"]}, {"c": values["c"]}).forbidden
        expected = {id_ for id_, op in enumerate(operators) if eval(f"x {op} {limit!r}", {"x": result})}
        assert forbidden == expected == {1, 2, 3}, ours


def test_a_list_made_from_float32_keeps_its_boundary(toy):
    rules = toy("-go(0) if obs[0] >= 0.9. -go(1) if obs[0] > 0.9.")
    for obs in (np.float32([0.9] * 4), np.float32([0.9] * 4).tolist(), [0.9] * 4):
        assert rules.decide(obs).forbidden == {0}


@pytest.mark.parametrize(
    ("condition", "fault"),
    [
        ("1 / obs[0] > 1", "division by zero"),
        ("obs[1] mod obs[0] > 1", "division by zero"),
        ("obs[1] + 1 / obs[0] > 1", "division by zero"),
        ("obs[2] >= 0.5", "NaN"),
        ("max(obs[2], 0) > 1", "NaN"),
    ],
)
def test_numpys_floats_hide_no_fault(condition, fault, toy):
    with pytest.raises(StateError, match=fault):
        toy(f"-go(0) if {condition}.").decide(np.float32([0, 1, np.nan, 0]))


@pytest.mark.parametrize("reading", ["obs[0]", 'info["pressure"]', "obs[0] * 10 / 10"])
def test_a_shield_holds_on_its_own_boundary(reading, kbrl_json):
    rules = f"action heat := 1. -heat if {reading} >= 0.9. count top := {reading} == 0.9."
    found = kbrl_json("eval", "--env", BOILER, "--rules", "my.bc", rules=rules)
    assert not Path("forbidden.log").exists() and found["counts"]["top"] > 0


def test_a_count_reads_a_float32_reward(kbrl_json):
    options = ["--env", BOILER, "--env-kwargs", "reward:0.1", "--rules", "my.bc", "--episodes", 1]
    assert kbrl_json("eval", *options, rules="count paid := reward == 0.1.")["counts"] == {"paid": 25}


@pytest.mark.parametrize("reading", ["obs[0]", 'info["pressure"]'])
def test_explain_rounds_as_play_does(reading, kbrl_json):
    assert 0.8 - 0.1 != 0.7 and np.float32(0.8) - 0.1 == 0.7
    state = ["--state", 0.8, "--info", "{'pressure': 0.8}"]
    rules = f"action heat := 1. -heat if {reading} - 0.1 == 0.7."
    for where in (state, ["--step", 0]):
        found = kbrl_json("explain", "my.bc", "--env", BOILER, *where, rules=rules)
        assert found["forbidden"] == [1] and found["fired"][0]["because"][0]["values"] == {reading: 0.8}
