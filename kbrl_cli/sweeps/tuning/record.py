"""tuning.json: every trial so far, rewritten whole as each one starts, pauses or ends."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from kbrl_cli.csv_text import write_rows
from kbrl_cli.literals import to_json
from kbrl_cli.reading import reading
from kbrl_cli.runs.folder import other_settings, read_versioned, write_json
from kbrl_cli.runs.matching import differences
from kbrl_cli.runs.migration import FORMAT_VERSION
from kbrl_cli.runs.naming import DEFAULT_ROOT, digest, identity, slug
from kbrl_cli.sweeps.tuning.search import Search, Trial, task_names

RECORD, TRIALS = "tuning.json", "trials.csv"


class Budget(BaseModel):
    """Trials for each arm, and minutes for the whole tuning. The first to run out ends the search."""

    trials: int | None
    minutes: float | None


class TuningRecord(BaseModel):
    """`spent` is the budget under which the search ended, and `seconds` how long it has taken."""

    subject: dict[str, Any]
    trials: dict[str, list[Trial]] = {}
    seconds: float = 0
    spent: Budget | None = None

    def save(self, folder: Path) -> None:
        write_json(folder / RECORD, {"format": FORMAT_VERSION, "command": sys.argv, **self.model_dump()})


def default_folder(searches: list[Search], rules_alone: bool) -> Path:
    """The same for the same arms and ranges, whatever the budget and the last seeds."""
    name = slug("tune", searches[0].arms[0].settings.env)
    return DEFAULT_ROOT / f"{name}-{digest(_subject(searches, rules_alone))}"


def open_record(folder: Path, searches: list[Search], rules_alone: bool) -> TuningRecord:
    """Give each search its earlier trials. The record and the searches then share those lists."""
    record, path = TuningRecord(subject=_subject(searches, rules_alone)), folder / RECORD
    if path.exists():
        with reading(path):
            earlier = TuningRecord.model_validate(read_versioned(path))
        if found := differences(earlier.subject, record.subject):
            raise other_settings(folder, found)
        record = earlier
    for search in searches:
        search.trials = record.trials.setdefault(search.name, [])
    return record


def write_trials(folder: Path, searches: list[Search]) -> None:
    names = list(dict.fromkeys(name for search in searches for name in search.ranges))
    rows = []
    for search in searches:
        scores, tasks = (
            search.scores(),
            [f"score on {task}" for task in task_names(search.arms) if search.arms[1:]],
        )
        names += [task for task in tasks if task not in names]
        for trial in search.trials:
            own = {"arm": search.name, "trial": trial.number, "status": trial.status}
            own |= {
                "score": scores.get(trial.number),
                "seconds": round(trial.seconds, 3),
                "error": trial.error,
            }
            rows.append(own | search.values(trial) | dict(zip(tasks, trial.scores, strict=False)))
    header = ["arm", "trial", "status", "score", "seconds", "error", *names]
    write_rows(folder / TRIALS, header, ([row.get(name) for name in header] for row in rows))


def _subject(searches: list[Search], rules_alone: bool) -> dict[str, Any]:
    """All that decides what a trial's draws and score mean."""
    pairs = [(search, arm) for search in searches for arm in search.arms]
    arms = {
        f"arm {place}": identity(arm.settings)
        | {f"the range of {name}": to_json(asdict(own)) for name, own in search.ranges.items()}
        for place, (search, arm) in enumerate(pairs, 1)
    }
    return {"mode": "rules" if rules_alone else "agent", **arms}
