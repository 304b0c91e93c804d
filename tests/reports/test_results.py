"""results.csv follows the runs' folders, and keeps what the user added to it."""

import csv
import shutil

import pytest

OWN = {"My notes, if any": 'odd, "very"\nodd', "score": "-3.50", "twice": "=L2*2", "Seed": "7"}


def read(folder, delimiter=","):
    with (folder / "results.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def write(folder, rows, delimiter=","):
    with (folder / "results.csv").open("w", encoding="utf-8", newline="") as file:
        names = dict.fromkeys(name for row in rows for name in row)
        writer = csv.DictWriter(file, names, delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)


@pytest.mark.parametrize("delimiter", [",", ";"])
@pytest.mark.parametrize("in_sweep", [True, False])
def test_added_columns_and_rows_outlive_the_next_sweep_and_report(
    tmp_path, report, sweep, arm, in_sweep, delimiter
):
    planned = arm([1000, 2000], counts={"fell": 2})
    sweep(planned) if in_sweep else report()
    first, second = read(tmp_path)
    write(tmp_path, [second | OWN, first, {"env": "mean", "steps": "=AVERAGE(J2:J3)"}], delimiter)
    for _ in range(2):
        if in_sweep:
            sweep(planned)
        assert "count_score" not in report("--json")["arms"][0]
        rows = read(tmp_path)
        assert rows[:2] == [first | dict.fromkeys(OWN, ""), second | OWN]
        assert [(row["env"], row["steps"]) for row in rows[2:]] == [("mean", "=AVERAGE(J2:J3)")]


def test_a_deleted_run_no_longer_counts_as_done(tmp_path, report, sweep, arm):
    planned = arm([1000, 2000])
    sweep(planned)
    shutil.rmtree(tmp_path / planned[0]["folder"])
    (row,) = report("--json")["arms"]
    assert (row["done"], row["pending"], row["median_steps_to_goal"]) == (1, 1, 2000)
    assert (read(tmp_path)[0]["status"], read(tmp_path)[0]["final_return"]) == ("pending", "")


def test_a_remark_on_a_deleted_run_is_kept(tmp_path, report, sweep, arm):
    planned = arm([1000, 2000])
    sweep(planned)
    write(tmp_path, [row | {"remark": f"seed {row['seed']}"} for row in read(tmp_path)])
    shutil.rmtree(tmp_path / planned[0]["folder"])
    sweep(planned[1:])
    assert report("--json")["arms"][0]["pending"] == 0
    assert [(row["status"], row["remark"]) for row in read(tmp_path)] == [
        ("done", "seed 1"),
        ("deleted", "seed 0"),
    ]


def test_a_format_1_table_keeps_a_column_whose_name_kbrl_has_since_taken(tmp_path, report, sweep, arm):
    sweep(arm([1000], format=1, counts={"truncated": 4}))
    (row,) = read(tmp_path)
    write(tmp_path, [dict(list(row.items())[: list(row).index("folder") + 1]) | {"device": "laptop"}])
    for _ in range(2):
        report()
        assert (read(tmp_path)[0]["device"], read(tmp_path)[0]["count_truncated"]) == ("laptop", "4")


def test_a_sweep_sets_aside_a_table_that_it_cannot_read(tmp_path, sweep, arm):
    (tmp_path / "results.csv").write_bytes(b"caf\xe9")
    sweep(arm([1000]))
    assert (tmp_path / "results-1.csv").read_bytes() == b"caf\xe9" and len(read(tmp_path)) == 1


def test_a_run_that_has_yet_to_go_on_to_the_sweeps_new_length_is_not_done(tmp_path, report, sweep, run):
    planned = [run(0, 1000, budget=20_000), run(1, 1000, budget=20_000, stop=True), run(2, 1000)]
    for each in planned:
        each["folder"] = (tmp_path / each["folder"]).rename(tmp_path / f"arm-seed{each['seed']}").name
    planned[2]["error"] = "out of memory"
    assert list(sweep(planned, {"arm": {"steps": 20_000}})["status"]) == ["done", "done", "failed"]
    assert "1 of 3 runs failed, and are left out of the figures: out of memory" in report()
