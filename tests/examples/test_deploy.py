import runpy
import sys
from pathlib import Path

from kbrl_cli import train

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_an_untrained_scheduler_places_every_job_through_its_shield(tmp_path, monkeypatch, capsys):
    shop = EXAMPLES / "scheduling.py"
    options = {"advisor": f"{shop}:shortest_first", "steps": 10, "eval_episodes": 1, "compile": False}
    train(env=f"{shop}:JobShop", rules="scheduling.bc", out=tmp_path / "run", **options)
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", ["deploy.py", str(tmp_path / "run")])
    runpy.run_path(str(EXAMPLES / "deploy.py"))
    *placements, result = capsys.readouterr().out.splitlines()
    assert sorted(int(line.split()[1]) for line in placements) == list(range(50))
    assert result.endswith("jobs waiting 0, overloaded False")
