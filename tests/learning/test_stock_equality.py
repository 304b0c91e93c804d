"""Our learners beside SB3's, which are fed the same steps and the same batches."""

from types import SimpleNamespace

import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.utils import LinearSchedule

from kbrl_cli.runs.saved import open_run

STOCK = {"dqn": sb3.DQN, "qrdqn": sb3_contrib.QRDQN, "a2c": sb3.A2C, "ppo": sb3.PPO}
TOLERANCE = 2e-6


def twin(algo, ours, optimiser=(), **settings):
    """A stock model with the weights of `ours`."""
    # Not the optimiser's options, which stock must arrive at by itself.
    network = {key: value for key, value in ours.policy_kwargs.items() if not key.startswith("optimizer")}
    stock = STOCK[algo](
        ours.policy_class, ours.env, policy_kwargs=network | dict(optimiser), device="cpu", **settings
    )
    stock.policy.load_state_dict(ours.policy.state_dict())
    stock.set_logger(Logger(None, []))
    return stock


def step(ours):
    """Make one step, and give all that it consisted of."""
    seen = SimpleNamespace(obs=ours.tasks[ours.num_timesteps % ours.n_envs].obs.copy())

    def note(task, action, reward, done):
        truncated = done and not task.info["ended"]
        vars(seen).update(action=action, reward=reward, done=done, truncated=truncated, after=task.obs.copy())

    ours.advance(ours.num_timesteps + 1, on_step=note)
    return seen


@pytest.mark.parametrize(
    ("algo", "view", "settings"),
    [
        ("dqn", "box", {}),
        ("dqn", "box", {"n_steps": 3, "gamma": 0.9, "tau": 0.3, "max_grad_norm": 0.1}),
        ("dqn", "image", {"learning_rate": 1e-5}),
        ("qrdqn", "box", {}),
        ("qrdqn", "box", {"n_steps": 3, "max_grad_norm": 0.1}),
    ],
)
def test_replaying_learners_update_as_stock(make, weights, algo, view, settings):
    same = {
        "learning_rate": 1e-3,
        "batch_size": 16,
        "target_update_interval": 10,
        "buffer_size": 99,
    } | settings
    ours = make(algo, hyperparams=same | {"train_freq": 2}, env_kwargs={"view": view}, allowed="none")
    stock, start, steps = twin(algo, ours, **same), weights(ours), []
    buffer = stock.replay_buffer
    buffer.sample = lambda *_, **__: buffer._get_samples(ours.picks)

    for number in range(1, 61):
        steps.append(s := step(ours))
        info = {"TimeLimit.truncated": s.truncated}
        buffer.add(s.obs, s.after, np.array([s.action]), s.reward, s.done, [info])
        stock._on_step()
        if number > 20 and number % 2 == 0:
            stock.train(1, 16)

    assert {s.truncated for s in steps if s.done} == {False, True}
    assert ours.optimiser.steps == 20
    assert (weights(ours) - start).abs().max() > 50 * TOLERANCE
    torch.testing.assert_close(weights(ours), weights(stock), rtol=0, atol=TOLERANCE)
    loss = stock.logger.name_to_value["train/loss"]
    assert ours.optimiser.statistics()["train/loss"] == pytest.approx(loss, rel=1e-4)


def fill(stock, rounds, following):
    """What stock's `collect_rollouts` does with these steps, given as a list for each round."""
    buffer, policy, starts = stock.rollout_buffer, stock.policy, np.zeros(stock.n_envs)
    buffer.reset()
    with torch.no_grad():
        for steps in rounds:
            column = {key: np.array([vars(s)[key] for s in steps]) for key in vars(steps[0])}
            actions = torch.tensor(column["action"])
            values, log_probabilities, _ = policy.evaluate_actions(torch.tensor(column["obs"]), actions)
            rest = stock.gamma * policy.predict_values(torch.tensor(column["after"])).flatten().numpy()
            rewards = column["reward"] + column["truncated"] * rest
            buffer.add(column["obs"], column["action"], rewards, starts, values, log_probabilities)
            starts = column["done"]
        buffer.compute_returns_and_advantage(policy.predict_values(torch.tensor(following)), starts)


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("a2c", {}),
        ("a2c", {"optimizer_class": "RMSpropTFLike", "optimizer_eps": 1e-5}),
        ("a2c", {"use_rms_prop": False, "normalize_advantage": True, "ent_coef": 0.1, "gae_lambda": 0.9}),
        ("ppo", {"batch_size": 16, "n_epochs": 3}),
        (
            "ppo",
            {"batch_size": 20, "n_epochs": 3, "clip_range": 0.01, "clip_range_vf": 0.01, "ent_coef": 0.1},
        ),
        ("ppo", {"batch_size": 47, "n_epochs": 2, "vf_coef": 0.1}),
        ("ppo", {"batch_size": 16, "n_epochs": 20, "target_kl": 2e-5, "normalize_advantage": False}),
    ],
)
@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
def test_on_policy_learners_update_as_stock(make, weights, monkeypatch, algo, settings):
    n_envs, n_steps, orders = 3, 16, []
    ours = make(
        algo,
        hyperparams=settings | {"n_envs": n_envs, "learning_rate": "lin_1e-3"},
        steps=200,
        allowed="none",
    )
    given = {key: value for key, value in settings.items() if not key.startswith("optimizer")}
    optimiser = (
        {"optimizer_class": RMSpropTFLike, "optimizer_kwargs": {"eps": 1e-5}} if given != settings else {}
    )
    stock = twin(algo, ours, optimiser, n_steps=n_steps, learning_rate=LinearSchedule(1e-3, 0, 1), **given)
    start, generator = weights(ours), ours.generator

    def permutation(size):
        order = generator.permutation(size)
        orders.append(order % n_envs * n_steps + order // n_envs)  # stock's rows go by environment
        return order

    ours.generator = SimpleNamespace(gumbel=generator.gumbel, permutation=permutation)
    if algo == "ppo":
        monkeypatch.setattr(np.random, "permutation", lambda _: orders.pop(0))
    for _ in range(3):
        rounds = [[step(ours) for _ in range(n_envs)] for _ in range(n_steps)]
        assert {s.truncated for steps in rounds for s in steps if s.done} == {False, True}
        fill(stock, rounds, np.array([task.obs for task in ours.tasks]))
        stock._update_current_progress_remaining(ours.num_timesteps, 200)
        stock.train()
        assert not orders

    if "target_kl" in settings:
        assert ours.optimiser.steps < 3 * 20 * 3
    assert (weights(ours) - start).abs().max() > 50 * TOLERANCE
    torch.testing.assert_close(weights(ours), weights(stock), rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize(
    ("algo", "view", "scale_inputs"),
    [
        *((algo, view, view == "box") for algo in STOCK for view in ("box", "discrete")),
        ("dqn", "box", False),
        ("dqn", "multi", True),
        ("ppo", "matrix", True),
        ("dqn", "image", False),
    ],
)
def test_stock_load_picks_the_same_actions(run, tiny_envs, algo, view, scale_inputs):
    folder = run(algo, env_kwargs={"view": view}, hyperparams={"scale_inputs": scale_inputs}, steps=48)[
        "folder"
    ]
    stock = STOCK[algo].load(folder / "model.zip", device="cpu")
    with open_run(folder, env=f"{tiny_envs}:Doors") as (_, task, player):
        raw = [task.env.unwrapped.show(closed, good) for closed in range(5) for good in range(5)]
        scores = player.scores(np.array([task.encoder.encode(obs) for obs in raw]))

    assert [stock.predict(obs, deterministic=True)[0] for obs in raw] == scores.argmax(1).tolist()
    # A young network may pick one action everywhere, so its outputs are compared too.
    inputs = stock.policy.obs_to_tensor(np.array(raw))[0]
    with torch.no_grad():
        if algo in ("a2c", "ppo"):
            theirs = stock.policy.get_distribution(inputs).distribution.logits
            scores = torch.tensor(scores).log_softmax(1)
        else:
            theirs = stock.q_net(inputs) if algo == "dqn" else stock.quantile_net(inputs).mean(1)
    np.testing.assert_allclose(scores, theirs, atol=1e-5)
