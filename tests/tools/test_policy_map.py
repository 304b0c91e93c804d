"""The policy map: the sample that a run saves, and the image in the report and from `explain`."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from PIL import Image

from kbrl_cli import train
from kbrl_cli.injection.steering import Steering
from kbrl_cli.reports.plots import COLOURS
from kbrl_cli.reports.policy_map import PolicyMap, policy_png
from kbrl_cli.runs.evaluation import Player
from kbrl_cli.runs.policy_sample import sample_policy
from kbrl_cli.runs.settings import resolve_knowledge
from kbrl_cli.runs.tasks import open_tasks

GUESS = f"{Path(__file__).parent}/small_tasks.py:Guess"


@pytest.fixture(scope="module")
def sample():
    """A player that takes `up` where x + z > 0, beside rules that advise it where x > 0."""
    text = "let z := obs[2]. action down := 0. action up := 1. up if obs[0] > 0."
    player = Player(lambda obs: np.array([[0, obs[0, 0] + obs[0, 2], -9]]), Steering())
    with open_tasks(resolve_knowledge(env=GUESS, rules_text=text), 1) as (task,):
        return sample_policy(player, task, seed=0)


def test_it_is_over_the_inputs_that_decide_and_marks_where_the_rules_differ(sample):
    assert sample.header == ["z", "obs[0]", "network", "advised", "differs"]
    for z, x, network, advised, differs in sample.rows:
        assert network == ("up" if x + z > 0 else "down")
        assert (advised, differs) == (("up", x + z < 0) if x > 0 else ("", None))


def test_the_panels_show_the_network_the_advice_and_their_difference(sample):
    pixels = (
        np.asarray(Image.open(io.BytesIO(policy_png(PolicyMap.of(*sample), "a $title$"))).convert("RGB"))
        / 255
    )
    network, rules, difference = np.array_split(pixels[: int(0.75 * len(pixels)), 80:], 3, axis=1)

    def area(panel, colour):
        return (np.abs(panel - to_rgb(colour)).max(2) < 0.02).sum()

    down, up = (area(network, colour) for colour in COLOURS[:2])
    assert down == pytest.approx(up, rel=0.15) and up > 20_000
    assert area(rules, COLOURS[0]) == 0 and area(rules, COLOURS[1]) == pytest.approx(up, rel=0.15)
    assert area(difference, "#800026") == pytest.approx(up / 4, rel=0.35)


def test_a_run_saves_its_sample_and_the_report_and_explain_draw_it(kbrl):
    train("cartpole", rules="cartpole.bc", steps=10, eval_episodes=1, compile=False, out="run")
    with Path("run/policy.csv").open() as file:
        header, *rows = csv.reader(file)
    assert len(rows) == 100 and header[0].startswith(("cart_", "pole_", "leaning", "angular"))
    assert kbrl("report run").exit_code == 0
    assert (
        'alt="Policy map' in Path("run/report.html").read_text()
        and len(list(Path("run/report").glob("policy-*.png"))) == 1
    )

    drawn = json.loads(kbrl("explain run --map map.png --json").stdout)
    assert len(drawn["inputs"]) == 2 and Image.open("map.png").width > 1000

    Path("run/policy.csv").write_text("a,b,network,advised,differs\n1,oops,x,,\n")
    assert "Left out: cannot read run/policy.csv" in kbrl("report run").stdout
    assert "Policy map" not in Path("run/report.html").read_text() and not list(
        Path("run/report").glob("policy-*")
    )
