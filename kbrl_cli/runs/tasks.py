"""Making the environments of a run, each with its rules and encoder."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import gymnasium as gym

from kbrl_cli.envs.encoding import Encoder, is_frame_stack
from kbrl_cli.envs.make import make_env
from kbrl_cli.injection.task import Task
from kbrl_cli.runs.settings import Knowledge

if TYPE_CHECKING:
    from kbrl_cli.knowledge.rules import Rules


def encoder_for(env: gym.Env, knowledge: Knowledge, rules: "Rules | None") -> Encoder:
    memory_size = rules.memory_size if rules is not None else 0
    return Encoder(env.observation_space, knowledge.obs_keys, memory_size, is_frame_stack(env))


@contextmanager
def open_tasks(
    knowledge: Knowledge, count: int, enforced: bool = True, render_mode: str | None = None
) -> Iterator[list[Task]]:
    """`count` copies of the environment, which share one solver and its cache."""
    with ExitStack() as stack:
        envs = [stack.enter_context(make_env(knowledge, render_mode)) for _ in range(count)]
        rules = knowledge.build_rules(envs[0])
        encoder = encoder_for(envs[0], knowledge, rules)
        yield [Task(env, rules and rules.spawn(env), encoder, enforced) for env in envs]
