"""`kbrl play`."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kbrl_cli.commands import output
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
    from kbrl_cli.injection.task import Task
    from kbrl_cli.runs.evaluation import Player
    from kbrl_cli.runs.trace import Trace

DEFAULT_FRAMES = 1000


@takes(ENV_OPTIONS, PYTHON_RULE_OPTIONS)
def play(
    folder: Annotated[Path | None, typer.Argument(metavar="[RUN_FOLDER]", help="A finished run.")] = None,
    video: Annotated[
        Path | None, typer.Option(metavar="FILE.gif", help="The GIF to write. The trace goes beside it.")
    ] = None,
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Where the trace goes. Alone, it draws nothing.")
    ] = None,
    mode: Annotated[
        str | None,
        typer.Option("--mode", metavar="MODE", help="agent (the default), unshielded, assisted or rules."),
    ] = None,
    best: Best = False,
    seed: Seed = None,
    start: Annotated[int | None, whole(help="The first step to record; 0 by default.")] = None,
    steps: Annotated[
        int | None, whole("-n", "--steps", help=f"The most steps to record; {DEFAULT_FRAMES} for a GIF.")
    ] = None,
    fps: Annotated[float | None, typer.Option(metavar="RATE", help="Steps a second in the GIF.")] = None,
    env: OptionalEnv = None,
    rules: Rules = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Record an episode as a GIF and a CSV file, with the rules that fired and each intervention.

    It is the first episode that `kbrl eval` plays with the same options.
    """
    from kbrl_cli.runs.film import Film
    from kbrl_cli.runs.trace import trace, write_csv

    csv = _trace_path(video, csv)
    span = _span(start or 0, steps, video is not None)
    if seed is not None and seed < 0:
        raise UserError(f"--seed should be at least 0, not {seed}")
    if fps is not None and not 0.1 <= fps <= 50:
        raise UserError(f"--fps should be from 0.1 to 50, not {fps:g}")

    options |= {"env": env, "rules": rules, "render_mode": "rgb_array" if video else None}
    with _stage(folder, mode and mode.lower(), best, **options) as (title, task, player):
        film = Film(task.env, title, fps) if video else None
        played = trace(player, task, seed or 0, span, film.shoot if film else lambda _: None)
        if not played.moments:
            raise UserError(f"--start {start} is too late: the episode has {len(task.actions)} steps")
        if film and video:
            film.save(video, played)
    write_csv(csv, played.moments)

    result = _result(played) | {"video": video, "trace": csv}
    if as_json:
        output.print_json(result)
        return
    output.print_fields(result | {"return": f"{played.total_reward:g}", "finished": None}, title)
    if not played.finished:
        output.note(f"note: the episode goes on; --start {span.stop} records what follows")


@contextmanager
def _stage(
    folder: Path | None,
    mode: str | None,
    best: bool,
    rules: str | None,
    render_mode: str | None,
    **named: Any,
) -> Iterator[tuple[str, "Task", "Player"]]:
    """A title, the environment, and who plays it."""
    if folder is not None:
        from kbrl_cli.runs.saved import open_run

        if rules is not None:
            raise UserError("a run is played with its own rules: leave out --rules, or the folder")
        mode = mode or "agent"
        with open_run(folder, mode, best, render_mode, **named) as (settings, task, player):
            yield f"{settings.env} ({settings.obs}): {settings.algo}, mode {mode}", task, player
    elif named["env"] is not None:
        from kbrl_cli.runs.evaluation import RULES_ALONE
        from kbrl_cli.runs.settings import resolve_knowledge
        from kbrl_cli.runs.stage import open_tasks

        if best or mode not in (None, "rules"):
            raise UserError(f"{'--best' if best else f'--mode {mode}'} needs a learner: give a run's folder")
        knowledge = resolve_knowledge(rules=rules, **named)
        who = "the rules alone" if knowledge.has_knowledge else "a random policy"
        with open_tasks(knowledge, 1, render_mode=render_mode) as (task,):
            yield f"{knowledge.env}: {who}", task, RULES_ALONE
    else:
        raise UserError("nothing to play: give a run's folder, or --env ENV with or without --rules FILE")


def _trace_path(video: Path | None, csv: Path | None) -> Path:
    """Where the CSV goes, once both paths are known to be usable."""
    from kbrl_cli.runs.trace import is_trace

    for flag, path, suffix in (("--video", video, ".gif"), ("--csv", csv, ".csv")):
        if path is not None and (path.suffix.lower() != suffix or path.is_dir()):
            raise UserError(f"{flag} takes a file name that ends in {suffix}, not {path}")
        if path is not None and not path.parent.is_dir():
            raise UserError(f"cannot write {path}: there is no folder {path.parent}")
    if csv is not None:
        return csv
    if video is None:
        raise UserError("say what to write: --video out.gif, or --csv out.csv for the trace alone")
    beside = video.with_suffix(".csv")
    if beside.exists() and not is_trace(beside):
        raise UserError(f"the trace would replace {beside}, which is something else: name another with --csv")
    return beside


def _span(start: int, steps: int | None, drawn: bool) -> range:
    from kbrl_cli.runs.film import MAX_FRAMES

    if start < 0 or (steps is not None and steps < 1):
        raise UserError("--start should be at least 0, and --steps at least 1")
    if drawn and steps is not None and steps > MAX_FRAMES:
        raise UserError(
            f"a GIF holds at most {MAX_FRAMES:,} steps: pick them with --start, or use --csv alone"
        )
    return range(start, start + (steps or (DEFAULT_FRAMES if drawn else sys.maxsize)))


def _result(played: "Trace") -> dict[str, Any]:
    interventions = Counter(moment.intervention for moment in played.moments)
    return {
        "steps": len(played.moments),
        "finished": played.finished,
        "return": played.total_reward,
        "shielded": interventions["shield"],
        "overridden": interventions["advice"],
        "violations": sum(moment.violation for moment in played.moments),
    }
