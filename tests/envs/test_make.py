import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from kbrl_cli.envs.catalog import builtin_name, is_atari
from kbrl_cli.envs.config import EnvConfig
from kbrl_cli.envs.make import imports_of, make_env, resolve_env, reward_threshold
from kbrl_cli.errors import UserError

USER_CODE = """
import gymnasium as gym
from gymnasium import spaces

class Counter(gym.Env):
    observation_space = spaces.Box(0, 9, (1,))
    action_space = spaces.Discrete(2, start=5)
    def __init__(self, first=0):
        self.first = first
    def reset(self, *, seed=None, options=None):
        return [self.first], {}
    def step(self, action):
        return [1], 1.0, False, False, {}

class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward

class Joystick(Counter):
    action_space = spaces.MultiDiscrete([2, 3])

class OldStyle(Counter):
    def reset(self, *, seed=None, options=None):
        return [0]

class OldStep(Counter):
    def step(self, action):
        return [1], 1.0, False, {}

class WrongShape(Counter):
    observation_space = spaces.Box(0, 9, (3,))

class Broken(Counter):
    def __init__(self):
        1 / 0

class NoSpaces(gym.Env):
    pass

def forgetful():
    Counter()

def limited():
    return gym.make("MountainCar-v0")
"""


@pytest.fixture
def user_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "my env.py").write_text(USER_CODE)
    (tmp_path / "typo.py").write_text("def f(:\n")


@pytest.mark.parametrize(
    ("name", "canonical", "obs", "limit", "goal"),
    [
        ("CartPole-v1", "cartpole", "state", 500, 475),
        ("CARTPOLE-V2", "cartpole-v2", "state", 1000, 1000),
        ("GridWorld", "gridworld", "state", 500, 580),
        ("ALE/Pong-v5", "pong", "objects", 27_000, 18),
        ("BreakoutNoFrameskip-v4", "breakout", "objects", 27_000, 200),
        ("mountaincar-v0", "MountainCar-v0", "state", 200, -110),
        ("Blackjack-v1", "Blackjack-v1", "state", 1000, None),
    ],
)
def test_names_resolve_once_and_for_all(name, canonical, obs, limit, goal):
    config = resolve_env(EnvConfig(env=name))
    assert (config.env, config.obs, config.max_episode_steps) == (canonical, obs, limit)
    assert config == resolve_env(config)
    env = make_env(config)
    assert reward_threshold(env) == goal
    assert builtin_name(env) == builtin_name(name)
    assert env.env is env.unwrapped


def test_stock_environments_are_recognised():
    assert builtin_name(gym.make("CartPole-v1")) == "cartpole"
    assert is_atari("ALE/Blackjack-v5") and not is_atari("Blackjack-v1")
    assert builtin_name(gym.make("PongNoFrameskip-v4")) == "pong"


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize(
    ("gym_id", "kwargs"),
    [
        ("kbrl/CartPole-v2", {}),
        ("kbrl/GridWorld-v0", {}),
        ("kbrl/Pong-v0", {}),
        ("kbrl/Breakout-v0", {"obs": "pixels"}),
        ("kbrl/Breakout-v0", {"obs": "ram"}),
    ],
)
def test_ours_pass_gymnasiums_checker(gym_id, kwargs):
    env = gym.make(gym_id, render_mode="rgb_array", **kwargs).unwrapped
    check_env(env)
    assert env.render().std() > 0


def test_cartpole_v2_has_v1s_physics_with_five_forces():
    def after_a_step(name, action):
        env = make_env(EnvConfig(env=name))
        env.reset(seed=3)
        return env.step(action)[0]

    states = np.array([after_a_step("cartpole-v2", action) for action in range(5)])
    # The accelerations are linear in the force.
    expected = np.linspace(after_a_step("cartpole", 0), after_a_step("cartpole", 1), 5)
    np.testing.assert_allclose(states, expected, atol=1e-6)


def test_a_users_class_with_settings_a_wrapper_and_a_stated_limit(user_file, caplog):
    given = EnvConfig(env="my env.py:Counter", env_kwargs={"first": 7}, env_wrapper=["my env.py:Doubled"])
    config = resolve_env(given)
    assert "cut off after 1,000 steps" in caplog.text
    env = make_env(config)
    assert env.reset(seed=0)[0] == [7]
    assert [env.step(5)[1:4] for _ in range(1000)][-2:] == [(2, False, False), (2, False, True)]
    assert imports_of(config) == ["my env.py:Counter", "my env.py:Doubled"]


def test_an_environments_own_limit_is_kept(user_file):
    assert resolve_env(EnvConfig(env="my env.py:limited")).max_episode_steps == 200
    assert resolve_env(EnvConfig(env="minigrid:MiniGrid-DoorKey-16x16-v0")).max_episode_steps == 2560


def test_a_longer_limit_replaces_the_registered_one():
    env = make_env(EnvConfig(env="MountainCar-v0", max_episode_steps=300))
    env.reset(seed=0)
    assert [env.step(1)[3] for _ in range(300)].index(True) == 299


def test_a_wrapper_in_rl_zoos_spelling():
    config = EnvConfig(env="Blackjack-v1", env_wrapper=["gymnasium.wrappers.FlattenObservation"])
    assert make_env(resolve_env(config)).reset(seed=0)[0].shape == (45,)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": "pog"}, "unknown environment `pog`: did you mean `pong`"),
        ({"env": "Taxi-v3"}, "did you mean `Taxi-v4`"),
        ({"env": "zzz"}, "use cartpole, cartpole-v2, gridworld, pong, breakout, a Gymnasium id"),
        ({"env": "my env.py"}, "name the class too"),
        ({"env": "my env.py:Joystick", "levels": 3}, "--levels is for a Box"),
        ({"env": "my env.py:Conuter"}, "did you mean `Counter`"),
        ({"env": "my env.py:OldStyle"}, r"reset must return \(observation, info\)"),
        ({"env": "my env.py:WrongShape"}, r"shape \(1,\), but its space says \(3,\)"),
        ({"env": "my env.py:Broken"}, r"ZeroDivisionError: division by zero \(my env.py, line 35\)"),
        ({"env": "my env.py:NoSpaces"}, "must set `self.observation_space`"),
        ({"env": "my env.py:forgetful"}, "gives a NoneType, which is not a subclass of gymnasium.Env"),
        ({"env": "gone.py:Env"}, "no such file: gone.py"),
        ({"env": "typo.py:Env"}, "cannot import typo.py: SyntaxError"),
        ({"env": "cartpole", "gym_packages": ["no_such_package"]}, "No module named 'no_such_package'"),
        ({"env": "cartpole", "env_wrapper": ["Doubled"]}, "write `module:name` or `file.py:name`"),
        ({"env": "cartpole", "obs": "pixels"}, "is for Atari games"),
        ({"env": "cartpole", "max_episode_steps": 0}, "at least 1"),
        ({"env": "cartpole", "env_kwargs": {"render_mode": "human"}}, "`render_mode` cannot be set"),
        ({"env": "cartpole-v2", "env_kwargs": {"force": 3}}, "takes no --env-kwargs"),
        ({"env": "gridworld", "env_kwargs": {"mpa": "x"}}, "did you mean `map`"),
        ({"env": "gridworld", "env_kwargs": {"map": "gone.txt"}}, "cannot read the map gone.txt"),
        ({"env": "freeway", "obs": "objects"}, "Pong and Breakout only"),
        ({"env": "pong", "obs": "pixel"}, "did you mean `pixels`"),
        ({"env": "pong", "env_kwargs": {"mode": 99}}, "pong has no mode 99"),
        ({"env": "pong", "env_kwargs": {"repeat_action_probability": 25}}, r"must be in \[0, 1\)"),
    ],
)
def test_mistakes_are_refused_by_name(user_file, settings, message):
    with pytest.raises(UserError, match=message):
        resolve_env(EnvConfig(**settings))


def test_environments_import_no_torch():
    code = (
        "import sys; from kbrl_cli.envs.config import EnvConfig; assert 'gymnasium' not in sys.modules;"
        "from kbrl_cli.envs.make import resolve_env; resolve_env(EnvConfig(env='pong', obs='pixels'));"
        "assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_old_gyms_step_is_named(user_file):
    env = make_env(EnvConfig(env="my env.py:OldStep"))
    env.reset()
    with pytest.raises(UserError, match=r"`step` must return \(observation, reward, terminated, truncated"):
        env.step(5)


def test_an_observation_is_named_in_any_letter_case():
    assert resolve_env(EnvConfig(env="pong", obs="RAM")).obs == "ram"


def test_annotations_may_name_what_is_imported_only_for_type_checkers(command, tmp_path):
    (tmp_path / "typed.py").write_text(
        "from gymnasium.envs.classic_control import CartPoleEnv\n"
        "class Typed(CartPoleEnv):\n"
        "    def __init__(self, size: Absent = 1): super().__init__()\n"
        "    def reset(self, *, seed=None, options: Absent = None): return super().reset(seed=seed)\n"
    )
    assert command("eval --env typed.py:Typed --env-kwargs size:2 --episodes 1")["mean_return"] > 5
