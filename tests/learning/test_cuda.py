"""The GPU path. Without a GPU these are skipped, and `test_updates.py` checks only where tensors lie."""

import numpy as np
import pytest
import torch

from kbrl_cli import load_agent
from kbrl_cli.algos.hyperparams import ALGOS
from kbrl_cli.runs.saved import evaluate_run

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
    pytest.mark.filterwarnings("ignore:You are trying to run .* on the GPU"),
]


@pytest.mark.parametrize("algo", ALGOS)
@pytest.mark.parametrize(("view", "method"), [("image", "teach"), ("box", "clone"), ("box", "none")])
def test_a_gpu_trains_as_the_cpu_does(make, doors, monkeypatch, algo, view, method):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    options = {"method": method, "env_kwargs": {"view": view}, "hyperparams": {"optimizer_eps": 1e-2}}
    cpu, gpu = (make(algo, device=name, **options, **doors()) for name in ("cpu", "cuda"))
    before = cpu.optimiser.weights.clone()
    gpu.optimiser.weights.copy_(before)
    if hasattr(cpu, "target_weights"):
        gpu.target_weights.copy_(cpu.target_weights)
    cpu.advance(64)
    gpu.advance(64)
    assert gpu.optimiser.steps == cpu.optimiser.steps > 3
    assert (gpu.optimiser.weights.cpu() - cpu.optimiser.weights).norm() < 0.01 * (
        cpu.optimiser.weights - before
    ).norm()


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_a_run_on_images_takes_the_gpu_goes_on_and_is_deployed(run, doors, tiny_envs, new_env, algo):
    options = {"env_kwargs": {"view": "image"}, "device": "auto", "compile": True, **doors()}
    first = run(algo, **options)
    longer = run(algo, steps=240, out=first["folder"], **options)
    assert (longer["device"], longer["steps"], longer["violations"]) == ("cuda", 240, 0)
    assert np.isfinite(evaluate_run(first["folder"], env=f"{tiny_envs}:Doors", episodes=2).mean_return)
    obs, info = new_env(view="image").reset(seed=0)
    agent = load_agent(first["folder"], allowed="none")
    assert agent.act(obs, info) in set(range(4)) - {info["closed"]}
