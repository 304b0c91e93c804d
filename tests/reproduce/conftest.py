import json
import runpy
import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from kbrl_cli.commands.app import app
from kbrl_cli.reports.results import write_results
from kbrl_cli.sweeps.origin import record_origin
from kbrl_cli.sweeps.plan import runs_of

ROOT = Path(__file__).parents[2]


@pytest.fixture
def kbrl(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)


@pytest.fixture(scope="session")
def page():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks/results_page.py")))


@pytest.fixture(autouse=True)
def no_report_plots(monkeypatch):
    """They take most of a report's time, and have their own tests."""
    monkeypatch.setattr("kbrl_cli.reports.plots.draw", lambda groups: ([{} for _ in groups], b""))


@pytest.fixture
def made_up():
    """Fills a sweep's folder with runs whose files say what `outcome(run)` does, or that are unfinished."""

    def fill(folder, arms, outcome, jobs=1):
        folder.mkdir(parents=True)
        runs = runs_of(arms)
        for run in runs:
            if (given := outcome(run)) is not None:
                _write_run(folder / run.name, run.settings, **given)
        (folder / "sweep.json").write_text('{"format": 1}')
        record_origin(folder, jobs)
        write_results(folder, [run.arm.labels | {"seed": run.seed, "folder": run.name} for run in runs])
        return folder

    return fill


def _write_run(folder, settings, curve=(0, 1), played=(0,), seconds=(1, 2), alone=None, sticky=None, **given):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"settings": settings.model_dump(mode="json")}))
    steps = settings.eval_freq * np.arange(len(curve))
    evaluations = pd.DataFrame({"step": steps, "mode": "agent", "mean_return": curve})
    if alone is not None:
        evaluations.loc[len(curve)] = steps[-1], "rules", alone
    evaluations.to_csv(folder / "eval.csv", index=False)
    marks = settings.eval_freq * np.arange(1, len(seconds) + 1)
    pd.DataFrame({"step": marks, "advice_rate": 0, "seconds": seconds}).to_csv(folder / "progress.csv")
    (folder / "monitor.csv").write_text("#{}\n" + pd.DataFrame({"r": played}).to_csv(index=False))
    if sticky is not None:
        (folder / "sticky.json").write_text(json.dumps({"mean_return": sticky}))
    summary = {"steps": int(steps[-1]), "episodes": len(played), "final_return": curve[-1]}
    (folder / "summary.json").write_text(json.dumps(summary | {"goal": 1, "compiled": True} | given))
