"""The commands of the README and the manual, shortened, and their links.

The rule files and Python in the pages are run by the tests of their subjects.
"""

import json
import re
import shlex
import shutil
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from typer.main import get_command
from typer.testing import CliRunner

from kbrl_cli import train
from kbrl_cli.commands.app import app
from kbrl_cli.commands.options import comma_list
from kbrl_cli.envs.catalog import is_atari
from kbrl_cli.reproduce.study import studies

ROOT = Path(__file__).resolve().parents[2]
TUTORIAL, EXAMPLES = ((ROOT / "docs" / name).read_text("utf-8") for name in ("tutorial.md", "examples.md"))
SHORT = ["-n", "600", "--eval-episodes", "1", "--max-episode-steps", "30", "--no-compile"]
SHORTER = [*SHORT, "-n", "256"]  # one of PPO's rollouts
PAGES = {
    path: MarkdownIt().enable("table").parse(path.read_text("utf-8"))
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
SUBCOMMANDS = get_command(app).commands
# Here a command after a prompt has a test of its own, which also reads what it prints.
SESSIONS = ("tutorial.md", "examples.md", "checking.md")
USERS_ENV = """
import gymnasium as gym
from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv, generate_random_map

class MyEnv(FrozenLakeEnv):
    def __init__(self, size):
        super().__init__(desc=generate_random_map(size, seed=0))

class MyWrapper(gym.Wrapper): ...
"""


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
    init, check, sweep, report, play, longer, explain, distill, again, second_report = commands(TUTORIAL)
    assert kbrl(*init[0]) == init[1]
    Path("car.bc").write_text(re.search(r"```prolog\n(.*?)```", TUTORIAL, re.DOTALL)[1])
    assert words(kbrl(*check[0])) == words(check[1])
    kbrl(*sweep[0], *SHORT, "--seeds", "0", "--jobs", "1")
    printed = words(kbrl(*report[0]))
    assert [line[:2] for line in printed[:4]] == [line[:2] for line in words(report[1])[:4]]
    assert Path("car/report.html").is_file()
    assert [line[0] for line in words(kbrl(*play[0]))] == [line[0] for line in words(play[1])]
    assert Path("car.gif").read_bytes().startswith(b"GIF")
    assert re.search(r"line [67]: push.* if velocity", Path("car.csv").read_text())
    kbrl(*longer[0], *SHORT)
    assert kbrl(*explain[0]) == explain[1]
    assert words(kbrl(*distill[0], "-n", "2000"))[:2] == words(distill[1])[:2]
    assert Path("better.bc").read_text().endswith(Path("car.bc").read_text())
    kbrl(*again[0], *SHORT, "--seeds", "0", "--jobs", "1")
    printed = words(kbrl(*second_report[0]))
    assert [line[:2] for line in printed[:4]] == [line[:2] for line in words(second_report[1])[:4]]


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


def fenced(page):
    return [token for token in PAGES[page] if token.type == "fence"]


def inline(page, *kinds):
    return [child for token in PAGES[page] for child in token.children or [] if child.type in kinds]


def other_commands(*names):
    """Each `kbrl` line in a fenced block that no test above runs, once."""
    lines = [
        line
        for page in PAGES
        for block in fenced(page)
        for prompt, line in re.findall(
            r"^(\$ )?(?:\S*/)?kbrl (\w.*)", block.content.replace("\\\n", " "), re.MULTILINE
        )
        if not (prompt and page.name in SESSIONS)
    ]
    distinct = sorted({tuple(shlex.split(line, comments=True)) for line in lines})
    return pytest.mark.parametrize("arguments", [each for each in distinct if each[0] in names], ids=" ".join)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    run = tmp_path_factory.mktemp("pages") / "run"
    train("cartpole", rules="cartpole.bc", steps=40, eval_episodes=1, compile=False, out=run)
    return run


@other_commands("train")
def test_a_run(arguments):
    Path("my_env.py").write_text(USERS_ENV)
    Path("tuned").mkdir()
    Path("tuned/best.toml").write_text("[dqn]\ngamma = 0.9")
    assert json.loads(kbrl(*arguments, *SHORTER, "--json"))["steps"] == 256


@other_commands("sweep")
def test_a_sweep_is_planned_in_full_and_run_if_it_is_small(arguments):
    (experiment,) = (block.content for block in fenced(ROOT / "docs/sweeps.md") if block.info == "toml")
    Path("my-experiment.toml").write_text(experiment)
    Path("experiments").symlink_to(ROOT / "experiments")
    runs = json.loads(kbrl(*arguments, "--dry-run", "--json"))["runs"]
    arms = [run for run in runs if run["seed"] == runs[0]["seed"]]
    if len(arms) <= 6 and "--scheduler" not in arguments and not any(is_atari(arm["env"]) for arm in arms):
        one_seed = re.sub(r" --seeds? \S+", "", shlex.join(arguments))
        done = json.loads(kbrl(*shlex.split(one_seed), *SHORTER, "--seeds", "0", "--jobs", "1", "--json"))
        assert (done["done"], done["failed"]) == (len(arms), 0)


@other_commands("tune")
def test_a_tuning(arguments):
    rules = "let damping := -0.5.\nmove(right) if pole_angle + damping * pole_velocity > 0."
    Path("pole.bc").write_text(rules)
    short = ["--max-episode-steps", "30"] if "--mode" in arguments else SHORTER
    tuned = json.loads(kbrl(*arguments, *short, "--trials", "2", "--seeds", "0", "--jobs", "1", "--json"))
    assert tuned["best"] and Path(tuned["preset"]).is_file()


@other_commands("reproduce")
def test_a_reproduction_is_planned(arguments):
    given = SUBCOMMANDS["reproduce"].make_context("reproduce", list(arguments[1:])).params
    chosen = studies(list(given["names"] or []), given["scale"], given["quick"])
    assert chosen
    if given["names"]:
        assert all(study.arms(given["seeds"] and comma_list(given["seeds"])) for study in chosen)


@other_commands(*SUBCOMMANDS.keys() - {"train", "sweep", "tune", "reproduce"})
def test_a_quick_command(arguments, trained):
    shutil.copytree(trained, "RUN_FOLDER")
    for name in ("safe.bc", "new.bc"):
        Path(name).write_text("-move(right) if cart_position > 2.")
    if arguments[0] == "report":
        shutil.copytree(trained, Path(arguments[1], "run"))
    short = {"eval": ["--episodes", "1"], "play": ["--max-episode-steps", "10"]}.get(arguments[0], [])
    short += ["-n", "2000", "--max-episode-steps", "20"] * (arguments[0] == "distill")
    assert kbrl(*(word for word in arguments if word != "[FILE]"), *short)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_flags_targets_and_scripts_that_a_page_names_exist(page):
    lines = [code.content for code in inline(page, "code_inline")]
    lines += [line.removeprefix("$ ") for block in fenced(page) for line in block.content.splitlines()]
    targets = re.findall(r"^([a-z]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for line in lines:
        match line.partition("#")[0].split():
            case ["kbrl", name, *rest] if name.isalpha() and name.islower():
                known = {"--help", *(flag for option in SUBCOMMANDS[name].params for flag in option.opts)}
                assert {word for word in rest if word.startswith("--")} <= known, line
            case ["make", target, *_]:
                assert target in targets, line
        for script in re.findall(r"\b(?:benchmarks|examples|experiments|tests)/[a-z\d_/-]+\.\w+", line):
            assert (ROOT / script).is_file(), line


def anchors(page):
    """As GitHub makes them from the headings."""
    tokens, found = PAGES[page], []
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            found.append(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-"))
    return {f"{name}-{found[:at].count(name)}".removesuffix("-0") for at, name in enumerate(found)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for link in inline(page, "link_open", "image"):
        address = urlsplit(link.attrs.get("href") or link.attrs["src"])
        target = (page.parent / unquote(address.path)).resolve() if address.path else page
        found = unquote(address.fragment) in {"", *anchors(target)} if target in PAGES else target.exists()
        if not (address.scheme or found):
            broken.append(address.geturl())
    assert not broken
