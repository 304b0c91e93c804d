"""Makes the folders beside this file. It must be run with kbrl 0.1.0: see README.md."""

import base64
import json
import os
import re
import shutil
import sys
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

from kbrl_cli import train
from kbrl_cli.runs.saved import evaluate_run

HERE = Path(__file__).resolve().parent
TINY = {"compile": False, "steps": 300, "eval_freq": 100, "eval_episodes": 2}
REPLAY = {"net_arch": [8], "learning_starts": 50, "batch_size": 8, "n_steps": 3}
ROLLOUT = {"net_arch": [8], "n_steps": 16}
SHELVES = {"env": "run_envs.py:Shelves", "allowed": "env"}
# For each run: its options, and the step at which it is interrupted, if it is.
RUNS = {
    "dqn": ({"env": "cartpole", "hyperparams": REPLAY}, None),
    "qrdqn": ({"env": "cartpole", "algo": "qrdqn", "rules": "cartpole.bc", "hyperparams": REPLAY}, None),
    "sac": ({"env": "FrozenLake-v1", "algo": "discrete-sac", "hyperparams": REPLAY}, None),
    "shielded": ({"env": "gridworld", "algo": "ppo", "rules": "gridworld.bc", "hyperparams": ROLLOUT}, None),
    "masks": ({"env": "run_envs.py:Crates", "algo": "a2c", "hyperparams": ROLLOUT}, None),
    "pong": ({"env": "pong", "rules": "pong.bc", "max_episode_steps": 200, "hyperparams": REPLAY}, None),
    "dqn-unfinished": ({"env": "cartpole", "seed": 1, "hyperparams": REPLAY}, 200),
    "ppo-unfinished": (
        {"env": "cartpole", "algo": "ppo", "rules": "cartpole.bc", "hyperparams": ROLLOUT},
        200,
    ),
    "masks-unfinished": (SHELVES | {"algo": "dueling-dqn", "hyperparams": REPLAY}, 200),
}


def make(options, stop):
    def on_progress(progress):
        if stop and progress.step >= stop:
            raise KeyboardInterrupt

    before = set(Path().glob("kbrl-runs/*"))
    with suppress(KeyboardInterrupt):
        train(**options, on_progress=on_progress)
    (folder,) = set(Path().glob("kbrl-runs/*")) - before
    (folder / ".lock").unlink(missing_ok=True)
    for path in folder.glob("*.zip"):
        scrub(path)
    return folder


def scrub(path):
    """Empty what describes the machine: SB3's note on the system, and its pickles, which hold paths."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist() if name != "system_info.txt"}
    data = json.loads(members["data"])
    members["data"] = json.dumps(
        {
            key: value
            for key, value in data.items()
            if not isinstance(value, dict)
            or not re.search(rb"\.py", base64.b64decode(value.get(":serialized:", "")))
        }
    )
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def scores(folder, options):
    named = {"env": options["env"]} if ":" in options["env"] else {}
    modes = ["agent", *["assisted"] * ("rules" in options)]
    return {mode: evaluate_run(folder, mode, episodes=3, **named).mean_return for mode in modes}


def main():
    sys.argv = ["make.py"]
    index = {}
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        shutil.copy(HERE.parent / "run_envs.py", ".")
        for name, (own, stop) in RUNS.items():
            folder = make(TINY | own, stop)
            index[name] = {"folder": folder.name, "options": TINY | own}
            if not stop:
                index[name]["scores"] = scores(folder, own)
        shutil.copytree("kbrl-runs", HERE / "runs")
    (HERE / "index.json").write_text(json.dumps(index, indent=1) + "\n")


if __name__ == "__main__":
    main()
