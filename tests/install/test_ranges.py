"""The versions that pyproject.toml admits."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
RANGES = {each.name: each.specifier for each in map(Requirement, PROJECT["dependencies"])}


@pytest.mark.parametrize(
    ("name", "broken", "working"),
    [
        ("opencv-python-headless", "4.10.0.82", "4.10.0.84"),  # built for NumPy 1
        ("tensorboard", "2.20.0", "2.21.0"),  # imports pkg_resources, which setuptools has dropped
    ],
)
def test_a_range_starts_at_the_first_version_that_works(name, broken, working):
    assert broken not in RANGES[name] and working in RANGES[name]
