"""From the command's options to the searches, checked before any trial starts."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from kbrl_cli import bundled
from kbrl_cli.errors import UserError, unknown
from kbrl_cli.runs.run import refuse_futile
from kbrl_cli.sweeps.experiment import CONSTANTS, RULE_CONSTANT, Experiment
from kbrl_cli.sweeps.plan import Arm, plan
from kbrl_cli.sweeps.tuning.ranges import parse_range
from kbrl_cli.sweeps.tuning.search import Search, task_names
from kbrl_cli.sweeps.tuning.space import (
    default_constant_ranges,
    default_learner_ranges,
    tunable_values,
    with_values,
)

_DEFAULT_PRESET = bundled.EXPERIMENTS / "presets" / "default.toml"


def starting_arms(experiment: Experiment, flags: Experiment) -> list[Arm]:
    """Several environments start from the default preset, and not each from its own, unless one is named."""
    arms = plan(experiment, flags)
    if len({arm.settings.env for arm in arms}) == 1 or "preset" in experiment.choices:
        return arms
    return plan(experiment.model_copy(update={"preset": str(_DEFAULT_PRESET)}), flags)


def fixed_names(experiment: Experiment, flags: Experiment) -> set[str]:
    """What the user gave, by the names that `--tune` takes."""
    names = (name for grid in (experiment, *experiment.arms, flags) for name in grid.choices)
    return {name.removeprefix("hyperparams.").replace(CONSTANTS, RULE_CONSTANT, 1) for name in names}


def plan_searches(
    arms: list[Arm], given: dict[str, str], fixed: Collection[str], with_defaults: bool, rules_alone: bool
) -> list[Search]:
    """A range in `given` applies to each search that has that setting. Default ranges leave `fixed` alone."""
    if rules_alone and any(not arm.settings.enforced for arm in arms):
        raise UserError(
            "--mode rules tunes the constants of a rule file: give one with --rules, and no `none`"
        )
    groups = _across_tasks(arms)
    tunable = [_starting_values(group, rules_alone) for group in groups]
    known = {name for values in tunable for name in values}
    given = {_full_name(name, known): text for name, text in given.items()}
    default_ranges = default_constant_ranges if rules_alone else default_learner_ranges

    searches = []
    for group, values in zip(groups, tunable, strict=True):
        texts: dict[str, str] = {}
        if with_defaults or not given:
            # The shortest task has the last word, since only its ranges fit all.
            for arm in sorted(group, key=lambda arm: -arm.settings.steps):
                texts |= default_ranges(arm.settings, fixed)
        texts = {name: text for name, text in (texts | given).items() if name in values}
        if "exploration_steps" in texts:
            texts.pop("exploration_fraction", None)
        ranges = {name: parse_range(name, text, values[name]) for name, text in texts.items()}
        for name, own in ranges.items():
            for value in own.extremes:
                with_values(group[0].settings, {name: value})
        for arm in () if rules_alone else group:
            refuse_futile(with_values(arm.settings, {name: r.value(r.centre) for name, r in ranges.items()}))
        searches.append(Search(group, ranges, {name: values[name] for name in ranges}))
    if not any(search.ranges for search in searches):
        raise UserError("there is nothing to tune: write a number in the rules as `let NAME := NUMBER.`")
    return searches


def _across_tasks(arms: list[Arm]) -> list[list[Arm]]:
    """The arms that are to share their settings.

    Learners and methods are tuned apart, and so are the rule files, observations and variants that every
    environment has. One that only some have is part of their task.
    """
    envs = defaultdict(set)
    for arm in arms:
        for label in arm.labels.items():
            envs[label].add(arm.settings.env)
    everywhere, groups = {arm.settings.env for arm in arms}, defaultdict(list)
    for arm in arms:
        shared = (label for label in arm.labels.items() if envs[label] == everywhere)
        groups[arm.settings.algo, arm.settings.method, *shared].append(arm)
    return list(groups.values())


def _starting_values(arms: list[Arm], rules_alone: bool) -> dict[str, Any]:
    """Of all that can be tuned on every task. One preset has to hold them, so they must be the same."""
    tunable = [tunable_values(arm.settings, rules_alone) for arm in arms]
    values = {
        name: value
        for name, value in tunable[0].items()
        if not name.startswith(RULE_CONSTANT) or all(own.get(name) == value for own in tunable)
    }
    names = task_names(arms)
    for task, own in zip(names, tunable, strict=True):
        if apart := [name for name, value in values.items() if own[name] != value]:
            raise UserError(
                f"one set of settings is to serve {names[0]} and {task}, but they start with different "
                f"values of {', '.join(apart)}: give them the same, or tune each by itself"
            )
    return values


def _full_name(name: str, known: Collection[str]) -> str:
    for candidate in (name, name.removeprefix("hyperparams."), RULE_CONSTANT + name):
        if candidate in known:
            return candidate
    raise unknown("setting to tune", name, known)
