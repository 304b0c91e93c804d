"""Each rule's trust in the report, from made-up runs."""

import html

import numpy as np
import pandas as pd
import pytest

from kbrl_cli.reports import plots
from kbrl_cli.reports.report import build_report

RIGHT, WRONG, IDLE = "move(left) if leaning(left).", "-<b>[red]move(right) if at(rightest).", "idle."


@pytest.fixture
def trusting(run, tmp_path):
    """Writes a run whose second rule's trust falls straight from 1 to `last`. The third has none."""

    def write(seed, last, texts=(RIGHT, WRONG, IDLE)):
        plan = run(seed, 2000, rules="my.bc", method="teach", texts=texts)
        folder = tmp_path / plan["folder"]
        rules, progress = (pd.read_csv(folder / name) for name in ("rules.csv", "progress.csv"))
        falling = 1 - (1 - last) * rules.step / 10_000
        trust = np.select([rules.rule == 1, rules.rule == 2], [falling, np.nan], 0.9)
        rules.assign(trust=trust).to_csv(folder / "rules.csv", index=False)
        progress.assign(teach_weight=0.125).to_csv(folder / "progress.csv", index=False)
        return plan

    return write


def test_one_run_names_the_wrong_rule_with_its_file_line_and_text(trusting, report, tmp_path):
    trusting(0, last=0.0)
    printed = report()
    assert f"This rule may be wrong: my.bc:4, `{WRONG}`" in printed and printed.count("may be wrong") == 1
    table = build_report(tmp_path).headline[-1]
    assert table.rows == [
        ["-", "(the weight of all advice)", "0.12", "0.12", "0.12", "0.12", "-"],
        ["my.bc:4", WRONG, "0.95", "0.75", "0.50", "0.00", "1 of 1"],
        ["my.bc:3", RIGHT, "0.90", "0.90", "0.90", "0.90", "0 of 1"],
    ]
    page = (tmp_path / "report.html").read_text("utf-8")
    assert f">{html.escape(WRONG)}<" in page and "<b>" not in page


def test_each_run_doubts_by_itself_and_the_curve_is_their_mean(trusting, report):
    trusting(0, last=0.1), trusting(1, last=0.7)
    wrong, right = report("--json")["trust"]
    assert (wrong["rules"], wrong["line"], wrong["text"]) == ("my.bc", 4, WRONG)
    assert (wrong["runs"], wrong["doubted_by"], right["doubted_by"]) == (2, 1, 0)
    assert wrong["last_trust"] == pytest.approx(0.4)
    assert wrong["trust"] == pytest.approx([1 - 0.6 * step / 10_000 for step in wrong["steps"]])
    assert set(wrong["teach_weight"]) == {0.125}


def test_of_many_rules_the_least_trusted_are_printed_and_all_are_on_the_page(trusting, report, tmp_path):
    trusting(0, last=0.5, texts=[f"rule{number}." for number in range(30)])
    printed = report()
    assert "the 20 least trusted of 29" in printed and "my.bc:4 " in printed and "may be wrong" not in printed
    assert "my.bc:32" not in printed and "my.bc:32" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("version", [1, 2])
def test_runs_that_recorded_no_trust_show_none(arm, report, version):
    arm([2000], format=version)
    assert report("--json")["trust"] == [] and "Trust" not in report()


def test_the_plot_has_a_strip_of_trust_for_each_rule(trusting, tmp_path):
    trusting(0, last=0.0)
    figure = plots.rule_activity(list(build_report(tmp_path).figures))
    (axes,) = [each for each in figure.axes if "Trust" in (each.get_title(), each.get_title("left"))]
    right, wrong, idle = (strip.get_array().ravel() for strip in axes.collections)
    assert (right[-1], wrong[-1], idle.count()) == (0.9, 0, 0)


def test_an_arm_that_differs_only_in_a_methods_settings_keeps_its_baseline(arm, report):
    arm([8000] * 4, "none", settings={"hyperparams": {"advice_bonus": 8}})
    arm([2000] * 4, settings={"hyperparams": {"advice_bonus": 2}})
    found = report("--json")
    assert found["arms"][1]["learning"] == "sooner" and not any("differs" in note for note in found["notes"])
