"""The wrapper and the callback, where actions have components."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from kbrl_cli import KnowledgeMaskCallback, KnowledgeOverride, ShieldedPolicy
from kbrl_cli.algos.off_policy import DQN
from kbrl_cli.errors import UserError


def pendulum(text, **options):
    Path("torque.bc").write_text(text)
    env = KnowledgeOverride(gym.make("Pendulum-v1"), "torque.bc", **options)
    env.reset(seed=0)
    return env


@pytest.mark.parametrize(("proposed", "executed"), [(0.123, 0.123), (1.9, 0.7), (-1.77, -1.77)])
def test_a_forbidden_action_moves_to_the_nearest_allowed_one(proposed, executed):
    env = pendulum("action hard := act[0] > 0.7.\n-hard.")
    info = env.step(np.array([proposed], np.float32))[4]
    assert env.unwrapped.last_u == pytest.approx(executed) == info["executed_action"][0]
    assert info["overridden"] == (proposed != executed)


def test_sac_stores_what_the_advice_did_and_what_the_shield_was_asked_for():
    advised = SAC(
        "MlpPolicy", pendulum("action half := act[0] == 0.5.\nhalf.", p0=1, decay=1), buffer_size=30
    )
    assert advised.learn(30, KnowledgeMaskCallback()).replay_buffer.actions == pytest.approx(0.25)
    shielded = SAC("MlpPolicy", pendulum("action up := act[0] > 0.\n-up."), buffer_size=30, seed=0)
    assert shielded.learn(30, KnowledgeMaskCallback()).replay_buffer.actions.max() > 0


@pytest.mark.parametrize("learner", [PPO, MaskablePPO])
def test_stock_policy_gradients_keep_to_a_joint_shield(envs, capacity, learner):
    env = KnowledgeOverride(envs.Warehouse(), capacity())
    model = learner("MlpPolicy", env, n_steps=32, batch_size=32, n_epochs=1, seed=0)
    model.learn(64, KnowledgeMaskCallback())
    policy = ShieldedPolicy(model, env)
    for seed in range(10):
        obs, _ = env.reset(seed=seed)
        assert policy.predict(obs)[0].sum() <= obs[0]
    assert not Path("overfilled").exists()
    with pytest.raises(UserError, match="changes the loss"):
        model.learn(32, KnowledgeMaskCallback("teach"))


def test_our_learner_predicts_the_environments_actions_also_once_loaded(envs, capacity):
    env = KnowledgeOverride(gym.wrappers.TimeLimit(envs.Warehouse(), 5), capacity())
    model = DQN("MlpPolicy", env, learning_starts=10, buffer_size=500, compile=False, seed=0)
    model.learn(30, [KnowledgeMaskCallback("teach"), CheckpointCallback(100, ".")])
    evaluate_policy(model, model.get_env(), 2)
    model.save("model")
    obs, _ = env.reset(seed=1)
    for loaded in (DQN.load("model"), DQN.load("model", env=env)):
        action = loaded.predict(obs)[0]
        assert action in env.action_space and np.array_equal(action, model.predict(obs)[0])
    assert ShieldedPolicy(model, env).predict(obs)[0].sum() <= obs[0]
    assert not Path("overfilled").exists()


def test_our_learner_refuses_a_wrapper_that_it_cannot_step_through(envs, capacity):
    model = DQN("MlpPolicy", Monitor(KnowledgeOverride(envs.Warehouse(), capacity())), buffer_size=50)
    with pytest.raises(ValueError, match="outermost wrapper"):
        model.learn(5, KnowledgeMaskCallback())
