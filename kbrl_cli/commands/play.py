"""`kbrl play`."""

import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kbrl_cli.commands import output
from kbrl_cli.commands.options import (
    ENV_OPTIONS,
    PYTHON_RULE_OPTIONS,
    Best,
    Json,
    Mode,
    OptionalEnv,
    Rules,
    RunFolder,
    Seed,
    takes,
    whole,
)
from kbrl_cli.errors import UserError

if TYPE_CHECKING:
    from kbrl_cli.tools.trace import Trace

DEFAULT_FRAMES = 1000


@takes(ENV_OPTIONS, PYTHON_RULE_OPTIONS)
def play(
    folder: RunFolder = None,
    video: Annotated[
        Path | None, typer.Option(metavar="FILE.gif", help="The GIF to write. The trace goes beside it.")
    ] = None,
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Where the trace goes. Alone, it draws nothing.")
    ] = None,
    mode: Mode = None,
    best: Best = False,
    seed: Seed = None,
    start: Annotated[int | None, whole(least=0, help="The first step to record; 0 by default.")] = None,
    steps: Annotated[
        int | None,
        whole("-n", "--steps", least=1, help=f"The most steps to record; {DEFAULT_FRAMES} for a GIF."),
    ] = None,
    fps: Annotated[float | None, typer.Option(metavar="RATE", help="Steps a second in the GIF.")] = None,
    env: OptionalEnv = None,
    rules: Rules = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Record an episode as a GIF and a CSV file.

    They show the rules that fired and each intervention. It is the first episode that `kbrl eval`
    plays with the same options.
    """
    from kbrl_cli.runs.players import choose_player
    from kbrl_cli.tools.trace import trace, write_csv
    from kbrl_cli.tools.video import Video

    csv = _trace_path(video, csv)
    span = _span(start or 0, steps, video is not None)
    if fps is not None and not 0.1 <= fps <= 50:
        raise UserError(f"--fps should be from 0.1 to 50, not {fps:g}")

    who = choose_player(folder, env, rules, mode, best, **options)
    with who.open("rgb_array" if video else None) as (task, player):
        recording = Video(task.env, who.title, fps) if video else None
        played = trace(player, task, seed or 0, span, recording.add_step if recording else lambda _: None)
        if not played.records:
            raise UserError(f"--start {start} is too late: the episode has {task.steps} steps")
        if recording and video:
            recording.save(video, played)
    write_csv(csv, played.records)

    result = _result(played) | {"video": video, "trace": csv}
    if as_json:
        output.print_json(result)
        return
    output.print_fields(result | {"return": f"{played.total_reward:g}", "finished": None}, who.title)
    if not played.finished:
        output.note(f"note: the episode goes on; --start {span.stop} records what follows")


def _trace_path(video: Path | None, csv: Path | None) -> Path:
    """Where the CSV goes, once both paths are known to be usable."""
    from kbrl_cli.tools.trace import is_trace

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
    from kbrl_cli.tools.video import MAX_FRAMES

    if drawn and steps is not None and steps > MAX_FRAMES:
        raise UserError(
            f"a GIF holds at most {MAX_FRAMES:,} steps: pick them with --start, or use --csv alone"
        )
    return range(start, start + (steps or (DEFAULT_FRAMES if drawn else sys.maxsize)))


def _result(played: Trace) -> dict[str, Any]:
    interventions = Counter(record.intervention for record in played.records)
    return {
        "steps": len(played.records),
        "finished": played.finished,
        "return": played.total_reward,
        "shielded": interventions["shield"],
        "overridden": interventions["advice"],
        "violations": sum(record.violation for record in played.records),
    }
