"""`feature` and `progress`."""

import pickle

import pytest

from kbrl_cli import KnowledgeOverride
from kbrl_cli.knowledge.diagnostics import StateError

FILE = """
fluent carrying := once(obs[0] > 0).
fluent door_open := obs[1] > 0.
feature gap := obs[2] - obs[3].
feature high(I) := obs[I] > 2 for I in 2..3.
feature speed := obs[2] - prev(obs[2]).
progress := 2 * carrying + door_open.
go(1) if gap > 0 & high(2).
"""


def test_features_follow_the_memory_that_progress_needs(toy):
    rules = toy(FILE)
    assert rules.has_progress
    assert rules.decide([0, 1, 3, 0.5]).advised == {1}
    assert (rules.memory.tolist(), rules.progress) == ([0, 2.5, 1, 0, 0], 1)
    rules.decide([1, 0, 1, 4])
    assert (rules.memory.tolist(), rules.progress) == ([1, -3, 0, 1, -2], 2)
    assert rules.features == {"gap": -3, "high(2)": 0, "high(3)": 1, "speed": -2}


def test_a_baseline_gets_the_memory_alone(toy):
    for rules in (base := toy(FILE, with_features=False), base.spawn(), pickle.loads(pickle.dumps(base))):
        assert rules.decide([1, 1, 3, 0]).advised == {1}
        assert (rules.memory.tolist(), rules.has_progress) == ([1], False)


def test_each_can_be_switched_off(toy):
    positions = {rule.line: position for position, rule in toy(FILE).switches.items()}
    rules = toy(FILE, without=[positions[5], positions[7]])
    assert rules.decide([1, 1, 3, 0]).advised == {1}
    assert (rules.features, rules.has_progress, rules.progress) == ({"gap": 3, "speed": 0}, False, 0)


def test_a_name_defined_elsewhere_can_be_a_feature(toy):
    rules = toy("let a := obs[0]. fluent b := obs[1] > 0. feature a. feature b := b. progress := -b.")
    rules.decide([4, 1, 0, 0])
    assert (rules.features, rules.progress) == ({"a": 4, "b": 1}, -1)


@pytest.mark.parametrize("statement", ["feature x := obs[0].", "progress := obs[0]."])
@pytest.mark.parametrize(("value", "cause"), [("nan", "NaN"), ("inf", "inf"), ("1e300", "too large")])
def test_the_network_is_given_finite_numbers_only(statement, value, cause, toy):
    with pytest.raises(StateError, match=cause):
        toy(statement).decide([float(value), 0, 0, 0])


def test_the_wrapper_appends_features_up_to_the_terminal_state(tmp_path):
    import gymnasium as gym

    (path := tmp_path / "my.bc").write_text("feature lean := 10 * obs[2].")
    env = KnowledgeOverride(gym.make("CartPole-v1"), path)
    obs, terminated = env.reset(seed=0)[0], False
    while not terminated:
        assert obs[4] == pytest.approx(10 * obs[2])
        obs, _, terminated, _, _ = env.step(0)
    assert obs in env.observation_space
