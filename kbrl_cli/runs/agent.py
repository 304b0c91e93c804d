"""A trained agent, with its shield, for use in another program."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from math import isfinite
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from kbrl_cli.envs.catalog import builtin_name, is_atari
from kbrl_cli.envs.conversion import set_conversion
from kbrl_cli.envs.imports import describe
from kbrl_cli.envs.legal_moves import mask_reader
from kbrl_cli.envs.make import make_env
from kbrl_cli.errors import UserError
from kbrl_cli.injection.component_task import ComponentTask, task_for
from kbrl_cli.injection.task import Task
from kbrl_cli.runs.evaluation import Player, player_for
from kbrl_cli.runs.folder import read_settings
from kbrl_cli.runs.models import BEST_MODEL, MODEL, load_learner
from kbrl_cli.runs.saved import note_if_unfinished
from kbrl_cli.runs.settings import RELEASE, RunSettings, is_none
from kbrl_cli.runs.shields import build_shield, own_rules_only, with_shield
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

    def act(self, obs: Any, info: dict[str, Any] | None = None) -> Any:
        """The action for an observation, both as the environment has them."""
        task, info = self._task, info or {}
        try:
            task.observe(obs, info, task.enforced)
        except (LookupError, TypeError, ValueError) as error:
            raise self._misfit(describe(error)) from error
        # A batch of one would otherwise pass through the network, and always give the first action.
        if task.obs.shape != task.encoder.space.shape:
            raise self._misfit(f"this one has the shape {np.shape(obs)}")
        # The product is much the quicker test, but may also overflow.
        if not (isfinite(np.vdot(task.obs, task.obs)) or np.isfinite(task.obs).all()):
            raise self._misfit("this one holds NaN or infinity")
        for _ in range(task.n_choices - 1):
            task.step(self._choose())
        if isinstance(task, ComponentTask):
            recorded: Any = tuple(task.values_of((*task.chosen, self._choose())))
            action = task.components.pack(recorded)
            task.actions.clear()
        else:
            action = recorded = task.first_id + self._choose()
        if task.rules is not None:
            # Not `record`, whose counts may read an `info` that the caller has no other need to give.
            task.rules.executed(recorded)
        return action

    def _choose(self) -> int:
        preferences = self._player.prefer([self._task], [self._random])[0]
        return self._player.choose(self._task, preferences, self._random)[1]

    def _misfit(self, cause: str) -> UserError:
        return UserError(f"the agent takes one observation from {self._task.env.observation_space}: {cause}")


def load_agent(
    folder: str | Path,
    best: bool = False,
    *,
    rules: str | Path | None = None,
    allowed: str | None = None,
    env: gym.Env | None = None,
) -> Agent:
    """The last, or the best, model of a finished run. The environment's code is not needed.

    `rules` and `allowed` are enforced on any agent, in place of its run's own. A shield written in
    Python is code, so it must be named again as `allowed="module:function"`. Where legal moves come
    from `action_masks()`, pass the `env` that the agent acts in.
    """
    folder = Path(folder)
    saved = read_settings(folder)
    trained = own_rules_only(saved)
    stand_in = env if env is not None else stand_in_for(trained, *read_spaces(folder))
    set_conversion(stand_in, trained.conversion)
    own = trained.build_rules(stand_in)
    settings = with_shield(trained, own, rules, allowed if allowed is not None else _own_shield(saved, env))
    has_mask = mask_reader(stand_in) is not None
    if settings.legal_moves and not has_mask:
        raise UserError(
            "this agent obeys its environment's action_masks(): pass it as env=, "
            "or allowed='none' to let it make illegal moves"
        )
    legal_moves = has_mask and not is_none(allowed) and (saved.legal_moves or _predates_legal_moves(saved))

    enforced, shield = settings.enforced, build_shield(settings, own, stand_in)
    if shield is not None:
        # The agent takes no advice, so rules that only advise should need nothing of its caller.
        # The others are tied to the caller's `env` or to none: the stand-in's RAM is another game's.
        shield = shield.spawn(env) if shield.memory_size or (shield.has_shield and enforced) else None
    if shield is not None and shield.needs_env:
        raise UserError("these rules read the observation beneath the wrappers: pass the environment as env=")
    task = task_for(stand_in, shield, encoder_for(stand_in, trained, own), enforced, legal_moves)
    with _leaving_globals_alone():
        learner = load_learner(trained, task, folder / (BEST_MODEL if best else MODEL))
    note_if_unfinished(folder)
    return Agent(task, player_for("agent", settings, learner.scores))


def _own_shield(saved: RunSettings, env: gym.Env | None) -> str | None:
    """The run's `--allowed`, if that can be used without being named again."""
    if not saved.enforced or saved.allowed is None:
        return None
    if saved.allowed != "env":
        raise UserError(f"this run's shield is Python code. If you trust it, pass allowed={saved.allowed!r}")
    if env is None:
        raise UserError("this run's shield is its environment's action_masks(): pass it as env=")
    return "env"


def _predates_legal_moves(saved: RunSettings) -> bool:
    return saved.origin.release != RELEASE and "legal_moves" in saved.origin.defaulted


@contextmanager
def _leaving_globals_alone() -> Iterator[None]:
    """Making a learner seeds the global generators and sets PyTorch's threads, which are the caller's."""
    python, numpy, threads = random.getstate(), np.random.get_state(), torch.get_num_threads()
    try:
        with torch.random.fork_rng(devices=[]):  # or it would initialise every GPU
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_num_threads(threads)


def stand_in_for(settings: RunSettings, observation_space: gym.Space, action_space: gym.Space) -> gym.Env:
    """Something with the run's spaces and, for one of our environments, its vocabulary."""
    ours = builtin_name(settings.env) is not None or is_atari(settings.env)
    bare = settings.model_copy(update={"env_wrapper": [], "gym_packages": []})
    env: gym.Env = make_env(bare) if ours else gym.Env()
    if settings.changes_observation:
        env.observation_space = env.observation_space if ours else observation_space
        env = gym.ObservationWrapper(env)
    elif ours:
        env = gym.Wrapper(env)
    env.observation_space, env.action_space = observation_space, action_space
    return env
