"""How often an exported agent and `load_agent` pick different actions, for each learner.

python benchmarks/exporting.py FOLDER
"""

import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime

from kbrl_cli import load_agent, load_rules, train
from kbrl_cli.algos.hyperparams import ALGOS
from kbrl_cli.tools.export.onnx_file import export_run

ENV, STEPS, STATES = "Acrobot-v1", 3000, 10_000
SHIELD = "action push(A) := A for A in 0..2.\n-push(0) if obs[4] > 2.\n-push(2) if prev(obs[5]) < -3.\n"

folder = Path(sys.argv[1])
folder.mkdir(exist_ok=True)
(folder / "shield.bc").write_text(SHIELD)
for algo in ALGOS:
    run = folder / algo
    train(ENV, algo=algo, rules=folder / "shield.bc", steps=STEPS, eval_episodes=1, compile=False, out=run)
    session = onnxruntime.InferenceSession(export_run(run, best=False).content)
    env, agent = gym.make(ENV), load_agent(run)
    rules, rows, actions, over = load_rules(run / "rules.bc", env), [], [], True
    for step in range(STATES):
        if over:
            obs, info = env.reset(seed=step)
            agent.reset()
            rules.reset()
        rows.append((obs, rules.decide(obs, info).masks[0] > 0, rules.memory))
        actions.append(agent.act(obs, info))
        obs, _, terminated, truncated, info = env.step(actions[-1] if step % 3 else step // 3 % 3)
        over = terminated or truncated
    inputs = dict(zip(("obs", "allowed", "memory"), map(np.array, zip(*rows, strict=True)), strict=True))
    exported, scores = session.run(None, inputs)
    shielded = (scores.argmax(1) != exported).sum()
    print(f"{algo}: {(exported != actions).sum()} of {STATES:,} differ; the shield changed {shielded}")
