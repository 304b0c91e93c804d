"""How far `teach` trusted each rule over training, and which rule each run doubted."""

from collections.abc import Sequence

from kbrl_cli.reports.history import RuleHistory

DOUBT = 0.5


def doubted(rules: Sequence[RuleHistory]) -> list[RuleHistory]:
    """For each run that has one, its least trusted rule, if that rule's mean trust is below `DOUBT`."""
    found = []
    for run in sorted({run for rule in rules for run in rule.trust}):
        means = [(rule.trust[run].values.mean(), rule) for rule in rules if run in rule.trust]
        mean, rule = min(means, key=lambda pair: pair[0])
        if mean < DOUBT:
            found.append(rule)
    return found
