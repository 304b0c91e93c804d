import json
import runpy
from functools import partial
from pathlib import Path

import pytest
from typer.testing import CliRunner

from kbrl_cli.commands.app import app

SIMULATED = runpy.run_path(str(Path(__file__).with_name("simulated.py")))


@pytest.fixture
def run(tmp_path):
    """`simulated.write_run`, into the test's folder."""
    return partial(SIMULATED["write_run"], tmp_path)


@pytest.fixture
def sweep(tmp_path):
    """Makes the test's folder the sweep of the planned runs."""
    return partial(SIMULATED["write_sweep"], tmp_path)


@pytest.fixture
def arm(run):
    """Writes a run for each step at which one is to learn, with rules unless told otherwise."""

    def write(learns_at, method="teach", **given):
        named = {"rules": "none" if method == "none" else "cartpole.bc", "method": method} | given
        return [run(seed, steps, **named) for seed, steps in enumerate(learns_at)]

    return write


@pytest.fixture
def report(tmp_path, monkeypatch):
    """Runs `kbrl report` on the test's folder, without the plots, which take most of its time."""
    monkeypatch.setattr("kbrl_cli.reports.plots.draw", lambda groups: ([{} for _ in groups], b""))

    def invoke(*options, code=0):
        result = CliRunner().invoke(app, ["report", str(tmp_path), *options], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in options else result.output

    return invoke
