import runpy
from functools import partial
from pathlib import Path

import pytest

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
