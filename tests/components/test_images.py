"""Stacked and float images, and images together with numbers."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3 import PPO
from stable_baselines3.common.preprocessing import preprocess_obs

from kbrl_cli import KnowledgeOverride, load_agent
from kbrl_cli.algos.convolution import ImageAndNumbers, SmallCNN
from kbrl_cli.algos.off_policy import DQN
from kbrl_cli.envs.encoding import Encoder
from kbrl_cli.runs.settings import SettingsOrigin

CAMERA = "component_envs.py:Camera"
MEMORY = "action go(A) := A for A in 0..3.\n-go(0) if did(go(0)).\nfeature one := 1.\n"


@pytest.mark.parametrize(
    ("space", "shape"),
    [
        (spaces.Box(0, 255, (4, 84, 84, 1), np.uint8), (4, 84, 84)),
        (spaces.Box(0, 255, (2, 3, 40, 50), np.uint8), (6, 40, 50)),
        (spaces.Box(0, 255, (84, 84, 3)), (3, 84, 84)),
        (spaces.Box(-1, 1, (2, 40, 50, 3), np.float64), (6, 40, 50)),
        (spaces.Box(0, 1, (84, 84)), (1, 84, 84)),
        (spaces.Tuple([spaces.Box(0, 1, (40, 40, 3)), spaces.Box(0, 9, (1, 40, 40))]), (4, 40, 40)),
        (spaces.Box(-np.inf, np.inf, (60, 40)), (2400,)),
        (spaces.Box(0, 1, (7, 7, 3)), (147,)),
    ],
)
def test_what_is_an_image(space, shape):
    encoder = Encoder(space)
    encoded = encoder.encode(space.sample())
    assert encoded.shape == shape and encoded in encoder.space
    assert np.array_equal(Encoder(encoder.space).encode(encoded), encoded)


def test_a_stack_keeps_each_frames_pixels_together():
    stack = np.random.default_rng(0).uniform(0, 255, (2, 40, 50, 3)).astype(np.float32)
    encoded = Encoder(spaces.Box(0, 255, stack.shape)).encode(stack)
    assert np.allclose(encoded[3 * 1 + 2], stack[1, :, :, 2] / 255)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(
    st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False, allow_subnormal=False), min_size=1),
    st.sampled_from([np.uint8, np.float32]),
)
def test_the_network_gets_the_very_numbers(numbers, dtype):
    space = spaces.Tuple(
        [spaces.Box(0, 255, (2, 36, 36), dtype), spaces.Box(-np.inf, np.inf, (len(numbers),))]
    )
    encoder = Encoder(space)
    batch = torch.as_tensor(encoder.encode((space[0].sample(), numbers)))[None]
    features = ImageAndNumbers(encoder.space, SmallCNN, {})(preprocess_obs(batch, encoder.space))
    assert features[0, 256:].tolist() == numbers


def test_a_network_learns_from_an_image_and_a_number_far_from_zero(brief, envs):
    settings = {"cnn": "small", "net_arch": [32], "train_freq": 2, "batch_size": 16, "learning_rate": 2e-3}
    kwargs = {"kind": "bytes", "number": True}
    assert (
        brief(CAMERA, env_kwargs=kwargs, steps=500, eval_freq=500, hyperparams=settings)["final_return"] == 1
    )
    env, agent = envs.Camera(**kwargs), load_agent("run")
    assert all(env.step(agent.act(env.reset(seed=seed)[0]))[1] for seed in range(8))


@pytest.mark.parametrize(
    ("kind", "algo", "dials"), [("float", "ppo", 0), ("stack", "qrdqn", 0), ("float", "dqn", 4)]
)
def test_images_go_with_memory_and_with_choices(brief, envs, kind, algo, dials):
    Path("memory.bc").write_text("feature one := 1." if dials else MEMORY)
    brief(CAMERA, env_kwargs={"kind": kind, "dials": dials}, algo=algo, rules="memory.bc", steps=40)
    env, agent = envs.Camera(kind, dials=dials), load_agent("run")
    assert agent.act(env.reset(seed=0)[0]) in env.action_space
    assert agent._task.obs.shape[1:] == (37, 36)


def test_a_stock_learner_gets_a_dict(envs):
    Path("memory.bc").write_text(MEMORY)
    env = KnowledgeOverride(envs.Camera("bytes", number=True), "memory.bc")
    obs, _ = env.reset(seed=0)
    assert obs in env.observation_space and obs["numbers"][0] >= 5000 and obs["numbers"][-1] == 1
    PPO("MultiInputPolicy", env, n_steps=8, batch_size=8, n_epochs=1).learn(8)


@pytest.mark.parametrize(("policy", "axes"), [("MlpPolicy", 1), ("CnnPolicy", 3)])
def test_a_learners_class_reads_floats_as_its_policy_asks(envs, policy, axes):
    model = DQN(policy, envs.Camera("float"), buffer_size=50, learning_starts=4, compile=False).learn(8)
    model.save("model")
    assert len(DQN.load("model").observation_space.shape) == axes


def test_a_run_of_format_1_keeps_its_flattened_image(brief, envs, command):
    brief(CAMERA, env_kwargs={"kind": "float"}, origin=SettingsOrigin(release=1))
    config = json.loads(Path("run/config.json").read_text())
    Path("run/config.json").write_text(json.dumps(config | {"format": 1}))
    agent = load_agent("run")
    assert agent.act(envs.Camera("float").reset(seed=0)[0]) in range(4) and agent._task.obs.ndim == 1
    assert command(f"eval run --env {CAMERA}").exit_code == 0
