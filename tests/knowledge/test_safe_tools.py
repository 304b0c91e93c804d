"""`check`, `play` and `explain` execute nothing that the shield or the environment forbids."""

import json
from pathlib import Path

import pytest
from PIL import Image

from kbrl_cli import train

ENVS = Path(__file__).parent / "small_envs.py"
BOILER = ["--env", f"{ENVS}:Boiler"]
SHIELD = "action vent := 0. action heat := 1. let top := 0.85. -heat if obs[0] > top."


def forbidden_moves():
    return len(Path("forbidden.log").read_text().split()) if Path("forbidden.log").exists() else 0


def each_tool(*options):
    yield ["check", "my.bc", *options, "--episodes", 5]
    yield ["play", "--rules", "my.bc", *options, "--csv", "trace.csv"]
    yield ["explain", "my.bc", *options, "--step", 9]


@pytest.mark.parametrize("rules", [SHIELD, f"{SHIELD} heat."])
def test_no_tool_breaks_the_shield(rules, kbrl_json):
    for command in each_tool(*BOILER):
        kbrl_json(*command, rules=rules)
    assert forbidden_moves() == 0


def test_check_stops_an_episode_in_a_dead_end(kbrl_json):
    found = kbrl_json("check", "my.bc", *BOILER, rules=f"{SHIELD} -vent if obs[0] > top.")
    assert found["dead_ends"][0]["state"] == "[0.9]" and forbidden_moves() == 0


def test_every_tool_takes_new_constants(kbrl, kbrl_json):
    for command in each_tool(*BOILER, "--set", "top:2"):
        Path("forbidden.log").unlink(missing_ok=True)
        kbrl_json(*command, rules=f"{SHIELD} heat.")
        assert forbidden_moves() > 0, command
    assert kbrl_json("explain", "my.bc", *BOILER, "--state", 0.5, "--set", "top:0.1")["forbidden"] == [1]
    assert "did you mean `top`?" in kbrl("check", "my.bc", *BOILER, "--set", "tops:1").stderr


@pytest.mark.parametrize("env", ["Doors", "DoorsWithMethod"])
def test_every_tool_obeys_the_legal_moves_unless_told_not_to(env, kbrl_json):
    for command in each_tool("--env", f"{ENVS}:{env}"):
        found = kbrl_json(*command, rules="action last := 3. last.")
    assert forbidden_moves() == 0 and len(found["allowed"]) == 2
    assert "the environment's own mask forbids" in found["notes"][0]
    kbrl_json("check", "my.bc", "--env", f"{ENVS}:{env}", "--allowed", "none", "--episodes", 2)
    assert forbidden_moves() > 0


def test_explain_reads_the_legal_moves_in_a_typed_state(kbrl_json):
    rules = "action last := 3. last."
    for options in ([], ["--allowed", "env"]):
        command = ["explain", "my.bc", "--env", f"{ENVS}:Doors", "--state", "1,1,0,0", *options]
        found = kbrl_json(*command, rules=rules)
        assert (found["allowed"], found["advised"]) == ([0, 1], [])
    found = kbrl_json("explain", "my.bc", "--env", f"{ENVS}:DoorsWithMethod", "--state", 0)
    assert "legal moves are not known here" in found["notes"][0]


@pytest.mark.parametrize("wrapper", [[], ["--env-wrapper", "gymnasium.wrappers.FlattenObservation"]])
def test_allowed_env_reads_the_mask_in_the_observation(wrapper, kbrl_json):
    kbrl_json("eval", "--env", f"{ENVS}:Doors", "--allowed", "env", *wrapper)
    assert forbidden_moves() == 0


def test_a_dictionary_is_a_mask(kbrl_json):
    kbrl_json("eval", *BOILER, "--allowed", f"{ENVS}:by_id")
    assert forbidden_moves() == 0


def test_a_shield_that_returns_nothing_is_an_error(kbrl):
    result = kbrl("eval", *BOILER, "--allowed", f"{ENVS}:no_last_return")
    assert result.exit_code != 0 and forbidden_moves() == 0
    assert "no_last_return returned None" in result.stderr and "in the state [0.9]" in result.stderr
    assert kbrl("eval", *BOILER, "--advisor", f"{ENVS}:no_last_return").exit_code == 0


def test_play_and_explain_put_a_new_shield_on_a_run(kbrl_json):
    train(env=f"{ENVS}:Boiler", out="run", steps=10, eval_episodes=1, compile=False)
    for shielded in (0, 1):
        rules = f"action banned := {shielded}. -banned."
        found = kbrl_json("explain", "run", *BOILER, "--rules", "my.bc", "--step", 3, rules=rules)
        assert (found["forbidden"], found["action"]) == ([shielded], 1 - shielded)
        kbrl_json("play", "run", *BOILER, "--rules", "my.bc", "--csv", "trace.csv")
        assert {row.split(",")[1] for row in Path("trace.csv").read_text().splitlines()[1:]} == {
            str(1 - shielded)
        }


def test_a_tiny_return_shows_in_the_video(kbrl):
    def last_frame(reward):
        options = [
            "--env-kwargs",
            f"reward:{reward}",
            "--max-episode-steps",
            1,
            "--video",
            "out.gif",
            "--json",
        ]
        assert json.loads(kbrl("play", *BOILER, *options).stdout)["return"] == pytest.approx(reward)
        with Image.open("out.gif") as video:
            video.seek(1)
            return video.convert("RGB").tobytes()

    assert last_frame(1e-6) != last_frame(2e-6)
