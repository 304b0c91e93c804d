import cProfile
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from kbrl_cli import bundled

MINIGRID = ["--gym-packages", "minigrid"]
EXAMPLES = Path(__file__).parents[2] / "examples"
ENVIRONMENTS = {
    "cartpole-v2": ["cartpole-v2"],
    "cartpole": ["cartpole"],
    "gridworld": ["gridworld"],
    "pong": ["pong", "--max-episode-steps", 300],
    "breakout": ["breakout", "--max-episode-steps", 300],
    "freeway": ["freeway", "--max-episode-steps", 300],
    "frozenlake": ["FrozenLake8x8-v1"],
    "mountaincar": ["MountainCar-v0"],
    "taxi": ["Taxi-v4"],
    "doorkey": ["MiniGrid-DoorKey-6x6-v0", *MINIGRID],
    "lavagap": ["MiniGrid-LavaGapS7-v0", *MINIGRID],
    "scheduling": [f"{EXAMPLES / 'scheduling.py'}:JobShop"],
    "blackjack": ["Blackjack-v1"],
    "lander": ["LunarLander-v3"],
    "deadline": [f"{EXAMPLES / 'medic.py'}:Minefield"],
    "office": [f"{EXAMPLES / 'office.py'}:Office"],
    "highway": ["highway-fast-v0", "--gym-packages", "highway_env", "--max-episode-steps", 5],
}
ONE_STEP_SHIELD = """
let row := obs // 8.  let column := obs mod 8.
action go(D) := D for D in 0..3.
let next(0) := row * 8 + max(column - 1, 0).   let next(1) := min(row + 1, 7) * 8 + column.
let next(2) := row * 8 + min(column + 1, 7).   let next(3) := max(row - 1, 0) * 8 + column.
fluent hole(D) := any(next(D) == H for H in {19, 29, 35, 41, 42, 46, 49, 52, 54, 59}) for D in 0..3.
-go(D) if hole(Slip) & Slip != (D + 2) mod 4.
"""


@pytest.mark.parametrize("file", sorted(path.name for path in bundled.RULES.glob("*.bc")))
def test_every_bundled_file_passes(file, kbrl_json):
    env = next(flags for prefix, flags in ENVIRONMENTS.items() if file.startswith(prefix))
    episodes = 2 if "--max-episode-steps" in env else 300 if file == "blackjack.bc" else 6
    assert kbrl_json("check", file, "--env", *env, "--episodes", episodes)["warnings"] == []


@pytest.mark.parametrize("path", sorted(bundled.RULES.glob("vocabularies/*.bc")), ids=lambda path: path.stem)
def test_every_vocabulary_is_sound(path, kbrl):
    assert kbrl("check", path, "--env", path.stem, "--show-asp").exit_code == 0


def test_gymnasiums_sign_does_worse_than_random(kbrl, kbrl_json):
    rules = (bundled.RULES / "cartpole.bc").read_text()
    rules += "fluent angular_velocity(pos) := pole_velocity > 0."
    rules += "fluent angular_velocity(neg) := pole_velocity < 0."
    found = kbrl_json("check", "my.bc", "--env", "cartpole", rules=rules)
    assert found["worse_than_random"] and not found["ok"]
    assert found["play"]["rules"]["mean_return"] == pytest.approx(15, abs=2)
    assert found["play"]["random"]["mean_return"] == pytest.approx(22, abs=3)
    strict = kbrl("check", "my.bc", "--env", "cartpole", "--strict")
    assert strict.exit_code == 2 and "warning: the rules do worse than a random policy" in strict.stdout


def test_rules_that_never_fire(kbrl_json):
    rules = "move(left) if at(leftest) default -at(leftest).\nmove(left) if leaning(left) & leaning(right).\n"
    found = kbrl_json("check", "my.bc", "--env", "cartpole", rules=rules + "move(right) if leaning(right).")
    assert [(rule["line"], rule["can_fire"]) for rule in found["never_fire"]] == [(1, False), (2, True)]
    assert re.match(r"line 1 can never fire.*\nline 2 never fired in", "\n".join(found["warnings"]))
    assert 0 < found["coverage"] == found["play"]["rules"]["advised_share"] < 1


def test_the_one_step_shield_has_dead_ends_in_play(kbrl_json):
    found = kbrl_json("check", "my.bc", "--env", "FrozenLake8x8-v1", rules=ONE_STEP_SHIELD)
    assert all(example["seen"] for example in found["dead_ends"]) and not found["ok"]
    assert (
        {"27"}
        <= {example["state"] for example in found["dead_ends"]}
        <= set(map(str, [27, 34, 43, 50, 51, 53, 60]))
    )


def test_a_dead_end_that_play_cannot_reach_is_told_apart(kbrl_json):
    found = kbrl_json("check", "gridworld.bc", "--env", "gridworld", "--episodes", 3)
    (example,) = found["dead_ends"]
    assert (example["seen"], len(example["fluents"]), found["ok"]) == (False, 5, True)


@pytest.mark.parametrize(("condition", "seen"), [("leaning(left)", True), ("cart_position > 9", False)])
@pytest.mark.parametrize(
    ("trouble", "rules"),
    [
        ("no_model", "a if {} & not a. move(left) if a."),
        ("no_model", "b if {}. move(left). asp {{ :- holds(b). }}"),
        ("cancelled_advice", "move(left). -move(left) if {}."),
        ("dead_ends", "a if not b. b if not a. -move(left) if a & {}. -move(right) if b."),
    ],
)
def test_each_trouble_comes_with_an_example(trouble, rules, condition, seen, kbrl_json):
    found = kbrl_json("check", "my.bc", "--env", "cartpole", "--episodes", 10, rules=rules.format(condition))
    assert [(example["fluents"], example["seen"]) for example in found[trouble]] == [([condition], seen)]


def test_a_fault_in_play_is_reported_once(kbrl_json):
    found = kbrl_json("check", "my.bc", "--env", "cartpole", rules='move(left) if info["lives"] > 0.')
    assert [fault.partition("\n")[0] for fault in found["faults"]] == ["`info` has no key 'lives'"]
    assert found["warnings"] == found["faults"]


def test_check_never_imports_torch():
    code = (
        "import sys; from kbrl_cli.commands.app import app\n"
        "app('check cartpole.bc --env cartpole --episodes 2'.split(), standalone_mode=False)\n"
        "assert 'clingo' in sys.modules and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "task", ["cartpole", "gridworld", "pong", "freeway", "taxi", "lavagap", "scheduling", "pairs"]
)
def test_a_starter_file_loads_with_its_examples_on_or_off(task, kbrl, kbrl_json):
    env = ["--env", *ENVIRONMENTS.get(task, ["Blackjack-v1"])]
    path = Path(kbrl_json("init", *env)["file"])
    assert kbrl("check", path, *env, "--show-asp").exit_code == 0
    text, examples = re.subn(
        r"(?m)^% (?=fluent |fallback any|\S+ (if|default) .*\.$)(?!`)", "", path.read_text()
    )
    text = text if task != "gridworld" else re.sub(r"(?m)^%(?= +for )", "", text)
    result = kbrl("check", "my.bc", *env, "--show-asp", rules=text)
    assert examples >= 4 and result.exit_code == 0, result.stderr
    assert "advise(" in result.stdout and "forbid(" in result.stdout


def test_init_overwrites_nothing(kbrl):
    result = kbrl("init", "my.bc", "--env", "cartpole", rules="mine")
    assert (result.exit_code, Path("my.bc").read_text()) == (2, "mine")
    assert "already exists" in result.stderr


def test_the_command_that_init_suggests_runs(kbrl):
    options = ["--env", "FrozenLake-v1", "--env-kwargs", "desc:['SF','FG']", "is_slippery:false"]
    suggested = shlex.split(kbrl("init", *options, "--max-episode-steps", 1).stdout.partition("run: kbrl")[2])
    play = json.loads(kbrl(*suggested, "--json").stdout)["play"]["random"]
    assert play["steps"] == play["episodes"] and "desc:['SF', 'FG']" in suggested


def test_one_episode_each_cannot_show_that_rules_are_worse_than_random(kbrl_json):
    found = kbrl_json("check", "my.bc", "--env", "cartpole", "--episodes", 1, rules="move(left).")
    assert found["play"]["rules"]["mean_return"] < found["play"]["random"]["mean_return"]
    assert not found["worse_than_random"]


@pytest.mark.parametrize(("general", "warned"), [("hit.", True), ("hit default -(obs[0] >= 17).", False)])
def test_advice_that_names_every_allowed_action(general, warned, kbrl_json):
    rules = f"action stick := 0. action hit := 1.\n{general}\nstick if obs[0] >= 17."
    found = kbrl_json("check", "my.bc", "--env", "Blackjack-v1", rules=rules)
    assert ["names every allowed action" in warning for warning in found["warnings"]] == [True] * warned
    assert [example["rules"] for example in found["advises_everything"]] == [[2, 3]] * warned


def test_advice_for_the_only_allowed_action_is_no_trouble(kbrl_json):
    assert kbrl_json(
        "check", "my.bc", "--env", "cartpole", "--episodes", 1, rules="move(left). -move(right)."
    )["ok"]


def test_the_work_of_check_is_linear_in_the_rules(kbrl):
    def calls(count):
        rules = "".join(
            f"move(left) if pole_angle > {at / count} & cart_position < {at}.\n" for at in range(count)
        )
        with cProfile.Profile() as profile:
            assert kbrl("check", "my.bc", "--env", "cartpole", "--episodes", 1, rules=rules).exit_code == 0
        return sum(entry.callcount for entry in profile.getstats())

    calls(1)  # imports, and the grammar
    few, some, many = calls(50), calls(100), calls(200)
    assert many - some < 2.15 * (some - few)
