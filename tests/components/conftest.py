import importlib.util
import shlex
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest
from typer.testing import CliRunner

from kbrl_cli import train
from kbrl_cli.algos.hyperparams import ON_POLICY
from kbrl_cli.commands.app import app

ENVS = Path(__file__).with_name("component_envs.py")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Each test works in a folder of its own, which holds component_envs.py."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(ENVS, tmp_path)


@pytest.fixture(scope="session")
def envs():
    spec = importlib.util.spec_from_file_location("component_envs", ENVS)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@pytest.fixture
def command():
    return lambda line: CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)


@pytest.fixture
def capacity():
    """Writes the rules of a `Warehouse`: a joint shield, and advice that often runs into it."""

    def write():
        Path("capacity.bc").write_text(
            "action overfill := sum(act[P] for P in 0..9) > obs[0].\n-overfill.\n"
            "action most(P) := act[P] == 5 for P in 0..9.\n"
            "fluent dear(P) := obs[1 + P] > 0.5 for P in 0..9.\nmost(P) if dear(P).\n"
        )
        return "capacity.bc"

    return write


@pytest.fixture
def brief():
    """Trains a small network without compiling. With `stop` it is interrupted at that step."""

    def trained(env, out="run", stop=None, hyperparams=None, **options):
        def on_progress(progress):
            if stop is not None and progress.step >= stop:
                raise KeyboardInterrupt

        on_policy = options.get("algo") in ON_POLICY
        small = {"n_steps": 8} if on_policy else {"learning_starts": 20, "train_freq": 8, "batch_size": 8}
        options = {"steps": 64, "eval_freq": 64, "eval_episodes": 2, "compile": False} | options
        options["hyperparams"] = small | {"net_arch": [8]} | (hyperparams or {})
        with nullcontext() if stop is None else pytest.raises(KeyboardInterrupt):
            return train(env, out=out, on_progress=on_progress, **options)

    return trained
