"""Whole runs: their files, repeating, resuming and failing."""

import sys
import time
import zipfile
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import torch
from stable_baselines3.common.monitor import load_results
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from kbrl_cli.algos.hyperparams import ALGOS
from kbrl_cli.envs.config import EnvConfig
from kbrl_cli.envs.make import make_env, resolve_env
from kbrl_cli.errors import RunError, UserError
from kbrl_cli.injection.task import Task
from kbrl_cli.runs.saved import evaluate_run
from kbrl_cli.runs.settings import resolve


def weights(folder, name="model.zip"):
    with zipfile.ZipFile(folder / name) as archive, archive.open("policy.pth") as file:
        return torch.cat([part.flatten() for part in torch.load(file).values()]).tolist()


def results(summary):
    """All that a run leaves, apart from times."""
    folder, names = summary["folder"], ("monitor", "eval", "rules", "progress")
    tables = [pd.read_csv(folder / f"{name}.csv", comment="#") for name in names]
    return (
        {key: value for key, value in summary.items() if key not in ("folder", "train_seconds", "exact")},
        [table.drop(columns=["t", "seconds"], errors="ignore").to_csv() for table in tables],
        weights(folder),
        weights(folder, "best_model.zip"),
    )


def stop_at(step):
    def on_progress(progress):
        if progress.step >= step:
            raise KeyboardInterrupt

    return on_progress


def resumed(run, out, stops, *args, **kwargs):
    for step in stops:
        with pytest.raises(KeyboardInterrupt):
            run(*args, out=out, on_progress=stop_at(step), **kwargs)
        assert (out / "checkpoint.npz").exists() and not (out / "summary.json").exists()
    return run(*args, out=out, **kwargs)


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_a_seed_repeats_and_evaluation_changes_no_weight(run, algo):
    settings = {"env": "cartpole-v2", "rules": "cartpole-v2-cloud.bc", "hyperparams": {"n_envs": 2}}
    first = run(algo, **settings)
    assert results(run(algo, **settings)) == results(first)
    assert weights(run(algo, eval_freq=13, eval_episodes=3, **settings)["folder"]) == weights(first["folder"])
    assert weights(run(algo, seed=1, **settings)["folder"]) != weights(first["folder"])


@pytest.mark.parametrize("algo", ["dqn", "qrdqn", "discrete-sac", "a2c", "ppo"])
def test_a_resumed_run_is_the_unbroken_one(run, doors, tmp_path, algo):
    """It stops within a round, an episode and a rollout: in warm-up, and after the replay has wrapped."""
    hyperparams = {"n_envs": 3, "scale_inputs": True, "normalize_rewards": True, "learning_rate": "lin_1e-2"}
    hyperparams |= {"n_steps": 16} if algo in ("a2c", "ppo") else {"buffer_size": 40, "n_steps": 3}
    rules = doors("-go(A) if closed(A).\ngo(3) if not did(go(3)).\ncount best := reward == 3.")
    settings = {"hyperparams": hyperparams, "steps": 250, "eval_freq": 17, **rules}
    summary = resumed(run, tmp_path / "broken", [0, 17, 170], algo, **settings)
    assert not (summary["folder"] / "checkpoint.npz").exists()
    assert results(summary) == results(run(algo, **settings))


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "cartpole-v2", "rules": "cartpole-v2-cloud.bc", "method": "explore", "steps": 120},
        {"env": "breakout", "obs": "pixels", "max_episode_steps": 20, "steps": 56},
    ],
)
def test_clouds_and_emulators_resume_exactly(run, tmp_path, settings):
    settings = settings | {
        "eval_freq": 45,
        "hyperparams": {"batch_size": 2, "exploration_clock": "exploring"},
    }
    summary = resumed(run, tmp_path / "broken", [45], **settings)
    assert summary["exact"] and results(summary) == results(run(**settings))


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_an_environment_that_ignores_its_seed_resumes_marked_inexact(run, doors, tmp_path, algo):
    settings = {"env_kwargs": {"unseeded": True}, "eval_freq": 35, **doors()}
    summary = resumed(run, tmp_path / "broken", [35], algo, **settings)
    assert (summary["exact"], summary["steps"], summary["violations"]) == (False, 120, 0)


def test_replaying_an_episode_that_went_otherwise_executes_no_forbidden_action(make, doors):
    task = make(**doors("-go(0).")).tasks[0]
    assert not task.replay(0, [0], task.obs)
    assert task.actions == []


@pytest.mark.parametrize("keep", [0, 0.5])
def test_a_damaged_checkpoint_is_named(run, tmp_path, keep):
    out = tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        run(out=out, on_progress=stop_at(1))
    whole = (out / "checkpoint.npz").read_bytes()
    (out / "checkpoint.npz").write_bytes(whole[: int(keep * len(whole))])
    with pytest.raises(UserError, match=r"checkpoint\.npz is damaged"):
        run(out=out)


def test_a_slow_environment_is_looked_in_on_after_fewer_steps(run, monkeypatch):
    step, seen = Task.step, []
    monkeypatch.setattr("kbrl_cli.runs.training.CHUNK_SECONDS", 0.001)
    monkeypatch.setattr(Task, "step", lambda *args: time.sleep(0.002) or step(*args))
    run(steps=24, on_progress=lambda progress: seen.append(progress.step))
    assert seen[1:5] == [10, 11, 12, 13]


LATE_DEAD_END = "-go(A) if closed(0) & good(0) & prev(obs[0]) == 0 & prev(obs[1]) < 2."


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_a_dead_end_stops_the_run_and_keeps_its_checkpoint(run, doors, tmp_path, algo):
    out = tmp_path / "run"
    for _ in range(2):  # resuming must not slip past it
        with pytest.raises(RunError, match=r"a dead end: every legal move .* is forbidden, by line 5"):
            run(algo, out=out, steps=5000, eval_freq=5000, **doors(LATE_DEAD_END))
        assert (out / "checkpoint.npz").exists() and not (out / "summary.json").exists()
        assert len(load_results(str(out))) > 0


@pytest.mark.parametrize(("method", "fallback"), [("teach", "fallback go(2)."), ("none", "")])
def test_a_dead_end_is_counted_with_a_fallback_or_when_rules_are_only_watched(run, doors, method, fallback):
    summary = run(method=method, **doors(f"-go(A) if closed(0).\n{fallback}"))
    assert summary["dead_ends"] == summary["violations"] > 10


def test_learning_that_diverges_says_so(run):
    with pytest.raises(RunError, match="learning diverged"):
        run("ppo", hyperparams={"learning_rate": 1e30})


@pytest.mark.parametrize(
    ("algo", "hyperparams"),
    [
        ("dqn", {"buffer_size": 10**12}),
        ("ppo", {"n_steps": 10**9, "n_envs": 1000}),
        ("qrdqn", {"batch_size": 65_536, "n_quantiles": 1000}),
    ],
)
def test_a_run_too_large_for_memory_is_refused_with_the_figure(run, tmp_path, algo, hyperparams):
    with pytest.raises(UserError, match=r"needs about [\d,.]+ GiB of memory"):
        run(algo, hyperparams=hyperparams, steps=10**12, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_breakout_score_is_the_raw_sum_over_five_lives(make):
    hyperparams = {"clip_rewards": True, "train_freq": 10**6, "buffer_size": 30_000}
    settings = {"rules": "breakout.bc", "method": "override", "p0": 1, "decay": 1, "steps": 30_000}
    learner = make(env="breakout", hyperparams=hyperparams, **settings)
    seed, actions = learner.tasks[0].seed, learner.tasks[0].actions
    learner.advance(30_000, last_episode=1)

    with closing(make_env(resolve_env(EnvConfig(env="breakout")))) as env:
        env.reset(seed=seed)
        steps = [env.step(action) for action in actions]
    assert {step[4]["lives"] for step in steps} == {0, 1, 2, 3, 4, 5}
    assert (
        learner.ep_info_buffer[0]["r"] == sum(step[1] for step in steps) > learner.replay.payoffs[:, 0].sum()
    )


def test_a_reloaded_run_evaluates_with_its_shield(run, doors, tiny_envs):
    folder = run(method="override", allowed="none", **doors())["folder"]
    named = {"episodes": 30, "env": f"{tiny_envs}:Doors"}
    assert (
        evaluate_run(folder, **named).violations == 0 < evaluate_run(folder, "unshielded", **named).violations
    )


def test_the_files_agree_with_each_other(run, doors):
    summary = run(steps=130, eval_freq=50, eval_episodes=2, final_episodes=50, goal=0, **doors("go(1)."))
    episodes, evaluations = load_results(str(summary["folder"])), pd.read_csv(summary["folder"] / "eval.csv")
    assert episodes.l.cumsum().tolist() == episodes.step.tolist() and len(episodes) == summary["episodes"]
    assert evaluations[["step", "mode"]].to_numpy().tolist() == [
        *([0, mode] for mode in ("agent", "confirm")),
        *([step, "agent"] for step in (50, 100)),
        *([130, mode] for mode in ("agent", "final", "assisted", "rules", "random")),
    ]
    assert evaluations.episodes.tolist()[2:] == [2, 2, 2, 50, 50, 50, 50]
    last = evaluations.set_index("mode").mean_return
    assert all(
        summary[f"{mode}_return"] == pytest.approx(last[mode]) for mode in ("final", "rules", "random")
    )
    assert summary["steps_to_goal"] == 0
    assert pd.read_csv(summary["folder"] / "rules.csv").fired.tolist() == [50, 50, 30]


def test_the_best_model_is_that_of_the_highest_evaluation(run):
    summary = run("a2c", steps=160, eval_freq=16, eval_episodes=3)
    curve = pd.read_csv(summary["folder"] / "eval.csv").query("mode == 'agent'").set_index("step").mean_return
    step = int(curve[::-1].idxmax())
    assert 0 < step < 160
    assert weights(summary["folder"], "best_model.zip") == weights(run("a2c", steps=step)["folder"])


def test_evaluating_and_ending_by_episodes(run):
    summary = run(steps=10_000, max_episodes=12, eval_unit="episodes", eval_freq=5)
    assert pd.read_csv(summary["folder"] / "eval.csv").query("mode == 'agent'").episode.tolist() == [
        0,
        5,
        10,
        12,
    ]


@pytest.mark.parametrize(
    ("algo", "own"),
    [
        ("dqn", "loss"),
        ("discrete-sac", "actor_loss critic_loss ent_coef"),
        ("a2c", "policy_loss value_loss entropy_loss"),
        ("ppo", "policy_gradient_loss value_loss entropy_loss approx_kl clip_fraction"),
    ],
)
def test_tensorboard_has_sb3s_tags(run, tmp_path, algo, own):
    summary = run(algo, steps=64, eval_freq=32, allowed="none", tensorboard_log=tmp_path / "logs")
    (folder,) = (tmp_path / "logs").iterdir()
    events = EventAccumulator(str(folder)).Reload()
    shared = "eval/mean_reward rollout/ep_rew_mean rollout/ep_len_mean train/learning_rate train/n_updates"
    shared += " time/fps time/episodes time/total_timesteps" + " rollout/exploration_rate" * (algo == "dqn")
    assert set(events.Tags()["scalars"]) == {*shared.split(), *(f"train/{name}" for name in own.split())}
    curve = events.Scalars("eval/mean_reward")
    rows = pd.read_csv(summary["folder"] / "eval.csv").query("mode == 'agent'")
    assert [(point.step, point.value) for point in curve] == list(
        zip(rows.step, rows.mean_return, strict=True)
    )


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_spaces_that_start_elsewhere_or_come_in_parts_learn_the_same(run, doors, algo):
    def trained(view, start):
        summary = run(algo, env_kwargs={"view": view, "start": start}, **doors(start=start))
        assert summary["violations"] == 0
        return weights(summary["folder"])

    assert trained("shifted", -2) == trained("discrete", 0)
    assert trained("tuple", 5) == trained("multi", 0)


def test_text_in_a_dict_is_left_out_with_a_notice(run, caplog):
    assert run(env_kwargs={"view": "dict"})["steps"] == 120
    assert caplog.messages == ['obs["note"] is text, so the network does not see it']


def test_training_leaves_the_callers_arithmetic_as_it_was(run):
    run(steps=24)
    assert np.float64(sys.float_info.min) / 2 > 0


@pytest.mark.parametrize("algo", ALGOS)
@pytest.mark.parametrize(
    ("env", "obs"),
    [
        *((env, None) for env in ("cartpole", "cartpole-v2", "gridworld", "Acrobot-v1", "freeway")),
        *((game, obs) for game in ("pong", "breakout") for obs in ("objects", "pixels")),
    ],
)
def test_every_preset_is_valid_and_gives_way_to_the_user(algo, env, obs):
    settings = resolve(env=env, obs=obs, algo=algo, steps=7, hyperparams={"policy_kwargs": {"net_arch": [3]}})
    assert (settings.steps, settings.hyperparams["net_arch"]) == (7, [3])
