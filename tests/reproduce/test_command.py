"""`kbrl reproduce`, with real runs."""

import json
from pathlib import Path

import pytest

from kbrl_cli import bundled
from kbrl_cli.reproduce.methods import sticky_return
from kbrl_cli.runs import saved
from kbrl_cli.sweeps.driver import Outcome


def test_it_lists_the_experiments_cheapest_first(kbrl):
    listed = json.loads(kbrl("reproduce --json").stdout)["experiments"]
    assert sorted(listed) == sorted(path.stem for path in bundled.EXPERIMENTS.glob("*.toml"))
    minutes = [each["minutes"] for each in listed.values()]
    assert minutes == sorted(minutes)
    assert [line.split()[0] for line in kbrl("reproduce").stdout.splitlines()[1:-2]] == list(listed)
    assert not any(Path().iterdir())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("reproduce cloud-table", "unknown experiment `cloud-table`: did you mean"),
        ("reproduce all --scale full", "unknown scale `full`"),
        ("reproduce beyond --scale paper", "only the Atari experiments"),
        ("reproduce all --seeds few", "no seed or range"),
        ("reproduce cloud-table4 --jobs 0", "--jobs should be at least 1"),
        (f"sweep '{bundled.EXPERIMENTS}/cloud-table4.toml'", "run it with `kbrl reproduce cloud-table4`"),
        (f"sweep '{bundled.EXPERIMENTS}/advice.toml'", "run it with `kbrl reproduce advice`"),
        ("reproduce advice --task taxy", "unknown task `taxy`: did you mean `taxi`?"),
        ("reproduce advice --task taxi --part held-out", "none of those tasks is in that part"),
        ("reproduce advice --grade bad", "unknown grade `bad`"),
        ("reproduce all --part design", "name no other experiment"),
        ("reproduce advice --no-run", "to summarise: give the --out"),
    ],
    ids=lambda text: text[-24:],
)
def test_a_mistake_is_named_and_leaves_nothing(kbrl, line, message):
    result = kbrl(line)
    assert result.exit_code == 2 and message in result.stderr
    assert not any(Path().iterdir())


def test_trials_are_those_of_eval_and_are_played_once(kbrl):
    kbrl("reproduce cloud-table4 --quick --seeds 0 --out o")
    first = Path("o/cloud-table4-smoke/cartpole-v2-cloud-seed0.json")
    alone = json.loads(
        kbrl("eval --env cartpole-v2 --rules cartpole-v2-cloud.bc --episodes 20 --json").stdout
    )
    trial = json.loads(first.read_text())
    assert trial["mean_return"] == alone["mean_return"]

    first.write_text(json.dumps(trial | {"mean_return": 1234.0}))
    found = json.loads(kbrl("reproduce cloud-table4 --quick --seeds 0-1 --out o --json").stdout)
    cloud = [row for row in found["experiments"]["cloud-table4"]["runs"] if row["arm"] == "cloud"]
    assert [row["mean_return"] == 1234 for row in cloud] == [True, False]

    first.write_text(json.dumps(trial | {"digest": "of other rules"}))
    result = kbrl("reproduce cloud-table4 --quick --out o")
    assert result.exit_code == 2 and "made with other settings" in result.stderr


def test_a_smoke_run_says_so_and_judges_nothing(kbrl):
    result = kbrl("reproduce cloud-table5 --quick --jobs 1 --out o")
    assert result.exit_code == 0 and result.stdout.startswith("SMOKE RUN")
    assert "reproduced" not in result.stdout and "cannot tell" not in result.stdout
    (folder,) = Path("o").iterdir()
    assert folder.name == "cloud-table5-smoke" and (folder / "report.html").is_file()
    files = sorted(path.name for path in (folder / "summary").iterdir())
    assert files == ["about.csv", "plot.png", "runs.csv", "table.csv"]
    (origin,) = json.loads((folder / "origin.json").read_text())["origins"]
    assert origin["jobs"] == 1 and origin["code"] in (folder / "summary/about.csv").read_text()


def test_timing_runs_alone_and_failures_do_not_stop_the_rest(kbrl, monkeypatch):
    jobs_by_name = {}

    def fail(arms, folder, jobs, scheduler):
        jobs_by_name[folder.name] = jobs
        return Outcome(len(arms), 0, {arm.name: "broken" for arm in arms})

    monkeypatch.setattr("kbrl_cli.commands.reproduce.run_with_progress", fail)
    result = kbrl("reproduce kbdrl-cartpole kbdrl-table2 --seeds 0 --jobs 2")
    assert jobs_by_name == {"kbdrl-table2": 1, "kbdrl-cartpole": 2}
    assert result.exit_code == 1 and "4 runs failed" in result.stderr and "10 runs failed" in result.stderr


def test_the_best_model_plays_with_sticky_actions_once(kbrl, monkeypatch):
    kbrl("train --env pong -n 1 --max-episode-steps 100 --eval-episodes 1 --no-compile --out run")
    Path("run/model.zip").unlink()
    played, open_tasks = [], saved.open_tasks

    def spy(settings, *others, **named):
        played.append(settings.env_kwargs["repeat_action_probability"])
        return open_tasks(settings, *others, **named)

    monkeypatch.setattr(saved, "open_tasks", spy)
    assert sticky_return(Path("run"), 0) == sticky_return(Path("run"), 0) < 0
    assert played == [0.25]
