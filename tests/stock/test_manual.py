"""The examples of docs/python.md, shortened."""

import logging
import re
from functools import partial
from pathlib import Path

import pytest
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

from kbrl_cli import KnowledgeMaskCallback, KnowledgeOverride, load_rules

PAGE = (Path(__file__).parents[2] / "docs/python.md").read_text("utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SB3_LOGDIR", str(tmp_path))


@pytest.mark.parametrize("number", range(6))
def test_an_example_runs_and_warns_of_nothing(number, caplog):
    assert len(EXAMPLES) == 6
    code = EXAMPLES[number].replace("steps=10_000", "steps=10_000, compile=False").replace("10_000", "256")
    code = code.replace("seed=0)", "seed=0, compile=False)")
    names = {"__name__": "__main__"}
    exec(code, names)
    if "model" in names:
        assert names["model"].num_timesteps == 256
    if "summary" in names:
        assert names["summary"]["steps"] == 256
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize("kind", [DQN, MaskablePPO])
def test_the_shield_holds_in_other_processes(kind):
    rules = load_rules("gridworld.bc", "gridworld")
    env = make_vec_env(
        "kbrl_cli.envs.registry:kbrl/GridWorld-v0",
        n_envs=2,
        wrapper_class=partial(KnowledgeOverride, rules=rules),
        vec_env_cls=SubprocVecEnv,
    )
    steps = []

    def watch(locals_, _):
        steps.extend(zip(locals_["rewards"], locals_["infos"], strict=True))
        return True

    settings = {"buffer_size": 1000} if kind is DQN else {"n_steps": 128}
    try:
        kind("MlpPolicy", env, seed=0, **settings).learn(
            512, [KnowledgeMaskCallback(), ConvertCallback(watch)]
        )
    finally:
        env.close()
    assert len(steps) == 512 and all(reward > -600 and not info["overridden"] for reward, info in steps)
