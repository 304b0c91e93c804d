import json
import random
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest

from kbrl_cli.algos.hyperparams import ALGOS
from kbrl_cli.errors import RunError
from kbrl_cli.runs.settings import resolve
from kbrl_cli.runs.updates import refuse_no_update
from kbrl_cli.sweeps.experiment import parse_experiment
from kbrl_cli.sweeps.plan import plan
from kbrl_cli.sweeps.tuning import tuner
from kbrl_cli.sweeps.tuning.objective import score
from kbrl_cli.sweeps.tuning.plan import plan_searches
from kbrl_cli.sweeps.tuning.preset_file import preset_text
from kbrl_cli.sweeps.tuning.ranges import Interval, Listed, parse_range
from kbrl_cli.sweeps.tuning.record import Budget
from kbrl_cli.sweeps.tuning.runner import Runner
from kbrl_cli.sweeps.tuning.scale import Scale
from kbrl_cli.sweeps.tuning.space import default_learner_ranges

WRONG_SIGN = """\
let damping := -0.5.
move(right) if pole_angle + damping * pole_velocity > 0.
move(left) if pole_angle + damping * pole_velocity <= 0.
"""
SHORT = (
    "-n 150 --max-episode-steps 30 --no-compile --eval-episodes 1 "
    "--hyperparams net_arch:[4] learning_starts:100 batch_size:8 train_freq:8"
)


def searches_of(given=None, fixed=(), **experiment):
    arms = plan(parse_experiment({"env": "CartPole-v1", **experiment}))
    return plan_searches(arms, given or {}, fixed, False, False)


@pytest.mark.parametrize(
    ("name", "text", "current", "expected", "log"),
    [
        ("learning_rate", "1e-4..1e-2", "lin_0.1", Interval(1e-4, 1e-2), True),
        ("learning_rate", "lin_1e-4..lin_1e-2", 0.1, Interval(1e-4, 1e-2, falling=True), True),
        ("buffer_size", "1e3..1e5", 10, Interval(1000, 100_000, whole=True), True),
        ("n_epochs", "3..12", 10, Interval(3, 12, whole=True), False),
        ("ent_coef", "0..1", 0.0, Interval(0, 1), False),
        ("gamma", "0.5..0.96875", 0.9, Interval(0.03125, 0.5, from_one=True), True),
        ("rules.stick", "12..21", 17, Interval(12, 21, whole=True), False),
        ("rules.stick", "12.0..21", 17, Interval(12, 21), False),
        ("rules.sign", "-1..1", 1, Interval(-1, 1), False),
    ],
)
def test_a_range_infers_its_type_and_scale(name, text, current, expected, log):
    parsed = parse_range(name, text, current)
    assert (parsed, parsed.distribution.log) == (expected, log)


def test_choices_may_be_lists():
    assert parse_range("net_arch", "[64],[64,64]", [8]) == Listed([[64], [64, 64]])


def test_rounding_keeps_a_draw_in_its_range_and_near_its_place():
    draws = random.Random(0)
    for _ in range(300):
        low = draws.choice([-1, 0, 1]) * 10 ** draws.uniform(-8, 8)
        interval = Interval(low, low + max(abs(low), 1e-8) * 10 ** draws.uniform(-4, 3))
        drawn = draws.uniform(interval.low, interval.high)
        assert interval.low <= interval.value(drawn) <= interval.high
        assert abs(interval.value(drawn) - drawn) <= (interval.high - interval.low) / 100


@pytest.mark.parametrize("algo", ALGOS)
def test_each_learners_default_trials_can_run_and_survive_the_preset_file(algo, tmp_path):
    (search,) = searches_of(algo=algo, preset="sb3", fixed={"gamma"})
    assert "learning_rate" in search.ranges
    assert not search.ranges.keys() & {"gamma", "net_arch", "batch_size"}
    for _ in range(5):
        settings = search.settings(search.add_trial(), *search.arms)
        refuse_no_update(settings)
        (tmp_path / "best.toml").write_text(preset_text([settings], rules_alone=False))
        again = resolve(env="CartPole-v1", algo=algo, preset=str(tmp_path / "best.toml"))
        assert again.hyperparams == settings.hyperparams


def test_the_score_puts_a_steady_ending_before_speed_and_speed_before_a_lucky_episode(tmp_path):
    def scored(curve, episode=0, **until):
        rows = "".join(f"{10 * place},agent,4,{value}\n" for place, value in enumerate(curve))
        (tmp_path / "eval.csv").write_text(f"step,mode,episodes,mean_return\n{rows}50,rules,4,999\n")
        (tmp_path / "monitor.csv").write_text(f"#\nr,step\n0,5\n{episode},45\n")
        return score(tmp_path, **until)

    soon, late, swinging = [0, 9, 9, 9, 9, 9], [0, 0, 0, 0, 9, 9], [0, 9, 9, 9, 0, 9]
    assert scored(soon) > scored(late, 9) > scored(swinging) > scored([0] * 6, 9) > scored([0] * 6) == 0
    assert scored(late, 9, until=30) == 0


def test_twenty_trials_put_a_wrong_signed_constant_right(kbrl):
    Path("pole.bc").write_text(WRONG_SIGN)
    tuned = kbrl("tune --env cartpole --rules pole.bc --mode rules --trials 20 --episodes 2 --seeds 0-1")
    (arm,) = tuned["tuned"]
    assert (list(tuned["best"]), arm["trials"]) == (["rules.damping"], 20)
    assert max(arm["start_returns"]) < 50 < 450 < min(arm["returns"])
    damping = tomllib.loads(Path(tuned["preset"]).read_text())["rules"]["damping"]
    assert damping == tuned["best"]["rules.damping"]
    assert kbrl(f"eval --env cartpole --rules pole.bc --set damping:{damping}")["mean_return"] > 450


def test_arms_get_equal_trials_and_only_their_winners_are_reported_on_unseen_seeds(kbrl, monkeypatch):
    monkeypatch.setattr("kbrl_cli.sweeps.tuning.search._UNPRUNED_TRIALS", 1)
    monkeypatch.setattr(tuner, "_ROUNDS", (1,))
    Path("pole.bc").write_text(WRONG_SIGN)
    options = f"--env cartpole --rules none,pole.bc {SHORT} --seeds 3 --out tuning"
    command = f"tune {options} --tune gamma:0.9..0.99 rules.damping:-1..1 --trials 5"
    tuned = kbrl(command)
    assert [(list(arm["best"]), arm["trials"]) for arm in tuned["tuned"]] == [
        (["gamma"], 5),
        (["gamma", "rules.damping"], 5),
    ]
    assert tuned["best"] == tuned["tuned"][1]["best"]
    assert list(pd.read_csv(Path(tuned["sweep"], "results.csv")).seed) == [3, 3]
    assert tuned["arms"][1]["verdict"] == "cannot tell"

    trials = pd.read_csv("tuning/trials.csv")
    assert set(trials.status) == {"done", "pruned"}
    for trial in trials[trials.status == "pruned"].itertuples():
        (folder,) = Path("tuning/trials").glob(f"{trial.arm}-trial{trial.trial}-*")
        assert pd.read_csv(folder / "eval.csv").step.max() < 150

    (winner,) = Path(tuned["sweep"]).glob("*-pole-*/config.json")
    used = json.loads(winner.read_text())["settings"]
    again = resolve(env="cartpole", rules="pole.bc", preset=tuned["preset"])
    assert (again.hyperparams, again.constants, again.steps) == (used["hyperparams"], used["constants"], 150)

    before = {path: path.read_bytes() for path in Path("tuning").rglob("summary.json")}
    assert kbrl(command) == tuned
    assert {path: path.read_bytes() for path in Path("tuning").rglob("summary.json")} == before
    assert "made with other settings" in kbrl(f"tune {options} --tune gamma:0.8..0.99", status=2)


def test_several_tasks_get_one_preset_from_trials_that_run_on_each(kbrl, monkeypatch):
    monkeypatch.setattr(tuner, "_ROUNDS", (1,))
    Path("tasks.toml").write_text('env = ["cartpole", "gridworld"]\nseeds = 3\nhyperparams.gamma = 0.9')
    tuned = kbrl(f"tune tasks.toml {SHORT} --trials 2 --out tuning")
    first, second = tuned["tuned"]
    assert (first["env"], second["env"], len(second["returns"])) == ("cartpole", "gridworld", 1)
    assert (
        first["best"] == second["best"] and "learning_rate" in first["best"] and "gamma" not in first["best"]
    )
    assert first["start"]["learning_rate"] == resolve(env="Acrobot-v1").hyperparams["learning_rate"]
    configs = list(Path(tuned["sweep"]).glob("*/config.json"))
    assert len(configs) == 2 and tuned["preset"] == "tuning/best.toml"
    for used in (json.loads(path.read_text())["settings"] for path in configs):
        assert resolve(env=used["env"], preset=tuned["preset"]).hyperparams == used["hyperparams"]
    trials = pd.read_csv("tuning/trials.csv")
    assert trials.score.between(0, 1).all()
    assert (trials["score on gridworld"] < 0).all() and (trials["score on cartpole"] > 0).all()


def test_what_every_environment_has_is_tuned_apart_and_the_rest_is_part_of_a_task():
    arms = [{"env": env, "rules": ["none", f"{env}.bc"]} for env in ("cartpole", "gridworld")]
    searches = searches_of(
        {"gamma": "0.9..0.99"}, arms=arms, algo=["dqn", "ppo"], preset="sb3", decay_steps=9
    )
    assert [[arm.settings.rules for arm in search.arms] for search in searches] == [
        ["none", "none"],
        ["cartpole.bc", "gridworld.bc"],
    ] * 2


def test_the_common_scale_runs_from_random_play_to_the_best_trial_in_any_units():
    for unit in (1, 1000):
        scale = Scale.of([[10 * unit, 0.5, -200], [6 * unit, 1, -200]], [[2 * unit, 0, -200]] * 2)
        assert scale.score([10 * unit, 0.5, -200]) == pytest.approx((1 + 0.5 + 0) / 3)
        assert scale.score([-1e9 * unit, 1, -200]) == pytest.approx((0 + 1 + 0) / 3)
    assert Scale.of([[-5, 1], [-9, 3]], [[0, None]] * 2).score([-6, 2]) == (0.75 + 0.5) / 2


class Lottery:
    """Runs that return `worth(constant, seed)`, and take a minute each on a clock of their own."""

    def __init__(self, worth):
        self.worth, self.seconds = worth, 0

    def monotonic(self):
        return self.seconds

    def slots(self):
        return 1

    def run(self, jobs, folder, hear):
        for job in jobs:
            self.seconds += 60
            worth = self.worth(job.settings["constants"].get("damping", -0.5), job.settings["seed"])
            (folder / job.name).mkdir(parents=True, exist_ok=True)
            (folder / job.name / "scores.json").write_text(json.dumps({"mean_return": worth}))
            yield job.name, ""


def tune_constant(folder, machines, choices, trials=None, minutes=None, env="cartpole"):
    (folder / "pole.bc").write_text(WRONG_SIGN)
    arms = plan(parse_experiment({"env": env, "rules": str(folder / "pole.bc")}))
    searches = plan_searches(arms, {"damping": choices}, (), False, True)
    budget = Budget(trials=trials, minutes=minutes)
    return tuner.tune(searches, folder / "tuning", machines, budget, lambda *_: None, True).winners[0]


def test_a_leader_that_was_lucky_loses_on_further_seeds(tmp_path):
    def worth(damping, seed):
        return {1: 1000 * (seed >= tuner.TRIAL_SEEDS), 2: 10}.get(damping, 0)

    winner = tune_constant(tmp_path, Lottery(worth), "1,2", trials=8)
    assert winner.search.values(winner.search.leaders(1)[0]) == {"rules.damping": 1}
    assert (winner.values, winner.returns) == ({"rules.damping": 2}, [10] * 5)


def test_a_task_with_large_returns_does_not_outvote_the_others(tmp_path):
    worths = {"CartPole-v0": [0, 1000, 900], "cartpole": [0, 0, 1], "cartpole-v2": [1, 0, 1]}

    class TwoAtOnce(Lottery):
        def slots(self):
            return 2

        def run(self, jobs, folder, hear):
            for job in jobs:
                self.worth = lambda constant, seed, job=job: worths[job.settings["env"]][int(constant)]
                yield from super().run([job], folder, hear)

    winner = tune_constant(tmp_path, TwoAtOnce(None), "1,2", trials=6, env=list(worths))
    assert winner.values == {"rules.damping": 2}
    assert [len(trial.scores) for trial in winner.search.trials] == [3] * 6


def test_the_minutes_cover_the_last_runs_too_and_are_not_spent_twice(tmp_path, monkeypatch):
    machines = Lottery(lambda damping, seed: damping)
    monkeypatch.setattr(tuner, "time", machines)
    winner = tune_constant(tmp_path, machines, "0..1", minutes=60)
    spent = machines.seconds
    assert 50 * 60 <= spent <= 60 * 60
    assert tune_constant(tmp_path, machines, "0..1", minutes=60).values == winner.values
    assert machines.seconds == spent


def test_trials_that_fail_end_the_search_and_are_tried_again(tmp_path):
    class Broken(Lottery):
        def run(self, jobs, folder, hear):
            for job in jobs:
                yield job.name, "the disk is full"

    with pytest.raises(RunError, match="5 trials in a row failed"):
        tune_constant(tmp_path, Broken(None), "0..1", trials=8)
    assert list(pd.read_csv(tmp_path / "tuning/trials.csv").error) == ["the disk is full"] * 5
    winner = tune_constant(tmp_path, Lottery(lambda damping, seed: damping), "0..1", trials=8)
    assert [trial.status for trial in winner.search.trials] == ["done"] * 8


def test_a_trial_evaluates_less_than_a_run_unless_told_how_often(tmp_path):
    settings = resolve(env="CartPole-v1", steps=120_000)
    thinned = Runner(None, tmp_path, False, ()).job("a", settings, 0).settings
    assert (thinned["eval_freq"], thinned["eval_episodes"]) == (10_000, 4)
    kept = Runner(None, tmp_path, False, {"eval_freq"}).job("a", settings, 0).settings
    assert kept["eval_freq"] == settings.eval_freq


@pytest.mark.skipif(sys.platform != "linux", reason="the faults need Linux")
def test_a_tuning_killed_at_random_loses_no_finished_trial(kbrl, harness):
    """The environment kills the command at a drawn step, so that no kill depends on the clock."""
    Path("pole.bc").write_text(WRONG_SIGN)
    Path("fuse.py").write_text(
        "import os, signal, gymnasium\n"
        "left = int(os.environ.get('FUSE', -1))\n"
        "class Fuse(gymnasium.Wrapper):\n"
        "    def step(self, action):\n"
        "        global left\n"
        "        left -= 1\n"
        "        if left == 0:\n"
        "            os.kill(os.getppid(), signal.SIGKILL)\n"
        "        return super().step(action)\n"
    )
    command = (
        "--env cartpole --env-wrapper fuse.py:Fuse --rules pole.bc --mode rules --trials 12 --episodes 1"
    )
    unbroken = kbrl(f"tune {command} --seeds 0 --out unbroken")

    def finished():
        (trials,) = json.loads(Path("killed/tuning.json").read_text())["trials"].values()
        return [trial for trial in trials if trial["status"] == "done"]

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUSE", str(random.Random(0).randrange(300, 1500)))
        process = harness.start([*command.split(), "--jobs", 1, "--out", "killed"], command="tune")
    assert harness.finish(process)[0] == -9
    before = finished()
    assert 0 < len(before) < 12

    assert kbrl(f"tune {command} --seeds 0 --out killed")["best"] == unbroken["best"]
    assert finished()[: len(before)] == before
    trials, expected = (pd.read_csv(f"{name}/trials.csv") for name in ("killed", "unbroken"))
    assert trials.drop(columns="seconds").equals(expected.drop(columns="seconds"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--tune gama:0.9..0.99", "unknown setting to tune `gama`: did you mean `gamma`?"),
        ("--tune gamma:0.99..0.9", "is no range: write the lower number first"),
        ("--tune gamma:0.5..2", "setting `gamma` should be less than or equal to 1"),
        ("--tune n_steps:1.5..3", "`n_steps` is a whole number"),
        ("--tune scale_inputs:0..1", "list its choices between commas"),
        ("--mode rules", "give one with --rules"),
        ("--mode rules --rules cartpole.bc", "there is nothing to tune"),
        ("--mode rules --rules shield.bc", "a search for return could loosen"),
        ("--algo ppo -n 10", "rollout"),
        ("--env cartpole,gridworld --preset zoo.yml", "start with different values of gamma"),
        ("--minutes 0", "should be a positive number"),
        ("--seeds 1000000000", "are the search's own"),
    ],
)
def test_mistakes_are_refused_before_any_folder_is_made(kbrl, options, cause):
    Path("shield.bc").write_text("let limit := 0.1.\n-move(left) if pole_angle > limit.")
    Path("zoo.yml").write_text("CartPole-v1: {gamma: 0.9}\nkbrl/GridWorld-v0: {gamma: 0.8}")
    env = "" if "--env" in options else "--env cartpole"
    assert cause in kbrl(f"tune {env} {options}", status=2)
    assert not Path("kbrl-runs").exists()


def test_without_optuna_the_install_command_is_named(kbrl, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("kbrl_cli.sweeps.tuning")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert "pip install '.[tune]'" in kbrl("tune --env cartpole", status=2)


def test_the_default_ranges_keep_scaling_that_fits_any_units():
    ours, stock = (
        default_learner_ranges(resolve(env="Acrobot-v1", preset=each), ()) for each in (None, "sb3")
    )
    assert stock.keys() - ours.keys() == {"scale_inputs", "normalize_rewards"}
