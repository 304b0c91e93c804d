"""Our learner, the wrapper and the callback in a script are `kbrl train`."""

import copy
import pickle
from pathlib import Path

import gymnasium as gym
import pandas as pd
import pytest
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

from kbrl_cli import KnowledgeMaskCallback, KnowledgeOverride, ShieldedPolicy
from kbrl_cli.algos.build import LEARNERS
from kbrl_cli.algos.hyperparams import ALGOS, EPSILON_GREEDY
from kbrl_cli.errors import UserError
from kbrl_cli.injection import losses, methods
from kbrl_cli.injection.behaviour import restricted

MEMORY = "-go(A) if closed(A).\ngo(A) if good(A) & -did(go(0))."
PAIRINGS = [(a, m) for a in ALGOS for m in methods.METHODS if m != "explore" or a in EPSILON_GREEDY]


class Witness(gym.Wrapper):
    """Counts, inside the environment, the steps through a closed door."""

    def __init__(self, env):
        super().__init__(env)
        self.actions, self.violations = [], 0

    def step(self, action):
        self.actions.append(action)
        self.violations += action == self.unwrapped.closed
        return super().step(action)


@pytest.fixture
def wrapped(new_env, doors, tmp_path):
    def make(*rules, **options):
        (tmp_path / "doors.bc").write_text(doors(*rules)["rules_text"])
        env = Witness(new_env())
        return KnowledgeOverride(env, tmp_path / "doors.bc", **{"p0": 0.7, "legal_moves": False} | options)

    return make


def learner(algo, env, hyperparams, **rest):
    """The class, with the settings of `options`."""
    settings = {
        key: value
        for key, value in hyperparams.items()
        if key not in ("n_envs", "cnn") and "optimizer" not in key
    }
    network = {key: settings.pop(key) for key in ("net_arch", "n_quantiles") if key in settings}
    del settings["activation_fn"]
    return LEARNERS[algo]("MlpPolicy", env, policy_kwargs=network, compile=False, **settings, **rest)


@pytest.mark.parametrize(("algo", "method"), PAIRINGS)
def test_a_script_makes_the_decisions_of_kbrl_train(run, options, doors, wrapped, weights, algo, method):
    hyperparams = {"n_envs": 2, "scale_inputs": True, "buffer_size": 120}
    hyperparams = {key: hyperparams[key] for key in hyperparams.keys() & options(algo)["hyperparams"].keys()}
    given = {"method": method, "seed": 5, "allowed": "none", "hyperparams": hyperparams} | doors(MEMORY)
    folder = run(algo, **given)["folder"]

    envs = [wrapped(MEMORY) for _ in range(2)]
    vec_env = DummyVecEnv([lambda env=env: env for env in envs])
    model = learner(algo, vec_env, options(algo, hyperparams=hyperparams)["hyperparams"], seed=5)
    model.learn(120, KnowledgeMaskCallback(method))

    episodes = pd.read_csv(folder / "monitor.csv", skiprows=1)
    assert [[each["r"], each["l"]] for each in model.ep_info_buffer] == episodes[
        ["r", "l"]
    ].to_numpy().tolist()
    assert torch.equal(weights(model), weights(type(model).load(folder / "model.zip")))
    assert any(env.env.violations for env in envs) == (method == "none")


@pytest.mark.parametrize("algo", ["dqn", "discrete-sac", "ppo"])
@pytest.mark.parametrize("outer", ["Monitor", "VecMonitor"])
def test_rules_beneath_other_wrappers_shield_steer_and_teach(options, wrapped, algo, outer):
    envs = [wrapped("-go(A) if closed(A).\ngo(0).") for _ in range(2)]
    inner = DummyVecEnv([lambda env=env: Monitor(env) if outer == "Monitor" else env for env in envs])
    hyperparams = options(algo, hyperparams={"learning_rate": 0.01})["hyperparams"]
    model = learner(algo, VecMonitor(inner) if outer == "VecMonitor" else inner, hyperparams, seed=0)
    seen = []
    watch = ConvertCallback(lambda locals_, _: seen.append(locals_["actions"][0]) or True)
    model.learn(400, [KnowledgeMaskCallback("teach"), watch])

    assert not any(env.env.violations for env in envs) and seen == envs[0].env.actions
    assert model.guide.advised_steps > 10 and model.optimiser.objective.auxiliary is losses.teach
    if algo == "ppo":
        states, allowed = model.rollout.obs, model.rollout.masks[:, 0]
    else:
        rows = model.replay.links[: len(model.replay), 0]
        states, allowed = model.replay.states[rows], model.replay.masks[rows, 0]
    assert allowed.sum() == 4 * len(states) - (states[:, 0] < 4).sum()
    assert not allowed[states[:, :1] == range(4)].any()


def test_advice_stays_off_in_the_training_environment_afterwards(options, wrapped):
    env = wrapped("-go(A) if closed(A).\ngo(3).", p0=1)
    model = learner("dqn", env, options()["hyperparams"]).learn(30, KnowledgeMaskCallback("teach"))
    policy = ShieldedPolicy(model, env)
    for seed in range(20):
        obs, _ = env.reset(seed=seed)
        assert policy.predict(obs)[0] != obs[0]
        assert env.step(0)[-1]["overridden"] == (obs[0] == 0)


def test_a_baseline_obeys_legal_moves_and_only_watches_the_rules(options, wrapped):
    env = wrapped("-go(0).", legal_moves=True)
    learner("ppo", env, options("ppo")["hyperparams"]).learn(100, KnowledgeMaskCallback("none"))
    assert not env.env.violations and 0 in env.env.actions


@pytest.mark.parametrize("algo", ["dqn", "qrdqn", "discrete-sac", "ppo"])
def test_the_manuals_new_method_is_one_record_and_its_loss(run, doors, monkeypatch, algo):
    manual = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text(encoding="utf-8")
    loss, record = manual.split("```python")[1].split("```")[0].split("\n\n\n")
    names = vars(losses) | {"restricted": restricted}
    exec(loss, names)
    monkeypatch.setattr(losses, "imitate", names["imitate"], raising=False)
    monkeypatch.setitem(methods.METHODS, "imitate", eval(record, dict(vars(methods))))

    def choices(method):
        settings = {"steps": 160, "hyperparams": {"learning_rate": 0.02, "gamma": 0.1}, "allowed": "none"}
        folder = run(algo, method=method, **settings, **doors("go(0)."))["folder"]
        states = [[closed, 4] for closed in range(5)]
        return set(LEARNERS[algo].load(folder / "model.zip").predict(states, deterministic=True)[0])

    # Door 0 pays least.
    assert choices("imitate") == {0} != choices("none")


def test_a_stock_learner_is_refused_a_method_with_a_loss(wrapped):
    with pytest.raises(UserError, match=r"changes the loss.*kbrl_cli\.algos"):
        sb3.A2C("MlpPolicy", wrapped()).learn(10, KnowledgeMaskCallback("teach"))


def test_experience_from_before_the_shield_is_refused(options, wrapped):
    model = learner("dqn", wrapped(p0=0), options()["hyperparams"]).learn(10)
    with pytest.raises(UserError, match="steps taken without KnowledgeMaskCallback"):
        model.learn(10, KnowledgeMaskCallback())
    model.replay_buffer.reset()
    assert model.learn(10, KnowledgeMaskCallback()).replay_buffer.size() == 10


def test_a_copy_of_the_wrapper_reads_its_own_environment(wrapped):
    original = wrapped("-go(A) if did(go(A)).", legal_moves=True, p0=0)
    original.reset(seed=0), original.step(0)
    twin = copy.deepcopy(original)
    assert twin.rules.memory.tolist() == original.rules.memory.tolist() and twin.rules.memory.any()
    for step in range(100):
        if any(twin.step(step % 4)[2:4]):
            twin.reset()
    assert not twin.env.violations and len(original.env.actions) == 1
    assert pickle.loads(pickle.dumps(KnowledgeOverride(gym.make("CartPole-v1"), "cartpole.bc"))).reset()
