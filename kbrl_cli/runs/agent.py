"""A trained agent, with its shield, for use in another program."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from kbrl_cli.envs.catalog import builtin_name, is_atari
from kbrl_cli.envs.imports import describe
from kbrl_cli.envs.make import make_env
from kbrl_cli.errors import UserError
from kbrl_cli.injection.task import Task
from kbrl_cli.runs.evaluation import Player, player_for
from kbrl_cli.runs.folder import read_settings
from kbrl_cli.runs.models import BEST_MODEL, MODEL, load_learner
from kbrl_cli.runs.settings import RunSettings
from kbrl_cli.runs.spaces import read_spaces
from kbrl_cli.runs.tasks import encoder_for


class Agent:
    """The network with no advice and with the shield on: the run's `agent` mode."""

    def __init__(self, task: Task, player: Player) -> None:
        self._task, self._player = task, player
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Call at the start of each episode, to clear the rules' memory."""
        self._random = random.Random(seed)
        if self._task.rules is not None:
            self._task.rules.reset(seed)

    def act(self, obs: Any, info: dict[str, Any] | None = None) -> int:
        """The action id for an observation as the environment gives it."""
        task, info = self._task, info or {}
        try:
            task.observe(obs, info, self._player.shielded)
        except (LookupError, TypeError, ValueError) as error:
            raise self._misfit(describe(error)) from error
        # A batch of one would otherwise pass through the network, and always give the first action.
        if task.obs.shape != task.encoder.space.shape:
            raise self._misfit(f"this one has the shape {np.shape(obs)}")
        preferences = self._player.prefer([task], [self._random])[0]
        action = task.first_id + self._player.choose(task.decision, preferences, self._random)
        if task.rules is not None:
            # Not `record`, whose counts may read an `info` that the caller has no other need to give.
            task.rules.episode.action = action
        return action

    def _misfit(self, cause: str) -> UserError:
        return UserError(f"the agent takes one observation from {self._task.env.observation_space}: {cause}")


def load_agent(
    folder: str | Path, best: bool = False, *, allowed: str | None = None, env: gym.Env | None = None
) -> Agent:
    """The last, or the best, model of a finished run. The environment's code is not needed.

    A shield written in Python is code, so it must be named again: as `allowed="module:function"`
    or, if it was the environment's `action_masks()`, by passing the `env` that the agent acts in.
    """
    folder = Path(folder)
    saved = read_settings(folder)
    if saved.method == "none":
        allowed = None
    elif saved.allowed == "env" and allowed is None:
        if env is None:
            raise UserError("this run's shield is its environment's action_masks(): pass it as env=")
        allowed = "env"
    elif saved.allowed is not None and allowed is None:
        raise UserError(f"this run's shield is Python code. If you trust it, pass allowed={saved.allowed!r}")
    settings = saved.model_copy(update={"advisor": None, "allowed": allowed})
    stage = env if env is not None else _stand_in(settings, *read_spaces(folder))
    rules = settings.build_rules(stage)
    if rules is not None:
        # The agent takes no advice, so rules that only advise should need nothing of its caller.
        # The others are tied to the caller's `env` or to none: the stand-in's RAM is another game's.
        matter = rules.memory_size or (rules.has_shield and settings.method != "none")
        rules = rules.spawn(env) if matter else None
    task = Task(stage, rules, encoder_for(stage, settings, rules), settings.method != "none")
    with _leaving_globals_alone():
        learner = load_learner(settings, task, folder / (BEST_MODEL if best else MODEL))
    return Agent(task, player_for("agent", settings, learner.scores))


@contextmanager
def _leaving_globals_alone() -> Iterator[None]:
    """Making a learner seeds the global generators and sets PyTorch's threads, which are the caller's."""
    python, numpy, threads = random.getstate(), np.random.get_state(), torch.get_num_threads()
    try:
        with torch.random.fork_rng():
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_num_threads(threads)


def _stand_in(settings: RunSettings, observation_space: gym.Space, action_space: gym.Space) -> gym.Env:
    """Something with the run's spaces and, for one of our environments, its vocabulary."""
    ours = builtin_name(settings.env) is not None or is_atari(settings.env)
    base = (
        make_env(settings.model_copy(update={"env_wrapper": [], "gym_packages": []})) if ours else gym.Env()
    )
    env: gym.Env = gym.Wrapper(base)
    env.observation_space, env.action_space = observation_space, action_space
    return env
