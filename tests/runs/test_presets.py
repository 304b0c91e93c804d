"""`--preset`: SB3's defaults, or a file."""

import inspect
from pathlib import Path

import pytest
import stable_baselines3 as sb3

from kbrl_cli.bundled import EXPERIMENTS
from kbrl_cli.runs.naming import identity
from kbrl_cli.runs.settings import resolve


@pytest.mark.parametrize("algo", ["dqn", "ppo", "a2c"])
def test_sb3_has_no_gap_filled_by_our_presets(algo):
    hyperparams = resolve(env="cartpole", algo=algo, preset="sb3", hyperparams={"gamma": 0.5}).hyperparams
    stock = inspect.signature(getattr(sb3, algo.upper())).parameters
    shared = {name: stock[name].default for name in hyperparams.keys() & stock.keys()} | {"gamma": 0.5}
    assert len(shared) > 7 and shared.items() <= hyperparams.items()
    assert (hyperparams["n_envs"], hyperparams["scale_inputs"], hyperparams["reward_scale"]) == (1, False, 1)


def test_a_bundled_preset_is_such_a_file():
    path = EXPERIMENTS / "presets/cartpole.toml"
    assert identity(resolve(env="cartpole", algo="qrdqn", preset=path)) == identity(
        resolve(env="cartpole", algo="qrdqn")
    )


def test_a_file_may_cover_some_learners_and_hold_constants():
    Path("my.bc").write_text("let a := 1.\nlet b := 1.\nmove(left) if pole_angle < a * b.")
    text = 'steps = 777\ndecay = 0.25\n[dqn]\ngamma = 0.5\nmax_grad_norm = "none"\n[rules]\na = 2\nb = 3\n'
    Path("my.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    dqn = resolve(env="cartpole", preset="my.toml", rules="my.bc", constants={"b": 4})
    assert (dqn.steps, dqn.decay, dqn.constants) == (777, 0.25, {"a": 2, "b": 4})
    assert dqn.hyperparams == resolve(env="cartpole", preset="sb3").hyperparams | {
        "gamma": 0.5,
        "max_grad_norm": None,
    }
    assert resolve(**dqn.model_dump()) == dqn
    ppo = resolve(env="cartpole", algo="ppo", preset="my.toml")
    assert (ppo.steps, ppo.constants) == (777, {})
    assert ppo.hyperparams == resolve(env="cartpole", algo="ppo").hyperparams


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it holds no settings"),
        ("[dqn\n", "line 1"),
        ("[dqm]\ngamma = 1", "unknown table `dqm`: did you mean `dqn`?"),
        ("gamma = 0.9", "a learner's settings go under its table"),
        ('advisor = "code.py:f"', "unknown run setting `advisor`"),
        ("steps = -1", "setting `steps` should be greater than or equal to 1"),
        ("dqn = 3", "`dqn` should be a table"),
        ("[ppo]\ngama = 1", "[ppo] unknown ppo setting `gama`"),
        ('[dqn]\nlike = "ppo"\n[ppo]\nlike = "dqn"', "does not lead back"),
        ('[dqn]\nlike = "rules"\n[rules]', "`like` must name another learner's table"),
        ('[rules]\na = "x"', "[rules] `a` should be a number"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(kbrl, text, cause):
    Path("my.toml").write_text(text)
    refused = kbrl("train --env cartpole --preset my.toml")
    assert refused.exit_code == 2 and "my.toml" in refused.stderr and cause in refused.stderr
