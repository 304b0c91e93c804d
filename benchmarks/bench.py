"""Times kbrl beside stock SB3 and rejax, with the same settings and on the same core. It needs Linux.

    make bench
    make bench CASES="learners 'rejax-*' start-warm"

A ratio above 1 is in kbrl's favour. Each side is timed for about --seconds, so the faster makes the
longer run. Learners that replay have no warm-up, and a constant ε of 0.05.
"""

import argparse
import csv
import logging
import os
import sys
import traceback
from datetime import UTC, datetime
from fnmatch import fnmatch
from importlib.metadata import version
from pathlib import Path

# NumPy starts its threads as it is imported, and pinning this one later would not hold them.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import answers
import commands
import interface
import solving
import torch
import training
from rows import SECONDS, Case, Options, Row
from sides import ROOT

from kbrl_cli.sweeps.origin import code_version, hardware

GROUPS = training.GROUPS | interface.GROUPS | commands.GROUPS | answers.GROUPS | solving.GROUPS
HEADINGS = ("case", "what", "unit", "kbrl", "peer", "its figure", "ratio", "target", "met")


def parse() -> tuple[argparse.Namespace, dict[str, Case]]:
    listing = "\n".join(f"  {group}: {' '.join(cases)}" for group, cases in GROUPS.items())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"groups and their cases:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help="a case, group or pattern; all by default")
    parser.add_argument("--seconds", type=float, default=1.5, help="for each side of a case (%(default)s)")
    parser.add_argument(
        "--core", type=int, choices=sorted(os.sched_getaffinity(0)), help="by default the last"
    )
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="for pong-pixels")
    parser.add_argument("--csv", type=Path, help="by default a new file in kbrl-runs/bench")
    arguments = parser.parse_args()
    if not arguments.seconds > 0:
        parser.error("--seconds should be above 0")

    chosen: dict[str, Case] = {}
    for pattern in arguments.cases or ["*"]:
        found = {
            name: case
            for group, cases in GROUPS.items()
            for name, case in cases.items()
            if pattern == group or fnmatch(name, pattern)
        }
        if not found:
            parser.error(f"no case or group matches {pattern!r}. There are:\n{listing}")
        chosen |= found
    return arguments, chosen


def circumstances(options: Options) -> dict[str, object]:
    return {
        "date": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        "code": code_version(),
        "hardware": hardware(),
        "gpu": torch.cuda.get_device_name() if options.device == "cuda" else "none",
        "load": round(os.getloadavg()[0], 2),
        "python": sys.version.split()[0],
        "torch": torch.__version__,
        "sb3": version("stable-baselines3"),
        "seconds": options.seconds,
    }


def cells(name: str, row: Row) -> list[str]:
    def figure(value: float | None) -> str:
        return "" if value is None else f"{value:.1f}" if row.unit == SECONDS else f"{value:,.0f}"

    ratio = "" if row.ratio is None else f"{row.ratio:.{2 if row.ratio < 10 else 1}f}×"
    target = met = ""
    if row.target is not None:
        target = (
            f"{row.target.kind} {row.target.value:g}{f' {row.unit}' if row.target.kind == 'limit' else '×'}"
        )
        met = "yes" if row.met else "**no**"
    return [name, row.what, row.unit, figure(row.ours), row.peer, figure(row.theirs), ratio, target, met]


def record(name: str, row: Row) -> dict[str, object]:
    kind, target = row.target or (None, None)
    return {
        "case": name,
        **{field: getattr(row, field) for field in ("what", "unit", "ours", "peer", "theirs", "ratio")},
        **{"target_kind": kind, "target": target, "met": row.met},
    }


def main() -> None:
    arguments, chosen = parse()
    options = Options(arguments.seconds, arguments.device, frozenset(os.sched_getaffinity(0)))
    shared = circumstances(options)
    os.sched_setaffinity(0, {max(options.cores) if arguments.core is None else arguments.core})
    torch.set_num_threads(1)
    logging.getLogger("kbrl").setLevel(logging.ERROR)
    path = arguments.csv or ROOT / f"kbrl-runs/bench/{datetime.now(UTC):%Y%m%d-%H%M%S}.csv"
    path.parent.mkdir(parents=True, exist_ok=True)

    print(", ".join(f"{name} {value}" for name, value in shared.items()), end="\n\n")
    print("|", " | ".join(HEADINGS), "|\n|---|---|---|--:|---|--:|--:|---|---|", flush=True)
    failed = []
    with path.open("w", newline="", encoding="utf-8", buffering=1) as file:
        table = csv.DictWriter(file, [*record("", Row("", 0)), *shared])
        table.writeheader()
        for name, case in chosen.items():
            try:
                rows = case(options)
            except Exception:  # minutes of other cases should not be lost to one
                traceback.print_exc()
                failed.append(name)
                continue
            for row in rows:
                print("|", " | ".join(cells(name, row)), "|", flush=True)
                table.writerow(record(name, row) | shared)
    print(f"\nWritten to {path}", file=sys.stderr)
    if failed:
        sys.exit(f"These cases failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
