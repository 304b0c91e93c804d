"""From the command's options to a search for each arm, checked before any trial starts."""

from collections.abc import Collection

from kbrl_cli.errors import UserError, unknown
from kbrl_cli.runs.run import refuse_futile
from kbrl_cli.sweeps.experiment import RULE_CONSTANT
from kbrl_cli.sweeps.plan import Arm
from kbrl_cli.sweeps.tuning.ranges import parse_range
from kbrl_cli.sweeps.tuning.search import Search
from kbrl_cli.sweeps.tuning.space import (
    default_constant_ranges,
    default_learner_ranges,
    tunable_values,
    with_values,
)


def plan_searches(
    arms: list[Arm], given: dict[str, str], fixed: Collection[str], with_defaults: bool, rules_alone: bool
) -> list[Search]:
    """A range in `given` applies to each arm that has that setting. Default ranges leave `fixed` alone."""
    if rules_alone and any(not arm.settings.enforced for arm in arms):
        raise UserError(
            "--mode rules tunes the constants of a rule file: give one with --rules, and no `none`"
        )
    tunable = [tunable_values(arm.settings, rules_alone) for arm in arms]
    known = {name for values in tunable for name in values}
    given = {_full_name(name, known): text for name, text in given.items()}
    default_ranges = default_constant_ranges if rules_alone else default_learner_ranges

    searches = []
    for arm, values in zip(arms, tunable, strict=True):
        texts = default_ranges(arm.settings, fixed) if with_defaults or not given else {}
        texts |= {name: text for name, text in given.items() if name in values}
        if "exploration_steps" in texts:
            texts.pop("exploration_fraction", None)
        ranges = {name: parse_range(name, text, values[name]) for name, text in texts.items()}
        for name, own in ranges.items():
            for value in own.extremes:
                with_values(arm.settings, {name: value})
        if not rules_alone:
            refuse_futile(with_values(arm.settings, {name: r.value(r.centre) for name, r in ranges.items()}))
        searches.append(Search(arm, ranges, {name: values[name] for name in ranges}))
    if not any(search.ranges for search in searches):
        raise UserError("there is nothing to tune: write a number in the rules as `let NAME := NUMBER.`")
    return searches


def _full_name(name: str, known: Collection[str]) -> str:
    for candidate in (name, name.removeprefix("hyperparams."), RULE_CONSTANT + name):
        if candidate in known:
            return candidate
    raise unknown("setting to tune", name, known)
