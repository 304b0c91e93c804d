"""The numbers of a state, by the names that a rule would use for them."""

import json
from collections.abc import Iterator
from contextlib import suppress
from math import nan, prod
from typing import Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from kbrl_cli.envs.encoding import leaves
from kbrl_cli.envs.images import is_image
from kbrl_cli.envs.rule_files import world_of
from kbrl_cli.injection.task import Task
from kbrl_cli.knowledge.checking.codegen import tuple_of
from kbrl_cli.knowledge.checking.names import OUTCOMES
from kbrl_cli.knowledge.checking.program import Program, load_program
from kbrl_cli.knowledge.checking.runtime import Episode, Fault
from kbrl_cli.knowledge.checking.state_parts import StatePart
from kbrl_cli.knowledge.checking.values import Value
from kbrl_cli.knowledge.components.compiler import ACT
from kbrl_cli.knowledge.diagnostics import RuleError

MOST_NAMES = MOST_IN_A_PART = 1024
_AFTER_THE_CHOICE = (*OUTCOMES.values(), f"{ACT}[")
_NUMERIC = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


class Reading(NamedTuple):
    text: str
    kind: Literal["number", "fluent", "category"]
    """A category is a Discrete part of the observation, whose values may have no order."""
    named: bool


class Readings:
    """Reads a task's named numbers and fluents, then its observation, without images and large parts.

    Make it before the episode starts, and call it once in each state. It keeps its own memory, since
    the rules keep only what they use. What cannot be computed in a state is NaN.
    """

    def __init__(self, task: Task) -> None:
        self._task, env = task, task.env
        self.program = program = (
            task.rules.program if task.rules else load_program("none", None, world_of(env))
        )
        named = dict(_named(program))
        code = program.expressions.code
        cells = [(slot, code.cells[slot]) for slot in code.needed(named.values()) if slot in code.cells]
        kept = ", ".join(f"{slot}: {cell.kept}" for slot, cell in cells if cell.kept)
        self._compute = code.function(f"{tuple_of(named.values())}, {{{kept}}}")
        source = program.world.raw.source if program.reads("raw_obs", list(named.values())) else None
        self._raw = source and source(env)
        self._ale = getattr(env.unwrapped, "ale", None) if program.world.has_ram else None
        self._parts = [part for part in leaves(env.observation_space) if _is_readable(part.space)]
        self.columns = [*named, *(each for part in self._parts for each in _numbers(part.path, part.space))]
        self._episode = Episode()

    def __call__(self) -> list[float]:
        task = self._task
        episode = self._episode = self._episode if task.steps else Episode()
        if task.steps and task.components is None:
            episode.action = task.actions[-1] + task.first_id
        if task.rules and (conditions := self.program.conditions) and conditions.kept:
            earlier = task.rules.as_last_decided(task.raw, task.info)[-1].memory
            episode.memory |= {slot: earlier[slot] for slot in conditions.kept if slot in earlier}
        info = task.info if self._ale is None else {"ram": self._ale.getRAM(), **task.info}
        raw_obs = self._raw.observation if self._raw else task.raw
        values, episode.memory = self._compute(task.raw, raw_obs, info, episode)
        row = [nan if isinstance(value, Fault) else float(value) for value in values]
        for part in self._parts:
            row += np.asarray(part.pick(task.raw), float).ravel().tolist()
        return row


def distinct_readings(readings: np.ndarray) -> list[int]:
    """The rows that are always finite, that vary, and that are no earlier one in other units."""
    varying = np.flatnonzero(np.isfinite(readings).all(1) & (readings != readings[:, :1]).any(1))
    alike = np.abs(np.atleast_2d(np.corrcoef(readings[varying]))) > 1 - 1e-9 if len(varying) else np.eye(0)
    return [int(at) for place, at in enumerate(varying) if not alike[place, :place].any()]


def _named(program: Program) -> Iterator[tuple[Reading, str]]:
    """Each name whose value depends on the state, with its code. The file's come before the vocabulary's."""
    expressions, code = program.expressions, program.expressions.code
    members = expressions.names.of_kind("number", "fluent")
    members.sort(key=lambda member: member.declaration.span.source is not program.source)
    for member in members[:MOST_NAMES]:
        span = member.declaration.span
        with suppress(RuleError):  # an array, or a vocabulary's name that does not fit these wrappers
            value = expressions.definition(member, span)
            value = value.read(code, span) if isinstance(value, StatePart) else value
            if not isinstance(value, Value) or value.known is not None:
                continue
            if any(
                late in code.steps[slot] for slot in code.needed([value.code]) for late in _AFTER_THE_CHOICE
            ):
                continue
            if value.kind != "constant":
                yield (
                    Reading(str(member.pattern), "fluent" if value.kind == "condition" else "number", True),
                    value.code,
                )
                continue
            for option in sorted(each for each in value.options or () if isinstance(each, str)):
                test = code.slot(f"{value.code} == {code.constant(option)}", span)
                yield (
                    Reading(f"{member.pattern} == {json.dumps(option, ensure_ascii=False)}", "fluent", True),
                    test,
                )


def _is_readable(space: gym.Space) -> bool:
    return isinstance(space, _NUMERIC) and not is_image(space) and prod(space.shape or ()) <= MOST_IN_A_PART


def _numbers(path: tuple[str | int, ...], space: gym.Space) -> Iterator[Reading]:
    kind: Any = "category" if isinstance(space, spaces.Discrete) else "number"
    for index in np.ndindex(space.shape or ()):
        keys = "".join(f"[{json.dumps(key, ensure_ascii=False)}]" for key in (*path, *index))
        yield Reading(f"obs{keys}", kind, False)
