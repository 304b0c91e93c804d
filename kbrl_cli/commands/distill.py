"""`kbrl distill`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kbrl_cli.atomic import write_bytes
from kbrl_cli.commands import output
from kbrl_cli.commands.new_file import Force, check_new_file
from kbrl_cli.commands.options import (
    ENV_OPTIONS,
    PYTHON_RULE_OPTIONS,
    Best,
    Json,
    OptionalEnv,
    Rules,
    Seed,
    takes,
    whole,
)
from kbrl_cli.errors import UserError

if TYPE_CHECKING:
    from kbrl_cli.tools.distill.distillation import Distilled


@takes(ENV_OPTIONS, PYTHON_RULE_OPTIONS)
def distill(
    folder: Annotated[Path, typer.Argument(metavar="RUN_FOLDER", help="A finished run.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.bc", help="By default found.bc, or amended.bc with --amend.")
    ] = None,
    amend: Annotated[
        bool, typer.Option("--amend", help="Keep the run's rules, and add the exceptions that gain most.")
    ] = False,
    max_rules: Annotated[
        int | None, whole(least=1, help="The most advice rules to write; 30 by default, or 8 exceptions.")
    ] = None,
    steps: Annotated[
        int | None, whole("-n", "--steps", least=1, help="About how many steps the search may play.")
    ] = None,
    best: Best = False,
    seed: Seed = None,
    force: Force = False,
    env: OptionalEnv = None,
    rules: Rules = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Write a short rule file that plays as a trained network does.

    --rules gives the names and the shield, or the file to amend, in place of the run's own.
    """
    out = out or Path("amended.bc" if amend else "found.bc")
    check_new_file(out, force)
    from kbrl_cli.runs.failure import failing_as
    from kbrl_cli.runs.players import SavedAgent, choose_player

    agent = choose_player(folder, env, rules, None, best, **options)
    assert isinstance(agent, SavedAgent)
    try:
        from kbrl_cli.tools.distill.distillation import distill_run
    except ModuleNotFoundError as error:
        raise UserError(f"distill needs its extra: pip install '.[distill]' ({error})") from None

    noun = "exception" if amend else "rule"
    with failing_as("an episode"), output.console(stderr=True).status("Watching the network") as status:

        def on_size(size: int) -> None:
            status.update(f"Trying {output.counted(size, noun)}")

        found = distill_run(agent, amend, max_rules, steps, seed or 0, on_size)
    check_new_file(out, force)  # again, as the search takes a while
    write_bytes(out, found.text.encode(errors="replace"))

    if as_json:
        output.print_json(
            {"file": out} | {key: value for key, value in asdict(found).items() if key != "text"}
        )
    else:
        _show(found, noun, out)
    if found.share is None:
        rival = "your rules" if amend else "random play"
        output.note(
            f"note: the network is not clearly better than {rival}, so there is little to learn from it"
        )
    for warning in found.warnings:
        output.note(f"note: kbrl check warns: {warning}")


def _show(found: Distilled, noun: str, out: Path) -> None:
    rows = [(row["rules"], output.figure(row["return"]), row["episodes"]) for row in found.curve]
    output.print_table((f"{noun}s", "return", "episodes"), rows, "In the search")
    print()
    for rule in found.written:
        print(rule["rule"] + (f"   % gain {rule['gain']:+.3g}" if "gain" in rule else ""))
    names = {
        "file": f"{out} alone",
        "before": "the rules before",
        "network": "the network",
        "random": "random",
    }
    returns = {name: output.figure(found.returns[key]) for key, name in names.items() if key in found.returns}
    print()
    output.print_fields(returns, f"In {found.episodes} fresh episodes")
    start = "the rules before" if "before" in found.returns else "random play"
    way = "" if found.share is None else f": {found.share:.0%} of the way from {start} to the network"
    print(f"\nWrote {out} with {output.counted(found.rules, noun)}{way}.")
