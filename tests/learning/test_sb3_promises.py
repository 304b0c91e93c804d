"""What works with any SB3 algorithm works with ours, or is refused."""

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
)

from kbrl_cli import load_agent
from kbrl_cli.algos.hyperparams import ALGOS
from kbrl_cli.algos.off_policy import DQN
from kbrl_cli.algos.on_policy import A2C
from kbrl_cli.algos.updates.descent import Rate


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("algo", ALGOS)
@pytest.mark.parametrize("view", ["discrete", "dict"])
def test_evaluating_in_the_training_environment(model_for, new_env, algo, view):
    model = model_for(algo, new_env(view=view)).learn(20)
    returns, lengths = evaluate_policy(model, model.get_env(), 5, return_episode_rewards=True)
    assert len(returns) == 5 and all(
        total <= 3 * length <= 21 for total, length in zip(returns, lengths, strict=True)
    )
    started = model._started
    model.learn(0, reset_num_timesteps=False)
    assert model._started == started + 1  # and not in the middle of an episode that the evaluation ended


@pytest.mark.parametrize("view", ["box", "discrete"])
@pytest.mark.parametrize("wrap", [lambda env: env, VecMonitor])
def test_a_callback_gets_what_a_monitored_vec_env_gives(model_for, new_env, view, wrap):
    seen, envs = [], [Recorded(new_env(view=view)) for _ in range(2)]
    model = model_for("dqn", wrap(DummyVecEnv([lambda env=env: env for env in envs])))
    model.learn(200, lambda locals_, _: seen.append(dict(locals_)) or True)

    for index, env in enumerate(envs):
        starts, total = iter(env.starts[1:]), 0
        for step, (obs, reward, terminated, truncated, _) in zip(seen, env.steps, strict=True):
            info, total = step["infos"][index], total + reward
            assert info["TimeLimit.truncated"] == (truncated and not terminated)
            assert step["dones"][index] == (terminated or truncated) == ("episode" in info)
            if terminated or truncated:
                assert info["episode"]["r"] == total and np.array_equal(info["terminal_observation"], obs)
                obs, total = next(starts), 0
            assert np.array_equal(step["new_obs"][index], obs)
    assert len(model.ep_info_buffer) == sum(len(env.starts) - 1 for env in envs) > 20


class Recorded(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.starts, self.steps = [], []

    def reset(self, **options):
        obs, info = super().reset(**options)
        self.starts.append(obs)
        return obs, info

    def step(self, action):
        self.steps.append(super().step(action))
        return self.steps[-1]


def test_vec_monitor_writes_its_file(model_for, new_env, tmp_path):
    model = model_for("ppo", VecMonitor(DummyVecEnv([new_env] * 2), str(tmp_path / "run"))).learn(64)
    model.get_env().close()
    logged = sb3.common.monitor.load_results(tmp_path)
    assert logged.r.tolist() == [each["r"] for each in model.ep_info_buffer] and len(logged) > 5


def test_an_update_normalises_old_experience_as_stock_does(new_env, weights):
    env = VecNormalize(DummyVecEnv([new_env]), clip_obs=1.2, clip_reward=0.9)
    same = {"learning_starts": 20, "batch_size": 16, "buffer_size": 99, "learning_rate": 1e-3, "seed": 0}
    ours, stock = DQN("MlpPolicy", env, compile=False, **same), sb3.DQN("MlpPolicy", env, **same)
    stock.policy.load_state_dict(ours.policy.state_dict())
    stock.set_logger(Logger(None, []))
    buffer, start = stock.replay_buffer, weights(ours)
    buffer.sample = lambda _, env: buffer._get_samples(ours.picks, env)

    def begin(*_):
        stock._last_original_obs = env.get_original_obs()

    def mirror(step, _):
        stock._store_transition(
            buffer, *(step[key] for key in ("actions", "new_obs", "rewards", "dones", "infos"))
        )
        if ours.num_timesteps > 20 and ours.num_timesteps % 4 == 0:
            stock.train(1, 16)
        return True

    callback = ConvertCallback(mirror)
    callback._on_training_start = begin
    ours.learn(80, callback)
    assert ours.get_vec_normalize_env() is env and (weights(ours) - start).abs().max() > 1e-3
    torch.testing.assert_close(weights(ours), weights(stock), rtol=0, atol=2e-6)


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_learning_through_vec_normalize_from_awkward_units(model_for, algo):
    class Sign(gym.Env):
        """Says whether a reading near 5,000 is above that, for a tiny prize."""

        observation_space, action_space = gym.spaces.Box(0, 1e4, (1,)), gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.above = self.np_random.integers(2)
            return np.float32([4999 + 2 * self.above]), {}

        def step(self, action):
            return np.float32([5000]), 1e-3 * (action == self.above), True, False, {}

    env = VecNormalize(make_vec_env(Sign, 2))
    env.obs_rms.mean[:] = 5000
    model = model_for(algo, env, learning_rate=0.01).learn(600)
    assert model.predict(env.normalize_obs(np.float32([[4999], [5001]])), deterministic=True)[0].tolist() == [
        0,
        1,
    ]


def test_other_processes_and_stacked_frames(model_for):
    env = VecFrameStack(make_vec_env("CartPole-v1", 2, vec_env_cls=SubprocVecEnv), 3)
    model = model_for("dqn", env).learn(100)
    env.close()
    before, after = (model.replay.states[model.replay.links[:100, column]] for column in (0, 1))
    assert np.array_equal(before[:, 4:], after[:, :8]) and model.optimiser.steps == 6


def test_a_saved_replay_buffer_is_learnt_from(model_for, new_env, weights, tmp_path):
    model = model_for("dqn", new_env()).learn(60)
    model.save(tmp_path / "model"), model.save_replay_buffer(tmp_path / "replay")
    with_it, without = (DQN.load(tmp_path / "model", new_env()) for _ in range(2))
    with_it.load_replay_buffer(tmp_path / "replay")
    assert with_it.replay_buffer.size() == 60 and np.array_equal(with_it.replay.states, model.replay.states)
    for each in (with_it, without):
        each.learn(16, reset_num_timesteps=False)
    assert with_it.replay_buffer.size() == 76 and not torch.equal(weights(with_it), weights(without))
    with pytest.raises(ValueError, match="same observations, actions"):
        model_for("dqn", new_env(), gamma=0.5).load_replay_buffer(tmp_path / "replay")


@pytest.mark.parametrize(
    ("algo", "name", "value"),
    [
        ("ppo", "ent_coef", 5.0),
        ("a2c", "vf_coef", 5.0),
        ("dqn", "max_grad_norm", 1e-9),
        ("a2c", "gamma", 0.1),
    ],
)
def test_a_coefficient_that_a_callback_changes_counts(model_for, new_env, weights, algo, name, value):
    changed = model_for(algo, new_env()).learn(32, lambda step, _: setattr(step["self"], name, value) or True)
    assert torch.equal(weights(changed), weights(model_for(algo, new_env(), **{name: value}).learn(32)))
    assert not torch.equal(weights(changed), weights(model_for(algo, new_env()).learn(32)))


def test_a_new_learning_rate_schedule_counts(model_for, new_env):
    model = model_for("a2c", new_env())
    model.lr_schedule = lambda _: 0.25
    assert model.learn(8).optimiser.rates[Rate.STEP_SIZE] == 0.25


def test_separate_feature_extractors_work(model_for, new_env):
    options = {"policy_kwargs": {"share_features_extractor": False}, "scale_inputs": True}
    assert model_for("a2c", new_env(), **options).learn(16).optimiser.steps == 2


class OwnBuffer(ReplayBuffer):
    pass


class OwnUpdate(DQN):
    def train(self, *args, **kwargs):
        pass


class OwnPolicy(ActorCriticPolicy):
    def evaluate_actions(self, obs, actions):
        pass


@pytest.mark.parametrize(
    ("kind", "settings", "reason"),
    [
        (DQN, {"replay_buffer_class": OwnBuffer}, "no replay_buffer_class"),
        (DQN, {"replay_buffer_kwargs": {"handle_timeout_termination": False}}, "replay_buffer_kwargs"),
        (
            A2C,
            {"rollout_buffer_class": type("Own", (sb3.common.buffers.RolloutBuffer,), {})},
            "no rollout_buf",
        ),
        (OwnUpdate, {}, "OwnUpdate overrides `train`"),
        (A2C, {"policy": OwnPolicy}, "OwnPolicy overrides `evaluate_actions`"),
        (A2C, {"policy_kwargs": {"activation_fn": torch.nn.Dropout}}, "which Dropout needs"),
    ],
)
def test_an_extension_that_would_be_ignored_is_refused(new_env, kind, settings, reason):
    with pytest.raises(ValueError, match=reason):
        kind(**{"policy": "MlpPolicy", "env": new_env()} | settings)


CHANGES = {
    "q_net.q_net.0.weight is frozen": lambda model: model.q_net.q_net[0].requires_grad_(False),
    "change gamma": lambda model: setattr(model, "gamma", 0.5),
    "change batch_size": lambda model: setattr(model, "batch_size", 3),
    "change exploration_schedule": lambda model: setattr(model, "exploration_schedule", lambda _: 0),
    "change the network's layers": lambda model: model.q_net.q_net.__setitem__(-1, torch.nn.Linear(64, 4)),
    "change policy.optimizer": lambda model: model.policy.optimizer.param_groups[0].update(lr=1),
}


@pytest.mark.parametrize("reason", CHANGES)
def test_a_change_that_would_be_ignored_is_refused(model_for, new_env, reason):
    before, during = model_for("dqn", new_env()), model_for("dqn", new_env())
    CHANGES[reason](before)
    with pytest.raises(ValueError, match=reason):
        before.learn(1)
    with pytest.raises(ValueError, match=reason):
        during.learn(5, lambda step, _: CHANGES[reason](step["self"]) or True)


def test_small_networks_stay_on_the_cpu_beside_a_gpu(new_env, run, monkeypatch):
    folder = run(device="cpu", steps=32, allowed="none")["folder"]
    # With no real GPU behind it, any tensor that is sent there raises.
    monkeypatch.setattr("stable_baselines3.common.base_class.get_device", gpu_if_auto)
    assert DQN("MlpPolicy", new_env(), buffer_size=10).device.type == "cpu"
    assert load_agent(folder).act(np.zeros(2, np.float32)) in range(4)


def gpu_if_auto(device):
    return torch.device("cuda" if device == "auto" else device)
