"""How much memory a run will take, worked out before it starts."""

from functools import lru_cache
from itertools import pairwise

import numpy as np
import psutil

from kbrl_cli.errors import UserError
from kbrl_cli.runs.settings import Knowledge, RunSettings
from kbrl_cli.runs.tasks import open_tasks

_LIBRARIES = 400 * 2**20  # Python with torch loaded
_COPIES_OF_WEIGHTS = 16  # moments, gradient, target and best model, for up to three networks
_COPIES_OF_ACTIVATIONS = 4  # those of the next states, intermediate results and gradients


def memory_needed(settings: RunSettings) -> int:
    """An estimate of the peak, in bytes."""
    knowledge = settings.model_dump_json(include=set(Knowledge.model_fields))
    shape, item, stacked, actions, choices = _sizes(knowledge)
    hyperparams, state = settings.hyperparams, int(np.prod(shape)) * item
    if "buffer_size" in hyperparams:
        row = (state // shape[0] if stacked else state) + 8 * actions + 80
        experience = min(hyperparams["buffer_size"], settings.steps * choices) * row * 9 // 8
        batch = hyperparams["batch_size"]
    else:
        batch = hyperparams["n_steps"] * hyperparams["n_envs"] * choices  # a rollout is valued all at once
        experience = batch * (state + 8 * actions + 200)
    quantiles = hyperparams.get("n_quantiles", 1)
    widths = [int(np.prod(shape)), *hyperparams["net_arch"], actions * quantiles]
    weights = sum(a * b for a, b in pairwise(widths))
    activations = batch * (sum(widths) + quantiles**2)
    return _LIBRARIES + experience + 4 * (_COPIES_OF_WEIGHTS * weights + _COPIES_OF_ACTIVATIONS * activations)


def refuse_too_large(settings: RunSettings) -> None:
    needed, available = memory_needed(settings), psutil.virtual_memory().available
    if needed - _LIBRARIES > available:
        raise UserError(
            f"this run needs about {needed / 2**30:,.1f} GiB of memory, and {available / 2**30:.1f} GiB is "
            "free: lower buffer_size, batch_size, n_steps or net_arch with --hyperparams"
        )


@lru_cache(maxsize=64)
def _sizes(knowledge_json: str) -> tuple[tuple[int, ...], int, bool, int, int]:
    with open_tasks(Knowledge.model_validate_json(knowledge_json), 1) as (task,):
        space = task.encoder.space
        item = np.dtype(space.dtype).itemsize
        return space.shape, item, task.encoder.frame_stack, task.n_actions, task.n_choices
