import tomllib
from functools import cache

import gymnasium as gym
import numpy as np
import pytest

from kbrl_cli.bundled import EXPERIMENTS
from kbrl_cli.envs.config import EnvConfig
from kbrl_cli.envs.encoding import is_frame_stack
from kbrl_cli.envs.make import make_env, resolve_env


def atari(game, obs=None, **kwargs):
    kwargs.setdefault("repeat_action_probability", 0)
    return make_env(EnvConfig(env=game, obs=obs, env_kwargs=kwargs))


def play(env, seed, policy, steps=30_000):
    """Each step's (obs, reward, terminated, info), the reset first."""
    obs, info = env.reset(seed=seed)
    trace = [(obs, 0.0, False, info)]
    while len(trace) <= steps and not trace[-1][2]:
        obs, reward, terminated, _, info = env.step(policy(obs, len(trace)))
        trace.append((obs, reward, terminated, info))
    return trace


@cache
def chasing_game(game):
    """A whole game in which the paddle follows the `near` input."""
    rising, falling = {"pong": (3, 2), "breakout": (2, 3)}[game]
    return play(
        atari(game), 0, lambda obs, _: rising if obs[6] > 0.3 else falling if obs[6] < -0.3 else 0, 4000
    )


@pytest.mark.parametrize(
    ("game", "obs", "stickiness"),
    [("pong", "objects", 0.25), ("breakout", "pixels", 0), ("freeway", "ram", 0.25)],
)
def test_the_seed_alone_determines_an_episode(game, obs, stickiness):
    used, fresh = (atari(game, obs, repeat_action_probability=stickiness) for _ in range(2))
    actions = np.random.default_rng(0).integers(used.action_space.n, size=151)

    def observations(env, seed):
        return np.array([step[0] for step in play(env, seed, lambda _, t: actions[t], 150)])

    other = observations(used, 1)
    again = observations(used, 2)
    assert np.array_equal(again, observations(fresh, 2))
    assert not np.array_equal(again, other)


def test_a_step_is_four_frames_of_the_stock_game():
    ours, stock = atari("pong", noop_max=0), gym.make("PongNoFrameskip-v4", obs_type="ram")
    ours.reset(seed=0)
    stock.reset(seed=0)
    for _ in range(4):
        stock.step(0)
    rewards = []
    for action in np.random.default_rng(0).integers(6, size=200):
        frames = [stock.step(action) for _ in range(4)]
        _, reward, _, _, info = ours.step(action)
        assert np.array_equal(info["ram"], frames[-1][0])
        assert reward == sum(frame[1] for frame in frames)
        rewards.append(reward)
    assert any(rewards)


def test_sticky_actions_change_play():
    def paddle(stickiness):
        env = atari("pong", repeat_action_probability=stickiness)
        return [step[3]["ram"][51] for step in play(env, 0, lambda _, t: 2 + t % 2, 40)]

    assert paddle(0.25) != paddle(0)


def test_breakout_serves_by_itself():
    trace = play(atari("breakout"), 0, lambda *_: 0, 2000)
    assert trace[-1][2]
    assert all(obs[0] == 1 for obs, *_ in trace[:-1])


def test_breakout_scores_raw_points_over_five_lives():
    trace = chasing_game("breakout")
    rewards, ram = [step[1] for step in trace], trace[-1][3]["ram"]
    assert [step[3]["lives"] for step in trace if step[3].get("cut")] == [4, 3, 2, 1, 0]
    # The game keeps its score as decimal digits, two to a byte.
    assert sum(rewards) == int(f"{ram[76]:x}{ram[77]:02x}")
    assert max(rewards) > 1


def test_pong_cuts_at_each_point_and_nowhere_else():
    trace = chasing_game("pong")
    assert [step[3].get("cut", False) for step in trace] == [step[1] != 0 for step in trace]
    assert sum(step[1] != 0 for step in trace) >= 10


@pytest.mark.parametrize("game", ["pong", "breakout"])
def test_objects_are_scaled_and_speeds_are_true_differences(game):
    trace = chasing_game(game)
    obs = np.array([step[0] for step in trace])
    cut = np.array([step[3].get("cut", False) for step in trace])
    assert obs.dtype == np.float32 and np.abs(obs).max() <= 2
    assert (np.abs(obs[:, 1:10]).max(0) > 0.25).all()
    assert not obs[obs[:, 0] == 0, :7].any()
    in_flight = (obs[1:, 0] * obs[:-1, 0] == 1) & ~cut[1:]
    moved = np.diff(obs[:, 1:3], axis=0) * 80
    np.testing.assert_allclose(obs[1:, 3:5][in_flight] * 8, moved[in_flight].clip(-16, 16), atol=1e-3)
    assert (moved[in_flight] < 0).any()
    assert not obs[1:, 3:5][~in_flight].any()


def test_pixels_shift_by_one_frame_a_step_and_match_gymnasiums_preprocessing():
    env = atari("pong", "pixels", noop_max=0)
    stock = gym.wrappers.AtariPreprocessing(gym.make("PongNoFrameskip-v4"), noop_max=0)
    stock.reset(seed=0)
    stock.step(0)
    before, _ = env.reset(seed=0)
    assert (before == before[0]).all()
    for _ in range(30):
        obs = env.step(2)[0]
        assert np.array_equal(obs[:3], before[1:])
        assert np.array_equal(obs[3], stock.step(2)[0])
        before = obs
    assert not np.array_equal(obs[2], obs[3])


def test_only_unwrapped_pixels_count_as_a_frame_stack():
    pixels = atari("pong", "pixels")
    assert is_frame_stack(pixels)
    assert not is_frame_stack(gym.Wrapper(pixels))
    assert not is_frame_stack(atari("pong"))


def test_other_games_default_to_ram():
    config = resolve_env(EnvConfig(env="ALE/Freeway-v5"))
    env = make_env(config)
    obs, info = env.reset(seed=0)
    assert (config.env, config.obs, config.max_episode_steps) == ("freeway", "ram", 27_000)
    assert np.array_equal(obs, info["ram"])
    assert env.unwrapped.get_action_meanings() == ["NOOP", "UP", "DOWN"]


@pytest.mark.parametrize(
    ("name", "chance"),
    [
        ("pong", 0.25),
        ("ALE/Pong-v5", 0.25),
        ("ale_py:ALE/Pong-v5", 0.25),
        ("kbrl/Pong-v0", 0.25),
        ("PongNoFrameskip-v0", 0.25),
        ("pongnoframeskip-v4", 0.0),
        ("ale_py:Pong-v4", 0.0),
    ],
)
def test_actions_are_sticky_unless_the_id_says_otherwise(name, chance):
    config = resolve_env(EnvConfig(env=name))
    assert (config.env, config.obs) == ("pong", "objects")
    assert config.env_kwargs == {"repeat_action_probability": chance}


def test_the_registered_games_are_sticky_too():
    def paddle(env):
        return [step[3]["ram"][51] for step in play(env, 0, lambda _, t: 2 + t % 2, 40)]

    assert paddle(gym.make("kbrl/Pong-v0")) == paddle(atari("pong", repeat_action_probability=0.25))


def test_the_papers_experiments_state_their_own_protocol():
    stated = {}
    for path in EXPERIMENTS.glob("*.toml"):
        content = tomllib.loads(path.read_text())
        for number, arm in enumerate(content.get("arms", [{}])):
            if (content | arm).get("env") in ("pong", "breakout"):
                stated[path.stem, number] = (content | arm)["env_kwargs"]["repeat_action_probability"]
    assert set(stated.values()) == {0}
    assert {name for name, _ in stated} >= {"beyond", "kbdrl-pong", "kbdrl-breakout"}


@pytest.mark.parametrize(
    ("wrapper", "cause"),
    [
        ("stable_baselines3.common.atari_wrappers:MaxAndSkipEnv", "repeats each action 4 times"),
        ("stable_baselines3.common.atari_wrappers:EpisodicLifeEnv", "parts of games"),
        ("gymnasium.wrappers:AtariPreprocessing", "cannot apply"),
        ("own.py:Twice", "repeats each action 2 times"),
    ],
)
def test_a_second_atari_set_up_is_refused(command, wrapper, cause):
    message = command(f"eval --env pong --env-wrapper {wrapper} --max-episode-steps 20", status=2)
    assert cause in message and "already have four frames a step" in message


def test_other_wrappers_work_on_atari(command):
    assert command("eval --env pong --env-wrapper own.py:Tipped --max-episode-steps 20")["mean_return"] == 0


@pytest.mark.parametrize("game", ["qbert", "tetris"])
def test_games_with_state_outside_a_saved_one_repeat(game):
    env = atari(game)
    first, again = ([step[0] for step in play(env, 1, lambda _, t: t // 3 % 5, 30)] for _ in range(2))
    assert np.array_equal(first, again)
