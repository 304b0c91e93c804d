"""Trials of controllers with no learner, as in the cloud paper's Table 4. Each is kept as it ends."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd
from pydantic import BaseModel

from kbrl_cli.reading import read_json, reading
from kbrl_cli.reports.tables import MISSING
from kbrl_cli.reproduce.findings import Findings, mean_text, runs_in
from kbrl_cli.reproduce.study import Study
from kbrl_cli.runs.evaluation import evaluate_rules
from kbrl_cli.runs.folder import locked, other_settings, write_json
from kbrl_cli.runs.naming import digest, seeded_name
from kbrl_cli.sweeps.origin import ORIGIN, record_origin
from kbrl_cli.sweeps.plan import Arm, runs_of

_GROUP = "alone"


class _Trial(BaseModel):
    rules: str
    # Of what decides the score. An arm's name would also change with the presets of learners.
    digest: str
    seed: int
    episodes: int
    mean_return: float


def run_trials(arms: list[Arm], folder: Path, show: Callable[[float, str], None]) -> None:
    """Make the trials that `folder` lacks. Each plays `final_episodes` episodes."""
    digests = {
        Path(arm.settings.rules).name: digest(
            arm.settings.model_dump(include={"env", "rules_text", "final_episodes"})
        )
        for arm in arms
    }
    runs = runs_of(arms)
    with locked(folder, ORIGIN):
        for trial in _read_trials(folder):
            if digests.get(trial.rules) != trial.digest:
                raise other_settings(folder, [f"the trials of {trial.rules} differ"])
        for done, run in enumerate(runs):
            rules = Path(run.settings.rules)
            path = folder / f"{seeded_name(rules.stem, run.seed)}.json"
            if not path.exists():
                show(done / len(runs), f"{done} of {len(runs)} trials done")
                record_origin(folder, jobs=1)
                scores = evaluate_rules(run.settings, run.settings.final_episodes, run.seed)
                about = {"rules": rules.name, "digest": digests[rules.name], "seed": run.seed}
                write_json(path, about | {"episodes": scores.episodes, "mean_return": scores.mean_return})


def controllers(study: Study, folder: Path) -> Findings:
    spec = study.spec
    runs = pd.DataFrame(
        {"group": _GROUP, "arm": spec.names[trial.rules]} | trial.model_dump(exclude={"rules", "digest"})
        for trial in _read_trials(folder)
    )
    table = [
        {
            "controller": name,
            "paper": spec.paper["mean_return"].get(name, MISSING),
            "ours": mean_text(
                runs_in(runs, _GROUP, name)["mean_return"], spec.digits, study.limits("mean_return")
            ),
        }
        for name in spec.names.values()
    ]
    return Findings(runs, table)


def _read_trials(folder: Path) -> list[_Trial]:
    trials = []
    for path in sorted(folder.glob("*-seed*.json")):
        with reading(path):
            trials.append(_Trial.model_validate(read_json(path)))
    return trials
