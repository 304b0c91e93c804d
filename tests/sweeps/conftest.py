import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest


@pytest.fixture(scope="session")
def harness():
    """The processes and faults that the full-length trials in benchmarks/ use too."""
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/sweep_harness.py")))
