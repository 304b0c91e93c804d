"""The commands of the tutorial and the worked examples, shortened."""

import json
import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from kbrl_cli.commands.app import app

ROOT = Path(__file__).parents[2]
TUTORIAL, EXAMPLES = ((ROOT / "docs" / name).read_text("utf-8") for name in ("tutorial.md", "examples.md"))
SHORT = ["-n", "600", "--eval-episodes", "1", "--max-episode-steps", "30", "--no-compile"]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")


def commands(page):
    """Each command's arguments, and the output shown beneath it."""
    return [(shlex.split(line), shown) for line, shown in re.findall(r"^\$ kbrl (.*)\n([^`$]*)", page, re.M)]


def kbrl(*arguments):
    expanded = [str(next(Path().glob(word))) if "*" in word else word for word in arguments]
    result = CliRunner().invoke(app, expanded, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def words(text):
    return [line.split() for line in text.splitlines()]


def test_the_tutorial():
    init, check, sweep, report, play = commands(TUTORIAL)
    assert kbrl(*init[0]) == init[1]
    Path("car.bc").write_text(re.search(r"```prolog\n(.*?)```", TUTORIAL, re.DOTALL)[1])
    assert words(kbrl(*check[0])) == words(check[1])
    kbrl(*sweep[0], *SHORT, "--seeds", "0", "--jobs", "1")
    printed = words(kbrl(*report[0]))
    assert [line[:2] for line in printed[:4]] == [line[:2] for line in words(report[1])[:4]]
    assert Path("car/report.html").is_file()
    assert [line[0] for line in words(kbrl(*play[0]))] == [line[0] for line in words(play[1])]
    assert Path("car.gif").read_bytes().startswith(b"GIF")
    assert re.search(r"line [56]: push.* if velocity", Path("car.csv").read_text())


@pytest.mark.parametrize(
    "arguments", [each for each, _ in commands(EXAMPLES)], ids=lambda each: f"{each[0]} {each[2]}"
)
def test_an_example(arguments):
    command, *options = arguments
    if command == "eval":
        scores = json.loads(kbrl(*arguments, "--episodes", "1", "--max-episode-steps", "30", "--json"))
        assert scores["violations"] == 0
        return
    # One run of the arm with rules, in this process.
    at = options.index("--seeds")
    options = [word.removeprefix("none,") for word in options[:at] + options[at + 2 :]]
    summary = json.loads(kbrl("train", *options, *SHORT, "--json"))
    assert (summary["method"], summary["violations"]) == ("teach", 0)
    assert summary["steps"] >= 600 and not any(summary["counts"].values())
