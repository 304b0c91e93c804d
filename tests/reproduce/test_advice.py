"""The advice benchmark: its files, its plan, and its tables from runs whose right answers are plain."""

import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from kbrl_cli.envs.make import make_env
from kbrl_cli.injection.methods import METHODS
from kbrl_cli.reports.tables import one_line
from kbrl_cli.reproduce.advice.tables import Tables
from kbrl_cli.reproduce.advice_tasks import GRADES, AdviceTask, Selection
from kbrl_cli.reproduce.study import studies
from kbrl_cli.reproduce.summary import read_summary, summarise
from kbrl_cli.sweeps.manifest import with_stored_arms, write_manifest
from kbrl_cli.sweeps.plan import runs_of

(STUDY,) = studies(["advice"])
TASKS = STUDY.spec.tasks


def arms_of(seeds=None, **selection):
    return replace(STUDY, selection=Selection(**selection)).arms(seeds)


@pytest.mark.parametrize("name", TASKS)
def test_each_file_loads_holds_only_advice_and_has_the_rule_that_is_said_to_be_wrong(name):
    task = TASKS[name]
    _, *arms = arms_of(tasks=[name], algos=["dqn"], methods=["teach"])
    assert len(arms) == 4 + bool(task.wrong)
    with closing(make_env(arms[0].settings)) as env:
        loaded = [arm.settings.build_rules(env) for arm in arms]
    assert all(rules.has_advice and not rules.has_shield for rules in loaded)
    if task.wrong:
        good, *_, one_wrong = ([one_line(rule.text) for rule in rules.statements] for rules in loaded)
        assert task.wrong in one_wrong and task.wrong not in good
    if task.part != "atari":
        assert task.goal == pytest.approx(task.floor + 0.8 * task.span, rel=0.005)


def test_runs_stop_at_the_goal_unless_their_ending_is_compared():
    arms = arms_of(tasks=["taxi"], algos=["dqn", "ppo", "a2c"])

    def of(algo):
        own = [arm for arm in arms if arm.settings.algo == algo]
        return {
            (arm.settings.method, Path(arm.settings.rules).stem.removeprefix("taxi-")): arm for arm in own
        }

    dqn, ppo, a2c = of("dqn"), of("ppo"), of("a2c")
    rivals = {(method, grade) for method in METHODS.keys() - {"none", "teach"} for grade in GRADES}
    ours = {("none", "none"), *(("teach", grade) for grade in (*GRADES, "one-wrong"))}
    assert dqn.keys() == ours | rivals
    assert dqn.keys() - ppo.keys() == {("explore", grade) for grade in GRADES}
    assert a2c.keys() == {("none", "none"), ("teach", "good"), ("teach", "flawed")}
    assert {key for key, arm in dqn.items() if arm.settings.stop_at_goal} == rivals - {("clone", "flawed")}
    assert (dqn["teach", "good"].seeds, dqn["mask", "good"].seeds) == ({0, 1, 2}, {0})
    assert len({(json.dumps(arm.settings.hyperparams), arm.settings.steps) for arm in dqn.values()}) == 1
    assert not dqn["none", "none"].settings.has_knowledge
    seeds = [run.seed for run in runs_of(arms)]
    assert seeds == sorted(seeds)


def test_ablations_stay_in_a_folder_under_their_names_when_they_are_not_selected(made_up, tmp_path):
    chosen = {"tasks": ["cartpole"], "algos": ["dqn"], "methods": ["teach"], "grades": ["good"]}
    arms = arms_of(["0"], ablate=True, **chosen)
    assert [arm.variant for arm in arms[1:3]] == ["", "without the advice head"]
    assert len({arm.variant for arm in arms}) == len(STUDY.spec.ablations)  # One is not for DQN.

    def outcome(run):
        return {"steps_to_goal": 3000 if run.settings.p0 == 0 else 1000, "stopped_at_goal": True}

    folder = made_up(tmp_path / "advice", arms, outcome)
    write_manifest(folder, arms)
    kept = with_stored_arms(folder, arms_of(["0"], **chosen), STUDY.variant)
    assert [(arm.name, arm.variant) for arm in kept] == [(arm.name, arm.variant) for arm in arms]
    assert len(runs_of(kept)) == 2
    found = {each["against"]: each["speed-up: good"] for each in summarise(STUDY, folder).more_tables[-1]}
    assert (found["teach without steering"], found["teach without levels"]) == ("3.00×", "1.00×")


def row(task, method, grade, to_goal, final=0.0, alone=None, doubted="", seed=0):
    return {
        **{
            "part": TASKS[task].part,
            "task": task,
            "algo": "dqn",
            "method": method,
            "grade": grade,
            "seed": seed,
        },
        **{"steps": 64_000, "steps_to_goal": to_goal, "stopped_at_goal": False},
        **{"final_return": final, "rules_return": alone, "doubted": doubted},
    }


def targets(*rows):
    found = Tables(pd.DataFrame(rows), TASKS, least=64).targets(verdicts=True)
    return {(each["part"], each["figure"]): each["DQN"] for each in found}


def test_a_speed_up_is_a_geometric_mean_over_seeds_and_tasks_with_the_halves_apart():
    found = targets(
        *[row("taxi", "none", "no rules", steps, seed=seed) for seed, steps in enumerate([4000, 16_000])],
        *(row("taxi", "teach", "good", 1000), row("taxi", "mask", "good", 500)),
        *(row("lander", "none", "no rules", 32_000), row("lander", "teach", "good", 1000)),
        row("cartpole", "teach", "good", 1),  # It has no baseline yet.
        *(row("acrobot", "none", "no rules", 6400), row("acrobot", "teach", "good", 0)),
    )
    # 8× and 32×: the logarithms' standard error is ln 2, and Student's t for one degree of freedom 12.706.
    assert (
        found["design", "speed-up, good rules"] == f"met, unsure: 16.0× (0.00 to {16 * 2**12.7062047:,.0f})"
    )
    assert found["held-out", "speed-up, good rules"] == "met, unsure: 100×"
    assert found["design", "speed-up over mask, all grades"] == "missed, unsure: 0.50×"


@pytest.mark.parametrize(
    ("baseline", "ours", "text"), [(None, 8000, "≥ 8.00×"), (32_000, None, "≤ 0.50×"), (None, None, "~1.00×")]
)
def test_a_run_that_never_reaches_the_goal_counts_as_its_length_and_is_marked(baseline, ours, text):
    found = targets(row("taxi", "none", "no rules", baseline), row("taxi", "teach", "good", ours))
    assert found["design", "speed-up, good rules"].endswith(f": {text}")


@pytest.mark.parametrize(("baseline", "verdict"), [(64_000, "missed"), (None, "missed, unsure")])
def test_a_baseline_that_ran_out_of_steps_leaves_a_miss_open(baseline, verdict):
    rows = [
        (row(t, "none", "no rules", baseline), row(t, "teach", "good", 32_000)) for t in ("taxi", "lander")
    ]
    assert targets(*rows[0], *rows[1])["design", "speed-up, good rules"].startswith(f"{verdict}: ")


def test_harm_and_endings_are_judged_by_the_worst_task():
    found = targets(
        *(row("taxi", "none", "no rules", 1000, 8), row("taxi", "teach", "harmful", 500, 7, alone=-500)),
        *(
            row("cartpole", "none", "no rules", 1000, 500),
            row("cartpole", "teach", "harmful", 2000, 260, alone=9),
        ),
        *(row("taxi", "teach", "flawed", 500, 8, alone=-900), row("taxi", "clone", "flawed", 500, 8)),
    )
    assert found["design", "cost of harmful rules, worst task"] == "missed, unsure: 2.00×, cartpole"
    below = "tasks and grades that end below "
    assert found["design", below + "no rules"] == "missed: 1 of 3; lowest −50%, cartpole harmful"
    assert found["design", below + "the rules alone"].startswith("met: 0 of 3")
    above = "flawed rules: % ending above "
    assert found["design", above + "the rules alone"] == "met, unsure: 100; above on 1, below on 0 of 1"
    assert found["design", above + "clone"] == "missed, unsure: 0; above on 0, below on 0 of 1"


def test_only_the_wrong_rule_counts_as_named():
    names = [TASKS["taxi"].wrong] * 3 + ["another rule.", ""]
    found = targets(
        *[row("taxi", "teach", "one-wrong", 1, doubted=name, seed=seed) for seed, name in enumerate(names)],
        row("taxi", "teach", "good", 1, doubted="a good rule."),
    )
    assert found["design", "runs that name the one wrong rule"] == "missed: 3 of 5"
    assert found["design", "runs that name one of the good rules"] == "1 of 1"


def test_a_partial_folder_is_summarised_and_its_tables_follow_from_its_saved_runs(made_up, tmp_path):
    def outcome(run):
        steps = {"none": 8000, "teach": 1000}[run.settings.method]
        return None if run.seed else {"steps_to_goal": steps, "stopped_at_goal": False, "rules_return": 0.5}

    arms = arms_of(tasks=["jobshop", "blackjack"], algos=["dqn"], methods=["teach"])
    folder = made_up(tmp_path / "advice", arms, outcome)
    (wrong,) = folder.glob("*one-wrong*seed0")
    trust = pd.DataFrame({"rule": [0, 1], "text": ["stick.", TASKS["blackjack"].wrong], "trust": [0.9, 0.1]})
    tallies = dict.fromkeys(["step", "line", "steps", "fired", "overrode", "agreed"], 1)
    trust.assign(**tallies).to_csv(wrong / "rules.csv")

    summary = summarise(STUDY, folder)
    cells = {each["figure"]: each["DQN"] for each in summary.table}
    assert cells["speed-up, good rules"] == "missed: 8.00× (8.00 to 8.00)"
    assert cells["runs that name the one wrong rule"] == "met: 1 of 1"
    assert "Provisional: 22 of the runs" in summary.about["note"]
    assert summary.about["command"] == "kbrl reproduce advice --part held-out --seeds 0"

    saved = read_summary(folder / "summary")
    assert (saved.table, saved.more_tables) == (summary.table, summary.more_tables)
    assert Tables(pd.read_csv(folder / "summary/runs.csv"), TASKS, 64).targets(verdicts=True) == saved.table


def test_selections_share_a_folder_and_its_baselines(kbrl, monkeypatch):
    own = Path("own.bc").resolve()
    own.write_text("move(left) if cart_position > 0.")
    monkeypatch.setattr(AdviceTask, "rule_files", lambda task, name: {"good": own})

    def runs(options):
        found = json.loads(kbrl(f"reproduce advice --quick --out o --json {options}").stdout)
        return [(run["method"], run["grade"]) for run in found["experiments"]["advice"]["runs"]]

    chosen = "--algo ppo --jobs 1 --grade good --method"
    assert runs(f"{chosen} teach") == [("none", "no rules"), ("teach", "good")]
    before = {path: path.stat().st_mtime_ns for path in Path("o").glob("*/*/summary.json")}
    assert sorted(runs(f"{chosen} mask")) == [("mask", "good"), ("none", "no rules"), ("teach", "good")]
    assert all(path.stat().st_mtime_ns == written for path, written in before.items())
    printed = kbrl("reproduce advice --quick --no-run --out o").stdout
    assert "speed-up over mask" in printed and "missed" not in printed
