"""What a run reports is what it says it is."""

import json
from pathlib import Path

import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from kbrl_cli.errors import UserError
from kbrl_cli.runs.settings import resolve

DIAL = "run_envs.py:Dial"
QUICK = "--no-compile --eval-episodes 1"


def test_episodes_that_end_at_a_cap_are_counted(tiny, result):
    assert result("eval --env MountainCar-v0 --episodes 3")["truncated"] == 3
    assert result("eval --env cartpole")["truncated"] == 0
    summary = tiny(DIAL, eval_max_steps=3)
    rows = pd.read_csv("run/eval.csv")
    assert rows.truncated.equals(rows.episodes) and summary["truncated"] == summary["final_episodes"]


def test_a_count_named_as_a_column_keeps_its_own(tiny):
    tiny(DIAL, method="none", rules_text="count forbidden_choices := reward > 0.")
    row = pd.read_csv("run/eval.csv").iloc[0]
    assert (row.forbidden_choices, row.count_forbidden_choices) == (0, 10)


def test_a_presets_cap_holds_only_for_the_curve(kbrl, result):
    Path("short.toml").write_text("eval_max_steps = 20")
    summary = result(f"train --env MountainCar-v0 --preset short.toml -n 50 {QUICK} --out run")
    assert pd.read_csv("run/eval.csv").mean_return[0] == -20
    assert summary["final_return"] == result("eval run --episodes 1")["mean_return"] == -200


def test_atari_runs_end_with_whole_games():
    settings = resolve(env="pong")
    assert settings.eval_max_steps and settings.final_max_steps is None


def test_tiny_returns_keep_their_digits(kbrl):
    options = f"--env {DIAL} --env-kwargs unit:1e-7 --rules one.bc"
    Path("one.bc").write_text("action a(A) := A for A in 0..2.\n-a(0).\n-a(2).")
    assert "1.00e-06 with no advice" in kbrl(f"train {options} -n 20 {QUICK}").stdout
    assert "1.00e-06" in kbrl(f"eval {options}").stdout


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ("--algo ppo -n 100", "raise -n, or lower n_steps"),
        ("--algo a2c -n 100 --hyperparams n_steps:30 n_envs:4", "rollout of 120 steps"),
        ("-n 100 --hyperparams learning_starts:100", "raise -n, or lower learning_starts"),
        ("-n 1000 --hyperparams train_freq:2000", "raise -n, or lower train_freq"),
        ("--hyperparams gradient_steps:0", "give 1 or more"),
    ],
)
def test_a_run_that_would_have_no_update_is_refused(kbrl, options, remedy):
    refused = kbrl(f"train --env cartpole {options} {QUICK} --out run")
    assert refused.exit_code == 2 and remedy in refused.stderr and not Path("run").exists()


def test_a_trial_that_ends_in_a_presets_warm_up_runs_and_says_so(kbrl):
    done = kbrl(f"train --env cartpole -n 50 {QUICK}")
    assert done.exit_code == 0 and "has had no update" in done.stderr


def test_the_summary_has_the_device_and_whether_seeds_are_obeyed(tiny, caplog):
    summary = tiny(DIAL, "seeded")
    assert (summary["device"], summary["seeded"]) == ("cpu", True) and "seed" not in caplog.text
    assert tiny("run_envs.py:Unseeded")["seeded"] is False and "ignores its seed" in caplog.text


def test_edited_code_is_another_run(tiny):
    first = tiny(DIAL, None)
    tiny(DIAL, "run")
    assert tiny(DIAL, None) == first
    code = Path("run_envs.py")
    code.write_text(code.read_text().replace("(1 + action)", "(2 + action)"))
    assert tiny(DIAL, None)["folder"] != first["folder"]
    with pytest.raises(UserError, match=r"the code in run_envs\.py differs"):
        tiny(DIAL, "run")


def test_tensorboard_has_what_the_rules_did(tiny):
    rules = "action a(A) := A for A in 0..2.\na(1).\ncount paid := reward > 0."
    tiny(DIAL, rules_text=rules, method="override", p0=1, decay=1, tensorboard_log="logs")
    (folder,) = Path("logs").iterdir()
    events = EventAccumulator(str(folder)).Reload()
    logged = {tag: [point.value for point in events.Scalars(tag)] for tag in events.Tags()["scalars"]}
    assert logged["rules/advice_rate"] == [1, 1] and logged["rules/violations"] == [0, 0, 0]
    assert logged["counts/paid"] == [0, 100, 200]


def test_config_holds_the_constants_that_were_set(kbrl, result):
    Path("push.bc").write_text(
        "let side := 1.\nmove(right) if side * pole_angle > 0.\nmove(left) if side * pole_angle < 0."
    )
    options = "--env cartpole --rules push.bc"
    assert (
        result(f"eval {options} --set side:-1")["mean_return"] < 15 < result(f"eval {options}")["mean_return"]
    )
    assert result(f"train {options} --set side:-1 -n 20 {QUICK} --out run")["rules_return"] < 15
    assert json.loads(Path("run/config.json").read_text())["settings"]["constants"] == {"side": -1}
    assert result("eval run --mode rules")["mean_return"] < 15
    assert result("eval run --mode rules --set side:1")["mean_return"] > 15
    assert "give the file with --rules" in kbrl("train --env cartpole --set side:1").stderr
