"""What a run records of its environment is what was played, and can be read again."""

import json
import math
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from kbrl_cli import load_agent
from kbrl_cli.envs.config import EnvConfig
from kbrl_cli.envs.make import make_env, resolve_env
from kbrl_cli.runs.spaces import read_spaces, write_spaces


def test_a_longer_limit_holds_inside_a_factory(command):
    assert command("eval --env own.py:hill --max-episode-steps 450 --episodes 1")["mean_return"] == -450


@pytest.mark.parametrize("name", ["MiniGrid-Empty-5x5-v0", "BabyAI-GoToRedBallNoDists-v0"])
@pytest.mark.parametrize("limit", [30, 300])
def test_the_recorded_limit_replaces_an_environments_max_steps(name, limit):
    env = make_env(resolve_env(EnvConfig(env=f"minigrid:{name}", max_episode_steps=limit)))
    env.reset(seed=0)
    assert [env.step(6)[3] for _ in range(limit)].index(True) == limit - 1


def test_tuples_and_their_like_reach_the_constructor_from_config_json_too(train, command):
    kwargs = "'window:(2,(3,))' 'fees:{1:[0.5]}' cap:inf"
    train(f"--env own.py:Ledger --env-kwargs {kwargs} --hyperparams 'net_arch:(8,8)'")
    assert command("eval run --env own.py:Ledger --episodes 1")["mean_return"] == 12


_KEYS = st.sampled_from(["a", "__tuple__", "__dict__", "__float__"])
_LEAVES = st.none() | st.booleans() | st.integers(-9, 9) | st.sampled_from([0.5, math.inf, math.nan, "inf"])
_VALUES = st.recursive(
    _LEAVES,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.tuples(inner)
        | st.dictionaries(_KEYS | st.integers(0, 2) | st.just((1, 2)), inner, max_size=2)
    ),
    max_leaves=5,
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(_VALUES)
def test_any_literal_survives_strict_json(value):
    # Built without validation, which would read a tagged object as the value that it stands for.
    config = EnvConfig.model_construct(env="x", env_kwargs={"key": value})
    text = json.dumps(config.model_dump(mode="json"), allow_nan=False)
    assert repr(EnvConfig.model_validate_json(text).env_kwargs) == repr({"key": value})


def test_an_agent_loads_with_an_unbounded_integer_box(train):
    train("--env own.py:Stock")
    assert load_agent("run").act(np.int64([3, 1])) in range(3)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-np.inf, np.inf, (2,), np.int64),
        spaces.Box(0, 2**64 - 1, (2,), np.uint64),
        spaces.Box(np.int64([0, -(2**53) - 1]), np.int64([2**63 - 1, 2**53 + 1]), dtype=np.int64),
        spaces.Box(-np.inf, 0.1, (), np.float16),
        spaces.Box(0, 1, (2, 2), np.bool_),
        spaces.Box(0, 1, (0,)),
        spaces.OneOf([spaces.Discrete(2, start=3), spaces.Box(0, 1, (2,))]),
    ],
    ids=str,
)
def test_spaces_are_read_as_they_were_written(tmp_path, space):
    write_spaces(tmp_path, SimpleNamespace(observation_space=space, action_space=spaces.Discrete(2)))
    read = read_spaces(tmp_path)[0]
    assert read == space
    assert np.array_equal(getattr(read, "high", 0), getattr(space, "high", 0))


def test_integer_bounds_that_were_written_as_floats_are_read(tmp_path):
    bounds = {"low": "-9.223372036854776e+18", "high": ["5.0", "9.223372036854776e+18"]}
    box = {"kind": "box", "shape": [2], "dtype": "int64", **bounds}
    (tmp_path / "spaces.json").write_text(json.dumps({"observation": box, "action": box}))
    space = read_spaces(tmp_path)[0]
    assert (space.low.tolist(), space.high.tolist()) == ([-(2**63)] * 2, [5, 2**63 - 1])


def test_a_fingerprint_covers_the_users_files_wherever_they_lie(project, monkeypatch):
    from kbrl_cli.envs.imports import fingerprint

    files = {
        "main.py": "import json, numpy, kbrl_cli\nraise SystemExit\ndef f():\n    from roads import lights",
        "roads/__init__.py": "register(entry_point='roads.city:City')",
        "roads/lights.py": "from . import timing",
        "roads/timing.py": "import main",
        "roads/city.py": "",
        "roads/unused.py": "",
    }
    for name, text in files.items():
        (project / "a (1)" / name).parent.mkdir(parents=True, exist_ok=True)
        (project / "a (1)" / name).write_text(text)
    shutil.copytree(project / "a (1)", project / "b")
    before = fingerprint(["a (1)/main.py:Env(size=1)", "gymnasium.wrappers.FlattenObservation"])
    assert before.keys() == files.keys() - {"roads/unused.py"}

    monkeypatch.chdir(project / "b")
    assert fingerprint(["main:Env"]) == before
    (project / "b/roads/timing.py").write_text("import main; GREEN = 2")
    assert {name for name, digest in fingerprint(["main.py:Env"]).items() if digest != before[name]} == {
        "roads/timing.py"
    }
    assert "roads" not in sys.modules
