"""A short trial of a user's environment: does it obey its seed, and do its copies disturb each other?

It plays copies of its own, which it closes, and executes only actions that the rules and the mask allow.
"""

import io
import logging
import pickle
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from itertools import count, islice
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from kbrl_cli.envs.base_layer import base_layer, layers
from kbrl_cli.envs.catalog import builtin_name, is_atari
from kbrl_cli.envs.encoding import Encoder
from kbrl_cli.envs.fixed_draws import global_generators_restored
from kbrl_cli.envs.isolated_server import can_travel
from kbrl_cli.envs.make import make_env
from kbrl_cli.errors import UserError
from kbrl_cli.injection.component_task import ComponentTask, task_for
from kbrl_cli.injection.task import Task
from kbrl_cli.runs.settings import Knowledge

_MOST_STEPS, _MOST_EPISODES = 60, 8
# A slow environment plays for this long, but for no fewer steps than it takes to be disturbed.
_SECONDS, _FEWEST_STEPS = 0.5, 5
# A second copy is reset before each of these steps, as an evaluation's is in the middle of training.
_DISTURBED_STEPS = (0, 2, 10)
_OTHER_SEEDS = (101, 102, 103)
_SLOW_SECONDS = 0.001  # A step that takes this long repays the messages to another process.


class Traits(NamedTuple):
    seeded: bool = True
    """A seed and some actions give the same episode in every copy."""
    independent: bool = True
    """Copies in one process were seen to leave each other alone."""
    drifting: bool = False
    """A wrapper's observations depend on earlier episodes."""
    step_seconds: float = 0.0
    """0 unless a step is slow, and any copy in any process would play a seed's episode alike."""


class _Sight(NamedTuple):
    """What one reset or step gave."""

    unwrapped: bytes
    wrapped: bytes
    outcome: tuple[Any, ...]


def probe(knowledge: Knowledge) -> Traits:
    """The environment's traits, found once in a process. No other copy should be open the first time."""
    if not knowledge.env_wrapper and (builtin_name(knowledge.env) or is_atari(knowledge.env)):
        return Traits()
    # Rules that an ablation switches off are obeyed here too.
    fields = set(Knowledge.model_fields) - {"without"}
    return _probe(knowledge.model_dump_json(include=fields), Path.cwd())


def refuse_drifting_observations(knowledge: Knowledge) -> None:
    """A network that learned from such observations would score differently wherever it is evaluated."""
    if probe(knowledge).drifting:
        raise UserError(
            "a wrapper's observations depend on earlier episodes, as NormalizeObservation's do. Its "
            "statistics would be neither shared with evaluation nor saved with the model: leave it out, "
            "and use `--hyperparams scale_inputs:standard` or a wrapper with fixed scales"
        )


@lru_cache(maxsize=256)
def _probe(knowledge_json: str, _folder: Path) -> Traits:
    knowledge, traits = Knowledge.model_validate_json(knowledge_json), Traits()
    # A fault of the environment's own is for the run to meet and to report.
    with global_generators_restored(), suppress(Exception, SystemExit):
        traits = _find_traits(knowledge)
    if not traits.seeded:
        logging.getLogger("kbrl").warning(
            "%s ignores its seed, or its copies differ: the same seed and actions gave different episodes. "
            "Runs will not repeat, and evaluation may meet another task than training. "
            "Call super().reset(seed=seed), and draw all chance from self.np_random",
            knowledge.env,
        )
    return traits


def _find_traits(knowledge: Knowledge) -> Traits:
    with _open(knowledge) as task:
        first = _briefly(_play(task))
        moments, infos, again = [], [], []
        for sight in islice(_play(task), len(first)):
            moments.append(time.perf_counter())
            infos.append(task.info)
            again.append(sight)
        stack = layers(task.env)
    independent = _is_undisturbed(knowledge, first)
    copies_agree = independent or _in_a_new_copy(knowledge, len(first)) == first

    # A second play of one copy is held to its observations only: a curriculum's rewards change by design.
    pairs = list(zip(first, again, strict=False))
    repeats = all(one.unwrapped == other.unwrapped for one, other in pairs)
    wrappers_drift = repeats and any(one.wrapped != other.wrapped for one, other in pairs)
    adds_noise = any(_has_own_generator(layer) for layer in stack if isinstance(layer, gym.Wrapper))
    normalises = any(
        getattr(layer, "update_running_mean", False) and hasattr(layer, "obs_rms") for layer in stack
    )
    # If the seed has an effect, what does not repeat is taken for a curriculum.
    obeys_seed = normalises or repeats or _in_a_new_copy(knowledge, len(first), _OTHER_SEEDS[0]) != first
    seconds = float(np.median(np.diff(moments))) if len(moments) > 1 else 0.0
    is_slow = seconds >= _SLOW_SECONDS and not is_atari(stack[0])
    moves = is_slow and independent and first == again and all(map(can_travel, infos))
    return Traits(
        step_seconds=seconds if moves else 0.0,
        seeded=copies_agree and obeys_seed and not (wrappers_drift and adds_noise),
        # Each Atari game has an emulator of its own, which the rules read.
        independent=independent or is_atari(stack[0]),
        drifting=normalises or (copies_agree and wrappers_drift and not adds_noise),
    )


def _in_a_new_copy(knowledge: Knowledge, length: int, first_seed: int = 0) -> list[_Sight]:
    with suppress(Exception, SystemExit), _open(knowledge) as task:
        return list(islice(_play(task, first_seed=first_seed), length))
    return []


@contextmanager
def _open(knowledge: Knowledge) -> Iterator[Task]:
    with closing(make_env(knowledge)) as env:
        encoder = Encoder.of(env, knowledge.obs_keys)
        yield task_for(env, knowledge.build_rules(env), encoder, True, knowledge.legal_moves)


def _play(task: Task, other: Task | None = None, first_seed: int = 0) -> Iterator[_Sight]:
    """A few episodes of the same random allowed actions. They end early where it is not safe to go on."""
    random, steps = Random(0), count()
    for seed in range(first_seed, first_seed + _MOST_EPISODES):
        with suppress(Exception):  # a dead end, or an exclusive simulator that refuses the other's reset
            task.reset(seed)
            yield _sight(task)
            at_start, over = task.decision.allowed_indices, False
            while not over:
                allowed = task.decision.allowed_indices
                action = random.choice([index for index in allowed if index in at_start] or allowed)
                if len(task.chosen) + 1 < task.n_choices:
                    task.step(action)
                    continue
                if (
                    other is not None
                    and next(steps) in _DISTURBED_STEPS
                    and not _disturb(other, seed, task, action)
                ):
                    return
                _, terminated, truncated = task.step(action)
                over = bool(terminated or truncated)
                yield _sight(task, over)


def _disturb(other: Task, own_seed: int, task: Task, action: int) -> bool:
    """Reset `other` to a state that allows `task`'s action, which a shared simulator would execute there."""
    for seed in (*_OTHER_SEEDS, own_seed):
        other.reset(seed)
        if isinstance(task, ComponentTask) and isinstance(other, ComponentTask):
            if other.joint.allows(task.values_of((*task.chosen, action))):
                return True
        elif action in other.decision.allowed_indices:
            return True
    return False


def _is_undisturbed(knowledge: Knowledge, alone: list[_Sight]) -> bool:
    with suppress(Exception, SystemExit), _open(knowledge) as task, _open(knowledge) as other:
        return list(islice(_play(task, other), len(alone))) == alone
    return False


def _briefly(sights: Iterator[_Sight]) -> list[_Sight]:
    seen, deadline = [], time.monotonic() + _SECONDS
    for sight in islice(sights, _MOST_STEPS):
        seen.append(sight)
        if len(seen) > _FEWEST_STEPS and time.monotonic() > deadline:
            break
    return seen


def _sight(task: Task, over: bool = False) -> _Sight:
    base = base_layer(task.env)
    assert base is not None
    content = io.BytesIO()
    pickler = pickle.Pickler(content)
    pickler.fast = True  # equal values then give equal bytes, whichever of their parts are one object
    pickler.dump(base.observation)
    return _Sight(content.getvalue(), task.obs.tobytes(), (base.total_reward, over))


def _has_own_generator(wrapper: gym.Wrapper) -> bool:
    kinds = (np.random.Generator, np.random.RandomState, Random)
    return any(isinstance(value, kinds) for value in vars(wrapper).values())
