"""The replay against a naive model, which keeps every step whole."""

from itertools import count

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kbrl_cli.algos.replay import Replay
from kbrl_cli.algos.updates.off_policy import gather
from kbrl_cli.state import restore, snapshot

GAMMA = 0.5  # so that sums of small whole rewards are exact


class Naive:
    """Each step is its own action, which makes a transition easy to look up."""

    def __init__(self, n_steps, depth, seed):
        self.n_steps, self.depth, self.random = n_steps, depth, np.random.default_rng(seed)
        self.frames, self.steps, self.waiting, self.transitions = count(1), count(), {}, []

    def begin(self, env_index, alike):
        frames = [next(self.frames) for _ in range(self.depth)]
        self.waiting[env_index] = [], self._state([frames[0]] * self.depth if alike else frames)
        return self.waiting[env_index][1]

    def step(self, env_index, ending):
        steps, before = self.waiting[env_index]
        after = self._state([*before[0][1:, 0], next(self.frames)])
        action, reward = next(self.steps), float(self.random.integers(-3, 4))
        steps.append((before, action, reward))
        self.waiting[env_index] = steps, after
        while steps and (ending != "on" or len(steps) == self.n_steps):
            total = sum(GAMMA**i * step[2] for i, step in enumerate(steps))
            discount = 0 if ending in ("terminated", "cut") else GAMMA ** len(steps)
            (obs, masks), first, _ = steps.pop(0)
            self.transitions.append((obs, masks, first, total, discount, after[0], after[1][0]))
        return action, reward, *after

    def _state(self, frames):
        return np.array(frames, np.float32)[:, None], self.random.random((2, 3), np.float32)


def sampled(replay, picks):
    return gather(torch.tensor(picks), *map(torch.from_numpy, replay.tables))


@settings(derandomize=True, max_examples=120, deadline=None)
@given(
    size=st.integers(1, 40),
    n_steps=st.integers(1, 4),
    n_envs=st.integers(1, 3),
    depth=st.sampled_from([1, 2, 4]),
    stacked=st.booleans(),
    percent_ending=st.sampled_from([2, 20, 90]),
    seed=st.integers(0, 1000),
)
def test_every_sample_is_one_of_the_latest_transitions(
    size, n_steps, n_envs, depth, stacked, percent_ending, seed
):
    def new_replay():
        shape, dtype = (depth, 1), np.dtype(np.float32)
        return Replay(size, shape, dtype, 3, stacked=stacked, n_envs=n_envs, n_steps=n_steps, gamma=GAMMA)

    replay, naive, random = new_replay(), Naive(n_steps, depth, seed), np.random.default_rng(seed)
    for env_index in range(n_envs):
        replay.begin(env_index, *naive.begin(env_index, alike=True))
    while replay.written < 2 * replay.rows + 50:
        for env_index in range(n_envs):
            ends = random.integers(100) < percent_ending
            ending = random.choice(["terminated", "truncated", "cut"]) if ends else "on"
            replay.add(env_index, *naive.step(env_index, ending), final=ending in ("terminated", "cut"))
            if ending in ("terminated", "truncated"):
                replay.begin(env_index, *naive.begin(env_index, alike=random.random() < 0.5))
        if not naive.transitions or random.random() > 0.1:
            continue

        replay = restore(new_replay(), snapshot(replay))
        assert 0 < len(replay) <= size
        picks = np.zeros(2000, np.int64)
        replay.pick(random, picks)
        batch = sampled(replay, np.unique(picks))
        latest = sorted(naive.transitions[-len(replay) :], key=lambda transition: transition[2])
        for found, wanted in zip(batch, zip(*latest, strict=True), strict=True):
            assert np.array_equal(found[batch.actions.argsort()], wanted)


def test_long_episodes_leave_the_whole_buffer_in_use(make):
    learner = make(env="cartpole", hyperparams={"buffer_size": 200, "train_freq": 5000}, steps=1000)
    learner.advance(1000)
    assert len(learner.replay) == 200


def test_atari_frames_are_stored_once_and_come_back_as_the_stacks_that_were_seen(make):
    hyperparams = {"train_freq": 5000, "n_envs": 2}
    learner = make(env="breakout", obs="pixels", max_episode_steps=25, hyperparams=hyperparams)
    seen = []
    learner.advance(120, on_step=lambda task, *_: seen.append(task.obs.copy()))
    assert learner.replay.states.shape[1:] == (84, 84) and learner.replay.written == 120 + 6
    assert np.array_equal(sampled(learner.replay, np.arange(120)).next_obs, seen)
