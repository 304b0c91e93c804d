"""Conditional values, functions, tables, text, sets, Enums, booleans and counts that sum."""

import enum
import math

import numpy as np
import pytest
from gymnasium import spaces

from kbrl_cli.knowledge.diagnostics import RuleError, StateError

OBS = np.array([0.7, -2.5, 3, 0], np.float32)


class Shift(enum.Enum):
    DAY = "early"
    NIGHT = "late"


class Gear(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Label(enum.Flag):
    BOMB = 1
    MEDIC = 2
    WALL = 4


INFO = {
    **{
        "shift": "night",
        "enum": Shift.NIGHT,
        "gear": Gear.HIGH,
        "np": np.str_("a"),
        "bytes": b"a",
        "none": None,
    },
    **{
        "set": {"bomb", "wall"},
        "list": [4, 5, 6],
        "array": np.array(["bomb"]),
        "enums": [Shift.DAY],
        "empty": set(),
    },
    **{"flags": Label.BOMB | Label.WALL, "yes": np.True_, "no": False, "one": 1, "by": {Shift.DAY: 3, -1: 8}},
    **{"odd": "a  b，% c", "nan": math.nan},
}


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("1 if obs[0] > 1 else 2 if obs[1] > 0 else 3", 3),
        ("1 / obs[3] if obs[3] != 0 else -1", -1),
        ("sum(obs[I - 1] if I > 0 else 10 for I in 0..3 if I != 1)", 10.5),
        ("clip(obs[1], -1, 1) + clip(obs[2], 0, 2) + clip(5, 0, 9)", 6),
        ("100 * sign(obs[0]) + 10 * sign(obs[1]) + sign(obs[3])", 90),
        ("100 * round(obs[0]) + 10 * round(obs[1]) + round(3.14159, 2)", 83.14),
        ("10 * floor(obs[1]) + ceil(obs[0])", -29),
        ("log(exp(obs[2]))", 3),
        ("atan2(obs[2], obs[3])", math.pi / 2),
        ("argmax(obs[I] for I in 0..3) + 10 * argmin(abs(obs[I]) for I in 0..3)", 32),
        ("argmin(obs[I] for I in 0..3 if obs[I] > 0) + argmax(1 for I in 5..7)", 5),
        ("min(obs[I] for I in 0..3 if obs[I] > 0)", 0.7),
        ("obs[-1] + obs[-2] + obs[-obs[2]]", 0.5),
        ('info["list"][-1] + info["by"][-1] + info["by"]["day"]', 17),
        ("[[1, 2, 3, 4], [5, 6, 7, 8],][1][obs[2]] + [[1, 2], [3, 4]][obs[3], -1]", 10),
        ('{"day": 1, "night": 2}[info["shift"]] + {day: 10, night: 20}[info["enum"]]', 22),
        ('info["gear"] + info["yes"]', 3),
        ("sum(X for X in [1, 2, 4])", 7),
    ],
)
def test_a_number(expression, value, toy):
    rules = toy(f"let x := {expression}. feature x.")
    rules.decide(OBS, INFO)
    assert rules.features["x"] == pytest.approx(value)


@pytest.mark.parametrize(
    "condition",
    [
        "obs[0] in {0.7, 2} & obs[2] not in {1, 2} & obs[2] in 2..3 & not obs[1] in -2..0",
        f"obs[0] in {{0.7, {', '.join(map(str, range(30)))}}}",
        "3 in obs & 0.7 in obs & 4 not in obs & 3 in {obs[0], obs[2]}",
        'info["shift"] == "night" & info["shift"] != "Night" & info["shift"] in {day, night}',
        'info["enum"] == "NIGHT" & info["enum"] == "night" & info["enum"] == "late" & info["enum"] != "day"',
        'info["gear"] == 2 & info["gear"] == "high" & info["gear"] > 1',
        'info["np"] == "a" & info["bytes"] == info["np"] & info["none"] != "a" & "a" not in info["none"]',
        '"bomb" in info["set"] & "medic" not in info["set"] & "bomb" not in info["empty"]',
        '"bomb" in info["array"] & "bom" not in info["array"] & "nig" in info["shift"]',
        '"day" in info["enums"] & "bomb" in info["flags"] & "medic" not in info["flags"]',
        '5 in info["list"] & "shift" in info & "cost" not in info',
        'info["yes"] & -info["no"] & not info["no"] & info["one"] & info["yes"] == true & info["no"] == 0',
        'info["odd"] == "a  b，% c" & info["odd"] != "a b，% c" & info["shift"] == “night”',
        '(info["shift"] if obs[0] > 0 else "none") == "night"',
        'D == info["shift"] & D != day for D in {day, night}',
        "argmax((1 if D == up else obs[2]) for D in {up, down}) == down",
        "2 in [[1], [2, 3]][obs[3] + 1] & 1 not in [[1], [2, 3]][obs[3] + 1]",
    ],
)
def test_a_true_condition(condition, toy):
    assert toy(f"go(0) if {condition}.").decide(OBS, INFO).advised == {0}


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ('info["shift"] > 1', "this is the text 'night', not a number"),
        ('info["one"] == "a"', "cannot compare the number 1 with the text 'a'"),
        ('info["one"] == info["shift"]', "cannot compare"),
        ('info["enum"] == "nigth"', "`Shift` has no member 'nigth'"),
        ('"bobm" in info["flags"]', "`Label` has no member 'bobm'"),
        ('info["gear"]', "not true or false"),
        ('info["shift"]', "not true or false"),
        ('"a" in info["list"]', "cannot look for the text 'a' in a list"),
        ('"a" in info["one"]', "not a set"),
        ('"a" in info["missing"]', "has no key 'missing'"),
        ('info["missing"] == "a"', "has no key 'missing'"),
        ('info["nan"] in {1, 2}', "NaN"),
        ('sign(info["nan"]) > 0', "NaN"),
        ('clip(obs[0], 0, info["nan"]) > 0', "NaN"),
        ("obs[obs[3] - 1] > 0", "index -1.0 is not one of 0 to 3"),
        ("[1, 2][obs[3] - 1] > 0", "index -1.0 is not one of 0 to 1"),
        ('info["list"][-4] > 0', "index -4"),
        ("log(obs[3]) > 0", "the logarithm of 0"),
        ("clip(1, obs[2], 0) > 0", "the lower limit, 3, is above the upper, 0"),
        ("argmin(obs[I] for I in 0..3 if obs[I] > 9) > 0", "nothing to choose from"),
    ],
)
def test_a_fault_is_never_false(condition, cause, toy):
    with pytest.raises(StateError, match=cause):
        toy(f"go(0) if {condition}.").decide(OBS, INFO)


def test_text_and_booleans_in_the_observation(toy):
    parts = {"mission": spaces.Text(30), "flags": spaces.MultiBinary(2), "ace": spaces.Discrete(2)}
    space = spaces.Dict(**parts, n=spaces.Discrete(3), queue=spaces.Sequence(spaces.Discrete(5)))
    rules = toy(
        """go(0) if "red" in obs["mission"]. go(1) if obs["flags"][-1] & -obs["ace"].
        go(2) if obs["queue"][-1] == 4 & 2 in obs["queue"]. go(3) if obs["mission"] == "red".""",
        space,
    )
    obs = {
        "mission": "get the red key",
        "flags": np.array([0, 1], np.int8),
        "ace": 0,
        "n": 1,
        "queue": (2, 4),
    }
    assert rules.decide(obs).advised == {0, 1, 2}
    for wrong in ('obs["n"]', 'obs["mission"] == 3', 'obs["n"] == "a"', '3 in obs["mission"]'):
        with pytest.raises(RuleError):
            toy(f"go(0) if {wrong}.", space)


def test_named_tables_and_sets(toy):
    rules = toy("""
        let plan := [[up, down], [down, down]]. let safe := {1, 3}. let sides := {up, down}.
        action move(up) := 0. action move(down) := 2.
        let weight(D) := 1 for D in sides.
        move(D) if plan[obs[3]][obs[3] + 1] == D & weight(D) > 0.
        -go(A) if A in safe. near(X) if X in {7, 8}. -go(0) if near(8).""")
    decision = rules.decide(OBS)
    assert (decision.advised, decision.forbidden) == ({2}, {0, 1, 3})


def test_counts_sum_numbers_and_count_conditions(toy):
    rules = toy(
        'count lost := info["lost"]. count hit := info["hit"]. count cost := -reward. count late := step > 1.'
    )
    rules.decide(OBS)
    for lost, hit in ((2, True), (np.int64(3), np.False_), (0, True)):
        rules.record(0, np.float32(-0.25), False, False, OBS, {"lost": lost, "hit": hit})
        rules.decide(OBS)
    assert rules.counts == {"lost": 5, "hit": 2, "cost": 0.75, "late": 2}
    assert [type(total) for total in rules.counts.values()] == [int, int, float, int]
    with pytest.raises(StateError, match="NaN"):
        rules.record(0, 0, False, False, OBS, {"lost": math.nan, "hit": False})


NEW_WORDS = "step act feature progress else since sign clip round floor ceil exp log atan2 argmin argmax in"


@pytest.mark.parametrize("word", NEW_WORDS.split())
@pytest.mark.parametrize(
    "text",
    [
        "let W := obs[2]\ngo(1) if W > 2 & W == 3 & -W < 0",
        "let W(I) := obs[I] for I in 0..3\ngo(1) if W(2) > 2",
        "fluent W := obs[2] > 0\ngo(1) if W\ngo(2) if not W",
        "action W := 1\nW\n-go(0)",
        "action W := 1\n-go(0) if obs[0] > 0\nW if obs[0] > 0",
        "action W(A) := A for A in 0..1\nW(1)",
        "W\ngo(1) if W",
        "W for X in 0..1\nb if W\ngo(1) if b, W",
        "action a(W) := 1. action a(other) := 2. a(X) if X == W.",
        "fluent f(X) := X == W for X in {W, other}. go(1) if f(W) & -f(other).",
        "a(X) if X == 1. go(1) if a(1) & not a(W).",
        "fluent f(X) := X != W for X in {a, b}. go(1) if f(a).",
        "count W := obs[0] > 0. go(1).",
        "cloud W := (1, 0.01, 0). when obs[0] + 0.3 is W then action is W.",
    ],
)
def test_a_new_word_may_still_be_a_name(word, text, toy):
    assert toy(text.replace("W", word)).decide(OBS).advised == {1}
