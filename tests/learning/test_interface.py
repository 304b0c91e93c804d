"""Our classes, used as any SB3 algorithm is."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor

from kbrl_cli.algos.hyperparams import ALGOS, combine


class Witness(BaseCallback):
    def __init__(self, last_step=None):
        super().__init__()
        self.events, self.last_step = "", last_step

    def _on_rollout_start(self):
        self.events += "("

    def _on_rollout_end(self):
        self.events += ")"

    def _on_step(self):
        self.events += "."
        assert self.locals["actions"].tolist() == self.locals["rewards"].tolist()
        assert len(self.locals["dones"]) == len(self.locals["infos"]) == self.training_env.num_envs
        return self.num_timesteps != self.last_step


@pytest.mark.parametrize("algo", ALGOS)
@pytest.mark.parametrize("view", ["box", "discrete"])
def test_eval_and_checkpoint_callbacks_and_loading_what_they_save(
    model_for, weights, new_env, tmp_path, algo, view
):
    evaluation = EvalCallback(
        Monitor(new_env(view=view)), eval_freq=16, best_model_save_path=tmp_path, log_path=tmp_path, verbose=0
    )
    model = model_for(algo, new_env(view=view))
    model.learn(32, [evaluation, CheckpointCallback(16, tmp_path, "at")])
    assert evaluation.evaluations_timesteps == [16, 32] and (tmp_path / "best_model.zip").exists()
    assert torch.equal(weights(model), weights(model_for(algo, new_env(view=view)).learn(32)))

    loaded = type(model).load(tmp_path / "at_32_steps.zip", device="cpu")
    obs = np.array([new_env(view=view).reset(seed=seed)[0] for seed in range(20)])
    assert torch.equal(weights(loaded), weights(model))
    assert (
        loaded.predict(obs, deterministic=True)[0].tolist()
        == model.predict(obs, deterministic=True)[0].tolist()
    )

    loaded = type(model).load(tmp_path / "at_32_steps.zip", new_env(view=view), device="cpu")
    assert loaded.learn(16, reset_num_timesteps=False).num_timesteps == 48
    assert not torch.equal(weights(loaded), weights(model))


def test_stock_sb3_loads_what_our_class_saves(model_for, new_env, tmp_path):
    model = model_for("double-dqn", new_env(view="discrete")).learn(32)
    model.save(tmp_path / "model")
    stock, obs = sb3.DQN.load(tmp_path / "model", new_env(view="discrete"), device="cpu"), np.arange(25)
    assert (
        stock.predict(obs, deterministic=True)[0].tolist()
        == model.predict(obs, deterministic=True)[0].tolist()
    )


def test_a_callback_sees_each_round_and_rollout_and_can_stop_training(model_for, new_env):
    model, witness = model_for("ppo", make_vec_env(new_env, 2)), Witness(last_step=38)
    model.learn(1000, witness, log_interval=1)
    assert (model.num_timesteps, witness.events) == (38, "(........)(........)(...)")


@pytest.mark.parametrize("algo", ["discrete-sac", "ppo"])
def test_learning_in_pieces_is_learning_at_once(model_for, weights, new_env, algo):
    pieces = model_for(algo, make_vec_env(new_env, 3))
    for steps in (10, 31, 19):
        pieces.learn(steps, Witness(), reset_num_timesteps=False, log_interval=None)
    assert torch.equal(weights(pieces), weights(model_for(algo, make_vec_env(new_env, 3)).learn(60)))


@pytest.mark.parametrize("algo", ["dqn", "a2c"])
def test_learning_starts_afresh_from_the_middle_of_a_round(model_for, new_env, tmp_path, algo):
    model = model_for(algo, make_vec_env(new_env, 3)).learn(40)
    model.save(tmp_path / "model")
    updates = model.optimiser.steps
    assert model.learn(48, Witness()).optimiser.steps == updates + 2
    loaded = type(model).load(tmp_path / "model", make_vec_env(new_env, 3), device="cpu")
    assert loaded.learn(48, Witness(), reset_num_timesteps=False).optimiser.steps == 2


def test_set_env_moves_training_to_that_environment(model_for, new_env, tmp_path):
    model, other = model_for("dqn", new_env(view="discrete")).learn(5), Monitor(new_env(view="discrete"))
    model.save(tmp_path / "model")
    model.set_env(other)
    model.learn(9, reset_num_timesteps=False)
    assert other.get_total_steps() == 9
    with pytest.raises(ValueError, match="no environment"):
        type(model).load(tmp_path / "model").learn(1)


def test_logs_go_where_sb3_puts_them_and_nowhere_else(model_for, new_env, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    model_for("dqn", new_env()).learn(5)
    assert not list(tmp_path.glob("SB3*"))
    model = model_for("dqn", new_env(), tensorboard_log=str(tmp_path / "logs"))
    for reset in (True, False, True):
        model.learn(5, reset_num_timesteps=reset).logger.close()
    assert sorted(path.name for path in (tmp_path / "logs").iterdir()) == ["DQN_1", "DQN_2"]


@pytest.mark.parametrize(
    ("env", "settings", "reason"),
    [
        ({"start": 1}, {}, "actions from 0"),
        ({}, {"policy_kwargs": {"optimizer_class": torch.optim.SGD}}, "plain Adam or RMSprop"),
    ],
)
def test_what_would_go_wrong_silently_is_refused(model_for, new_env, env, settings, reason):
    with pytest.raises(ValueError, match=reason):
        model_for("dqn", new_env(**env), **settings)


def test_the_manual_has_every_learner_and_setting_and_an_example_that_runs(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "learners.md").read_text(encoding="utf-8")
    names = {name for algo in ALGOS for name in (algo, *combine(algo, {}, {}))}
    methods = (Path(__file__).parents[2] / "docs" / "methods.md").read_text(encoding="utf-8")
    assert {name for name in names if f"`{name}`" not in manual + methods} == set()

    monkeypatch.chdir(tmp_path)
    example = manual.split("```python")[1].split("```")[0]
    exec(example.replace("_000", "0").replace("n_steps=3", "n_steps=3, compile=False"), {})
    assert len(list(tmp_path.glob("checkpoints/*.zip"))) == 2
