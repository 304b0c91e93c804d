"""Shaping by `progress`: what a learner stores telescopes, and what is reported stays as it was."""

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
from stable_baselines3.common.monitor import Monitor

from kbrl_cli import KnowledgeMaskCallback, KnowledgeOverride
from kbrl_cli.algos.off_policy import DQN

GAMMA, STEPS = 0.9, 4


class Line(gym.Env):
    """Walks from 1 to 5 whatever is done, and pays nothing."""

    def __init__(self, terminates, actions):
        self.observation_space, self.action_space, self.terminates = (
            gym.spaces.Box(0, 9, (1,)),
            actions,
            terminates,
        )

    def reset(self, *, seed=None, options=None):
        self.at = 1
        return np.array([self.at], np.float32), {}

    def step(self, action):
        self.at += 1
        over = self.at > STEPS
        return (
            np.array([self.at], np.float32),
            0.0,
            over and self.terminates,
            over and not self.terminates,
            {},
        )


@pytest.mark.parametrize("terminates", [True, False])
@pytest.mark.parametrize(
    ("learner", "outer", "actions", "method"),
    [
        (DQN, None, gym.spaces.Discrete(2), "mask"),
        (DQN, Monitor, gym.spaces.Discrete(2), "mask"),
        (DQN, None, gym.spaces.MultiDiscrete([9, 9]), "mask"),
        (DQN, None, gym.spaces.Discrete(2), "none"),
        (sb3.DQN, None, gym.spaces.Discrete(2), "mask"),
        (sb3.SAC, None, gym.spaces.Box(-1, 1, (1,)), "mask"),
    ],
)
def test_the_discounted_sum_telescopes(rule_file, learner, outer, actions, method, terminates):
    env = KnowledgeOverride(Line(terminates, actions), rule_file("progress := obs[0] * obs[0]."))
    options = {"gamma": GAMMA, "buffer_size": 20} | ({"compile": False} if learner is DQN else {})
    model = learner("MlpPolicy", outer(env) if outer else env, **options)
    model.learn(STEPS, KnowledgeMaskCallback(method))
    if learner is DQN:
        rewards = model.replay.payoffs[:: model.n_choices, 0]
    else:
        rewards = model.replay_buffer.rewards[:, 0]
    expected = 0 if method == "none" else (not terminates) * GAMMA**STEPS * 25 - 1
    assert rewards[:STEPS] @ GAMMA ** np.arange(STEPS) == pytest.approx(expected, abs=1e-4)
    assert model.ep_info_buffer[0]["r"] == 0
