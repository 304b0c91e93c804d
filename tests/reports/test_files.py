"""What `kbrl report` writes and prints."""

import csv
import json
import re
import subprocess
import sys
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from kbrl_cli.commands.app import app
from kbrl_cli.csv_text import guard, unguard
from kbrl_cli.reports import plots
from kbrl_cli.reports.markup import latex_text
from kbrl_cli.reports.report import build_report, write_report

AWKWARD = r"=<b>[red]a_b|$\x$ 100% &amp; {{7*7}} *规则*.bc"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("=+-@'\t\r a1") | st.text())
def test_a_guarded_cell_is_no_formula_and_reads_back(text):
    assert not guard(text).lstrip().startswith(("=", "+", "-", "@"))
    assert unguard(guard(text)) == text


def test_users_text_stays_text_everywhere(tmp_path, sweep, arm):
    sweep(arm([8000], "none") + arm([2000], rules=AWKWARD, texts=[AWKWARD + "\x1b[2J"]))
    printed = CliRunner().invoke(app, ["report", str(tmp_path)])
    assert printed.exit_code == 0 and AWKWARD in printed.output

    markdown = MarkdownIt().enable("table").render((tmp_path / "report/tables.md").read_text("utf-8"))
    for page in Page((tmp_path / "report.html").read_text("utf-8")), Page(markdown):
        assert {f"{AWKWARD} (teach)", f"line 3: {AWKWARD} [2J"} <= set(page.text)
        assert not page.tags & {"b", "em", "script"}
    assert latex_text(AWKWARD) in (tmp_path / "report/tables.tex").read_text("utf-8")
    for name in ("results.csv", "report/arms.csv"):
        rows = list(csv.DictReader((tmp_path / name).read_text("utf-8").splitlines()))
        assert rows[1]["rules"] == "'" + AWKWARD


def test_latex_text():
    assert latex_text(r"[a_b] \input{x} 5% -- ≥") == r"{[}a\_b{]} \textbackslash{}input\{x\} 5\% -{}- $\geq$"


def test_the_files_need_no_network_and_repeat(tmp_path, arm):
    arm([7000, 8000], "none")
    arm([1000, 2000], stop=True)
    (tmp_path / "report").mkdir()
    (tmp_path / "report/curves-gone-9.png").touch()
    (tmp_path / "report/mine.png").touch()

    def written():
        write_report(tmp_path)
        return {path.name: path.read_bytes() for path in [*tmp_path.glob("*.*"), *tmp_path.glob("report/*")]}

    files = written()
    images = ["curves-cartpole-state-dqn-1.png", "rules-cartpole-state-dqn-1.png"]
    tables = ["results.csv", "arms.csv", "tables.md", "tables.tex"]
    assert set(files) == {"report.html", "curves.pdf", "mine.png", *images, *tables}
    assert files["curves.pdf"].startswith(b"%PDF") and files[images[0]].startswith(b"\x89PNG")
    page = files["report.html"].decode()
    assert [link[:15] for link in Page(page).links] == ["data:image/png;"] * 2
    assert not re.search(r"https?:|url\(", page)
    assert written() == files


def test_the_plots_hold_the_means_the_rules_alone_and_each_rule(tmp_path, arm):
    arm([2000, 4000])
    arms = list(build_report(tmp_path).figures)
    lines = {line.get_label(): line.get_ydata() for line in plots.learning_curves(arms).axes[0].lines}
    assert lines["2 seeds: cartpole.bc (teach)"][8] == (475 + 475 / 2) / 2
    assert lines["the rules alone: cartpole.bc"][0] == 440
    advice, fired, agreed, _ = plots.rule_activity(arms).axes
    assert advice.lines[0].get_ydata()[7] == 0.5
    assert fired.texts[1].get_text() == "line 4: -move(right) if at(rightest)."
    assert (fired.collections[0].get_array()[0, 0], agreed.collections[0].get_array()[0, 0]) == (0.4, 0.52)


def test_a_run_that_has_stopped_leaves_the_advice_rate(tmp_path, arm):
    arm([500, 4000], stop=True)
    advice = plots.rule_activity(list(build_report(tmp_path).figures)).axes[0]
    assert advice.lines[0].get_ydata()[-1] == 0.25


def test_more_arms_than_colours_are_split_over_plots(tmp_path, arm):
    for number in range(9):
        arm([5000], "none", settings={"hyperparams": {"batch_size": number}})
    write_report(tmp_path)
    assert len(list(tmp_path.glob("report/curves-*.png"))) == 2


@pytest.mark.parametrize("finished", [True, False])
def test_one_run_is_reported_in_its_own_folder(tmp_path, arm, finished):
    folder = tmp_path / arm([2000], finished=finished)[0]["folder"]
    (row,) = write_report(folder).figures.values()
    assert row.get("median_steps_to_goal") == (2000 if finished else None)
    assert (folder / "report/curves.pdf").exists()


def test_a_sweep_in_which_nothing_has_run(tmp_path, sweep):
    run = {"env": "e", "algo": "a", "rules": "r", "method": "teach", "seed": 0, "folder": "x", "error": "no"}
    sweep([run])
    assert write_report(tmp_path).headline[0].rows == [["r (teach)", "0 of 1"]]


@pytest.mark.parametrize(("name", "cause"), [("absent", "no such folder"), ("", "holds no runs")])
def test_a_folder_without_runs_is_a_users_mistake(tmp_path, name, cause):
    printed = CliRunner().invoke(app, ["report", str(tmp_path / name)])
    assert printed.exit_code == 2 and cause in printed.output
    assert not list(tmp_path.iterdir())


def test_the_command_prints_json_and_imports_neither_torch_nor_what_the_folder_names(tmp_path, arm):
    arm([8000], "none", settings={"gym_packages": ["this"]})
    arm([2000], settings={"gym_packages": ["this"]})
    command = [sys.executable, "-X", "importtime", "-m", "kbrl_cli", "report", tmp_path, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["arms"][1]["speedup"] == 4
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "pandas" in imported and not imported & {"torch", "stable_baselines3", "gymnasium", "this"}


@pytest.mark.parametrize(("untrained", "bottom"), [(-2000, (-300, -200)), (-250, (-270, -250))])
def test_a_plot_keeps_its_scale_on_the_trained_returns(tmp_path, run, untrained, bottom):
    for seed in range(5):
        curve = [0, 250, 5000, 7000], [untrained if seed % 2 else -200, -200, -200, 8]
        run(seed, 1, goal=None, curve=curve)
    low, high = plots.learning_curves(list(build_report(tmp_path).figures)).axes[0].get_ylim()
    assert bottom[0] < low < bottom[1] and 8 < high < 30
