import math

import numpy as np
import pytest

from kbrl_cli.knowledge.diagnostics import StateError

CLOUDS = (
    "cloud zero := (0, 1, 0). cloud ten := (10, 1, 0). cloud low := (20, 1, 0). cloud high := (80, 2, 0)."
)
VAGUE = "cloud x := (0, 1, 0.3). cloud y := (50, 10, 3). when obs[0] is x then action is y."


@pytest.mark.parametrize(
    ("text", "state", "action"),
    [
        ("when obs[0] is zero then action is high.", [3, 0], 86),
        ("when obs[0] is zero then action is high.", [-3, 0], 74),
        ("when obs[0] is zero then action is high.", [1e6, 0], 99),
        # d = 5, on the side of the first input.
        ("when obs[0] is zero & obs[1] is zero then action is high.", [-3, 4], 70),
        # Drops 22 and 64, at d = 2 and 8.
        ("when obs[0] is zero then action is low. when obs[0] is ten then action is high.", [2, 0], 30),
        ("when obs[0] is zero then action is low. when obs[1] is zero then action is high.", [0, 0], 50),
        # Both certainties underflow: drops 70 and 160, at d = 50 and 40.
        ("when obs[0] is zero then action is low. when obs[1] is ten then action is high.", [50, -30], 31),
    ],
)
def test_worked_drops(text, state, action, toy):
    assert toy(f"{CLOUDS} {text}", actions=range(100)).decide([*state, 0, 0]).advised == {action}


def test_only_the_two_most_certain_rules_fire_and_one_can_be_switched_off(toy):
    text = CLOUDS + "".join(f"\nwhen obs[{i}] is zero then action is low." for i in range(3))
    state = [0.1, 3, 0.2, 0]
    assert [at for at, _ in toy(text, actions=range(100)).decide(state).fired] == [0, 2]
    assert [at for at, _ in toy(text, actions=range(100), without=[0]).decide(state).fired] == [1, 2]


def draws(rules, seed):
    rules.reset(seed)
    return [min(rules.decide([1, 0, 0, 0]).advised) for _ in range(2000)]


def test_draws_follow_the_seed_and_the_distribution(toy):
    rules = toy(VAGUE, actions=range(100))
    first = draws(rules, 7)
    assert first == draws(rules.spawn(), 7) == draws(rules, 7) != draws(rules, 8)
    rng = np.random.default_rng(0)
    expected = 50 + abs(rng.normal(10, 3, 100_000)) / abs(rng.normal(1, 0.3, 100_000))
    assert np.percentile(first, [10, 50, 90]) == pytest.approx(np.percentile(expected, [10, 50, 90]), abs=1)


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_an_input_must_be_finite(value, toy):
    with pytest.raises(StateError, match="where a finite number is needed"):
        toy(VAGUE, actions=range(100)).decide([value] * 4)
