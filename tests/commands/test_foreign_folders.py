"""Someone else's run folder is data: it imports nothing, writes nowhere else and unpickles nothing."""

import base64
import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

TRAIN = "train --env cartpole --no-compile -n 60 --eval-episodes 1 --out run"
PLANTED = """
from pathlib import Path
import gymnasium as gym

Path("ran").touch()

class Wrapper(gym.Wrapper):
    pass

def Env():
    return gym.make("CartPole-v1")

def advise(obs, info):
    return [0]
"""


class TouchesWhenUnpickled:
    def __reduce__(self):
        return Path("ran").resolve().touch, ()


@pytest.fixture
def run(kbrl):
    assert kbrl(TRAIN).exit_code == 0
    Path("planted.py").write_text(PLANTED)
    return Path("run")


def edit_settings(run, **changes):
    config = json.loads((run / "config.json").read_text())
    config["settings"] |= changes
    (run / "config.json").write_text(json.dumps(config))


def replace_member(path, name, change):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members.items():
            archive.writestr(member, change(content) if member == name else content)


@pytest.mark.parametrize(
    "changes",
    [
        {"gym_packages": ["planted"]},
        {"env_wrapper": ["planted.py:Wrapper"]},
        {"env": "planted.py:Env"},
        {"env": "planted:CartPole-v1"},
        {"advisor": "planted.py:advise"},
        {"allowed": "planted:advise"},
    ],
    ids=str,
)
def test_settings_import_nothing(kbrl, run, changes):
    edit_settings(run, **changes)
    for line in ("eval run", "eval run --mode rules", TRAIN):
        refused = kbrl(line)
        assert refused.exit_code == 2
        assert "planted" in refused.stderr
    assert not Path("ran").exists()


def test_a_report_imports_nothing(kbrl, run):
    edit_settings(run, gym_packages=["planted"], env="planted.py:Env", advisor="planted.py:advise")
    assert kbrl("report run").exit_code == 0
    assert not Path("ran").exists()


def test_code_that_the_user_names_is_imported(kbrl, run):
    edit_settings(run, env_wrapper=["planted.py:Wrapper"])
    assert kbrl("eval run --env-wrapper planted.py:Wrapper").exit_code == 0
    assert Path("ran").exists()


def test_a_path_in_the_settings_is_not_written_to(kbrl, run):
    edit_settings(run, tensorboard_log="elsewhere")
    assert kbrl("eval run").exit_code == 0
    (run / "summary.json").unlink()
    assert kbrl(TRAIN).exit_code == 0
    assert not Path("elsewhere").exists()


def test_a_link_is_not_written_through(kbrl, run):
    Path("precious").write_text("mine")
    for name in ("summary.json", "monitor.csv"):
        (run / name).unlink()
    (run / "monitor.csv").symlink_to(Path("precious").resolve())
    assert "is a symbolic link" in kbrl(TRAIN).stderr
    assert Path("precious").read_text() == "mine"


def test_the_pickles_that_sb3_keeps_in_a_model_are_not_read(kbrl, run):
    def plant(data):
        planted = {":serialized:": base64.b64encode(pickle.dumps(TouchesWhenUnpickled())).decode()}
        return json.dumps(json.loads(data) | {"policy_class": planted})

    before = kbrl("eval run --json").stdout
    replace_member(run / "model.zip", "data", plant)
    assert json.loads(kbrl("eval run --json").stdout) == json.loads(before)
    assert not Path("ran").exists()


def test_weights_that_hold_an_object_are_refused(kbrl, run):
    weights = io.BytesIO()
    torch.save({"weight": TouchesWhenUnpickled()}, weights)
    replace_member(run / "model.zip", "policy.pth", lambda _: weights.getvalue())
    assert kbrl("eval run").exit_code == 2
    assert not Path("ran").exists()


def test_a_checkpoint_that_holds_an_object_is_refused(kbrl, run):
    (run / "summary.json").unlink()
    np.savez(run / "checkpoint.npz", state=np.array([TouchesWhenUnpickled()]))
    refused = kbrl(TRAIN)
    assert refused.exit_code == 2
    assert "checkpoint.npz is damaged" in refused.stderr
    assert not Path("ran").exists()


@pytest.mark.parametrize("hyperparams", [{"tensorboard_log": "elsewhere"}, {"net_arch": "wide"}], ids=str)
def test_learner_settings_from_a_folder_are_checked(kbrl, run, hyperparams):
    edit_settings(run, hyperparams=hyperparams)
    refused = kbrl("eval run")
    assert refused.exit_code == 2
    assert next(iter(hyperparams)) in refused.stderr


def test_a_damaged_summary_is_named(kbrl, run):
    (run / "summary.json").write_text("{}")
    assert "summary.json is damaged" in kbrl(TRAIN).stderr


@pytest.mark.parametrize("content", ["", "[]", '{"format": 2}', '{"format": 1, "settings": {"env": 3}}'])
def test_a_damaged_config_is_named(kbrl, content):
    Path("run").mkdir()
    Path("run/config.json").write_text(content)
    for line in ("eval run", TRAIN):
        refused = kbrl(line)
        assert refused.exit_code == 2
        assert "config.json" in refused.stderr
