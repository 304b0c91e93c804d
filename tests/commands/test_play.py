import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from kbrl_cli import train

SHIELD_COLOUR = (255, 176, 32)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """An untrained agent, with a shield where the pole swings fast and advice elsewhere."""
    folder = tmp_path_factory.mktemp("play")
    rules = folder / "rules.bc"
    rules.write_text(
        "-move(left) if pole_velocity > 0.5.\n"
        "-move(right) if pole_velocity < -0.5.\n"
        "move(left) if -0.5 <= pole_velocity < 0.\n"
        "move(right) if 0 <= pole_velocity <= 0.5.\n"
    )
    options = {"steps": 10, "eval_episodes": 1, "max_episode_steps": 30, "compile": False}
    train(env="cartpole", rules=str(rules), out=folder / "run", **options)
    return folder / "run"


def rows(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_the_gif_marks_exactly_the_steps_on_which_the_shield_intervened(kbrl, run):
    result = json.loads(kbrl(f"play {run} --video out.gif --json").stdout)
    trace = rows("out.csv")
    blocked = [row["wanted"] in row["forbidden"].split() for row in trace]
    assert 0 < sum(blocked) < len(trace)
    assert [row["intervention"] == "shield" for row in trace] == blocked
    assert (result["shielded"], result["overridden"], result["violations"]) == (sum(blocked), 0, 0)
    with Image.open("out.gif") as gif:
        assert gif.n_frames == len(trace) + 1
        for step, expected in enumerate(blocked):
            gif.seek(step)
            corner = gif.convert("RGB").getpixel((1, 1))
            assert np.allclose(corner, SHIELD_COLOUR, atol=16) == expected


@pytest.mark.parametrize("mode", ["agent", "unshielded", "assisted", "rules"])
def test_the_trace_is_the_episode_that_eval_scores(kbrl, run, mode):
    assert kbrl(f"play {run} --csv out.csv --mode {mode} --seed 3").exit_code == 0
    scores = json.loads(kbrl(f"eval {run} --episodes 1 --mode {mode} --seed 3 --json").stdout)
    trace = rows("out.csv")
    assert float(trace[-1]["return"]) == sum(float(row["reward"]) for row in trace) == scores["mean_return"]
    assert sum(int(row["violation"]) for row in trace) == scores["violations"]
    assert (scores["violations"] > 0) == (mode == "unshielded")
    overridden = [row for row in trace if row["intervention"] == "advice"]
    assert bool(overridden) == (mode == "assisted")
    assert all(row["action"] == row["advised"] != row["wanted"] for row in overridden)


def test_the_trace_names_actions_and_rules(kbrl):
    kbrl("play --env gridworld --rules gridworld.bc --csv out.csv")
    trace = rows("out.csv")
    assert {(row["action"], row["action_name"]) for row in trace} == {
        (str(id_), f"walk({way})") for id_, way in enumerate(["up", "right", "down", "left"])
    }
    assert {(bool(row["forbidden"]), row["rules"][:18]) for row in trace} == {
        (False, ""),
        (True, "line 2: -walk(Dir,"),
    }


def test_the_trace_has_the_observation_and_the_named_numbers(kbrl):
    Path("own.bc").write_text(
        "let action := prev(action) + (1 if did(move(left)) else 0).\n"
        "let root := sqrt(pole_velocity).\n"
        "feature lean := 2 * pole_angle.\n"
        "progress := -abs(pole_angle).\n"
        "move(Side) if leaning(Side)."
    )
    assert kbrl("play --env cartpole --rules own.bc --csv out.csv --start 3").exit_code == 0
    kbrl("play --env cartpole --rules own.bc --csv all.csv")
    whole = rows("all.csv")
    assert rows("out.csv") == whole[3:] and "track_end" not in whole[0]
    for step, row in enumerate(whole):
        angle = float(row["obs[2]"])
        assert row["pole_angle"] == row["obs[2]"] and row["action"] == row["leaning(right)"] == str(
            int(angle > 0)
        )
        assert (float(row["lean"]), float(row["progress"])) == pytest.approx((2 * angle, -abs(angle)))
        assert int(row["let action"]) == sum(each["action"] == "0" for each in whole[:step])
        assert (row["root"] == "") == (float(row["obs[3]"]) < 0)


def test_an_action_with_components_is_one_row(kbrl):
    dials = f"--env {Path(__file__).parents[1]}/tools/small_tasks.py:Dials"
    Path("own.bc").write_text(
        "action big := act[0] + act[1] > 3.\naction two := act[0] == 2.\n-big if obs[0] > 0.\ntwo."
    )
    kbrl(f"train {dials} --env-kwargs size:9 --rules own.bc -n 1 --eval-episodes 1 --no-compile --out run")
    for mode in ("assisted", "rules"):
        result = json.loads(kbrl(f"play run {dials} --csv out.csv --mode {mode} --json").stdout)
        scores = json.loads(kbrl(f"eval run {dials} --episodes 1 --mode {mode} --json").stdout)
        trace = rows("out.csv")
        assert (result["return"], result["violations"], len(trace)) == (scores["mean_return"], 0, 10)
        for row in trace:
            first, second = map(int, row["action"].split())
            assert first == 2 and row["advised"].startswith("2 |")
            assert (row["forbidden"] == "4 5 6 7 8 | 2 3 4 5 6 7 8") == (float(row["obs[0]"]) > 0)
            assert float(row["reward"]) == (float(row["obs[0]"]) > 0) + (second == (float(row["obs[1]"]) > 0))
            assert bool(row["intervention"]) == (row["wanted"] not in ("", row["action"]))


def test_a_window_is_a_slice_of_the_whole_trace(kbrl):
    kbrl("play --env cartpole --rules cartpole.bc --csv all.csv")
    result = kbrl("play --env cartpole --rules cartpole.bc --csv some.csv --start 5 --steps 3")
    assert rows("some.csv") == rows("all.csv")[5:8]
    assert "--start 8 records what follows" in result.stderr


@pytest.mark.parametrize("env", ["cartpole-v2", "gridworld", "pong", "breakout"])
def test_every_built_in_environment_is_drawn_moving(kbrl, env):
    assert kbrl(f"play --env {env} --video out.gif --steps 8").exit_code == 0
    scenes = set()
    with Image.open("out.gif") as gif:
        for frame in range(gif.n_frames):
            gif.seek(frame)
            scenes.add(gif.convert("RGB").crop((0, 0, gif.width, 300)).tobytes())
    assert len(scenes) > 1


def test_only_an_earlier_trace_is_replaced_unasked(kbrl):
    Path("results.csv").write_text("precious\n")
    result = kbrl("play --env gridworld --video results.gif --steps 1")
    assert result.exit_code == 2 and "would replace results.csv" in result.stderr
    assert Path("results.csv").read_text() == "precious\n"
    assert [kbrl(f"play --env gridworld --video out.gif --steps {n}").exit_code for n in (1, 2)] == [0, 0]
    assert len(rows("out.csv")) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--env cartpole", "say what to write"),
        ("--video out.gif", "nothing to play"),
        ("--env cartpole --video out.mp4", "ends in .gif"),
        ("--env cartpole --video gone/out.gif", "there is no folder gone"),
        ("--env cartpole --video out.gif --steps 1e6", "at most 3,000 steps"),
        ("--env cartpole --video out.gif --start 900", "--start 900 is too late"),
        ("--env cartpole --video out.gif --fps 0", "--fps should be from"),
        ("--env cartpole --video out.gif --mode agent", "needs a learner"),
        (
            f"--env {Path(__file__).parents[2]}/examples/scheduling.py:JobShop --video out.gif",
            "cannot be drawn",
        ),
    ],
)
def test_mistakes_write_nothing(kbrl, options, message):
    result = kbrl(f"play {options}")
    assert result.exit_code == 2 and message in result.stderr
    assert not list(Path().iterdir())
