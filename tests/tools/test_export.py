"""Exported agents under onnxruntime, against `load_agent`."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from kbrl_cli import load_agent, load_rules, train
from kbrl_cli.envs.imports import import_object
from kbrl_cli.runs.models import load_learner, save_model
from kbrl_cli.runs.saved import open_run

HERE = Path(__file__).parent
NOISE = f"{HERE}/spaces_env.py:Noise"
SHIELD = """
action go(A) := A for A in 2..5.
feature gap := obs[0] - obs[1].
-go(2) if obs[0] > 0.
-go(3) if prev(obs[1]) > 0.
-go(4) if obs[2] > 20.
"""


def exported(kbrl, algo="dqn", rules=None, **spaces):
    """A run with random weights, whose actions vary far more than a barely trained one's, and its graph."""
    if rules:
        Path("rules.bc").write_text(rules)
    options = {"rules": "rules.bc", "method": "mask"} if rules else {}
    options |= {"hyperparams": {"n_steps": 2, "n_envs": 1, "batch_size": 2}} if algo == "ppo" else {}
    train(NOISE, algo=algo, env_kwargs=spaces, steps=2, eval_episodes=1, compile=False, out="run", **options)

    with open_run(Path("run"), env=NOISE) as (settings, task, _):
        learner, generator = (
            load_learner(settings, task, Path("run/model.zip")),
            torch.Generator().manual_seed(0),
        )
    for name, weights in learner.policy.named_parameters():
        spread = weights[0].numel() ** -0.5 * 2 if weights.ndim > 1 else 0.05
        weights.data.copy_(
            torch.randn(weights.shape, generator=generator) * spread + 0.1 * ("factor" in name)
        )
    save_model(learner, Path("run/model.zip"))
    said = json.loads(kbrl("export run --json").stdout)
    return onnxruntime.InferenceSession("agent.onnx"), said, import_object(NOISE)(**spaces)


def states(env, count):
    env.observation_space.seed(0)
    return [env.observation_space.sample() for _ in range(count)]


def batch(values):
    array = np.array(values)
    return array.astype(np.float32) if array.dtype.kind == "f" else array


@pytest.mark.parametrize("algo", ["dueling-dqn", "qrdqn", "ppo", "discrete-sac"])
def test_each_kind_of_network_acts_as_load_agent_does_under_its_shield(kbrl, algo):
    session, said, env = exported(kbrl, algo, SHIELD)
    assert said["inputs"] == {
        "obs": "float32 [batch, 3]",
        "memory": "float32 [batch, 2]",
        "allowed": "bool [batch, 4]",
    }
    rules, agent, seen = load_rules("run/rules.bc", env), load_agent("run"), states(env, 500)
    allowed, memory = zip(*((rules.decide(obs).masks[0] > 0, rules.memory) for obs in seen), strict=True)
    actions, scores = session.run(
        None, {"obs": batch(seen), "memory": batch(memory), "allowed": batch(allowed)}
    )
    assert actions.tolist() == [agent.act(obs) for obs in seen]
    assert len(set(actions)) > 2 and (scores.argmax(1) + 2 != actions).any()


def test_the_shield_cannot_be_left_out_and_a_bad_state_gets_no_action(kbrl):
    session, _, _ = exported(kbrl, rules="action a := 2.\n-a if obs[0] > 0.")
    obs = batch([[1.0, 2, 3], [np.nan, 2, 3], [1, 2, 3]])
    with pytest.raises(ValueError, match="allowed"):
        session.run(None, {"obs": obs})
    allowed = np.array([[0, 0, 0, 1], [0, 1, 1, 1], [0, 0, 0, 0]], bool)
    assert session.run(["action"], {"obs": obs, "allowed": allowed})[0].tolist() == [5, 1, 1]


@pytest.mark.parametrize(
    ("sees", "does", "inputs"),
    [
        ("parts", "box", ["obs.a", "obs.b.0", "obs.b.1", "obs.c"]),
        ("frames", "discrete", ["obs"]),
        ("image", "many", ["obs.image", "obs.x"]),
    ],
)
def test_the_graph_takes_and_gives_the_environments_own_spaces(kbrl, sees, does, inputs):
    session, said, env = exported(kbrl, sees=sees, does=does)
    assert (list(said["inputs"]), said["shield"]) == (inputs, [])
    agent, seen = load_agent("run"), states(env, 100)
    if sees == "frames":  # to a convolution all noise looks alike, so frames are blacked out at random
        seen = [obs * (obs[:, :1, :1] > 160) for obs in seen]

    def part(obs, name):
        for key in name.split(".")[1:]:
            obs = obs[int(key) if key.isdigit() else key]
        return obs

    (actions,) = session.run(["action"], {name: batch([part(obs, name) for obs in seen]) for name in inputs})
    assert actions.tolist() == [np.asarray(agent.act(obs)).tolist() for obs in seen]
    assert len(np.unique(actions, axis=0)) > 1


def test_a_joint_shield_is_asked_before_each_component(kbrl):
    session, said, env = exported(
        kbrl, rules="action over := act[0] + act[2] > obs[0] / 10 + 5.\n-over.", does="many"
    )
    assert list(said["outputs"]) == ["choice", "scores"]
    rules, agent = load_rules("run/rules.bc", env), load_agent("run")
    for obs in states(env, 60):
        decision, chosen = rules.decide(obs), ()
        for _ in range(3):
            inputs = {"chosen": [[*chosen, -1, -1][:2]], "allowed": decision.next(chosen).masks[:1] > 0}
            chosen += (int(session.run(["choice"], {"obs": obs[None]} | inputs)[0][0]),)
        assert list(decision.values(chosen)) == agent.act(obs).tolist()


def test_a_stored_run_is_deployed_with_its_shield_and_no_pytorch(kbrl):
    (run,) = HERE.parent.glob("runs/format1/runs/gridworld-ppo-*")
    shutil.copytree(run, "RUN_FOLDER")
    assert "load_rules(" in kbrl("export RUN_FOLDER").stdout
    assert str(HERE.parents[1]).encode() not in Path("agent.onnx").read_bytes()
    script = re.search(
        r"```python\n(.*?)```", (HERE.parents[1] / "docs/exporting.md").read_text("utf-8"), re.DOTALL
    )[1]
    script += "import sys; assert allowed[0, action] and 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("command", ["export", "distill"])
def test_a_file_is_not_replaced_unasked(kbrl, command):
    Path("mine").write_text("precious")
    result = kbrl(f"{command} {HERE} --out mine")
    assert result.exit_code == 2 and "give --force" in result.stderr
    assert "is not a run's folder" in kbrl(f"{command} {HERE} --out mine --force").stderr
    assert "there is no folder gone" in kbrl(f"{command} {HERE} --out gone/file").stderr
    assert Path("mine").read_text() == "precious"


@pytest.mark.parametrize(("command", "package"), [("export", "onnxscript"), ("distill", "sklearn")])
def test_a_missing_extra_names_its_install_command(kbrl, monkeypatch, command, package):
    (run,) = HERE.parent.glob("runs/format1/runs/gridworld-ppo-*")
    for name in [name for name in sys.modules if name.startswith((f"kbrl_cli.tools.{command}", package))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, package, None)
    result = kbrl(f"{command} {run}")
    assert result.exit_code == 2 and f"pip install '.[{command}]'" in result.stderr
