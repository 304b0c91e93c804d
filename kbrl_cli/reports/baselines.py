"""Which arm each arm is compared with. Settings decide it, and labels only name an arm."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath

from kbrl_cli.errors import UserError, unknown
from kbrl_cli.reports.arms import ArmResults
from kbrl_cli.reports.manifest import arm_of
from kbrl_cli.reports.settings import (
    CODE,
    OF_THE_PROTOCOL,
    OF_THE_RULES,
    OF_THE_TASK,
    apart_from_rules,
    differing,
)

_NAMES_SHOWN = 4


def pair_with_baselines(
    arms: Sequence[ArmResults], name: str | None, planned: bool, notes: list[str]
) -> dict[ArmResults, ArmResults]:
    """Each arm's baseline: the nearest of those that `name` names, or else of those with no rules.

    Unless a sweep `planned` the arms together or the baseline is named, only the rules may differ.
    """
    named = _named(arms, name) if name is not None else [arm for arm in arms if arm.key.method == "none"]
    by_env, by_settings = defaultdict(list), defaultdict(list)
    for baseline in named:
        by_env[baseline.key.subject.env].append(baseline)
        by_settings[apart_from_rules(baseline.settings)].append(baseline)

    pairs, reasons = {}, defaultdict(list)
    for arm in arms:
        if arm in by_env[arm.key.subject.env]:
            continue
        candidates = by_settings[apart_from_rules(arm.settings)] or by_env[arm.key.subject.env]
        nearest = _nearest(arm, candidates, name is not None, planned)
        if not isinstance(nearest, str):
            pairs[arm] = nearest
            if others := sorted(differing(arm.settings, nearest.settings) - set(OF_THE_RULES)):
                shown = ", ".join(others[:_NAMES_SHOWN]) + " and more" * (len(others) > _NAMES_SHOWN)
                reasons[f"The baseline differs in {shown}, which may explain the findings"].append(arm)
        elif not arm.whole:
            reasons[f"No verdict, as {nearest}"].append(arm)
    said = [f"{reason}: {listed(own, arms)}." for reason, own in reasons.items()]
    if name is not None and not pairs:
        raise UserError(" ".join([f"no arm can be compared with `{name}`.", *said]))
    if sum(len(arm.runs) for arm in arms) > 1:
        notes += said
    return pairs


def _nearest(arm: ArmResults, baselines: list[ArmResults], asked: bool, planned: bool) -> ArmResults | str:
    """The baseline, or why there is none."""
    fitting, obstacles = defaultdict(list), []
    for baseline in baselines:
        if not asked and baseline.key.subject.algo != arm.key.subject.algo:
            continue
        names = differing(arm.settings, baseline.settings)
        others = names - set(OF_THE_RULES)
        barred = {*OF_THE_TASK, CODE}
        if not asked:
            barred |= set(OF_THE_PROTOCOL) if planned else others
        if arm.older_format or baseline.older_format:
            barred.add("env_wrapper")  # Format 1 measured returns above the wrappers.
        if names & barred:
            obstacles.append(sorted(names & barred))
        else:
            fitting["algo" in names, len(others), len(names)].append(baseline)
    if fitting:
        nearest = fitting[min(fitting)]
        if len(nearest) == 1:
            return nearest[0]
        return f"`{nearest[0].label}` and `{nearest[1].label}` fit equally (name one with --baseline)"
    if obstacles:
        return f"the baseline differs in {', '.join(min(obstacles, key=len)[:_NAMES_SHOWN])}"
    if asked:
        return "the baseline is of another environment"
    return "there is no baseline (add `--rules none`, or name an arm with --baseline)"


def _named(arms: Sequence[ArmResults], name: str) -> list[ArmResults]:
    """The arms with this label or, failing that, with every part of it between commas."""
    wanted = _parts(name)
    exact = [arm for arm in arms if wanted - set(arm.key.subject) == _parts(arm.label)]
    partly = [arm for arm in arms if not arm.whole or any(part.startswith("without ") for part in wanted)]
    for candidates in (exact, partly):
        if wanted and (found := [arm for arm in candidates if wanted <= _words(arm)]):
            return found
    known = {word for arm in arms if not arm.whole for word in _words(arm)}
    if strange := wanted - known:
        raise unknown("arm", min(strange), known)
    raise UserError(f"no arm is `{name}`: choose from {listed(arms, arms)}")


def _parts(text: str) -> set[str]:
    return {part.strip() for part in text.split(",")} - {""}


def _words(arm: ArmResults) -> set[str]:
    """All that may name the arm."""
    subject, rules, method, variant, without = arm.key
    own = _parts(arm.label) | {part.removeprefix("arm=") for part in _parts(variant)}
    own |= {*subject, method, arm_of(arm.runs[0].folder)}
    if rules != "none":
        own |= _parts(rules) | {PurePath(rules).name}
    if without:
        own.add(f"without {without.partition(':')[0]}")
    return own - {""}


def listed(some: Sequence[ArmResults], arms: Sequence[ArmResults]) -> str:
    """The names of a few of `arms`, for a note."""
    several = len({arm.key.subject for arm in arms}) > 1
    names = [arm.label + f", {arm.key.subject}" * several for arm in some]
    more = len(names) - _NAMES_SHOWN
    return "; ".join(names[:_NAMES_SHOWN]) + f"; and {more} more" * (more > 0)
