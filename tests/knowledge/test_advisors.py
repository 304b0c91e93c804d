import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from kbrl_cli.envs.rule_files import build_rules
from kbrl_cli.knowledge.advisors import ids_of
from kbrl_cli.knowledge.diagnostics import StateError

ENVS = Path(__file__).parent / "small_envs.py"


@pytest.mark.parametrize(
    ("answer", "ids"),
    [
        (6, {6}),
        (np.int64(6), {6}),
        ([5, 7], {5, 7}),
        (range(5, 8), {5, 6, 7}),
        ((id_ for id_ in [7]), {7}),
        ([], set()),
        ([True, False, True], {5, 7}),
        ([0, 1, 1], {6, 7}),
        (np.array([0, 0, 1], np.int8), {7}),
        (np.array([1.0, 0, 0]), {5}),
        ({7: True, 6: False, 5: np.True_}, {5, 7}),
        ({5: 0, 6: 1, 7: 0}, {6}),
        ({5: "any", 7: "values"}.keys(), {5, 7}),
    ],
)
def test_ids_and_masks(answer, ids):
    assert ids_of(answer, range(5, 8)) == ids


@pytest.mark.parametrize(
    "answer", [True, 1.5, "left", [True], [[0, 1]], [0.2, 0.8], [0, 1], [1, 0], {0: 0.1, 1: 0.9}]
)
def test_what_is_unclear_is_refused(answer):
    with pytest.raises(ValueError, match="mask"):
        ids_of(answer, range(2))


@pytest.mark.parametrize(
    "answer",
    [
        *({}, {2: False}, {0: True, 1: True, 2: True, 3: None}, "", "012", b"\0\1", bytearray(b"\2")),
        *([1, 1, 0], [1, 0, 1, 1, 0], [True] * 5, [1, 1, 1, np.nan], [False, 2], np.ones((1, 4), bool)),
    ],
)
def test_a_faulty_mask_is_not_taken_for_ids(answer):
    with pytest.raises(ValueError, match="mask"):
        ids_of(answer, range(4))


def test_with_two_actions_a_set_is_ids_and_int8_a_mask():
    assert ids_of({0, 1}, range(2)) == {0, 1}
    assert ids_of(np.array([0, 1], np.int8), range(2)) == {1}


@pytest.fixture
def functions(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(
        "def advise(obs, info): return [0, 1, 2] if obs else None\n"
        "def allow(obs, info): return [1, 2, 3]\n"
        "def stray(obs, info): return 4\n"
        "def broken(obs): pass\n"
    )
    return path


def test_functions_join_the_rules_and_survive_pickling(functions):
    options = {"advisor": f"{functions}:advise", "allowed": f"{functions}:allow"}
    rules = build_rules("action up := 1. -up.", "my.bc", gym.make("FrozenLake-v1"), **options)
    assert [each.kind for each in rules.statements] == ["shield", "python", "python"]
    decision = pickle.loads(pickle.dumps(rules)).decide(1)
    assert (decision.advised, decision.forbidden) == ({2}, {0, 1})
    assert decision.fired == ((0, {1}), (1, {0, 1, 2}), (2, {0}))
    assert rules.decide(0).advised == set()


@pytest.mark.parametrize(
    ("name", "message"), [("stray", "returned 4: the ids are 0 to 3"), ("broken", "failed: TypeError")]
)
def test_a_faulty_function_is_named(name, message, functions):
    with pytest.raises(StateError, match=f"{name}.*{message}"):
        build_rules(None, "none", gym.make("FrozenLake-v1"), advisor=f"{functions}:{name}").decide(0)


def test_taxis_mask_serves_as_allowed_env_and_in_rules():
    env = gym.make("Taxi-v4")
    text = 'action go(A) := A for A in 0..5. -go(A) if info["action_mask"][A] == 0.'
    both = [build_rules(None, "none", env, allowed="env"), build_rules(text, "my.bc", env)]
    for seed in range(20):
        obs, info = env.reset(seed=seed)
        assert [rules.decide(obs, info).masks[0].tolist() for rules in both] == [
            info["action_mask"].tolist()
        ] * 2


class Only(gym.Wrapper):
    def __init__(self, action):
        super().__init__(gym.make("CartPole-v1"))
        self.only = action

    def action_masks(self):
        return [action == self.only for action in range(2)]


def test_each_sibling_asks_its_own_environment():
    rules = build_rules(None, "none", Only(0), allowed="env")
    assert (rules.decide([0] * 4).allowed, rules.spawn(Only(1)).decide([0] * 4).allowed) == ({0}, {1})
    with pytest.raises(StateError, match="needs an `action_masks"):
        rules.spawn().decide([0] * 4)


@pytest.mark.parametrize(
    ("allowed", "obs", "info", "message"),
    [
        (f"{ENVS}:unless_high", np.float32([np.nan]), {}, "holds NaN"),
        (f"{ENVS}:unless_high", {"pair": (0, [float("nan")])}, {}, "holds NaN"),
        (f"{ENVS}:failing_generator", [0.5], {}, "failing_generator`.* failed: KeyError"),
        ("env", [0.5], {"action_mask": [1, np.nan]}, "a mask holds booleans"),
        ("env", [0.5], {"action_mask": [1]}, "an entry for each of the 2 actions"),
    ],
)
def test_a_python_shield_allows_nothing_by_accident(allowed, obs, info, message):
    rules = build_rules(None, "none", gym.make("CartPole-v1"), allowed=allowed)
    with pytest.raises(StateError, match=message):
        rules.decide(obs, info)
