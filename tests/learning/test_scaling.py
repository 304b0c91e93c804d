"""Standardised inputs and rewards, novelty, and returns that end where the agent explores."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from kbrl_cli import train
from kbrl_cli.algos.novelty import Novelty
from kbrl_cli.algos.off_policy import DQN
from kbrl_cli.algos.scaling import InputMoments, ReturnMoments

UNBOUNDED = gym.spaces.Box(-np.inf, np.inf, (3,))
STANDARD = {"scale_inputs": "standard", "normalize_rewards": "return", "novelty": 0.3}


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 1000), st.lists(st.integers(1, 59), max_size=4, unique=True))
def test_inputs_are_standardised_as_if_all_had_come_at_once(seed, cuts):
    normal = np.random.default_rng(seed).uniform(1000, 1001, 60)
    inputs, moments = np.column_stack([normal, np.arange(60) == 7, np.full(60, 5.0)]), InputMoments(UNBOUNDED)
    for batch in np.split(inputs, sorted(cuts)):
        centre, factor = moments.observe(batch)
    scaled = (inputs - centre) * factor
    np.testing.assert_allclose(scaled[:, 0], (normal - normal.mean()) / normal.std(), atol=1e-6)
    assert scaled[7, 1] == pytest.approx(4) and not scaled[:, 2].any()


def test_rewards_are_divided_as_by_vec_normalize(new_env):
    env, ours = VecNormalize(DummyVecEnv([new_env] * 2), gamma=0.9), ReturnMoments(2, 0.9)
    env.seed(0), env.reset()
    for actions in np.random.default_rng(0).integers(4, size=(200, 2)):
        for env_index, done in enumerate(env.step(actions)[2]):
            ours.add(env_index, float(actions[env_index]), done)
    assert ours.unit(3) == pytest.approx(env.ret_rms.var**0.5, rel=1e-4)
    assert ours.unit(1000) == 200


def test_a_rare_state_gets_the_larger_bonus_and_they_sum_to_nothing():
    novelty = Novelty(UNBOUNDED)
    cells = novelty.visit(np.array([[0.0, 0, 0]] * 4 + [[0, 1e-6, 0]]))
    assert novelty.bonuses(cells).tolist() == pytest.approx([-0.1] * 4 + [0.4])


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_novelty_changes_learning_only_while_it_lasts(make, algo):
    def trained(novelty, fraction):
        learner = make(algo, hyperparams={"novelty": novelty, "novelty_fraction": fraction})
        learner.advance(120)
        return learner.optimiser.weights

    assert torch.equal(trained(1, 0.1), trained(0, 1)) and not torch.equal(trained(1, 1), trained(0, 1))


def test_a_return_ends_before_a_step_that_explores(make):
    learner = make(hyperparams={"n_steps": 3, "cut_returns": True, "gamma": 0.5, "train_freq": 1000})
    explored = []
    learner.advance(120, on_step=lambda *_: explored.append(learner._exploring[0]))
    discounts = learner.replay.payoffs[: len(learner.replay), 1]
    lengths = {step: round(-np.log2(discount)) for step, discount in enumerate(discounts) if discount}
    assert set(lengths.values()) == {1, 2, 3}
    assert not any(any(explored[step + 1 : step + length]) for step, length in lengths.items())


def test_units_change_nothing_that_dqn_learns(new_env):
    def trained(unit):
        env = gym.wrappers.TransformReward(new_env(), lambda reward: reward / unit)
        space = gym.spaces.Box(-np.inf, np.inf, (2,))
        env = gym.wrappers.TransformObservation(env, lambda obs: (obs + 8) * unit, space)
        options = {"learning_starts": 40, "buffer_size": 200, "learning_rate": 1e-3} | STANDARD
        return DQN("MlpPolicy", env, compile=False, seed=0, **options).learn(200).q_net.q_net[0].weight

    assert torch.equal(trained(1024), trained(1 / 1024))


def test_a_loaded_model_keeps_its_inputs_scale(model_for, new_env, tmp_path):
    model = model_for("ppo", new_env(), **STANDARD).learn(64)
    model.save(tmp_path / "model")
    loaded = type(model).load(tmp_path / "model", new_env()).learn(16)
    assert torch.equal(loaded.policy.features_extractor.factor, model.policy.features_extractor.factor)


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_the_default_preset_resumes_exactly(tmp_path, algo):
    def run(name, stop=None):
        def watch(now):
            if stop and now.step >= stop:
                raise KeyboardInterrupt

        short = {"steps": 1100, "eval_episodes": 1, "max_episode_steps": 20, "compile": False}
        hyperparams = {"novelty_fraction": 1} | (
            {"train_freq": 3, "learning_starts": 300} if algo == "dqn" else {}
        )
        summary = train(
            "MountainCar-v0",
            algo=algo,
            hyperparams=hyperparams,
            out=tmp_path / name,
            on_progress=watch,
            **short,
        )
        with np.load(tmp_path / name / "state.npz") as state:
            return summary["exact"], [state[key].tobytes() for key in state if key != "state"]

    with pytest.raises(KeyboardInterrupt):
        run("broken", stop=600)
    assert run("broken") == run("whole") and run("broken")[0]
