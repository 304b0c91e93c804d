import json
import re
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest
from PIL import Image

from kbrl_cli.envs.rule_files import load_rules


def test_a_blocked_default_is_named_with_its_values(kbrl):
    assert kbrl("explain", "cartpole.bc", "--env", "cartpole", "--state", "-2.35,0,-0.05,-0.3").stdout == (
        "advised:   nothing\n"
        "forbidden: nothing\n"
        "\n"
        "line 2: move(left, t+1) if leaning(left, t) & angular_velocity(pos) default -at(leftest, t).\n"
        "  blocked for move(left) by its default `-at(leftest, t)`\n"
        "    at(leftest) is true: cart_position = -2.35, track_end = 2.3\n"
        "\n"
        "line 3: move(right, t+1) if leaning(right, t) & angular_velocity(neg) default -at(rightest, t).\n"
        "  does not fire\n"
        "    leaning(right) is false: pole_angle = -0.05\n"
    )


def test_derived_fluents_variables_and_cancelled_advice(kbrl):
    rules = "danger(D) if at(trap, D).\n-walk(D) if danger(D).\nwalk(down) if row < 7."
    assert kbrl("explain", "my.bc", "--env", "gridworld", "--state", "1", rules=rules).stdout == (
        "advised:   nothing\n"
        "forbidden: walk(down) [2]\n"
        "\n"
        "line 1: danger(D) if at(trap, D).\n"
        "  derives danger(down)\n"
        "    at(trap, down) is true: cell(down) = 2, code(trap) = 2\n"
        "\n"
        "line 2: -walk(D) if danger(D).\n"
        "  forbids walk(down)\n"
        "    danger(down) is true\n"
        "\n"
        "line 3: walk(down) if row < 7.\n"
        "  advises walk(down), but the shield cancels that\n"
        "    row < 7 is true: row = 0\n"
    )


@pytest.mark.parametrize(
    ("file", "env", "state"),
    [
        ("cartpole.bc", "cartpole", ["--state", "0,0,0.1,0.2"]),
        ("cartpole-v2-precise.bc", "cartpole-v2", ["--state", "[ 0.  0.  -0.1  0. ]"]),
        ("gridworld.bc", "gridworld", ["--fluents", "neighbor(trap), at(trap, up, t) at(trap,left)"]),
        ("pong.bc", "pong", ["--fluents", "at(ball,above)"]),
        ("frozenlake.bc", "FrozenLake8x8-v1", ["--state", "23"]),
        ("taxi.bc", "Taxi-v4", ["--state", "0", "--info", '{"action_mask": [1, 0, 1, 0, 0, 0]}']),
    ],
)
def test_stock_clingo_finds_the_same_answer(file, env, state, kbrl, kbrl_json):
    program = kbrl("check", file, "--env", env, "--show-asp").stdout
    answer = kbrl_json("explain", file, "--env", env, *state)
    flags = re.search(r"%   clingo (.*) FILE", program)[1].split()
    Path("all.lp").write_text(program + "\n".join(answer["facts"]))
    output = subprocess.run(
        [sys.executable, "-m", "clingo", *flags, "--outf=2", "all.lp"], capture_output=True
    )
    atoms = json.loads(output.stdout)["Call"][0]["Witnesses"][-1]["Value"]
    ids = {name.replace(" ", ""): ids for name, ids in re.findall(r"is_action\((.*)\)\.  % id (.*)", program)}
    advised, forbidden = (
        {int(id_) for atom in atoms if atom.startswith(verb) for id_ in ids[atom[7:-1]].split(",")}
        for verb in ("advise", "forbid")
    )
    assert (sorted(advised - forbidden), sorted(forbidden)) == (answer["advised"], answer["forbidden"])
    assert advised or forbidden


def test_clouds_give_certainties_a_distribution_and_a_plot(kbrl_json):
    flags = ["--env", "cartpole-v2", "--state", "0,0,0.06,0", "--plot", "clouds.png"]
    answer = kbrl_json("explain", "cartpole-v2-cloud.bc", *flags)
    # exp(-(0.06 / 0.02)² / 2) and exp(-((0.10472 - 0.06) / 0.02)² / 2)
    assert [cloud["certainty"] for cloud in answer["clouds"]] == pytest.approx(
        [0, 0, 0.0111, 0.0821, 0], abs=1e-4
    )
    assert set(answer["cloud_distribution"]) == {"2", "3"}
    assert sum(answer["cloud_distribution"].values()) == pytest.approx(1)
    with Image.open("clouds.png") as image:
        assert len(image.getcolors(2**24)) > 100


def test_a_step_of_the_rules_own_play_has_that_steps_memory(kbrl_json):
    rules = "move(left) if pole_angle + 1 > prev(pole_angle)."
    before, now = (
        kbrl_json("explain", "my.bc", "--env", "cartpole", "--step", step, rules=rules)["fired"][0][
            "because"
        ][0]
        for step in (3, 4)
    )
    assert now["values"]["prev(pole_angle)"] == before["values"]["pole_angle"] != now["values"]["pole_angle"]


def test_a_run_shows_the_networks_preferences(kbrl, kbrl_json):
    flags = ["--env", "gridworld", "--algo", "dqn", "--rules", "gridworld.bc", "--no-compile", "--out", "run"]
    kbrl_json("train", *flags, "-n", 20, "--max-episode-steps", 10, "--eval-episodes", 1)
    answer = kbrl_json("explain", "run", "--seed", 0, "--step", 3)
    preferences = {int(id_): score for id_, score in answer["preferences"].items()}
    assert len(preferences) == 4 and answer["wanted"] == max(preferences, key=preferences.get)
    assert answer["action"] == max(answer["allowed"], key=preferences.get)
    assert "network's preference" in kbrl("explain", "run", "--step", 3).stdout
    assert "the episode has the steps 0 to 9" in kbrl("explain", "run", "--step", 10).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("cartpole.bc --env cartpole", "which state?"),
        ("cartpole.bc --state 0", "no environment is named"),
        ("cartpole.bc --env cartpole --state 0,0", "--state has 2 numbers, but an observation has 4"),
        ("cartpole.bc --env cartpole --state 0,0,x,0", "`x` is not one"),
        ("cartpole.bc --env cartpole --state 0,0,0,0 --fluents a", "leave one out"),
        ("cartpole.bc --env cartpole --fluents leaning(lft)", "did you mean `leaning(left)`?"),
        ("cartpole.bc --env cartpole --plot c.png", "this file has none"),
        ("gridworld.bc --env gridworld --state 64", "an integer from 0 to 63"),
        ("pong.bc --env pong --state 0,1", "its 128 bytes"),
        ("taxi.bc --env Taxi-v4 --state 0", "give it with --info"),
    ],
)
def test_a_wrong_request_gets_the_cause(arguments, message, kbrl):
    result = kbrl("explain", *arguments.split())
    assert result.exit_code == 2 and message in result.stderr


def test_a_stock_atari_game_is_read_from_its_own_ram():
    import ale_py

    gym.register_envs(ale_py)
    with gym.make("ALE/Pong-v5") as env:
        rules = load_rules("pong.bc", env)
        obs, info = env.reset(seed=0)
        for address, value in {49: 100, 54: 60, 51: 120}.items():
            env.unwrapped.ale.setRAM(address, value)
        assert rules.decide(obs, info).advised == {2, 4}


def test_a_wrapper_that_reshapes_the_observation_leaves_the_actions_names(tmp_path):
    (path := tmp_path / "my.bc").write_text("move(right) if obs[1][2] > -1.")
    env = gym.wrappers.FrameStackObservation(gym.make("CartPole-v1"), 2)
    assert load_rules(path, env).decide(*env.reset(seed=0)).advised == {1}


def test_the_step_of_a_dead_end_is_explained(kbrl, kbrl_json):
    command, rules = (
        ["explain", "my.bc", "--env", "gridworld", "--step"],
        "walk(right).\n-walk(_) if column == 2.",
    )
    assert "stops in a dead end, at --step 2" in kbrl(*command, 9, rules=rules).stderr
    answer = kbrl_json(*command, 2)
    assert (answer["dead_end"], answer["action"], answer["state"]) == (True, None, "2")
    assert "executed: nothing" in kbrl(*command, 2).stdout


def test_python_rules_are_said_to_advise_or_forbid(kbrl):
    Path("hunch.py").write_text("def left(obs, info):\n    return 0\ndef right(obs, info):\n    return 1\n")
    python = ["--advisor", "hunch.py:left", "--allowed", "hunch.py:right"]
    printed = kbrl("explain", "none", "--env", "cartpole", "--step", 0, *python).stdout
    assert "hunch.py:left\n  advises move(left), but the shield cancels that\n" in printed
    assert "hunch.py:right\n  forbids move(left)\n" in printed
