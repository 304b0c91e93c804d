"""From folders of runs to figures and verdicts."""

import re
import shutil

import pytest
from scipy.stats import gmean

from kbrl_cli.errors import UserError
from kbrl_cli.reports.report import build_report, write_report

SLOW, FAST = [6000, 7000, 8000, 8500, 9000], [1000, 1500, 2000, 2250, 2500]


def figures(folder):
    return {arm.label: row for arm, row in build_report(folder).figures.items()}


def notes(folder):
    return "\n".join(build_report(folder).notes)


def test_speedup_is_the_ratio_of_geometric_means(tmp_path, sweep, arm):
    sweep(arm(SLOW, "none") + arm(FAST) + arm([9500] * 5, "mask", ends_at=480) + arm(SLOW, "override"))
    found = figures(tmp_path)
    teach = found["cartpole.bc (teach)"]
    assert teach["speedup"] == pytest.approx(gmean(SLOW) / gmean(FAST))
    assert (teach["learning"], teach["verdict"], teach["probability_of_improvement"]) == (
        "sooner",
        "helps",
        1,
    )
    assert teach["speedup_low"] < 4 < teach["speedup_high"]
    assert found["cartpole.bc (mask)"]["verdict"] == "hurts"
    assert found["cartpole.bc (override)"]["verdict"] == "cannot tell"
    assert "verdict" not in found["no rules"]


def test_censored_runs_count_at_their_budget(tmp_path, arm):
    arm([4000, 50_000, 60_000, 70_000, 80_000], "none")
    arm(FAST)
    report = build_report(tmp_path)
    baseline, teach = report.figures.values()
    assert (baseline["censored"], baseline["median_steps_to_goal"]) == (4, 10_000)
    assert baseline["mean_steps_to_goal"] == 8800
    assert teach["speedup"] == pytest.approx(gmean([4000] + [10_000] * 4) / gmean(FAST))
    assert teach["speedup_bound"] == "at least"
    cells = " ".join(cell for table in report.headline for row in table.rows for cell in row)
    assert "> 10,000" in cells and "≥ 4.73×" in cells
    assert "4 of 10 runs never reached the goal" in notes(tmp_path)


@pytest.mark.parametrize("goal", [None, 1000.0])
def test_the_area_decides_where_no_run_reaches_a_goal(tmp_path, arm, goal):
    arm(SLOW, "none", goal=goal)
    arm(FAST, goal=goal)
    teach = figures(tmp_path)["cartpole.bc (teach)"]
    assert teach["verdict"] == "helps" and "speedup" not in teach


def test_runs_stopped_at_the_goal_are_compared_over_one_span(tmp_path, arm):
    arm([8000] * 4, "none", stop=True)
    arm([2000] * 4, stop=True)
    baseline, teach = figures(tmp_path).values()
    assert (baseline["area"], teach["area"]) == (475 / 2, 475 * 7 / 8)
    assert "stopped at the goal" in notes(tmp_path)


@pytest.mark.parametrize("seeds", [1, 3])
def test_too_few_seeds_cannot_tell(tmp_path, arm, seeds):
    arm(SLOW[:seeds], "none")
    arm(FAST[:seeds])
    teach = figures(tmp_path)["cartpole.bc (teach)"]
    assert teach["verdict"] == "cannot tell"
    assert teach["speedup_low"] is None and teach["learning_p"] > 0.05
    assert "too few finished seeds" in notes(tmp_path)


def test_failed_and_unfinished_runs_are_shown_and_make_a_verdict_provisional(tmp_path, sweep, arm, run):
    planned = arm(SLOW, "none") + arm(FAST)
    planned.append(run(5, 1000, rules="cartpole.bc", method="teach", finished=False))
    planned.append(planned[-1] | {"seed": 6, "folder": "never-made", "error": "out of memory\nat step 3"})
    table = sweep(planned)
    assert list(table["status"]) == ["done"] * 10 + ["pending", "failed"]
    row = build_report(tmp_path).headline[0].rows[1]
    assert (row[1], row[-1]) == ("5 of 7", "helps (provisional)")
    assert "out of memory" in notes(tmp_path) and "1 of 12 runs have not finished" in notes(tmp_path)


def test_a_stale_table_is_brought_up_to_date(tmp_path, sweep, arm):
    planned = arm(SLOW, "none")
    summary = tmp_path / planned[0]["folder"] / "summary.json"
    summary.rename(tmp_path / "aside")
    sweep(planned)
    (tmp_path / "aside").rename(summary)
    arm(FAST)
    assert [row["done"] for row in figures(tmp_path).values()] == [5, 5]


def test_runs_made_one_by_one_are_told_apart_by_their_settings(tmp_path, arm):
    for gamma, steps in ((0.9, 8000), (0.99, 4000)):
        arm([steps], "none", settings={"hyperparams": {"gamma": gamma}, "decay": 0.5})
        for p0 in (0.5, 1.0):
            arm([2000], settings={"hyperparams": {"gamma": gamma}, "p0": p0, "decay": 1.0})
    found = figures(tmp_path)
    assert found["cartpole.bc (teach), gamma=0.9, p0=0.5"]["speedup"] == 4
    assert found["cartpole.bc (teach), gamma=0.99, p0=1.0"]["speedup"] == 2
    assert len(found) == 6


def test_without_a_sweep_a_deleted_run_leaves_the_table(tmp_path, arm):
    first = arm(FAST)[0]
    write_report(tmp_path)
    shutil.rmtree(tmp_path / first["folder"])
    assert sorted(run.seed for run in write_report(tmp_path).results) == [1, 2, 3, 4]


def test_a_copied_run_is_not_another_seed(tmp_path, arm):
    shutil.copytree(tmp_path / arm(FAST)[0]["folder"], tmp_path / "z-copy")
    assert figures(tmp_path)["cartpole.bc (teach)"]["done"] == 5
    assert "z-copy repeats" in notes(tmp_path)


def test_an_ablation_ranks_the_useful_rule_first(tmp_path, sweep, arm):
    planned = arm(FAST) + arm(FAST, without="line 1: idle") + arm(SLOW, without="line 2: useful")
    sweep(planned + arm([step * 2 for step in FAST], without="line 3: fair"))
    ranking = build_report(tmp_path).as_json()["ranking"]
    assert [(row["without"], row["speedup"]) for row in ranking] == [
        ("line 2: useful", pytest.approx(gmean(SLOW) / gmean(FAST))),
        ("line 3: fair", 2),
        ("line 1: idle", 1),
    ]
    assert (ranking[0]["verdict"], ranking[2]["verdict"]) == ("helps", "cannot tell")


@pytest.mark.parametrize("name", ["eval.csv", "rules.csv", "progress.csv", "summary.json", "config.json"])
@pytest.mark.parametrize("content", [b"\xff\xfe\x00", b"a;b\n1;2\n", b"[]", b'{"settings": {}}'])
def test_one_damaged_file_is_named_and_spoils_no_other_run(tmp_path, arm, name, content):
    (tmp_path / arm(FAST)[0]["folder"] / name).write_bytes(content)
    report = build_report(tmp_path)
    assert next(iter(report.figures.values()))["done"] >= 4
    assert any(name in note for note in report.notes)


RESAVED = {
    "windows": lambda text: "\ufeff" + (text.replace("True", "TRUE") + ",\n\n").replace("\n", "\r\n"),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", " , "),
    "titles": lambda text: re.sub(".*", lambda header: header[0].replace("_", " ").title(), text, count=1),
}


@pytest.mark.parametrize("resave", RESAVED.values(), ids=RESAVED)
def test_tables_saved_again_by_a_spreadsheet_read_the_same(tmp_path, sweep, arm, resave):
    sweep(arm(FAST, variant="=1+1", counts={"fell": 2}))

    def read():
        report = build_report(tmp_path)
        rules = [(rule.name, rule.fired.tolist()) for each in report.figures for rule in each.history.rules]
        return report.results, report.as_json(), rules

    clean = read()
    for path in tmp_path.rglob("*.csv"):
        path.write_bytes(resave(path.read_text()).encode())
    assert read() == clean
    assert (clean[0][0].variant, clean[0][0].counts, len(clean[2])) == ("=1+1", {"fell": 2}, 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("step;mode;mean_return\n0;agent;1\n\n5;agent;12,5\n", "row 4 has `12,5` as its `mean_return`"),
        ("step,mode,mean_return\n5,agent,12,5\n", "row 2 has 4 cells, and the first has 3"),
        ("step;mode;mean_return\n0;agent;1\n1.000;agent;12\n", "its `step` has `1.000`"),
    ],
)
def test_an_ambiguous_number_is_named_and_never_misread(tmp_path, arm, text, cause):
    (tmp_path / arm(FAST)[0]["folder"] / "eval.csv").write_text(text)
    assert cause in notes(tmp_path)


def test_a_folder_of_sweeps_points_to_one(tmp_path):
    (tmp_path / "first").mkdir()
    (tmp_path / "first/results.csv").touch()
    with pytest.raises(UserError, match=r"name its folder, such as .*first"):
        build_report(tmp_path)


def test_a_foreign_results_csv_is_refused(tmp_path, arm):
    arm(FAST)
    (tmp_path / "results.csv").write_text("name;score\nme;3\n")
    with pytest.raises(UserError, match=r"has no `env`\. Move it away"):
        build_report(tmp_path)
