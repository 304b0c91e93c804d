"""The commented rule file that `kbrl init` writes."""

import json
import re
from collections.abc import Iterator

import numpy as np
from gymnasium import spaces

from kbrl_cli.knowledge.checking.program import load_program
from kbrl_cli.knowledge.world import World

_MOST_NAMES = 20
_FIRST_BYTE = "let byte_0 := ram[0].   % the console has 128 bytes, ram[0] to ram[127]"

_TEMPLATE = """\
% Rules for {name}. A `%` starts a comment. Check this file after each change with
%   {command}

{vocabulary}

% ---- Rules: remove the `%` from a line, and make it say what you know ----

% Advice steers and teaches the learner, which may outgrow it.
% {action} if {condition}.

% A shield forbids, always.
% -{action} if {condition}.

% `default` adds a condition that holds unless it is contradicted.
% {action} default -({condition}).

% If a shield can forbid every action at once, say what is allowed then.
% fallback any.

% ---- Counts: each is a column in the results ----

count terminations := terminated.
"""


def starter(world: World, space: spaces.Space, command: str) -> str:
    """`command` is the one that checks the file."""
    names = load_program("", None, world).expressions.names
    fluents, actions = (names.of_kind(kind) for kind in ("fluent", "action"))
    parts, example = [], 'info["key"] > 0'
    if world.vocabulary and actions:
        parts += ["% ---- Already defined. To change a definition, remove its `%` and edit it ----", ""]
        lines = world.vocabulary[1].splitlines()
        parts += [line if line.startswith("%") or not line else f"% {line}" for line in lines]
    if not fluents:
        parts += [""] * bool(parts) + ["% ---- Numbers: give them names that mean something ----", ""]
        numbers = [_FIRST_BYTE] if world.has_ram else _distinct(list(_numbers(space, "obs", "x")))
        parts += numbers
        if world.raw.may_differ and not world.has_ram:
            parts += [
                "% `obs` is what the wrappers make of the observation. `raw_obs` is the one beneath them."
            ]
        if first := next((line for line in numbers if line.startswith("let ")), None):
            example = f"{first.split()[1]} > 0"
        parts += ["", "% A fluent is a named condition:", f"% fluent positive := {example}."]
    declarations, first_action = _actions(world.actions)
    if not actions:
        parts += ["", "% ---- Actions: give them names that mean something ----", "", *declarations]
    return _TEMPLATE.format(
        name=_one_line(world.name),
        command=_one_line(command),
        vocabulary="\n".join(parts),
        action=actions[0].pattern if actions else first_action,
        condition=fluents[0].pattern if fluents else example,
    )


def _numbers(space: spaces.Space, path: str, name: str) -> Iterator[str]:
    """A `let` for each number of `space`, or for the first of a large block."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            word = re.sub(r"[^a-z0-9]+", "_", str(key).lower()).strip("_")
            quoted = json.dumps(key, ensure_ascii=False)
            if "\\" not in quoted:
                yield from _numbers(part, f"{path}[{quoted}]", f"{name}_{word}")
    elif isinstance(space, spaces.Discrete):
        yield f"let {name} := {path}.   % {space.start} to {space.start + space.n - 1}"
    elif isinstance(space, spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
        shape = tuple(map(int, space.shape))
        low, high = _bounds(space)
        if large := low.size > _MOST_NAMES:
            yield f"% {path} has the shape {shape}. This is its first number:"
        for index in np.ndindex((1,) * len(shape) if large else shape):
            suffix, keys = "".join(f"_{i}" for i in index), "".join(f"[{i}]" for i in index)
            yield f"let {name}{suffix} := {path}{keys}.   % {low[index]:.4g} to {high[index]:.4g}"
    else:
        yield f"% {path} is not made of numbers, so rules cannot read it."


def _bounds(space: spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiDiscrete):
        return space.start, space.start + space.nvec - 1
    return np.zeros(space.shape), np.ones(space.shape)


def _distinct(lines: list[str]) -> list[str]:
    """Keys such as `A` and `a` give the same name, so a repeat gets its line's number."""
    seen: set[str] = set()
    for at, line in enumerate(lines):
        if line.startswith("let ") and (name := line.split()[1]) in seen:
            lines[at] = line.replace(name, f"{name}__{at}", 1)
        seen.add(lines[at].split()[1])
    return lines


def _actions(ids: range) -> tuple[list[str], str]:
    """Their declarations, and the name of the first."""
    if len(ids) > _MOST_NAMES or ids[0] < 0:
        return [f"action act(A) := A for A in {ids[0]}..{ids[-1]}."], f"act({ids[0]})"
    return [f"action act_{id_} := {id_}." for id_ in ids], f"act_{ids[0]}"


def _one_line(text: str) -> str:
    return " ".join(text.split())
