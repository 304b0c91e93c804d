"""Conditions on `act`: what they allow and advise, in examples that can be worked out on paper."""

import copy
import itertools
import math
import pickle
import tracemalloc
from random import Random

import numpy as np
import pytest
from gymnasium import spaces

from kbrl_cli.errors import UserError
from kbrl_cli.knowledge.advisors import PythonRule
from kbrl_cli.knowledge.components import bounds
from kbrl_cli.knowledge.components.space import ActionSpace
from kbrl_cli.knowledge.diagnostics import RuleError, StateError
from kbrl_cli.knowledge.rules import DeadEndError, Rules
from kbrl_cli.knowledge.world import World, layout_of

THREE = spaces.MultiDiscrete([4, 4, 4])
LEVER = spaces.Box(-1, 1, (1,))
PLANE = spaces.Box(-1, 1, (2,))
MIXED = spaces.Dict(on=spaces.MultiBinary(2), power=spaces.Box(0, 4, (2,)))
CAPACITY = "action over := sum(act[P] for P in 0..{}) > obs[0].\n-over.\n"


def load(space, text, *functions, levels=5, **options):
    """The state is three numbers. `functions` are pairs of a function and whether it is a shield."""
    is_discrete = isinstance(space, spaces.Discrete)
    ids = range(space.start, space.start + space.n) if is_discrete else range(0)
    components = None if is_discrete else ActionSpace.of(space, levels)
    world = World("toy", layout_of(spaces.Box(-99, 99, (3,))), ids, components=components)
    python = [PythonRule("mine:f", is_shield, lambda _, f=f: f) for f, is_shield in functions]
    return Rules("my.bc", text, world, python, **options)


def state(*numbers):
    return np.array([*numbers, 0, 0, 0][:3], np.float32)


def decide(space, text, *numbers, **options):
    return load(space, text, **options).decide(state(*numbers), must_act=False)


def actions(joint, advised=False):
    numbered, every = joint.numbered(), list(itertools.product(*joint.space.domains))
    indices = numbered.advised_indices if advised else numbered.allowed_indices
    return [tuple(round(float(x), 5) for x in joint.values(every[at])) for at in indices]


def grid(*values):
    return list(itertools.product(*values))


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-2, 3, (2, 2)),
        spaces.Box(0, 1000, (2,), np.int32),
        spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[0, -1], [1, 0]]),
        spaces.Tuple([spaces.Discrete(3, start=5), MIXED]),
    ],
    ids=str,
)
def test_every_level_is_an_action_of_the_space(space):
    described = ActionSpace.of(space)
    for pick in (lambda size: 0, lambda size: size // 2, lambda size: size - 1):
        indices = tuple(map(pick, described.sizes))
        assert space.contains(action := described.action(indices))
        assert described.indices(action) == indices


def test_levels_are_even_and_include_zero():
    assert ActionSpace.of(spaces.Box(-1, 2, (1,)), 5).levels == ((-1, 0, 0.5, 1.25, 2),)
    assert ActionSpace.of(spaces.Box(0, 1, (1,))).levels[0][3] == np.float32(0.3)
    assert ActionSpace.of(spaces.Box(0, 64, (2,), int)).levels[0] == (0, 2, 4, 8, 16, 32, 48, 64)
    assert ActionSpace.of(spaces.Box(-np.inf, 1, (1,)), (-3.0, 0.0, 2.0)).levels == ((-3, 0),)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Box(-np.inf, 1, (1,)), "unbounded.*--levels"),
        (spaces.MultiBinary(257), "the limit is 256"),
        (spaces.MultiDiscrete([2, 10**9]), "the limit is 4,096"),
        (spaces.Dict(say=spaces.Text(5)), "not supported"),
    ],
)
def test_a_space_past_a_limit_is_refused(space, message):
    with pytest.raises(UserError, match=message):
        ActionSpace.of(space)


def test_advice_on_one_component_is_alternatives_and_on_several_all_applies():
    text = "action set(P, V) := act[P] == V for P in 0..2, V in 0..3.\nset(0, 1). set(0, 3). set(2, 2)."
    assert actions(decide(THREE, text), advised=True) == grid([1, 3], range(4), [2])


def test_whole_actions_are_alternatives_and_so_is_advice_that_contradicts():
    text = "action a := act[0] == 0 and act[1] == 1. action b := act[0] == 2 and act[1] == 3. a. b."
    assert actions(decide(THREE, text), advised=True) == grid([0], [1], range(4)) + grid([2], [3], range(4))
    text = "action a := act[0] == 0 and act[1] == 1. action b := act[0] == 3. a. b."
    assert actions(decide(THREE, text), advised=True) == grid([0], [1], range(4)) + grid([3], *[range(4)] * 2)


def test_an_unadvised_component_leaves_room_for_later_advice():
    joint = decide(THREE, CAPACITY.format(2) + "action big := act[2] == 3. big.", 4)
    assert (joint.next(()).advised, joint.next(()).allowed) == ({0, 1}, {0, 1, 2, 3})
    assert not joint.next((2,)).advised


def test_earlier_components_go_first_where_there_is_no_room_for_all():
    text = CAPACITY.format(2) + "action fill(P) := act[P] == 3 - P for P in 0..2. fill(P)."
    assert actions(decide(THREE, text, 5), advised=True) == [(3, 2, 0)]


def test_equality_in_advice_is_the_nearest_level_and_in_a_shield_is_exact():
    text = "action aim := act[0] == obs[0].\n"
    joint = decide(LEVER, text + "aim.", 0.3)
    assert (actions(joint, advised=True), joint.follow([-1])) == ([(0.5,)], (np.float32(0.3),))
    assert actions(decide(LEVER, text + "aim.", 7), advised=True) == [(1,)]
    assert actions(decide(LEVER, "action aim := 2 * act[0] == obs[0]. aim.", -0.9), advised=True) == [(-0.5,)]
    joint = decide(LEVER, text + "-aim.", 0.3)
    assert len(actions(joint)) == 5
    assert not joint.allows([np.float32(0.3)])


def test_a_target_that_is_allowed_gets_its_nearest_allowed_level():
    text = "action aim := act[0] == obs[0]. action far := act[0] > 0.4. aim. -far."
    assert actions(decide(LEVER, text, 0.35), advised=True) == [(0,)]
    assert actions(decide(LEVER, text, 0.45), advised=True) == []


def test_advice_that_equates_several_components():
    joint = decide(PLANE, "action meet := act[0] + act[1] == obs[0]. meet.", 1.4)
    assert actions(joint, advised=True) == [(0.5, 1), (1, 0.5)]
    assert joint.follow([0, 0]) == pytest.approx((0.7, 0.7), abs=1e-3)


def test_the_state_may_choose_the_component():
    text = "action serve := act[argmax(obs[P] for P in 0..2)] == 3. action rest := act[0] == 0. serve. rest."
    assert actions(decide(THREE, text, 1, 5, 2), advised=True) == grid([0], [3], range(4))


def test_a_component_may_index_the_state_and_tables():
    text = "let cost := [5, 0, 1, 9]. action dear := cost[act[0]] + obs[(act[1] + act[2]) mod 3] > 2. -dear."
    wanted = [a for a in grid(*[range(4)] * 3) if [5, 0, 1, 9][a[0]] + [2, 1, 7][(a[1] + a[2]) % 3] <= 2]
    obs = state(2, 1, 7)
    joint = load(THREE, text).decide(obs)
    obs[:] = 0  # as an environment that reuses its array would
    assert actions(joint) == wanted


def test_parts_of_a_dict_with_a_sum_of_products():
    text = 'action over := sum(act["power"][G] for G in 0..1 if act["on"][G]) > obs[0]. -over.'
    joint = decide(MIXED, text, 3)
    assert actions(joint) == [a for a in grid(*[range(2)] * 2, *[range(5)] * 2) if np.dot(a[:2], a[2:]) <= 3]
    assert joint.nearest([1, 1, np.float32(2), np.float32(1.5)]) == pytest.approx(
        (1, 1, 1.75, 1.25), abs=1e-4
    )


def test_else_waits_on_what_the_shield_allows():
    text = CAPACITY.format(2) + "action big := act[0] == 3. action small := act[1] == 1.\nbig.\nelse small."
    assert {each[0] for each in actions(decide(THREE, text, 3), advised=True)} == {3}
    assert {each[1] for each in actions(decide(THREE, text, 2), advised=True)} == {1}


@pytest.mark.parametrize(
    ("space", "forbidden", "proposed", "nearest"),
    [
        (LEVER, "act[0] > 0.3", [0.9], [0.3]),
        (LEVER, "abs(act[0]) < 0.2", [0.05], [0.2]),
        (LEVER, "abs(act[0] - 0.31) > 0.01", [-1], [0.3]),
        (PLANE, "act[0] > 0.3", [0.9, 0.123], [0.3, 0.123]),
        (PLANE, "act[0] + act[1] > 0.5", [1, 0.5], [0.5, 0]),
        (PLANE, "2 * act[0] + act[1] < -2.5", [-1, -1], [-0.8, -0.9]),
        (PLANE, "act[0] + act[1] > 0.5 or act[1] < 0.2", [1, 0.5], [0.3, 0.2]),
        (PLANE, "sqrt(act[0] * act[0] + act[1] * act[1]) > 0.5", [0.6, 0.8], [0.3, 0.4]),
        (PLANE, "act[0] > 0.1 and act[1] > 0.1", [0.9, 0.3], [0.9, 0.1]),
        (PLANE, "abs(act[0] + act[1] - 0.7) > 0.01", [0, 0], [0.345, 0.345]),
        (spaces.Box(0, 1000, (2,), int), "act[0] + act[1] > 100", [90, 70], [60, 40]),
        (THREE, "act[0] + act[1] + act[2] > 5", [3, 3, 2], [2, 2, 1]),
    ],
)
def test_the_nearest_allowed_action(space, forbidden, proposed, nearest):
    joint = decide(space, f"action bad := {forbidden}. -bad.")
    moved = joint.nearest(joint.space.values(proposed))
    assert moved == pytest.approx(nearest, abs=1e-4)
    # In the environment's own arithmetic too, which may be float64.
    assert not eval(forbidden, {"act": [*map(float, moved)], "sqrt": math.sqrt})


def test_a_band_between_two_levels_is_no_dead_end():
    joint = decide(PLANE, "action off := abs(act[0] - obs[0]) > 0.01. -off.", 0.3)
    assert not joint.dead_end
    assert actions(joint) == grid([0.29], [-1, -0.5, 0, 0.5, 1])


def test_a_dead_end_stops_unless_there_is_a_fallback_which_lifts_no_other_shield():
    text = (
        CAPACITY.format(1) + "action hot := act[2] > 1. -hot. action idle(P) := act[P] == 0 for P in 0..1.\n"
    )
    with pytest.raises(DeadEndError, match="every action is forbidden, by line 2"):
        load(THREE, text).decide(state(-1))
    joint = decide(THREE, text + "fallback idle(_).", -1)
    assert joint.dead_end
    assert joint.is_unsafe((0, 0, 0))
    assert actions(joint) == grid([0], [0], [0, 1])
    assert actions(decide(THREE, text + "fallback any.", -1)) == grid(range(4), range(4), [0, 1])


def test_legal_moves_bind_with_the_shield_and_a_shield_that_is_off_only_counts():
    legal = (frozenset({1, 2}), frozenset(range(4)), frozenset({3}))
    joint = load(THREE, CAPACITY.format(2)).decide(state(5), legal=legal)
    assert actions(joint) == [(1, 0, 3), (1, 1, 3), (2, 0, 3)]
    joint = decide(THREE, CAPACITY.format(2), 5, without=[0])
    assert joint.allows((3, 3, 3))
    assert joint.is_unsafe((3, 3, 3))


def test_memory_of_the_action():
    text = """
        let spent := prev(spent) + act[0].
        action over := spent > 4.       -over.
        action jump := act[1] - prev(act[1]) > 1.       -jump.
        action dear := act[2] > obs[0].     -dear if did(dear).
        count total := act[0] + act[1].
    """
    rules = load(THREE, text)
    assert actions(rules.decide(state(1))) == grid(range(4), [0, 1], range(4))
    assert rules.needs_record
    rules.record((3, 1, 2), 0, False, False, state(2), {})
    assert actions(rules.decide(state(2))) == grid([0, 1], range(3), range(3))
    assert sorted(rules.memory) == pytest.approx([math.log1p(1), 1, math.log1p(3)])
    assert rules.counts == {"total": 4}
    rules.reset()
    assert actions(rules.decide(state(1))) == grid(range(4), [0, 1], range(4))


def test_cloud_rules_give_each_component_its_control():
    text = """
        cloud low := (0, 1, 0). cloud high := (2, 1, 0). cloud back := (-0.6, 0, 0). cloud on := (0.8, 0, 0).
        when obs[0] is low then act[0] is back.
        when obs[0] is high then act[0] is on.
        when obs[1] is low then act[1] is on.
        action stop := act[1] == 0.  stop if obs[2] > 0.
    """
    joint = decide(PLANE, text, 1.5)  # d is 1.5 and 0.5, so (-0.6 * 0.5 + 0.8 * 1.5) / 2
    assert joint.follow([0, 0]) == pytest.approx((0.45, 0.8))
    assert actions(joint, advised=True) == [(0.5, 1)]
    assert decide(PLANE, text, 1.5, 0, 1).follow([1, 1]) == pytest.approx((0.45, 0))


@pytest.mark.parametrize(
    ("space", "answer", "advised"),
    [
        (THREE, np.array([1, 2, 3]), [(1, 2, 3)]),
        (THREE, [1, None, np.nan], grid([1], range(4), range(4))),
        (THREE, [(0, 0, 1), (3, 3, 2)], [(0, 0, 1), (3, 3, 2)]),
        (THREE, None, []),
        (THREE, [], []),
        (LEVER, 0.4, [(0.5,)]),
        (LEVER, {-3.0, 0.1}, [(-1,), (0,)]),
        (MIXED, {"power": [0.9, 4]}, grid([0, 1], [0, 1], [1], [4])),
    ],
)
def test_an_advisor_returns_actions(space, answer, advised):
    joint = load(space, None, (lambda obs, info: answer, False)).decide(state())
    assert actions(joint, advised=True) == advised


@pytest.mark.parametrize(
    ("space", "answer", "allowed"),
    [
        (THREE, [{1}, None, [True, False, False, True]], grid([1], range(4), [0, 3])),
        (THREE, np.array([0, 1, 0, 0, 1, 0, 0, 0, 0, 0, 1, 1]), grid([1], [0], [2, 3])),
        (THREE, lambda action: action.sum() == 8, [(2, 3, 3), (3, 2, 3), (3, 3, 2)]),
        (PLANE, [(0.2, 9), (-1, -1)], grid([0.5, 1], [-1])),
    ],
)
def test_a_shield_function_returns_values_bounds_or_a_test(space, answer, allowed):
    assert actions(load(space, None, (lambda obs, info: answer, True)).decide(state())) == allowed


@pytest.mark.parametrize(
    ("space", "answer", "is_shield", "message"),
    [
        (THREE, [1, 2], False, r"shape \(2,\), where the space has \(3,\)"),
        (THREE, [1, 2, 9], False, r"act\[2\] is 9, and not one of 0 to 3"),
        (LEVER, "left", False, "where a number is needed"),
        (THREE, None, True, "must return a function"),
        (THREE, [1, 2, 3], True, "must return a function"),
        (THREE, [{7}, None, None], True, "and not 7"),
        (LEVER, [(0, np.nan)], True, r"\(low, high\)"),
        (THREE, lambda action: None, True, "True or False"),
        (spaces.MultiBinary(30), lambda action: True, True, "the limit is 50,000"),
    ],
)
def test_any_other_answer_stops_the_run(space, answer, is_shield, message):
    with pytest.raises(StateError, match=message):
        load(space, None, (lambda obs, info: answer, is_shield)).decide(state())


def test_the_same_test_is_asked_again_in_each_state():
    room = []

    def fits(action):
        return action.sum() <= room[-1]

    rules = load(THREE, None, (lambda obs, info: room.append(obs[0]) or fits, True))
    assert [len(actions(rules.decide(state(x)))) for x in (9, 0)] == [64, 1]


def test_on_a_discrete_space_a_fixed_condition_is_its_ids():
    rules = load(
        spaces.Discrete(5, start=2), "action high := act > 4. action odd := act mod 2 == 1. high. -odd."
    )
    decision = rules.decide(state())
    assert (decision.advised, decision.forbidden, rules.joint) == ({6}, {3, 5}, None)


def test_on_a_discrete_space_a_condition_may_read_the_state():
    text = "action over := act > obs[0]. action four := 4. action least := 2.\n-over.\nfour.\nelse least.\n"
    rules = load(spaces.Discrete(5, start=2), text + "fallback four.")
    decision = rules.decide(state(5), legal=frozenset({2, 4, 5, 6}))
    assert (decision.advised, decision.allowed) == ({4}, {2, 4, 5})
    assert decision.fired == ((0, {6}), (1, {4}))
    assert rules.decide(state(3)).advised == {2}
    decision = rules.decide(state(0))
    assert (decision.dead_end, decision.allowed, rules.program.action_name(4)) == (True, {4}, "four")


@pytest.mark.parametrize(
    "text",
    [
        "let act := obs[0]. action go := 1. go if act > 0.",
        "fluent act := obs[0] > 0. action go := 1. go if act.",
        "action act := 1. act.",
        "action act(X) := X for X in 0..2. act(1).",
        "action go := 1. act if obs[0] > 0. go if act.",
        "action go(act) := 1. action go(wait) := 0. go(M) if M == act.",
    ],
)
def test_a_file_may_use_act_for_a_name_of_its_own(text):
    assert decide(spaces.Discrete(3), text, 1).advised == {1}


@pytest.mark.parametrize(
    ("space", "text", "message", "underlined"),
    [
        (THREE, "action a := 1.", "an action with components has no id", "1"),
        (THREE, "action a := act[3] > 0.", "index 3 is out of range", "3"),
        (THREE, "action a := act > 0.", "`act` is not a single number", "act"),
        (THREE, "action a := act[0][1] > 0.", "one index too many", "1"),
        (THREE, "action a := act[0] + 1.", "a condition must be true or false", "act[0] + 1"),
        (THREE, "action a := obs[0] > 0.", "an action's condition must read `act`", "obs[0] > 0"),
        (MIXED, 'action a := act["powr"][0] > 0.', 'the action has no part `"powr"`', '"powr"'),
        (THREE, "action a := act[0] > 0. -a if act[1] > 0.", "only an `action` or a `count`", "act[1] > 0"),
        (THREE, "feature f := act[0].", "only an `action` or a `count`", "feature f := act[0]"),
        (THREE, "action a := once(act[0] > 0).", "only `prev` and `did` can remember", "once(act[0] > 0)"),
        (THREE, "action a := act[0] > 0 and did(a).", "`a` is defined in terms of itself", "a"),
        (THREE, "action a := act[0] > reward.", "only a `count` can read `reward`", "reward"),
        (LEVER, "cloud c := (3, 1, 0). when obs[0] is c then action is c.", "3 is out of range", "c"),
        (
            PLANE,
            "cloud c := (0, 1, 0). when obs[0] is c then obs[0] is c.",
            "advises on the action",
            "obs[0]",
        ),
        (
            PLANE,
            "cloud c := (0, 1, 0). when 1 is c then action is c",
            "2 components",
            "when 1 is c then action is c",
        ),
        (
            THREE,
            "let x(0) := act[0] + act[1]. let x(I) := x(I - 1) + x(I - 1) for I in 1..40.\n"
            "action a := x(40) > 0.",
            "this condition is too large",
            "x(40) > 0",
        ),
    ],
)
def test_mistakes_are_underlined(space, text, message, underlined):
    with pytest.raises(RuleError) as caught:
        load(space, text)
    (found,) = caught.value.diagnostics
    assert message in found.message
    assert found.span.text == underlined


@pytest.mark.parametrize("condition", ["act[0] + obs[0] > 1", "act[0] + act[1] + act[2] > obs[0]"])
def test_a_nan_never_makes_a_shield_false(condition):
    with pytest.raises(StateError, match=r"(?s)NaN.*my\.bc:1"):
        decide(THREE, f"action bad := {condition}. -bad.", np.nan)


def test_a_guard_keeps_a_fault_from_mattering_and_the_decision_can_be_copied():
    text = "let limit := 3 / obs[0]. action bad := obs[0] != 0 and act[0] + act[1] > limit. -bad."
    joint = decide(THREE, text, 0)
    assert len(actions(joint)) == len(actions(pickle.loads(pickle.dumps(joint)))) == 64
    assert actions(copy.deepcopy(decide(THREE, text, 3))) == [
        a for a in grid(*[range(4)] * 3) if sum(a[:2]) <= 1
    ]


def test_a_shield_that_is_too_hard_to_search_is_refused():
    text = "action off := sum(sqrt(P + 2) * act[P] for P in 0..19) != 100.123456. -off."
    with pytest.raises(StateError, match=r"(?s)20 components are too hard.*my\.bc:1.*100,000 tries"):
        decide(spaces.MultiDiscrete([6] * 20), text)


def test_work_and_memory_grow_linearly_under_a_capacity(monkeypatch):
    def cost(size):
        rules, random = load(spaces.MultiDiscrete([6] * size), CAPACITY.format(size - 1)), Random(0)
        rules.decide(state(1))
        steps.clear()
        tracemalloc.start()
        joint, chosen = rules.decide(state(2.4 * size + 0.5)), ()
        for _ in range(size):
            allowed = joint.next(chosen).allowed_indices
            assert allowed == tuple(x for x in range(6) if sum(chosen) + x <= 2.4 * size)
            chosen += (random.choice(allowed[-3:]),)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return len(steps), peak

    steps, step = [], bounds._Threshold.step
    monkeypatch.setattr(bounds._Threshold, "step", lambda *args: steps.append(1) or step(*args))
    (few_steps, few_bytes), (many_steps, many_bytes) = cost(10), cost(40)
    assert 0 < few_steps <= 70
    assert many_steps <= 280
    assert many_bytes < 6 * few_bytes
