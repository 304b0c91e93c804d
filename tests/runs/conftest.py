import json
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from kbrl_cli import train
from kbrl_cli.commands.app import app


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Each test works in a folder of its own, which holds run_envs.py."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(Path(__file__).with_name("run_envs.py"), tmp_path)


@pytest.fixture
def kbrl():
    """Runs a command line in this process. An uncaught exception fails the test."""
    return lambda line: CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)


@pytest.fixture
def result(kbrl):
    """The JSON of a command that must succeed."""

    def printed(line):
        done = kbrl(f"{line} --json")
        assert done.exit_code == 0, done.stderr
        return json.loads(done.stdout)

    return printed


@pytest.fixture
def tiny():
    """Trains a small network without compiling. With `stop` it is interrupted at that step."""

    def trained(env, out="run", stop=None, hyperparams=None, **options):
        def on_progress(progress):
            if stop is not None and progress.step >= stop:
                raise KeyboardInterrupt

        on_policy = options.get("algo") in ("ppo", "a2c")
        small = {"n_steps": 32} if on_policy else {"learning_starts": 20, "train_freq": 16, "batch_size": 8}
        options = {"steps": 200, "eval_freq": 100, "eval_episodes": 2, "compile": False} | options
        options |= {
            "hyperparams": small | {"net_arch": [8]} | (hyperparams or {}),
            "on_progress": on_progress,
        }
        if stop is None:
            return train(env, out=out, **options)
        with pytest.raises(KeyboardInterrupt):
            train(env, out=out, **options)
        return None

    return trained
