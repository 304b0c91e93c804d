"""The built wheel, away from the checkout. benchmarks/installing.py tries whole installations."""

import json
import os
import site
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[2]
PLACES = {"kbrl_cli": "kbrl_cli"} | {
    name: f"kbrl_cli/data/{name}" for name in ("rules", "experiments", "examples")
}


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder) for path in paths}


def test_it_holds_the_package_the_rules_the_experiments_and_the_examples_and_nothing_else(unpacked):
    wanted = {Path(place, file) for source, place in PLACES.items() for file in files_in(ROOT / source)}
    assert {file for file in files_in(unpacked) if not file.parts[0].endswith(".dist-info")} == wanted


def test_a_sweep_finds_its_grammar_vocabulary_rules_preset_and_templates(unpacked, tmp_path):
    # An empty environment borrows our libraries, without the .pth file that leads to the checkout.
    bare = tmp_path / "bare"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", bare], check=True)
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(unpacked), *site.getsitepackages()])}

    def kbrl(line):
        command = [bare / "bin/python", "-m", "kbrl_cli", *line.split(), "--json"]
        return json.loads(subprocess.check_output(command, cwd=tmp_path, env=variables))

    sweep = kbrl("sweep --env gridworld --rules gridworld.bc --seeds 0 -n 50 --no-compile --jobs 1 --out out")
    assert (sweep["done"], sweep["failed"]) == (1, 0)
    assert "gridworld.bc" in (tmp_path / "out/report.html").read_text("utf-8")
    assert set(kbrl("reproduce")["experiments"]) == {path.stem for path in ROOT.glob("experiments/*.toml")}
