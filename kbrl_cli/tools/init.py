"""The commented rule file that `kbrl init` writes."""

import json
import re
from collections.abc import Iterator

import numpy as np
from gymnasium import spaces

from kbrl_cli.knowledge.checking.program import load_program
from kbrl_cli.knowledge.components.space import ActionSpace
from kbrl_cli.knowledge.world import World

_MOST_NUMBERS, _MOST_ACTIONS = 128, 20
_NUMBER = re.compile(r"let \w+ := .*% (?!text)")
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

% An `else` rule applies where the advice above it says nothing that is allowed.
% else {other}.

% If a shield can forbid every action at once, say what is allowed then.
% fallback any.

% ---- Knowledge that is not about actions ----

% A feature is one more input for the network. It may also remember, as this counter does.
% feature times := prev(times) + (1 if {condition} else 0).

% Progress is a number that rises as the task gets done. Each rise is rewarded, and each fall costs.
% progress := 1 if once({condition}) else 0.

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
        if first := next((line for line in numbers if _NUMBER.match(line)), None):
            example = f"{first.split()[1]} > 0"
        parts += ["", "% A fluent is a named condition:", f"% fluent positive := {example}."]
    declarations, own = _components(world.components) if world.components else _actions(world.actions)
    named = [str(action.pattern) for action in actions] or own
    if not actions:
        parts += ["", "% ---- Actions: give them names that mean something ----", "", *declarations]
    return _TEMPLATE.format(
        name=_one_line(world.name),
        command=_one_line(command),
        vocabulary="\n".join(parts),
        action=named[0],
        other=named[-1],
        condition=fluents[0].pattern if fluents else example,
    )


def _numbers(space: spaces.Space, path: str, name: str) -> Iterator[str]:
    """A `let` for each number of `space`, or for the first of a large block and a family for them all."""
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
        if large := low.size > _MOST_NUMBERS:
            yield f"% {path} has the shape {shape}. Here are its first number, and a family for the rest:"
        for index in np.ndindex((1,) * len(shape) if large else shape):
            suffix, keys = "".join(f"_{i}" for i in index), "".join(f"[{i}]" for i in index)
            yield f"let {name}{suffix} := {path}{keys}.   % {low[index]:.4g} to {high[index]:.4g}"
        if large:
            variables = [f"I{axis}" for axis in range(len(shape))]
            ranges = ", ".join(
                f"{each} in 0..{size - 1}" for each, size in zip(variables, shape, strict=True)
            )
            yield f"% let {name}({', '.join(variables)}) := {path}[{', '.join(variables)}] for {ranges}."
    elif space.dtype is not None and space.dtype.kind in "US":
        yield f'let {name} := {path}.   % text: write {name} == "word", or "word" in {name}'
    else:
        yield f"% {path} has no fixed size. Rules may index it, or look in it with `in`."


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


def _actions(ids: range) -> tuple[list[str], list[str]]:
    """Their declarations, and their names."""
    if len(ids) > _MOST_ACTIONS or ids[0] < 0:
        return [f"action choose(A) := A for A in {ids[0]}..{ids[-1]}."], [f"choose({id_})" for id_ in ids]
    return [f"action act_{id_} := {id_}." for id_ in ids], [f"act_{id_}" for id_ in ids]


def _components(space: ActionSpace) -> tuple[list[str], list[str]]:
    """Declarations for the low and the high values of each of the first components, and their names."""
    lines, names = (
        ["% A name is a condition on `act`, in the environment's units: see docs/action-rules.md."],
        [],
    )
    for at, part in enumerate(space.components[:_MOST_ACTIONS]):
        middle = f"{(float(part.low) + float(part.high)) / 2:g}"
        lines.append(f"action low_{at} := {part.name} <= {middle}.   % {part.low:g} to {part.high:g}")
        lines.append(f"action high_{at} := {part.name} > {middle}.")
        names += [f"low_{at}", f"high_{at}"]
    return lines, names[:2]


def _one_line(text: str) -> str:
    return " ".join(text.split())
