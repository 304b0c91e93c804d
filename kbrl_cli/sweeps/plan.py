"""From an experiment to its arms and runs, each resolved and checked before any starts."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from textwrap import shorten
from typing import Any

from kbrl_cli.envs.config import EnvConfig
from kbrl_cli.envs.imports import fingerprint
from kbrl_cli.envs.make import make_env
from kbrl_cli.errors import UserError
from kbrl_cli.injection.method_settings import MethodSettings
from kbrl_cli.runs.naming import arm_name, seeded_name
from kbrl_cli.runs.settings import RunSettings, resolve
from kbrl_cli.sweeps.experiment import (
    AXES,
    CONSTANTS,
    MAX_RUNS,
    RULE_CONSTANT,
    ArmGrid,
    Experiment,
    Grid,
    nest,
)
from kbrl_cli.sweeps.wrapper_arguments import with_wrapper_arguments

DEFAULT_SEEDS = (0, 1, 2, 3, 4)
MAX_ARMS = 2_000
_LONGEST_LABEL = 160
# A baseline does not use these, so one serves for all their values.
_INJECTION_SETTINGS = (
    *("p0", "decay", "decay_steps", "shield_mode"),
    *(f"hyperparams.{name}" for name in MethodSettings.model_fields),
)


@dataclass(frozen=True)
class Arm:
    """Runs that differ only in their seed. `stored_name` is the name that it already has in a folder."""

    settings: RunSettings
    seeds: frozenset[int]
    variant: str = ""
    without: str = ""
    stored_name: str = ""

    @cached_property
    def name(self) -> str:
        return self.stored_name or arm_name(self.settings)

    @property
    def labels(self) -> dict[str, str]:
        """The columns that tell arms apart in results.csv."""
        axes = {name: getattr(self.settings, name) for name in AXES}
        return axes | {"variant": self.variant, "without": self.without}


@dataclass(frozen=True)
class Run:
    arm: Arm
    seed: int

    @property
    def name(self) -> str:
        """Its folder, within the sweep's."""
        return seeded_name(self.arm.name, self.seed)

    @property
    def settings(self) -> RunSettings:
        return self.arm.settings.model_copy(update={"seed": self.seed})


@dataclass(frozen=True)
class _Point:
    """One combination of a grid's values, with what its author wrote to set it apart."""

    settings: RunSettings
    seeds: frozenset[int]
    label: str
    own: dict[str, Any]
    varied: dict[str, Any]


def plan(experiment: Experiment, flags: Experiment | None = None) -> list[Arm]:
    """The arms of `experiment`, in which whatever `flags` gives takes the place of its own values."""
    flags = flags or Experiment()
    grids = experiment.arms or [ArmGrid()]
    layers = [experiment.choices | grid.choices | flags.choices for grid in grids]
    _refuse_over(MAX_ARMS, "arms", sum(math.prod(map(len, choices.values())) for choices in layers))

    points = []
    some_file = any(_names_file(rules) for choices in layers for rules in choices.get("rules", ()))
    for grid, choices in zip(grids, layers, strict=True):
        seeds = frozenset(flags.seeds or grid.seeds or experiment.seeds or DEFAULT_SEEDS)
        varied = _varied(experiment, grid, flags)
        for values in product(*choices.values()):
            options = dict(zip(choices, values, strict=True))
            if some_file and not _names_file(options.get("rules", "none")):
                options = {name: value for name, value in options.items() if not name.startswith(CONSTANTS)}
            points.append(_point(options, grid, varied, seeds))

    named = _named(points)
    arms = _distinct(_watching(named) if experiment.watch else _blind(named))
    if experiment.ablate or flags.ablate:
        arms += _ablations(arms)
    _refuse_over(MAX_RUNS, "runs", sum(len(arm.seeds) for arm in arms))
    return arms


def runs_of(arms: list[Arm]) -> list[Run]:
    """Seed by seed, so that an unfinished sweep has about as many runs of each arm."""
    return sorted((Run(arm, seed) for arm in arms for seed in arm.seeds), key=lambda run: run.seed)


def with_knowledge(settings: RunSettings, **changes: Any) -> RunSettings:
    """`settings` with other rules or Python functions, and so with the digests of other code."""
    changed = settings.model_copy(update=changes)
    if changed.targets == settings.targets:
        return changed
    return changed.model_copy(update={"code": fingerprint(changed.targets)})


def _names_file(rules: str) -> bool:
    return rules.lower() != "none"


def _refuse_over(limit: int, what: str, count: int) -> None:
    if count > limit:
        raise UserError(f"this sweep has {count:,} {what}, and the limit is {limit:,}: split it")


def _varied(*layers: Grid) -> list[str]:
    """The settings under `vary`, less those that a later layer fixes."""
    names: list[str] = []
    for layer in layers:
        names = [name for name in names if name not in layer.choices] + list(layer.vary)
    return names


def _point(options: dict[str, Any], grid: ArmGrid, varied: list[str], seeds: frozenset[int]) -> _Point:
    settings = resolve(**nest(with_wrapper_arguments(options)))
    unused = {*_INJECTION_SETTINGS, *(name for name in varied if name.startswith(CONSTANTS))}
    if not settings.enforced and options.keys() & unused:
        options = {name: value for name, value in options.items() if name not in unused}
        settings = resolve(**nest(with_wrapper_arguments(options)))
    own = {name: options[name] for name in grid.fixed if name in options and name not in varied}
    return _Point(settings, seeds, grid.label, own, {n: options[n] for n in varied if n in options})


def _named(points: list[_Point]) -> list[Arm]:
    """An arm's variant: its label or else the settings that its rivals lack, then the varied ones."""

    def task(point: _Point) -> tuple[str, str | None, str]:
        return point.settings.env, point.settings.obs, point.settings.algo

    rivals = defaultdict(list)
    for point in points:
        rivals[task(point)].append(point.own)
    arms = []
    for point in points:
        others = rivals[task(point)]
        apart = {
            name: value for name, value in point.own.items() if any(o.get(name) != value for o in others)
        }
        pairs = ({"arm": point.label} if point.label else apart) | point.varied
        variant = ", ".join(f"{_short_name(name, pairs)}={_text(value)}" for name, value in pairs.items())
        arms.append(Arm(point.settings, point.seeds, variant))
    return arms


def _short_name(name: str, others: Iterable[str]) -> str:
    if name.startswith(CONSTANTS):
        return RULE_CONSTANT + name.removeprefix(CONSTANTS)
    last = name.rpartition(".")[2]
    return name if any(other != name and other.endswith(f".{last}") for other in others) else last


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and value >= 10:  # a count, written as 1e5
        value = int(value)
    if isinstance(value, tuple):
        return f"({_text(list(value))[1:-1]})"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)


def _watching(arms: list[Arm]) -> list[Arm]:
    """Baselines watch the knowledge that is tried on their environment, to count their violations.

    That is its rule file if there is just one, and the constants and Python functions that its arms share.
    """

    def env(arm: Arm) -> str:
        return arm.settings.model_dump_json(include=set(EnvConfig.model_fields))

    texts, steered = defaultdict(set), defaultdict(list)
    for arm in arms:
        if arm.settings.enforced:
            steered[env(arm)].append(arm.settings)
        if arm.settings.rules_text is not None:
            texts[env(arm)].add(arm.settings.rules_text)

    def watch(arm: Arm) -> Arm:
        if arm.settings.enforced:
            return arm
        others = steered[env(arm)]
        changes: dict[str, Any] = {}
        if len(texts[env(arm)]) == 1:
            changes = {"rules": "none", "rules_text": min(texts[env(arm)])}
            if constants := [set(own.constants.items()) for own in others if own.rules_text is not None]:
                changes["constants"] = dict(sorted(set.intersection(*constants)))
        for name in ("advisor", "allowed"):
            if getattr(arm.settings, name) is None and len(used := {getattr(o, name) for o in others}) == 1:
                changes[name] = used.pop()
        return replace(arm, settings=with_knowledge(arm.settings, **changes))

    return [watch(arm) for arm in arms]


def _blind(arms: list[Arm]) -> list[Arm]:
    """Baselines with no rules at all, which therefore spend no time on them."""
    blank: dict[str, Any] = {"rules": "none", "rules_text": None, "constants": {}}
    return [
        replace(arm, settings=arm.settings.model_copy(update=blank)) if not arm.settings.enforced else arm
        for arm in arms
    ]


def _distinct(arms: list[Arm]) -> list[Arm]:
    """Join the arms that came out the same, as the baseline of each method does."""
    by_name: dict[str, Arm] = {}
    for arm in arms:
        first = by_name.setdefault(arm.name, arm)
        if first.variant != arm.variant:
            raise UserError(
                f"the arms `{first.variant}` and `{arm.variant}` have the same settings: keep one"
            )
        by_name[arm.name] = replace(first, seeds=first.seeds | arm.seeds)

    seen = set()
    for arm in by_name.values():
        description = " ".join(filter(None, arm.labels.values()))
        if description in seen:
            raise UserError(
                f"two different arms would both be reported as `{description}`: "
                "give each its own label, or its rule file its own name"
            )
        seen.add(description)
    return list(by_name.values())


def _ablations(arms: list[Arm]) -> list[Arm]:
    """Each arm that uses a rule file again, once without each of its rules, features and `progress`."""
    ablations = []
    for arm in arms:
        if not arm.settings.enforced:
            continue
        with closing(make_env(arm.settings)) as env:
            rules = arm.settings.build_rules(env)
        for position, rule in rules.switches.items() if rules else ():
            settings = arm.settings.model_copy(update={"without": [position]})
            text = shorten(rule.text, _LONGEST_LABEL, placeholder=" ...")
            ablations.append(replace(arm, settings=settings, without=f"line {rule.line}: {text}"))
    if not ablations:
        raise UserError("--ablate has no rule, feature or progress to switch off: give a file with --rules")
    return ablations
