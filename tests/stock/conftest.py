import gymnasium as gym
import numpy as np
import pytest

from kbrl_cli import KnowledgeOverride

RULES = """
action go(A) := A for A in 0..3.
fluent closed(A) := obs[0] == A for A in 0..3.
fluent good(A) := obs[1] == A for A in 0..3.
-go(A) if closed(A).
go(A) if good(A).
"""


class Doors(gym.Env):
    """Four doors. The observation names a closed one and a good one (4 is none). Each step pays its
    action's number, so a buffer's rewards say what was really executed."""

    def __init__(self, start=0):
        self.observation_space = gym.spaces.Box(0, 4, (2,))
        self.action_space = gym.spaces.Discrete(4, start=start)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action):
        return self._observe(), float(action), bool(self.np_random.random() < 0.1), False, {}

    def _observe(self):
        return self.np_random.integers([4, 5]).astype(np.float32)


@pytest.fixture
def rule_file(tmp_path):
    def write(text=RULES):
        (tmp_path / "doors.bc").write_text(text)
        return tmp_path / "doors.bc"

    return write


@pytest.fixture
def bare():
    return Doors


@pytest.fixture
def doors(rule_file):
    """Doors behind the wrapper, cut off after five steps."""

    def make(text=RULES, env=None, **schedule):
        return KnowledgeOverride(gym.wrappers.TimeLimit(env or Doors(), 5), rule_file(text), **schedule)

    return make
