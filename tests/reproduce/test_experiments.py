"""The bundled experiments say what the papers say."""

from pathlib import Path

import pytest
import torch

from kbrl_cli.reproduce.study import studies
from kbrl_cli.runs import presets
from kbrl_cli.runs.models import make_learner
from kbrl_cli.runs.tasks import open_tasks
from kbrl_cli.sweeps.experiment import read_experiment
from kbrl_cli.sweeps.plan import plan, runs_of

EXPERIMENTS = Path(__file__).parents[2] / "experiments"


def arms_of(name, **options):
    (study,) = studies([name], **options)
    return study.arms()


@pytest.mark.parametrize("study", [s for s in studies() if not s.spec.tasks], ids=lambda study: study.name)
def test_reproduce_plans_the_runs_that_a_sweep_of_the_file_does(study):
    swept = plan(read_experiment(EXPERIMENTS / f"{study.name}.toml"))
    assert [run.name for run in runs_of(study.arms())] == [run.name for run in runs_of(swept)]
    names = {study.arm_name(arm.settings.rules, arm.settings.method) for arm in swept}
    for claim in study.spec.claims:
        assert {claim.arm, claim.against} <= {*names, None}


def test_a_users_rule_file_does_not_stand_in_for_the_papers(tmp_path, monkeypatch):
    expected = [arm.name for arm in arms_of("kbdrl-cartpole")]
    monkeypatch.chdir(tmp_path)
    Path("cartpole.bc").write_text("move(left) if leaning(right).")
    assert [arm.name for arm in arms_of("kbdrl-cartpole")] == expected
    assert Path.cwd() == tmp_path


def test_table_5_takes_no_learner_setting_from_the_preset(monkeypatch):
    arms, preset = arms_of("cloud-table5"), presets.preset
    assert len(runs_of(arms)) == 2 * 90
    monkeypatch.setattr(presets, "preset", lambda *key: preset(*key) | {"hyperparams": {}})
    bare = arms_of("cloud-table5")
    assert [arm.settings.hyperparams for arm in arms] == [arm.settings.hyperparams for arm in bare]


@pytest.mark.parametrize(("label", "lags"), [("DQN 2013", False), ("Nature DQN", True)])
def test_only_the_2013_dqn_has_no_target_network(label, lags):
    settings = next(arm.settings for arm in arms_of("cloud-table5", quick=True) if label in arm.variant)
    with open_tasks(settings, 1) as tasks:
        learner = make_learner(settings, tasks)
        learner.prepare(settings.steps)
        step, differed = learner.optimiser.step, []

        def watched(rate):
            differed.append(not torch.equal(learner.target_weights, learner.optimiser.weights))
            step(rate)

        learner.optimiser.step = watched
        learner.start_episodes()
        learner.advance(60)
    assert len(differed) == 60 - 32
    assert any(differed) == lags


def test_the_timing_is_of_rules_always_on_against_none_at_all():
    arms = arms_of("kbdrl-table2")
    for settings in (arm.settings for arm in arms):
        assert settings.hyperparams["learning_starts"] < settings.eval_freq
        assert (settings.hyperparams["net_arch"], settings.hyperparams["train_freq"]) == ([64, 64], 1)
        if settings.method == "none":
            assert not settings.has_knowledge
        else:
            assert settings.schedule.at(settings.steps) == 1
    assert [run.settings.method for run in runs_of(arms)[:8]] == ["none", "override"] * 4


def test_a_baseline_that_must_not_watch_drops_the_rules_it_was_given():
    experiment = read_experiment(EXPERIMENTS / "kbdrl-table2.toml")
    flags = type(experiment)(method=["none"])
    assert [arm.settings.has_knowledge for arm in plan(experiment, flags)] == [False, False]


@pytest.mark.parametrize("name", ["kbdrl-pong", "kbdrl-breakout"])
@pytest.mark.parametrize(("scale", "obs"), [("default", "objects"), ("paper", "pixels")])
def test_atari_advice_is_gone_by_two_fifths_of_the_run_at_either_scale(name, scale, obs):
    arms = arms_of(name, scale=scale)
    assert {arm.settings.obs for arm in arms} == {obs}
    advised = arms[-1].settings
    assert 0.01 < advised.schedule.at(0.4 * advised.steps) < 0.02


def test_no_two_scales_share_a_folder():
    options = [(scale, quick) for scale in ("default", "paper") for quick in (False, True)]
    names = [studies(["kbdrl-pong"], *each)[0].folder_name for each in options]
    assert names == ["kbdrl-pong", "kbdrl-pong-smoke", "kbdrl-pong-pixels", "kbdrl-pong-pixels-smoke"]
