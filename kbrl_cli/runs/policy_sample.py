"""What the network does and what the rules advise in a sample of states, for the policy map."""

import logging
from itertools import combinations
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np

from kbrl_cli.csv_text import write_rows
from kbrl_cli.envs.imports import describe
from kbrl_cli.injection.component_task import ComponentTask
from kbrl_cli.injection.task import Task
from kbrl_cli.knowledge.checking.program import Program
from kbrl_cli.knowledge.components.joint import JointDecision
from kbrl_cli.knowledge.decision import Decision
from kbrl_cli.runs.evaluation import Player
from kbrl_cli.runs.readings import Readings, distinct_readings
from kbrl_cli.seeding import Stream, derive

POLICY = "policy.csv"
STEPS = 2000
STRAYING = 0.1  # the share of random actions, which show the states beside the network's own path
_BINS, _PAIRED = 8, 12


class PolicySample(NamedTuple):
    header: list[str]
    """The two most telling readings, then `network`, `advised` and `differs`."""
    rows: list[tuple[float, float, str, str, int | None]]


def save_policy_sample(folder: Path, player: Player, task: Task, seed: int, trained: int) -> None:
    """In proportion to the steps `trained`, so that it adds little. A failure costs only the map."""
    try:
        sample = sample_policy(player, task, seed, min(STEPS, max(100, trained // 5)))
    except Exception as error:
        logging.getLogger("kbrl").warning("The policy map is left out, as it failed: %s", describe(error))
    else:
        write_rows(folder / POLICY, *sample)


def sample_policy(player: Player, task: Task, seed: int, steps: int = STEPS) -> PolicySample:
    read, random, task.enforced = Readings(task), Random(seed), player.steering.shielded
    states, choices, over = [], [], True
    for step in range(steps):
        if over:
            task.reset(derive(seed, Stream.USER_EPISODES, 2, step))
        states.append([*read(), task.steps])
        strays, joint = random.random() < STRAYING, task.joint if isinstance(task, ComponentTask) else None
        decision, chosen = task.decision, []
        for _ in range(task.n_choices):
            _, action = player.choose(task, player.prefer([task], [random])[0], random)
            chosen.append(action)
            if strays and len(chosen) == task.n_choices:
                action = random.choice((task.decision if task.enforced else task.legal).allowed_indices)
            over = any(task.step(action)[1:])
        if joint is None or not isinstance(task, ComponentTask):
            choices.append(_by_name(read.program, decision, chosen[0]))
        else:
            choices.append(_by_value(joint, task.choices.indices(chosen)))
    readings, titles = np.array(states).T, [*(each.text for each in read.columns), "step of the episode"]
    x, y = _most_telling(readings, np.unique([each[0] for each in choices], return_inverse=True)[1])
    rows = [(float(f"{s[x]:.6g}"), float(f"{s[y]:.6g}"), *c) for s, c in zip(states, choices, strict=True)]
    return PolicySample([titles[x], titles[y], "network", "advised", "differs"], rows)


def _by_name(program: Program, decision: Decision, index: int) -> tuple[str, str, int | None]:
    advised = " | ".join(dict.fromkeys(map(program.action_name, sorted(decision.advised))))
    differs = int(index not in decision.advised_indices) if advised else None
    return program.action_name(decision.ids[index]), advised, differs


def _by_value(joint: JointDecision, indices: tuple[int, ...]) -> tuple[str, str, int | None]:
    """The map has room for the first component, but says where any differs."""
    first, advised = joint.space.components[0], joint.next(()).advised_indices
    named = " | ".join(f"{first.values[index]:g}" for index in advised)
    differs = int(not joint.follows(joint.values(indices))) if joint.has_advice else None
    return f"{first.name} = {first.values[indices[0]]:g}", named and f"{first.name} = {named}", differs


def _most_telling(readings: np.ndarray, actions: np.ndarray) -> tuple[int, int]:
    """The pair in whose cells two states most often have the same action. The last reading is a stopgap."""
    last, inputs = len(readings) - 1, distinct_readings(readings[:-1])
    if len(inputs) < 2:
        return (*inputs, last, last)[:2]  # type: ignore[return-value]
    marks = np.linspace(0, 1, _BINS + 1)[1:-1]
    bins = {at: np.searchsorted(np.quantile(readings[at], marks), readings[at]) for at in inputs}

    def agreement(cells: np.ndarray) -> float:
        counts = np.zeros((_BINS**2, actions.max() + 1))
        np.add.at(counts, (cells, actions), 1)
        return float(((counts * (counts - 1)).sum(1) / (counts.sum(1) - 1).clip(1)).sum())

    best = sorted(sorted(inputs, key=lambda at: -agreement(bins[at]))[:_PAIRED])
    return max(combinations(best, 2), key=lambda pair: agreement(bins[pair[0]] * _BINS + bins[pair[1]]))
