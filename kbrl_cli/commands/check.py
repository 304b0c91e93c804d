"""`kbrl check`: what is wrong with a rule file, before any training."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kbrl_cli.commands import output
from kbrl_cli.commands.options import ENV_OPTIONS, PYTHON_RULE_OPTIONS, Env, Episodes, Json, Seed, takes
from kbrl_cli.errors import UserError

if TYPE_CHECKING:
    from kbrl_cli.tools.check import CheckResult, PolicyResult

_POLICIES = {"rules": "the rules alone", "random": "random"}


@takes(ENV_OPTIONS, PYTHON_RULE_OPTIONS)
def check(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A rule file, or the name of a bundled one.")],
    env: Env,
    show_asp: Annotated[bool, typer.Option("--show-asp", help="Only print the clingo program.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 2 on a warning too.")] = False,
    episodes: Episodes = None,
    seed: Seed = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Find mistakes, dead ends and idle rules in a rule file.

    It also scores the rules beside a random policy. Both obey the shield.
    """
    from kbrl_cli.envs.make import make_env
    from kbrl_cli.knowledge.solving.translate import standalone
    from kbrl_cli.runs.failure import failing_as
    from kbrl_cli.runs.settings import resolve_knowledge
    from kbrl_cli.tools.check import check_rules

    knowledge = resolve_knowledge(env=env, rules=file, **options)
    with make_env(knowledge) as made:
        rules = knowledge.build_rules(made)
    if rules is None:
        raise UserError("there is nothing to check: name a rule file")
    if show_asp and not as_json:
        print(standalone(rules.program), end="")
        return
    with failing_as("an episode"):
        result = check_rules(knowledge, episodes, seed or 0)
    if as_json:
        output.print_json(asdict(result) | ({"asp": standalone(rules.program)} if show_asp else {}))
    else:
        _show(result, f"{knowledge.rules} on {knowledge.env}")
    if strict and not result.ok:
        raise typer.Exit(2)


def _show(result: CheckResult, title: str) -> None:
    if result.rules:
        steps = max(1, result.steps)
        rows = [(r.line or "", r.kind, f"{r.fired / steps:.1%}", _clip(r.text)) for r in result.rules]
        output.print_table(("line", "kind", "fired", "rule"), rows, title)
        print()
    if result.ranges:
        output.print_table(
            ("value", "least", "greatest"), [(name, *ends) for name, ends in result.ranges.items()]
        )
        print()
    counts = list(result.play["rules"].counts)
    output.print_table(
        ("policy", "return", "episodes", "advised", "shielded", *counts),
        [
            (
                *(_POLICIES[policy], _score(play), play.episodes),
                *(f"{play.advised_share:.0%}", f"{play.shielded_share:.0%}", *play.counts.values()),
            )
            for policy, play in result.play.items()
        ],
    )
    print(f"\nThe rules advise or forbid in {result.coverage:.0%} of the states that their own play reaches.")
    for heading, texts in (("note", result.notes), ("warning", result.warnings)):
        for text in texts:
            print(f"{heading}: {text}")
    print(f"{output.counted(len(result.warnings), 'warning')}." if result.warnings else "No problems found.")


def _score(play: PolicyResult) -> str:
    if play.mean_return is None:
        return "no episode ended"
    return f"{play.mean_return:.4g}" + (f" ± {play.standard_error:.2g}" if play.standard_error else "")


def _clip(text: str) -> str:
    return text if len(text) <= 120 else f"{text[:117]}..."
