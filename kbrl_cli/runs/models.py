"""A run's learner: making it, saving it as an SB3 file, and reading its weights back safely."""

import pickle
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch
from stable_baselines3.common.logger import Logger

from kbrl_cli.algos.build import build_learner
from kbrl_cli.algos.interface import Algorithm
from kbrl_cli.algos.learner import Learner
from kbrl_cli.algos.optimiser import without_dynamo
from kbrl_cli.atomic import atomic_write
from kbrl_cli.errors import UserError
from kbrl_cli.injection.sb3.callback import KnowledgeMaskCallback
from kbrl_cli.injection.sb3.wrapper import KnowledgeOverride
from kbrl_cli.injection.task import Task
from kbrl_cli.runs.settings import RunSettings

MODEL, BEST_MODEL = "model.zip", "best_model.zip"


def make_learner(settings: RunSettings, tasks: Sequence[Task]) -> Algorithm:
    """Our learner, the wrapper around each task's environment, and the callback, as in a script."""
    torch.set_num_threads(settings.threads)
    schedule = settings.p0, settings.decay, settings.decay_steps
    options: dict[str, Any] = {"obs_keys": settings.obs_keys, "legal_moves": settings.legal_moves}
    envs = [KnowledgeOverride(task.env, task.rules, *schedule, **options) for task in tasks]
    hyperparams = dict(settings.hyperparams)
    if "buffer_size" in hyperparams:  # the rest would never be filled
        hyperparams["buffer_size"] = min(hyperparams["buffer_size"], settings.steps * tasks[0].n_choices)
    learner = build_learner(
        settings.algo, hyperparams, envs, device=settings.device, seed=settings.seed, compile=settings.compile
    )
    learner.set_logger(Logger(None, []))
    learner.attach(KnowledgeMaskCallback(settings.method, settings.shield_mode))
    return learner


def save_model(learner: Learner, path: Path) -> None:
    with atomic_write(path) as file, without_dynamo():
        learner.save(file)  # type: ignore[arg-type]


def load_learner(settings: RunSettings, task: Task, path: Path) -> Learner:
    """A learner that can only act, with the weights in `path`. Nothing else in the file is read."""
    if not path.is_file():
        raise UserError(f"{path.parent} has no {path.name}: its run has not finished")
    torch.set_num_threads(settings.threads)
    # SB3 checks PPO's batch size against the rollout of all the environments.
    envs = [_Spaces(task) for _ in range(settings.hyperparams["n_envs"])]
    hyperparams = settings.hyperparams | ({"buffer_size": 1} if "buffer_size" in settings.hyperparams else {})
    # A run that was trained on a GPU may be opened where there is none.
    device = "cpu" if settings.device == "cpu" else "auto"
    learner = build_learner(settings.algo, hyperparams, envs, device=device, seed=settings.seed)
    load_weights(learner, path)
    return learner


def load_weights(learner: Learner, path: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive, archive.open("policy.pth") as file:
            learner.policy.load_state_dict(torch.load(file, map_location="cpu", weights_only=True))
    except zipfile.BadZipFile, KeyError, RuntimeError, TypeError, EOFError, pickle.UnpicklingError:
        raise UserError(f"{path} is damaged, or does not hold this run's weights") from None


class _Spaces(gym.Env):
    """All that a network needs to know of a task."""

    def __init__(self, task: Task) -> None:
        self.observation_space, self.action_space = task.encoder.space, gym.spaces.Discrete(task.n_actions)
