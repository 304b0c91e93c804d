import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from kbrl_cli.commands.app import app


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An otherwise empty working folder that holds `own.py`, a user's environments."""
    shutil.copy(Path(__file__).with_name("user_envs.py"), tmp_path / "own.py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    return tmp_path


@pytest.fixture
def command(project):
    """Runs a command line with --json. Gives what it printed or, if it is to fail, its message."""

    def run(line, status=0):
        result = CliRunner().invoke(app, [*shlex.split(line), "--json"], catch_exceptions=False)
        assert result.exit_code == status, result.stderr
        run.stderr = result.stderr
        return result.stderr if status else json.loads(result.stdout)

    return run


@pytest.fixture
def train(command):
    """A run of a few steps, in the folder `run`."""
    short = "-n 120 --eval-freq 25 --eval-episodes 1 --no-compile --out run"
    return lambda line, status=0: command(f"train {short} {line}", status)
