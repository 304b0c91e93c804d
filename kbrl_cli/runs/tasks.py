"""Making the environments of a run, each with its rules and encoder."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

import gymnasium as gym

from kbrl_cli.envs.encoding import Encoder
from kbrl_cli.envs.isolated import IsolatedEnv, ParallelEnv
from kbrl_cli.envs.make import make_env
from kbrl_cli.errors import UserError
from kbrl_cli.injection.component_task import task_for
from kbrl_cli.injection.task import Task
from kbrl_cli.runs.probe import Traits, probe
from kbrl_cli.runs.settings import Knowledge

if TYPE_CHECKING:
    from kbrl_cli.knowledge.rules import Rules


def encoder_for(env: gym.Env, knowledge: Knowledge, rules: Rules | None) -> Encoder:
    memory_size = rules.memory_size if rules is not None else 0
    return Encoder.of(env, knowledge.obs_keys, memory_size)


@contextmanager
def open_tasks(
    knowledge: Knowledge,
    count: int,
    enforced: bool = True,
    render_mode: str | None = None,
    in_parallel: bool = False,
) -> Iterator[list[Task]]:
    """`count` copies of the environment, which share one solver and its cache.

    The first is in this process. If `in_parallel`, or where copies may disturb each other, the rest get
    one each.
    """
    traits = probe(knowledge) if count > 1 else Traits()
    with ExitStack() as stack:
        envs = [stack.enter_context(make_env(knowledge, render_mode))]
        for _ in range(count - 1):
            envs.append(stack.enter_context(_another_copy(knowledge, render_mode, traits, in_parallel)))
        rules = knowledge.build_rules(envs[0])
        encoder = encoder_for(envs[0], knowledge, rules)
        yield [
            task_for(env, rules and rules.spawn(env), encoder, enforced, knowledge.legal_moves)
            for env in envs
        ]


def _another_copy(
    knowledge: Knowledge, render_mode: str | None, traits: Traits, in_parallel: bool
) -> gym.Env:
    if in_parallel:
        with suppress(UserError):  # one that cannot leave this process is only slower
            return ParallelEnv(knowledge, render_mode)
    if not traits.independent:
        try:
            return IsolatedEnv(knowledge, render_mode)
        except UserError as error:
            # Without a seed to hold it to, nothing showed that this environment needs a process.
            if traits.seeded:
                raise UserError(
                    f"copies of {knowledge.env} disturb each other, so each needs a process of its own, "
                    f"where making it failed: {error}"
                ) from error
    return make_env(knowledge, render_mode)
