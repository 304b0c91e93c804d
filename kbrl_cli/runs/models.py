"""A run's learner: making it, saving it as an SB3 file, and reading its weights back safely."""

import pickle
import zipfile
from collections.abc import Sequence
from pathlib import Path

import torch
from stable_baselines3.common.logger import Logger

from kbrl_cli.algos.build import build_learner
from kbrl_cli.algos.learner import Learner
from kbrl_cli.atomic import atomic_write
from kbrl_cli.errors import UserError
from kbrl_cli.injection.guide import Guide
from kbrl_cli.injection.task import Task
from kbrl_cli.runs.settings import RunSettings
from kbrl_cli.seeding import Stream, derive

MODEL, BEST_MODEL = "model.zip", "best_model.zip"


def make_learner(settings: RunSettings, tasks: Sequence[Task]) -> Learner:
    torch.set_num_threads(settings.threads)
    guide = Guide(
        settings.method,
        settings.schedule,
        replace=settings.shield_mode == "replace",
        task=tasks[0],
        n_envs=len(tasks),
        seed=derive(settings.seed, Stream.STEERING),
    )
    hyperparams = dict(settings.hyperparams)
    if "buffer_size" in hyperparams:  # the rest would never be filled
        hyperparams["buffer_size"] = min(hyperparams["buffer_size"], settings.steps)
    seed = derive(settings.seed, Stream.WEIGHTS)
    learner = build_learner(
        settings.algo, hyperparams, tasks, settings.device, guide=guide, seed=seed, compile=settings.compile
    )
    learner.set_logger(Logger(None, []))
    return learner


def save_model(learner: Learner, path: Path) -> None:
    with atomic_write(path) as file:
        learner.save(file)  # type: ignore[arg-type]


def load_learner(settings: RunSettings, task: Task, path: Path) -> Learner:
    """A learner that can only act, with the weights in `path`. Nothing else in the file is read."""
    if not path.is_file():
        raise UserError(f"{path.parent} has no {path.name}: its run has not finished")
    # SB3 checks PPO's batch size against the rollout of all the environments.
    tasks = [task] * settings.hyperparams["n_envs"]
    learner = make_learner(settings.model_copy(update={"steps": 1, "device": "auto"}), tasks)
    try:
        with zipfile.ZipFile(path) as archive, archive.open("policy.pth") as file:
            learner.policy.load_state_dict(torch.load(file, map_location="cpu", weights_only=True))
    except (zipfile.BadZipFile, KeyError, RuntimeError, TypeError, EOFError, pickle.UnpicklingError):
        raise UserError(f"{path} is damaged, or does not hold this run's weights") from None
    return learner
