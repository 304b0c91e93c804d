import csv
import json

import gymnasium as gym
import numpy as np
import pytest

from kbrl_cli.envs.config import EnvConfig
from kbrl_cli.envs.make import make_env, resolve_env
from kbrl_cli.errors import UserError


def made(env, *wrappers):
    return make_env(EnvConfig(env=env, env_wrapper=list(wrappers)))


@pytest.mark.parametrize(
    ("wrapper", "own_return"),
    [
        ("own.py:Tipped", 12),
        ("gymnasium.wrappers:NormalizeReward", 12),
        ("own.py:Twice", 12),
        ("own.py:WarmUp", 12),
        ("own.py:ResetsAtOnce,own.py:Tipped", 12),
        ("own.py:Thirds,own.py:Tipped", 4),
    ],
)
def test_returns_are_measured_beneath_the_wrappers(command, wrapper, own_return):
    scores = command(f"eval --env own.py:Shift --env-wrapper {wrapper} --episodes 6")
    assert (scores["mean_return"], scores["std_return"]) == (own_return, 0)


def test_a_run_logs_its_own_returns_and_learns_from_the_wrapped_rewards(train, project):
    from stable_baselines3 import DQN

    learner = "learning_starts:10 train_freq:1 gamma:0 learning_rate:0.05 scale_inputs:false"
    summary = train(f"--env own.py:Shift --env-wrapper 'own.py:Tipped(-6)' --hyperparams {learner}")
    assert summary["final_return"] == 12
    rows = csv.DictReader((project / "run/monitor.csv").read_text().splitlines()[1:])
    assert {float(row["r"]) for row in rows} == {12}
    policy = DQN.load(project / "run/model.zip", device="cpu").policy
    assert policy.q_net(policy.obs_to_tensor(np.float32([5]))[0]).max() < -0.5


def test_the_base_layer_keeps_an_observation_that_a_wrapper_changes_in_place(project):
    from kbrl_cli.envs.base_layer import base_layer

    env = made("own.py:Shift", "own.py:Halved")
    env.reset(seed=0)
    assert (env.step(0)[0], base_layer(env).observation) == (0.5, 1)
    assert base_layer(gym.make("CartPole-v1")) is None


def test_normalised_rewards_inside_a_factory_are_refused(command):
    assert "give it with --env-wrapper" in command("eval --env own.py:normalised", status=2)


def test_wrappers_take_literal_arguments(train, project):
    stack = "gymnasium.wrappers:FrameStackObservation"
    train(f"""--env cartpole --env-wrapper '{stack}(stack_size = 4,padding_type="zero"),own.py:Tipped()'""")
    stored = json.loads((project / "run/config.json").read_text())["settings"]["env_wrapper"]
    assert stored == [f"{stack}(stack_size=4, padding_type='zero')", "own.py:Tipped"]
    assert json.loads((project / "run/spaces.json").read_text())["observation"]["shape"] == [4, 4]


@pytest.mark.parametrize(
    "arguments", ["(open('made', 'w'))", "(**{})", "(*[1])", "(1", "(1)(2)", "(a=1, a=2)"]
)
def test_a_wrappers_arguments_are_never_evaluated(project, arguments):
    with pytest.raises(UserError, match="must be literals"):
        resolve_env(EnvConfig(env="cartpole", env_wrapper=[f"own.py:Tipped{arguments}"]))
    assert not (project / "made").exists()


def test_a_sweep_varies_a_wrappers_arguments(command):
    values = "none,own.py:Tipped(tip=1),own.py:Tipped(2)"
    line = f"sweep --env cartpole --seeds 0 --dry-run --vary 'env_wrapper:{values}'"
    assert len({run["folder"] for run in command(line)["runs"]}) == 3


@pytest.mark.parametrize("wrapper", ["gymnasium.wrappers.NormalizeObservation", "own.py:Centred"])
def test_no_network_is_trained_on_running_statistics(command, train, project, wrapper):
    env = f"--env cartpole --env-wrapper {wrapper}"
    assert "scale_inputs" in train(env, status=2)
    assert not (project / "run").exists()
    assert command(f"eval {env} --episodes 1")["episodes"] == 1


@pytest.mark.parametrize(
    "wrappers",
    [
        [],
        ["own.py:Tipped"],
        ["gymnasium.wrappers:FlattenObservation"],
        ["gymnasium.wrappers:FilterObservation(['time'])", "own.py:Tipped"],
        ["gymnasium.wrappers:FrameStackObservation(2)"],
    ],
)
def test_a_mask_in_the_observation_is_found_beneath_wrappers(project, wrappers):
    from kbrl_cli.envs.legal_moves import mask_reader

    env = made("own.py:Board", *wrappers)
    readers = mask_reader(env), mask_reader(env)
    env.reset(seed=0)
    obs = env.step(1)[0]
    assert [read(obs).tolist() for read in readers] == [[True, False, True]] * 2


@pytest.mark.parametrize("name", ["own.py:Board", "own.py:Junction"])
def test_a_mask_follows_a_wrapper_that_changes_the_actions(project, name):
    from kbrl_cli.envs.legal_moves import mask_reader

    mirrored, fewer = made(name, "own.py:Mirrored"), made(name, "own.py:Fewer")
    assert mask_reader(mirrored)(mirrored.reset(seed=0)[0]).tolist() == [True, True, False]
    with pytest.raises(UserError, match="Fewer changes the actions"):
        mask_reader(fewer)(fewer.reset(seed=0)[0])
    assert mask_reader(made("Taxi-v4")) is None
