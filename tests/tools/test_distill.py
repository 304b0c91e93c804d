"""`kbrl distill`, on small tasks whose best rules are known."""

import json
import re
import shlex
from pathlib import Path
from random import Random

import numpy as np
import pytest

from kbrl_cli import load_rules, train
from kbrl_cli.envs.imports import import_object
from kbrl_cli.runs.readings import Reading
from kbrl_cli.tools import check
from kbrl_cli.tools.distill.conditions import CandidateConditions, Predicate

HERE = Path(__file__).parent
GUESS, DIALS = (f"{HERE}/small_tasks.py:{name}" for name in ("Guess", "Dials"))
STORED = HERE.parent / "runs/format1/runs"
QUICK = {"eval_episodes": 1, "eval_freq": 10_000, "compile": False}
LEARNER = {"gamma": 0, "learning_starts": 100, "learning_rate": 0.01, "train_freq": 4, "batch_size": 64}
NAMES = """\
let x := obs[0].   % across
let y := obs[1].
let root := sqrt(x + 0.999).
let edge := 0.9.
action low := 0.
action mid := 1.
action top := 2.
"""
SHIELD = """\
risky if obs[2] > edge.
-low if risky.   % never
"""
ADVICE = """\
% These miss the top.
unused if y > x.
low if y <= x.
mid if unused
"""


@pytest.fixture(autouse=True)
def short_checks(monkeypatch):
    monkeypatch.setattr(check, "STEPS", 500)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guess")
    (folder / "own.bc").write_text(NAMES + SHIELD + ADVICE)
    options = {"rules": folder / "own.bc", "method": "mask", "p0": 0, "constants": {"edge": 0.8}}
    train(GUESS, steps=1600, hyperparams=LEARNER, out=folder / "run", **options, **QUICK)
    return folder / "run"


def distill(kbrl, run, options="", env=GUESS):
    result = kbrl(f"distill {run} --env {env} -n 20000 --json {options}")
    assert result.exit_code == 0, result.stderr
    found = json.loads(result.stdout)
    return found, Path(found["file"]).read_bytes().decode()


def test_the_file_is_short_named_and_shielded_and_plays_as_the_network_does(kbrl, run):
    forbidden = import_object(GUESS).forbidden
    found, text = distill(kbrl, run)
    assert import_object(GUESS).forbidden == forbidden
    assert found["share"] > 0.9 and found["returns"]["file"] > 8.5 and found["rules"] <= 4
    checked = json.loads(kbrl(f"check found.bc --env {GUESS} --json").stdout)
    assert checked["ok"] and [rule["kind"] for rule in checked["rules"]] == [
        "shield",
        *["advice"] * found["rules"],
    ]
    assert "let x := obs[0].   % across\n" in text and SHIELD in text and "let edge := 0.8." in text
    assert "unused" not in text and "root" not in text
    assert not any(re.search(r"obs\[[01]\]|\.\d{4}", rule["rule"]) for rule in found["written"])
    episodes = f"--episodes {found['episodes']} --env {GUESS} --json"
    for player, name in (("--rules found.bc", "file"), (run, "network")):
        assert json.loads(kbrl(f"eval {player} {episodes}").stdout)["mean_return"] == found["returns"][name]
    assert [row["rules"] for row in found["curve"]][:2] == [1, 2]
    assert found["curve"][0]["return"] < found["curve"][-1]["return"]


def test_max_rules_is_kept_to_and_a_seed_repeats(kbrl, run):
    found, text = distill(kbrl, run, "--max-rules 2 -n 5000")
    assert found["rules"] == 2 and found["share"] < 0.9
    assert distill(kbrl, run, "--max-rules 2 -n 5000 --force")[1] == text


def test_an_amendment_adds_the_missing_exception_and_changes_nothing_else(kbrl, run):
    own = (NAMES.replace("0.9.", "0.8.") + SHIELD + ADVICE + "mid if y > 0.9 ∧ x < -0.9。\n").replace(
        "\n", "\r\n"
    )
    Path("own.bc").write_bytes(own.encode())
    found, text = distill(kbrl, run, "--amend --rules own.bc")
    assert found["returns"]["before"] < 7.6 and found["returns"]["file"] > 8.8
    main = max(found["written"], key=lambda rule: rule["gain"])
    assert "top if x" in main["rule"] and main["gain"] > 1.5 and f"gain {main['gain']:+.3g}" in text
    lines = text.partition("\r\n\r\n")[2].split("\r\n")
    assert [line.removeprefix("else ") for line in lines if line and "% exception" not in line] == own.split(
        "\r\n"
    )[:-1]
    before, after = (load_rules(name, import_object(GUESS)()) for name in ("own.bc", "amended.bc"))
    untouched = 0
    for obs in np.random.default_rng(0).uniform(-1, 1, (300, 3)).astype(np.float32):
        old, new = before.decide(obs), after.decide(obs)
        assert new.forbidden == old.forbidden
        if not any("% exception" in text.splitlines()[after.statements[at].line - 1] for at, _ in new.fired):
            untouched += 1
            assert new.advised == old.advised
    assert untouched > 100


def test_a_rule_that_the_exceptions_replace_becomes_a_comment(kbrl, run):
    Path("wrong.bc").write_text(
        NAMES + "low if x > 0.7. else top if x > 0.5.\nelse mid if y > x.\nelse low.\n"
    )
    found, text = distill(kbrl, run, "--amend --rules wrong.bc")
    assert "% Replaced by the exceptions above: low if x > 0.7.\n" in text and found["returns"]["file"] > 9
    assert json.loads(kbrl(f"check amended.bc --env {GUESS} --json").stdout)["ok"]


def test_rules_that_are_as_good_as_the_network_get_no_exception(kbrl, run):
    best = NAMES + "top if x > 0.5.\nelse mid if y > x.\nelse low.\n"
    Path("best.bc").write_text(best)
    found, text = distill(kbrl, run, "--amend --rules best.bc -n 5000")
    assert (found["rules"], found["share"]) == (0, None) and text.endswith(best)


def test_a_block_keeps_its_shield_and_loses_its_advice(kbrl, run):
    block = "fluent high := obs[2] > 0.8.\nasp { forbid(low) :- holds(high). advise(top). }\n"
    Path("block.bc").write_text(NAMES + block)
    distill(kbrl, run, "--rules block.bc -n 5000")
    rules = load_rules("found.bc", import_object(GUESS)())
    assert rules.decide([-0.5, -0.9, 0.0]).advised == {0} and rules.decide([0, 0, 0.9]).forbidden == {0}


@pytest.mark.parametrize("size", [3, 9], ids=["numbered", "one at a time"])
def test_each_component_gets_a_chain(kbrl, size):
    Path("names.bc").write_text(
        "action follow := act[1] == (1 if obs[1] > 0 else 0).\naction one := act[0] == 1.\n-one."
    )
    options = {"env_kwargs": {"size": size}, "hyperparams": LEARNER | {"gamma": 0.1}}
    train(DIALS, rules="names.bc", method="mask", steps=1200, out="run", **options, **QUICK)
    found, text = distill(kbrl, "run", env=DIALS)
    assert found["share"] > 0.9 and found["returns"]["file"] > 18 and "-one." in text
    assert found["written"][-1]["rule"] == "follow." and "action set_0(V) := act[0] == V" in text
    assert json.loads(kbrl(f"check found.bc --env {DIALS} --env-kwargs size:{size} --json").stdout)["ok"]


def test_a_stored_run_keeps_its_shield(kbrl):
    (run,) = STORED.glob("gridworld-ppo-*")
    _, text = distill(kbrl, run, "-n 3000", "gridworld")
    assert (run / "rules.bc").read_text().splitlines()[-1] in text


def test_a_run_from_pixels_and_an_amendment_of_nothing_are_refused(kbrl):
    noise = f"{HERE}/spaces_env.py:Noise"
    train(noise, env_kwargs={"sees": "image"}, steps=1, out="run", **QUICK)
    result = kbrl(f"distill run --env {noise}")
    assert result.exit_code == 2 and "learnt from pixels" in result.stderr
    result = kbrl(f"distill {shlex.quote(str(next(STORED.glob('frozenlake-*'))))} --amend")
    assert result.exit_code == 2 and "name one with --rules" in result.stderr
    assert [path.name for path in Path().iterdir()] == ["run"]


def test_a_condition_means_in_the_file_what_it_meant_in_the_search(tmp_path):
    """Also for float32 values that lie on round numbers, for whole numbers, and for tiny and huge units."""
    rng, random = np.random.default_rng(0), Random(0)
    columns = [
        rng.integers(-9, 9, 200) / 10,
        rng.integers(0, 5, 200),
        rng.integers(0, 5, 200),
        rng.normal(size=200) * 1e-7,
    ]
    states = np.array([*columns, rng.normal(size=200) * 1e9], np.float32)
    readings = [Reading(f"obs[{at}]", "number", False) for at in range(5)]
    conditions = CandidateConditions(readings, states.astype(float), np.zeros(200, int))
    chosen = [
        conditions.split(term, random.randrange(len(cuts)), random.random() < 0.5)
        for term, cuts in enumerate(conditions.cuts)
        for _ in range(
            6 if not conditions.terms[term].factor or conditions.is_whole(conditions.terms[term]) else 1
        )
    ]
    chosen += [
        Predicate(conditions.terms[term], "!=", values[1]) for term, values in conditions.values.items()
    ]
    (tmp_path / "all.bc").write_text(
        "action a := 0.\n" + "".join(f"a if {conditions.text(each)}.\n" for each in chosen)
    )
    env = import_object(GUESS)()
    env.observation_space = type(env.observation_space)(-np.inf, np.inf, (5,))
    rules = load_rules(tmp_path / "all.bc", env)
    assert len(chosen) > 100
    for state in states.T:
        assert [at for at, _ in rules.decide(state).fired] == [
            at for at, each in enumerate(chosen) if each.holds(state.tolist())
        ]
