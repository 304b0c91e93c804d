"""Returns across the choices of an action, against values that are worked out afresh."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kbrl_cli.algos.replay import ChoiceReplay
from kbrl_cli.algos.rollout import Rollout
from kbrl_cli.algos.updates.on_policy import Column

MASKS, GAMMA = np.ones((2, 2), np.float32), 0.5


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.integers(2, 4), st.integers(1, 3), st.integers(1, 6), st.booleans(), st.sets(st.integers(1, 23)))
def test_only_whole_actions_are_discounted(choices, n_steps, steps, terminates, cuts):
    options = {"n_envs": 1, "n_steps": n_steps, "gamma": GAMMA, "choices": choices}
    replay, count = ChoiceReplay(100, (1,), np.float32, 2, stacked=False, **options), choices * steps
    replay.begin(0, [0], MASKS)
    for at in range(count):  # a state is the number of choices made, and step t pays t + 1
        if at in cuts:
            replay.cut(0)
        step, is_last = at // choices, (at + 1) % choices == 0
        replay.add(0, 0, is_last * (step + 1), [at + 1], MASKS, terminates and at + 1 == count)
    replay.begin(0, [0], MASKS)

    assert len(replay) == count
    for (row, next_row, _), (total, discount) in zip(replay.links[:count], replay.payoffs, strict=False):
        start, end = replay.states[[row, next_row], 0].astype(int)
        assert end == min(count, (start // choices + n_steps) * choices, *(at for at in cuts if at > start))
        paid = range(start // choices, end // choices)
        assert total == sum(GAMMA**delay * (step + 1) for delay, step in enumerate(paid))
        assert discount == (0 if terminates and end == count else GAMMA ** len(paid))


def test_a_bonus_on_an_early_choice_counts():
    rollout = Rollout(1, 1, (1,), np.float32, 2, choices=2)
    for reward in (0, 10):
        rollout.add(0, 0, reward, False, None)
    rollout.finish(lambda obs: obs, GAMMA, 0.5, 1, np.array([-1.0, 0.0]))
    assert rollout.steps[:, Column.ADVANTAGE].tolist() == [9, 10]


def test_each_choice_has_its_actions_return():
    rollout = Rollout(2, 2, (1,), np.float32, 2, choices=2)
    rollout.obs[:, 0] = [1, 0, 2, 0, 3, 0, 4, 0, 8, 0]  # the first environment's values; the second's are 0
    for reward in (0, 0, 10, 1, 0, 0, 20, 2):
        rollout.add(0, 0, reward, False, None)
    rollout.finish(lambda obs: obs, GAMMA, 0.5, 1, None)
    returns = rollout.steps[:, Column.ADVANTAGE] + rollout.steps[:, Column.VALUE]
    second = 20 + GAMMA * 8
    assert returns[::2] == pytest.approx([10 + GAMMA * (3 + second) / 2] * 2 + [second] * 2)
    assert returns[1::2] == pytest.approx([1.5, 1.5, 2, 2])
