import shlex

import pytest
from typer.testing import CliRunner

from kbrl_cli.commands.app import app


@pytest.fixture
def kbrl(tmp_path, monkeypatch):
    """Runs a command line in this process, in an empty folder. An uncaught exception fails the test."""
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
