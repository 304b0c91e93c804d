"""KnowledgeMaskCallback on the stock learners."""

import json
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import QRDQN, TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, ConvertCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from kbrl_cli import KnowledgeMaskCallback, ShieldedPolicy
from kbrl_cli.errors import UserError

torch.set_num_threads(1)


def make(kind, make_env, n_envs=2, wrap=lambda env: env, **settings):
    env = wrap(DummyVecEnv([make_env] * n_envs))
    small = {"buffer_size": 1000, "learning_starts": 100} if kind in (DQN, QRDQN) else {"n_steps": 64}
    policy = "MultiInputPolicy" if isinstance(env.observation_space, gym.spaces.Dict) else "MlpPolicy"
    policy = "MlpLstmPolicy" if kind is RecurrentPPO else policy
    network = {"net_arch": [16]} | ({"n_quantiles": 5} if kind is QRDQN else {})
    model = kind(policy, env, seed=0, policy_kwargs=network, **small | settings)
    model.set_logger(Logger(None, []))
    return model


def keyed(env):
    return gym.wrappers.TransformObservation(
        env, lambda obs: {"x": obs}, gym.spaces.Dict(x=env.observation_space)
    )


def stored(buffer):
    """The closed door, good door, action and reward of each stored step."""
    columns = buffer.observations[..., 0], buffer.observations[..., 1], buffer.actions[..., 0], buffer.rewards
    return (column[: buffer.pos].ravel() for column in columns)


@pytest.mark.parametrize("kind", [DQN, QRDQN])
@pytest.mark.parametrize("method", ["mask", "override", "explore"])
def test_the_buffer_holds_executed_actions_and_none_is_forbidden(doors, kind, method):
    model = make(kind, lambda: doors(p0=1, decay=1), exploration_fraction=0.6, exploration_final_eps=0)
    model.learn(400, KnowledgeMaskCallback(method))
    closed, good, actions, rewards = stored(model.replay_buffer)
    assert (actions == rewards).all() and (actions != closed).all()
    followed = (actions == good)[(good < 4) & (good != closed)]
    assert followed[:40].all() and followed[-40:].all() == (method != "explore")


def test_the_greedy_choice_is_the_best_allowed_action(doors):
    model = make(DQN, lambda: doors(p0=0), learning_starts=0, learning_rate=0, exploration_final_eps=0)
    model.exploration_schedule = lambda _: 0
    with torch.no_grad():
        model.q_net.q_net[-1].bias += torch.tensor([0, 200, 100, 0])
    model.learn(100, KnowledgeMaskCallback())
    closed, _, actions, _ = stored(model.replay_buffer)
    assert (actions == np.where(closed == 1, 2, 1)).all()


@pytest.mark.parametrize(
    ("kind", "outer", "settings"),
    [
        (DQN, None, {}),
        (DQN, None, {"n_steps": 3}),
        (DQN, None, {"n_steps": 3, "gamma": 1.0, "buffer_size": 64}),
        (DQN, keyed, {}),
        (QRDQN, None, {"n_steps": 2}),
    ],
)
def test_a_forbidden_next_actions_value_never_reaches_the_target(doors, kind, outer, settings):
    def weights_after(raised):
        """With a target network that is 1,000 higher for the door which `raised` reads from its input."""
        model = make(kind, lambda: (outer or gym.Wrapper)(doors()), n_envs=4, **settings)

        def raise_value(_, inputs, values):
            obs = inputs[0]["x"] if outer else inputs[0]
            bonus = 1000 * (raised(obs)[:, None] == torch.arange(4))
            # A last state has no mask, and its value is multiplied by zero.
            return values + (bonus if values.ndim == 2 else bonus[:, None])

        (model.q_net_target if kind is DQN else model.quantile_net_target).register_forward_hook(raise_value)
        model.learn(400, KnowledgeMaskCallback())
        assert model.replay_buffer.timeouts.any()
        return model.policy.parameters_to_vector()

    plain = weights_after(lambda obs: obs[:, 0] + 9)
    assert np.array_equal(weights_after(lambda obs: obs[:, 0]), plain)
    # Advice never masks a target, so an action that is allowed but not advised does count.
    assert not np.array_equal(weights_after(lambda obs: (obs[:, 0] + 1) % 4), plain)


class Rollouts(BaseCallback):
    def _on_rollout_start(self):
        self.shown = []

    def _on_step(self):
        self.shown += self.locals["log_probs"].exp().tolist()
        self.model.policy(torch.zeros(2, 2))  # A user's own look at the policy must disturb nothing.
        return True

    def _on_rollout_end(self):
        buffer = self.model.rollout_buffer
        self.closed, self.good, self.actions, _ = stored(buffer)
        self.probabilities = np.exp(buffer.log_probs.ravel())


@pytest.mark.parametrize("method", ["mask", "override"])
def test_actions_are_drawn_with_the_stored_probability(doors, method):
    rules = "action closed := 0.\naction good := 1, 2.\n-closed.\ngood."
    model = make(A2C, lambda: doors(rules, p0=0.5, decay=1), n_steps=750, learning_rate=0)
    with torch.no_grad():
        model.policy.action_net.weight.zero_()
        model.policy.action_net.bias.copy_(torch.tensor([10.0, 1, 3, 6]).log())
    model.learn(1, [KnowledgeMaskCallback(method), seen := Rollouts()])
    steered = [0, 0.25, 0.75, 0] if method == "mask" else [0, 0.4, 0.6, 0]
    expected = (np.array([0, 0.1, 0.3, 0.6]) + steered) / 2
    actions = seen.actions.astype(int)
    assert seen.probabilities == pytest.approx(expected[actions], abs=1e-6)
    assert seen.shown == pytest.approx(expected[actions], abs=1e-6)
    assert np.bincount(actions) / len(actions) == pytest.approx(expected, abs=0.03)
    entropy = -sum(p * np.log(p) for p in (0.1, 0.3, 0.6))
    assert -model.logger.name_to_value["train/entropy_loss"] == pytest.approx(entropy, abs=1e-5)


@pytest.mark.parametrize(
    ("kind", "method", "outer"),
    [
        (PPO, "mask", gym.Wrapper),
        (PPO, "override", gym.Wrapper),
        (PPO, "mask", keyed),
        (MaskablePPO, "mask", keyed),
    ],
)
@pytest.mark.parametrize("p0", [0.7, 1.0])
def test_ppos_ratio_is_one_until_the_weights_move(doors, kind, method, outer, p0):
    model = make(
        kind, lambda: outer(doors(p0=p0, decay_steps=200)), learning_rate=0, clip_range=1e-5, batch_size=32
    )

    def unchanged(locals_, _):
        assert not any(info["overridden"] for info in locals_["infos"])
        return True

    model.learn(256, [KnowledgeMaskCallback(method), ConvertCallback(unchanged)])
    assert model.logger.name_to_value["train/clip_fraction"] == 0
    assert np.isfinite(model.policy.parameters_to_vector()).all()


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (DQN, {"learning_rate": 0.02, "gamma": 0.1, "train_freq": 1}),
        (PPO, {"learning_rate": 0.02, "gamma": 0.1, "n_epochs": 4}),
        (MaskablePPO, {"learning_rate": 0.02, "gamma": 0.1, "n_epochs": 4}),
    ],
)
def test_it_learns_the_best_open_door_despite_the_advice(doors, kind, settings):
    model = make(kind, lambda: doors(decay_steps=200), **settings)
    env = doors(p0=0)
    agent = ShieldedPolicy(model, env)

    def score():
        right = []
        for seed in range(60):
            obs, _ = env.reset(seed=seed)
            *_, info = env.step(agent.predict(obs, deterministic=True)[0])
            assert not info["overridden"]
            right.append(info["executed_action"] == (2 if obs[0] == 3 else 3))
        return np.mean(right)

    assert score() < 0.7
    model.learn(1500, KnowledgeMaskCallback())
    assert score() > 0.95


@pytest.mark.parametrize("kind", [DQN, PPO])
def test_files_saved_in_training_hold_nothing_of_kbrl(doors, tmp_path, kind):
    model = make(kind, doors, wrap=VecNormalize)
    attributes = set(vars(model))
    saver = CheckpointCallback(100, str(tmp_path), save_replay_buffer=True, save_vecnormalize=True)
    model.learn(200, [KnowledgeMaskCallback(), saver])
    assert not any(callable(value) for name, value in vars(model).items() if name not in attributes)
    path = tmp_path / "rl_model_200_steps.zip"
    assert not {"train", "_excluded_save_params"} & set(json.loads(zipfile.ZipFile(path).read("data")))
    assert not any(b"kbrl_cli" in file.read_bytes() for file in tmp_path.glob("rl_model*"))

    loaded = kind.load(path, model.get_env())
    loaded.set_logger(Logger(None, []))
    if kind is DQN:
        loaded.load_replay_buffer(tmp_path / "rl_model_replay_buffer_200_steps.pkl")
    assert loaded.learn(100, KnowledgeMaskCallback(), reset_num_timesteps=False).num_timesteps >= 300


def test_learning_goes_on_after_an_interrupt(doors):
    def interrupt(*_):
        raise KeyboardInterrupt

    model = make(DQN, doors)
    with pytest.raises(KeyboardInterrupt):
        model.learn(200, [KnowledgeMaskCallback(), ConvertCallback(interrupt)])
    model.learn(200, KnowledgeMaskCallback())
    closed, _, actions, rewards = stored(model.replay_buffer)
    assert (actions == rewards).all() and (actions != closed).all() and "train" not in vars(model)


@pytest.mark.parametrize("kind", [DQN, PPO])
def test_a_seed_repeats(doors, kind):
    first, second = (make(kind, doors).learn(200, KnowledgeMaskCallback()) for _ in range(2))
    assert np.array_equal(first.policy.parameters_to_vector(), second.policy.parameters_to_vector())


class OwnBuffer(ReplayBuffer):
    pass


@pytest.mark.parametrize(
    ("kind", "settings", "method", "reason"),
    [
        (TRPO, {}, "mask", "TRPO has an update of its own"),
        (RecurrentPPO, {}, "mask", "RecurrentPPO has an update of its own"),
        (DQN, {"replay_buffer_class": OwnBuffer}, "mask", "OwnBuffer draws batches its own way"),
        (PPO, {}, "explore", "which PPO does not make"),
        (MaskablePPO, {}, "override", "only as masks"),
    ],
)
def test_a_pairing_that_cannot_learn_correctly_is_refused(doors, kind, settings, method, reason):
    with pytest.raises(UserError, match=reason):
        make(kind, doors, **settings).learn(10, KnowledgeMaskCallback(method))


def test_mistakes_in_the_set_up_are_named(doors, bare):
    def repeated():
        return gym.wrappers.MaxAndSkipObservation(doors(), 4)

    def from_one():
        return doors("action a := 1.\n-a.", bare(start=1))

    for make_env, reason in (
        (bare, "has no rules"),
        (repeated, "repeats actions"),
        (from_one, "numbered from 0"),
    ):
        with pytest.raises(UserError, match=reason):
            make(DQN, make_env).learn(100, KnowledgeMaskCallback())
    with pytest.raises(UserError, match="steps taken without KnowledgeMaskCallback"):
        make(DQN, doors).learn(10).learn(10, KnowledgeMaskCallback())
    with pytest.raises(UserError, match="To give the rules, wrap each environment"):
        KnowledgeMaskCallback("cartpole.bc")
