"""A slow simulator's copies step in other processes, which changes no result."""

import os

import pytest

from kbrl_cli.envs.config import EnvConfig
from kbrl_cli.envs.isolated import ParallelEnv
from kbrl_cli.runs import run

RULES = "action left := 0.\naction right := 2.\nleft if obs[0] > 0.\n-right if obs[0] > 1.\n"


@pytest.fixture(autouse=True)
def short_runs_count(monkeypatch):
    monkeypatch.setattr(run, "SLOW_RUN_SECONDS", 0.1)


def processes(project):
    return len(list(project.glob("stepped-*")))


@pytest.mark.parametrize(
    "line",
    [
        "--rules own.bc --hyperparams n_envs:3 learning_starts:20",
        "--env-kwargs components:True --algo ppo --hyperparams n_envs:3 n_steps:8 batch_size:8 n_epochs:1",
    ],
)
def test_results_are_those_of_one_process(command, project, line):
    (project / "own.bc").write_text(RULES)
    line = f"train --env own.py:Slow -n 100 --eval-freq 50 --eval-episodes 3 --no-compile {line}"
    command(f"{line} --jobs 1 --out one")
    assert processes(project) == 1
    command(f"{line} --jobs 2 --out two")
    assert processes(project) == 3 + 2
    one, two = project / "one", project / "two"
    for name in ("eval.csv", "rules.csv", "policy.csv"):
        assert (one / name).read_text() == (two / name).read_text()
    episodes = [(each / "monitor.csv").read_text().splitlines()[2:] for each in (one, two)]
    assert [row.split(",")[:2] for row in episodes[0]] == [row.split(",")[:2] for row in episodes[1]]


def test_only_a_simulator_that_plays_alike_anywhere_is_timed(project):
    from kbrl_cli.runs.probe import probe
    from kbrl_cli.runs.settings import resolve_knowledge

    def seconds(name, **kwargs):
        slowed = {"env_kwargs": kwargs, "env_wrapper": ["own.py:Slowed"]}
        return probe(resolve_knowledge(env=f"own.py:{name}", **slowed)).step_seconds

    assert seconds("Shift") > 0.001
    assert [seconds("Slow", handle=True), seconds("School"), seconds("Traffic")] == [0] * 3


def test_a_step_that_is_left_behind_is_not_taken_for_the_next_answer(project):
    with ParallelEnv(EnvConfig(env="own.py:Slow")) as env:
        first, _ = env.reset(seed=0)
        env.begin_step(0)
        assert (env.reset(seed=0)[0] == first).all()
        env.begin_step(2)
        assert env.step(2)[0][0] == first[0] + 1
    assert not (project / f"stepped-{os.getpid()}").exists()


def test_no_jobs_are_refused(train):
    assert "--jobs should be at least 1" in train("--env cartpole --jobs 0", 2)
