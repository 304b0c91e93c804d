import json
import runpy
from dataclasses import asdict
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from kbrl_cli.commands.app import app
from kbrl_cli.reports import plots
from kbrl_cli.sweeps import driver, worker


@pytest.fixture(scope="session")
def harness():
    """The processes and faults that the full-length trials in benchmarks/ use too."""
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/sweep_harness.py")))


class ThisProcess:
    """Does a worker's work without its seconds of start-up, where a test is about the runs alone."""

    def __init__(self, jobs=None):
        pass

    def close(self):
        pass

    def fit(self, needs):
        pass

    def slots(self):
        return 1

    def run(self, jobs, folder, hear):
        for job in jobs:
            message = asdict(job) | {"folder": str(folder / job.name)}
            yield job.name, worker._error_of(message, partial(hear, job.name))


@pytest.fixture
def kbrl(tmp_path, monkeypatch):
    """Runs a command with `--json` in an empty folder. Gives its object or, if it should fail, its error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(driver, "ThisMachine", ThisProcess)
    monkeypatch.setattr(plots, "draw", lambda groups: ([{} for _ in groups], b""))  # most of a report's time

    def run(command, status=0):
        result = CliRunner().invoke(app, [*command.split(), "--json"], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stderr if status else json.loads(result.stdout)

    return run
