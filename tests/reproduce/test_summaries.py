"""Tables and verdicts, from made-up runs whose right answers are plain."""

import shutil

import numpy as np
import pandas as pd
import pytest

from kbrl_cli.errors import UserError
from kbrl_cli.reports.statistics import Estimate
from kbrl_cli.reproduce.claims import verdict
from kbrl_cli.reproduce.study import studies
from kbrl_cli.reproduce.summary import read_summary, summarise


@pytest.fixture
def summary_of(tmp_path, made_up):
    def make(name, outcome, seeds="0-2", jobs=1, **options):
        (study,) = studies([name], **options)
        return summarise(study, made_up(tmp_path / study.folder_name, study.arms([seeds]), outcome, jobs))

    return make


def verdicts(summary, group):
    return [row["verdict"] for row in summary.claims if row["group"] == group]


@pytest.mark.parametrize(
    ("low", "high", "seeds", "expected"),
    [
        (1, 9, 3, "reproduced"),
        (-3, -1, 3, "not reproduced"),
        (11, 12, 3, "not reproduced"),
        (-1, 5, 3, "cannot tell"),
        (5, 11, 3, "cannot tell"),
        (0, 0, 10, "cannot tell"),
        (1, 9, 2, "cannot tell"),
    ],
)
def test_a_verdict_needs_the_whole_interval(low, high, seeds, expected):
    assert verdict(Estimate((low + high) / 2, low, high), seeds, 0, 10) == expected


def table_5(run):
    if run.settings.hyperparams["gamma"] == 0.99:
        return None
    if run.settings.method == "none":
        solved_at = None if run.seed == 0 else 1900
    else:
        solved_at = (500 if "cloud" in run.settings.rules else 400) + 10 * run.seed
    return {"episodes": solved_at or 2000, "episodes_to_goal": solved_at, "steps_to_goal": solved_at}


def test_table_5_counts_unsolved_runs_and_keeps_both_discounts(summary_of, tmp_path):
    summary = summary_of("cloud-table5", table_5)
    paper, ours, other = summary.table[:3]
    assert paper["cloud"] == "538; runs 330–790"
    assert ours["ε-greedy"].startswith("1,933 (")
    assert ours["ε-greedy"].endswith("; runs 1,900–2,000; 1 unsolved")
    assert ours["cloud"].endswith("; runs 500–520")
    assert (other["source"], other["cloud"]) == ("ours, discount 0.99", "not run")
    expected = ["reproduced", "not reproduced", "reproduced"]
    assert verdicts(summary, "Nature DQN, discount 0.9") == [f"{each} (provisional)" for each in expected]
    assert "27 of the runs" in summary.about["note"]
    assert summary.about["command"] == "kbrl reproduce cloud-table5 --seeds 0,1,2"
    assert read_summary(tmp_path / "cloud-table5/summary").tables == summary.tables


def pong(run):
    """With advice there are fewer episodes, and they start higher."""
    start, count = (-21, 40) if run.settings.method == "none" else (-10, 20)
    return {"played": np.linspace(start, 21, count).round() - 0.1 * run.seed}


def test_scores_on_objects_never_pass_for_the_papers(summary_of):
    objects, pixels = (summary_of("kbdrl-pong", pong, scale=scale) for scale in ("default", "paper"))
    assert verdicts(objects, "DQN") == ["reproduced, on objects"] * 2 + ["not comparable"]
    assert verdicts(pixels, "DQN") == ["reproduced", "reproduced", "cannot tell"]
    assert all("not comparable" in row["paper"] for row in objects.table if row["paper"] != "-")
    assert not any("not comparable" in row["paper"] for row in pixels.table)
    plain, advised = (row for row in objects.runs if (row["group"], row["seed"]) == ("DQN", 0))
    assert (plain["early"], advised["early"]) == ((-21 - 20) / 2, (-10 - 8) / 2)
    assert (plain["late"], advised["late"]) == ((18 + 19 + 20 + 21) / 4, (19 + 21) / 2)


@pytest.mark.parametrize("jobs", [1, 2])
def test_timing_leaves_out_warm_up_and_pairs_the_seeds(summary_of, jobs):
    def timed(run):
        cost = {"none": 1, "cartpole.bc": 1.04, "gridworld.bc": 1.2}[run.settings.rules]
        return {"seconds": 5 + np.cumsum([0, 0.01, 0.03]) * cost * (1 + run.seed)}

    summary = summary_of("kbdrl-table2", timed, jobs=jobs)
    plain = summary.table[0]
    assert (plain["task"], plain["min"], plain["max"]) == ("CartPole, 200 steps", "10.0", "90.0")
    assert [(row["ours"], row["verdict"]) for row in summary.claims] == [
        ("4.0 (4.0 to 4.0)", "reproduced"),
        ("20.0 (20.0 to 20.0)", "not reproduced"),
    ]
    assert ("not made one at a time" in summary.about["note"]) == (jobs > 1)


def test_arms_that_never_learn_decide_nothing(summary_of):
    def shielded(run):
        learns = run.settings.method != "none" and run.settings.algo == "a2c"
        return {"steps": 5000, "steps_to_goal": 5000} if learns else {"steps": 100_000}

    summary = summary_of("kbdrl-gridworld", shielded)
    assert (verdicts(summary, "A2C"), verdicts(summary, "PPO")) == (["reproduced"], ["cannot tell"])
    assert summary.table[3]["no rules"] == "100,000 (100,000 to 100,000); 3 unsolved"


def test_beyond_sets_each_method_beside_the_rules_alone(summary_of):
    def scores(run):
        best = {"none": 1, "teach": 3}.get(run.settings.method, 2)
        return {"curve": (0, best), "best_return": best, "sticky": -best, "alone": 7}

    table = summary_of("beyond", scores, seeds="100").table
    columns = "arm", "area under curve", "best model", "sticky actions"
    assert [[row[name] for name in columns] for row in table if "Pong (objects)" in row["task"]] == [
        ["no rules", "0.5", "1.0", "−1.0"],
        ["teach", "1.5", "3.0", "−3.0"],
        ["override", "1.0", "2.0", "−2.0"],
        ["rules alone", "-", "7.0", "-"],
    ]
    assert len(table) == 20 and table[0]["sticky actions"] == "-"


def test_the_results_page_is_what_the_committed_files_give(page):
    assert page.RESULTS.with_suffix(".md").read_text("utf-8") == page.render(page.RESULTS)
    template = (page.RESULTS / page.TEMPLATE).read_text("utf-8")
    assert all(f'result("{study.name}")' in template for study in studies())


@pytest.mark.parametrize("study", [s for s in studies() if s.spec.claims], ids=lambda study: study.name)
def test_the_published_claims_follow_from_the_published_runs(page, study):
    folder = page.RESULTS / study.name
    assessed = [
        claim.assess(group, runs, study.on_objects, study.limits(claim.figure))
        for group, runs in pd.read_csv(folder / "runs.csv").groupby("group", sort=False)
        for claim in study.spec.claims
    ]
    for row, published in zip(assessed, read_summary(folder).claims, strict=True):
        assert row["verdict"] == published["verdict"]
        assert row["low"] == pytest.approx(float(published["low"]), abs=0.01)


def test_intervals_stay_within_the_scores_that_a_game_can_give(summary_of):
    summary = summary_of("kbdrl-pong", lambda run: {"played": [(-20, 11, 21)[run.seed]] * 10})
    assert summary.table[-1]["with rules"] == "4.0 (−21.0 to 21.0)"


def test_the_page_takes_real_runs_only_and_no_path(page, made_up, tmp_path):
    runs, results = tmp_path / "runs", tmp_path / "results"
    results.mkdir()
    shutil.copy(page.RESULTS / page.TEMPLATE, results)
    (smoke,), (real,) = studies(["kbdrl-breakout"], quick=True), studies(["kbdrl-pong"])
    made_up(runs / smoke.folder_name, smoke.arms(), pong)
    with pytest.raises(UserError, match="no finished run"):
        page.collect(runs, results)

    made_up(runs / real.folder_name, real.arms(), pong)
    assert page.collect(runs, results) == ["kbdrl-pong"]

    text = page.render(results)
    assert "Made by `kbrl reproduce kbdrl-pong` at" in text and "reproduced, on objects: " in text
    assert "Not run yet: `kbrl reproduce kbdrl-breakout`" in text
    assert (results / "kbdrl-pong/plot.png").read_bytes().startswith(b"\x89PNG")
    for path in results.rglob("*.csv"):
        assert str(tmp_path) not in path.read_text("utf-8")
