"""The findings, verdicts and notes that `kbrl report` gives for runs whose right answer is plain."""

import csv
import re

import pytest

SLOW, FAST = [6000, 7000, 8000, 8500, 9000], [1000, 1500, 2000, 2250, 2500]
TEACH = {"rules": "cartpole.bc", "method": "teach"}


def findings(row):
    return row["learning"], row["ending"], row["verdict"]


def verdicts(found):
    return {row["variant"]: row.get("verdict") for row in found["arms"] if row["method"] != "none"}


@pytest.mark.parametrize(
    ("baseline", "ours", "expected"),
    [
        ((SLOW, 500), (SLOW, 14), ("cannot tell", "lower", "hurts")),
        ((SLOW, 500), (FAST, 14), ("sooner", "lower", "mixed")),
        ((FAST, 14), (SLOW, 500), ("slower", "higher", "mixed")),
        ((SLOW, 14), (SLOW, 500), ("cannot tell", "higher", "helps")),
        ((FAST, 500), (SLOW, 500), ("slower", "cannot tell", "hurts")),
    ],
)
def test_a_touch_of_the_goal_does_not_hide_a_collapse(tmp_path, report, arm, baseline, ours, expected):
    arm(baseline[0], "none", ends_at=baseline[1])
    arm(ours[0], ends_at=ours[1])
    row = report("--json")["arms"][1]
    assert findings(row) == expected
    for kind, no_effect in (("learning", 1), ("ending", 0)):
        holds = row[f"{kind}_effect_low"] <= no_effect <= row[f"{kind}_effect_high"]
        assert holds == (row[f"{kind}_p"] >= 0.05) == (row[kind] == "cannot tell")
    assert findings([*csv.DictReader((tmp_path / "report/arms.csv").read_text().splitlines())][1]) == expected
    assert re.search(rf"learning +{expected[0]} .*\n.* ending +{expected[1]} ", report())


@pytest.mark.parametrize("stop", [False, True])
def test_eight_of_ten_seeds_stuck_are_found_though_two_are_the_quickest(report, arm, run, stop):
    arm(SLOW * 2, "none", stop=stop)
    for seed in range(10):
        run(seed, 1000, stop=stop, **TEACH, **({"curve": ([0], [-500])} if seed > 1 else {}))
    assert findings(report("--json")["arms"][1]) == ("cannot tell", "lower", "hurts")


def test_overshooting_the_goal_at_the_stop_is_no_finding(report, arm):
    arm(SLOW, "none", stop=True, final_return=476)
    arm(SLOW, stop=True, final_return=500)
    assert findings(report("--json")["arms"][1]) == ("cannot tell",) * 3


def test_an_untrained_network_at_the_goal_is_not_thousands_of_times_quicker(report, arm):
    arm([2000] * 5, "none")
    arm(FAST, curve=([0], [500]))
    assert report("--json")["arms"][1]["speedup"] == 2000 / 125


def test_more_evaluations_do_not_make_an_arm_sooner(report, sweep, arm):
    sweep(
        arm([2000] * 5, "none", settings={"eval_unit": "steps", "eval_freq": 2000})
        + arm([250] * 5, settings={"eval_unit": "steps", "eval_freq": 250})
    )
    assert report("--json")["arms"][1]["speedup"] == 1


def test_a_longer_budget_is_compared_over_the_shorter_and_not_on_the_ending(report, sweep, arm):
    sweep(arm([15_000] * 5, "none") + arm([15_000] * 5, budget=20_000, variant="arm=long"))
    found = report("--json")
    assert findings(found["arms"][1]) == ("cannot tell",) * 3
    assert "The ending is not compared" in " ".join(found["notes"])


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ({"goal": 0.0}, "goal"),
        ({"stop": True}, "stop_at_goal"),
        ({"settings": {"env_kwargs": {"gravity": 1}}}, "env_kwargs"),
        ({"settings": {"max_episode_steps": 50}}, "max_episode_steps"),
        ({"settings": {"env_wrapper": ["mine:Bonus"]}}, "env_wrapper"),
    ],
)
def test_labelled_arms_with_another_goal_or_task_are_not_compared(report, sweep, arm, given, name):
    sweep(arm(SLOW, "none", variant="arm=plain") + arm(FAST, variant="arm=ours", **given))
    found = report("--json")
    assert verdicts(found) == {"arm=ours": None}
    assert f"No verdict, as the baseline differs in {name}" in found["notes"][0]


def test_an_arm_with_a_wrapper_removes_no_verdict_of_the_others(report, sweep, arm):
    planned = arm(SLOW, "none", variant="arm=plain") + arm(FAST, variant="arm=ours")
    wrapped = {"settings": {"env_wrapper": ["mine:Bonus"]}}
    planned += arm(FAST, "none", variant="arm=shaped", **wrapped) + arm(SLOW, variant="arm=both", **wrapped)
    sweep(planned)
    assert verdicts(report("--json")) == {"arm=ours": "helps", "arm=both": "hurts"}
    assert verdicts(report("--json", "--baseline", "shaped"))["arm=ours"] == "cannot tell"


def test_other_learner_settings_are_compared_only_in_a_sweep_and_named(report, sweep, arm):
    planned = arm(SLOW, "none", settings={"hyperparams": {"gamma": 0.9}})
    planned += arm(FAST, settings={"hyperparams": {"gamma": 0.5}})
    assert [*verdicts(report("--json")).values()] == [None]
    sweep(planned)
    found = report("--json")
    assert [*verdicts(found).values()] == ["helps"] and "differs in gamma" in found["notes"][0]


def test_an_arm_waits_for_its_own_baseline_though_that_has_not_started(report, sweep, arm):
    planned = arm(SLOW, "none", settings={"gamma": 0.9}) + arm(FAST, variant="b", settings={"gamma": 0.5})
    waiting = planned[0] | {"variant": "b", "folder": "plain-seed0"}
    sweep([*planned, waiting], {"plain": {"steps": 10_000, "goal": 475.0, "gamma": 0.5}})
    assert verdicts(report("--json")) == {"b": None}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("teach", {"dqn none": "hurts", "ppo none": "helps"}),
        ("cartpole.bc (teach)", {"dqn none": "hurts", "ppo none": "helps"}),
        ("ppo", {"dqn none": "hurts", "dqn teach": "helps"}),
        ("dqn, no rules", {"dqn teach": "helps", "ppo none": "helps", "ppo teach": "cannot tell"}),
    ],
)
def test_any_arm_can_be_the_baseline(report, arm, name, expected):
    arm(SLOW, "none"), arm(FAST), arm(FAST, "none", algo="ppo"), arm(SLOW, algo="ppo")
    arms = report("--json", "--baseline", name)["arms"]
    assert {f"{row['algo']} {row['method']}": row["verdict"] for row in arms if "verdict" in row} == expected


def test_a_named_baseline_with_another_goal_is_compared_on_returns_alone(report, arm):
    arm(SLOW, "none"), arm(SLOW, goal=0.0)
    row = report("--json", "--baseline", "none")["arms"][0]
    assert (row["learning_on"], row["verdict"], "speedup" in row) == ("area", "cannot tell", False)


@pytest.mark.parametrize(
    ("metric", "finding", "verdict"),
    [
        ("violations", "lower", "helps"),
        ("fell", "higher", "hurts"),
        ("fell:higher", "higher", "helps"),
        ("count_truncated", "lower", "helps"),
        ("best_return", "cannot tell", "cannot tell"),
    ],
)
def test_a_verdict_on_any_metric_or_count(report, arm, metric, finding, verdict):
    arm(SLOW, "none", violations=90, counts={"fell": 1, "truncated": 5})
    arm(SLOW, counts={"fell": 7, "truncated": 0})
    found = report("--json", "--metric", metric)
    assert (found["arms"][1]["metric"], found["arms"][1]["verdict"]) == (finding, verdict)
    assert f"{found['arms'][1]['metric_better']} is better" in found["notes"][-1]


def test_violations_of_different_rules_are_not_compared(report, arm):
    arm(SLOW, "none", violations=90, settings={"rules_text": "one"})
    arm(FAST, settings={"rules_text": "other"})
    assert re.search("violations +not compared", report("--metric", "violations"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--baseline taech", "unknown arm `taech`: did you mean `teach`?"),
        ("--baseline none,teach", "no arm is `none,teach`: choose from no rules; cartpole.bc (teach)"),
        ("--baseline dqn", "no arm can be compared with `dqn`"),
        ("--metric violation", "unknown metric `violation`: did you mean `violations`?"),
        ("--metric area:up", "area:higher or area:lower"),
    ],
)
def test_a_wrong_name_is_explained_and_nothing_is_written(tmp_path, report, arm, options, message):
    arm(SLOW[:1], "none"), arm(FAST[:1])
    assert message in report(*options.split(), code=2)
    assert not (tmp_path / "results.csv").exists()


def test_intervals_stay_within_the_returns_seen(report, run):
    for seed, score in enumerate([-20, 11, 21]):
        run(seed, 1, goal=None, curve=([0, 10_000], [-21, score]), format=1)
    (row,) = report("--json")["arms"]
    assert (row["final_return_low"], row["final_return_high"]) == (-21, 21)


def test_a_safety_rule_ranks_first_and_the_ranking_shows_violations_and_counts(report, sweep, arm):
    planned = arm(FAST, counts={"fell": 0}) + arm(SLOW, without="line 1: advice", counts={"fell": 0})
    sweep(planned + arm([500] * 5, without="line 2: safety", violations=120, counts={"fell": 33}))
    ranking = report("--json")["ranking"]
    assert [(row["without"], row["violations"], row["count_fell"]) for row in ranking] == [
        ("line 2: safety", 120, 33),
        ("line 1: advice", 0, 0),
    ]
    assert re.search(
        r"violations without it +count fell without it.*\n1 +line 2: safety +120.0 +33.0", report()
    )


@pytest.mark.parametrize(
    ("baseline", "ours", "note"),
    [
        ({}, {"ends_at": 300}, "The agent ends below the rules alone, at 300.0 against 440.0"),
        ({"curve": ([0], [22])}, {}, "the baseline never beat random play"),
        ({"seeded": False}, {}, "5 of 10 runs are of an environment that ignores its seed"),
        ({"truncated": 3}, {}, "15 of 100 final episodes ended at a step cap."),
        ({"format": 1}, {}, "5 of 10 runs are of format 1, in which no fresh episodes confirmed a goal"),
    ],
)
def test_a_note_appears_only_where_it_is_due(report, arm, baseline, ours, note):
    arm(SLOW, "none", **baseline), arm(FAST, **ours)
    notes = report("--json")["notes"]
    assert [note in each for each in notes if "censored" not in each and "settle" not in each] == [True]


def test_it_says_how_many_seeds_would_settle_it(report, arm):
    arm(SLOW, "none"), arm([steps * 0.85 for steps in SLOW])
    found = report("--json")
    seeds = found["arms"][1]["learning_seeds_needed"]
    assert found["arms"][1]["verdict"] == "cannot tell" and 15 <= seeds <= 40
    assert f"About {seeds} seeds an arm would settle" in found["notes"][0]


def test_tiny_returns_keep_their_digits(report, arm):
    arm([1], goal=None, curve=([0], [1.234e-6]))
    assert "1.23e-06" in report()


@pytest.mark.parametrize(
    ("given", "column", "cell"),
    [
        ({"forbidden_choices": 0.125}, "forbidden choices", "12.5%"),
        ({"format": 1, "modes": {"unshielded": 77}}, "unshielded", "77.0"),
    ],
)
def test_what_the_network_would_do_without_its_shield(tmp_path, report, arm, given, column, cell):
    arm([2000], **given)
    report()
    table = (tmp_path / "report/tables.md").read_text("utf-8").partition("by who acts\n\n")[2]
    header, _, row = (line.strip("| ").split(" | ") for line in table.splitlines()[:3])
    assert row[header.index(column)] == cell
