"""Copies of one environment: they are the same task, and they leave each other alone."""

import csv
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import closing

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium.envs.registration import EnvSpec

from kbrl_cli.envs.config import EnvConfig
from kbrl_cli.envs.imports import import_object
from kbrl_cli.envs.make import make_env, reward_threshold
from kbrl_cli.errors import RunError, UserError
from kbrl_cli.runs.settings import resolve_knowledge


def logged_returns(folder):
    episodes = csv.DictReader((folder / "monitor.csv").read_text().splitlines()[1:])
    evaluations = csv.DictReader((folder / "eval.csv").read_text().splitlines())
    return {float(row["r"]) for row in episodes} | {float(row["mean_return"]) for row in evaluations}


@pytest.mark.parametrize("name", ["Traffic", "Licensed", "Junction --hyperparams n_envs:2"])
def test_simulators_that_a_process_has_one_of_play_true_episodes(train, project, name):
    before = psutil.Process().children()
    train(f"--env own.py:{name}")
    assert logged_returns(project / "run") == {12}
    assert not (project / "illegal").exists()
    assert set(psutil.Process().children()) <= set(before)


def test_a_sweeps_worker_separates_copies_too(command, project):
    command(
        "sweep --env own.py:Traffic --seeds 0 -n 100 --eval-freq 25 --eval-episodes 1 --no-compile --out s"
    )
    (config,) = project.glob("s/**/config.json")
    assert logged_returns(config.parent) == {12}


@pytest.mark.parametrize(
    ("env", "kwargs", "wrappers", "seeded", "independent"),
    [
        ("Blackjack-v1", {}, [], True, True),
        ("FrozenLake-v1", {"map_name": None}, [], True, True),
        ("minigrid:MiniGrid-Fetch-5x5-N2-v0", {}, [], True, True),
        ("cartpole", {}, ["own.py:Halved"], True, True),
        ("own.py:Board", {}, [], True, True),
        ("own.py:School", {}, [], True, True),
        ("own.py:School", {"shows": True}, [], True, True),
        ("own.py:BlindTraffic", {}, [], True, False),
        ("own.py:RandomTraffic", {}, [], False, False),
        ("own.py:Careless", {}, [], False, False),
        ("own.py:Careless", {"source": "fresh"}, [], False, False),
        ("own.py:Careless", {"source": "fixed"}, [], False, True),
        ("own.py:Generated", {"source": "system"}, [], False, False),
        ("own.py:Shift", {}, ["own.py:Noisy"], False, True),
    ],
)
def test_what_the_probe_finds(project, caplog, env, kwargs, wrappers, seeded, independent):
    from kbrl_cli.runs.probe import probe

    knowledge = resolve_knowledge(env=env, env_kwargs=kwargs, env_wrapper=wrappers)
    assert probe(knowledge)[:3] == (seeded, independent, False)
    assert ("ignores its seed" in caplog.text) == (not seeded)


def test_the_probe_obeys_the_whole_shield_in_a_shared_simulator(project):
    from kbrl_cli.runs.probe import probe

    rules = "".join(f"action a{id_} := {id_}.\n-a{id_} if obs[0] mod 3 == {id_}.\n" for id_ in range(3))
    knowledge = resolve_knowledge(env="own.py:Junction", rules_text=rules, without=[0])
    assert not probe(knowledge.model_copy(update={"legal_moves": False})).independent
    assert not (project / "illegal").exists()


def test_an_environment_that_ignores_its_seed_trains_with_a_notice(train, command, caplog):
    assert train("--env own.py:Careless")["final_return"] == 12
    assert "own.py:Careless ignores its seed" in command.stderr + caplog.text


def test_an_environment_that_a_script_defines_reaches_another_process(project, monkeypatch):
    from kbrl_cli.runs.tasks import open_tasks

    script = {"__name__": "__main__"}
    exec((project / "own.py").read_text(), script)
    monkeypatch.setitem(gym.registry, "Traffic-v0", EnvSpec("Traffic-v0", script["Traffic"]))
    monkeypatch.setattr(sys.modules["__main__"], "Tipped", script["Tipped"], raising=False)
    with open_tasks(resolve_knowledge(env="Traffic-v0", env_wrapper=["__main__:Tipped(2)"]), 2) as tasks:
        for task in tasks:
            task.reset(0)
        assert [(task.step(0)[0], task.obs) for task in tasks] == [(3, 1), (3, 1)]


def test_an_environment_that_cannot_leave_this_process_stays_unless_it_is_shared(project, monkeypatch):
    from kbrl_cli.runs.tasks import open_tasks

    lock = threading.Lock()
    for name in ("Careless", "Traffic"):
        spec = EnvSpec(f"{name}-v0", lambda name=name: lock and import_object(f"own.py:{name}")())
        monkeypatch.setitem(gym.registry, spec.id, spec)
    with open_tasks(resolve_knowledge(env="Careless-v0"), 2) as tasks:
        assert [type(task.env.unwrapped).__name__ for task in tasks] == ["Careless"] * 2
    with (
        pytest.raises(UserError, match="copies of Traffic-v0 disturb each other"),
        open_tasks(resolve_knowledge(env="Traffic-v0"), 2),
    ):
        pass


def test_a_copy_in_another_process_shows_all_that_one_here_does(project):
    from kbrl_cli.envs.base_layer import base_layer
    from kbrl_cli.envs.isolated import IsolatedEnv
    from kbrl_cli.envs.legal_moves import mask_reader

    config = EnvConfig(env="own.py:Junction", env_wrapper=["own.py:Halved", "own.py:Tipped"])
    with IsolatedEnv(config, "rgb_array") as env:
        env.reset(seed=0)
        obs, reward, _, _, info = env.step(1)
        assert (obs, reward, base_layer(env).observation, base_layer(env).total_reward) == (0.5, 4, 1, 1)
        assert mask_reader(env)(obs).tolist() == [True, False, True]
        assert (env.render().max(), reward_threshold(env)) == (1, 11)
        assert info.keys() == {"process"} and info["process"] != os.getpid()
    assert not psutil.pid_exists(info["process"])


def test_faults_in_another_process_come_through(project):
    from kbrl_cli.envs.imports import describe
    from kbrl_cli.envs.isolated import IsolatedEnv

    with IsolatedEnv(EnvConfig(env="own.py:Fragile")) as env:
        with pytest.raises(KeyError) as raised:
            env.step(0)
        assert describe(raised.value).startswith("KeyError: 'no such road' (own.py, line ")
        with pytest.raises(RunError, match="process ended, with status 7"):
            env.step(1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stuck_copy_ends_with_its_owner(project, number):
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from kbrl_cli.envs.isolated import EnvConfig, IsolatedEnv\n"
        "with IsolatedEnv(EnvConfig(env='own.py:Fragile')) as env: env.step(2)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE, text=True) as owner:
        assert int(owner.stderr.readline()) != owner.pid
        owner.send_signal(number)
        # The copy writes to the same pipe, which therefore ends only when both processes have.
        owner.communicate(timeout=120)
    assert owner.returncode == -number


@pytest.mark.parametrize("source", ["numpy", "python", "fresh", "own"])
def test_what_a_constructor_draws_is_the_same_in_every_copy(project, source):
    config, state = EnvConfig(env="own.py:Generated", env_kwargs={"source": source}), np.random.get_state()
    assert make_env(config).unwrapped.layout == make_env(config).unwrapped.layout
    assert np.array_equal(np.random.get_state()[1], state[1]) and np.random.get_state()[2] == state[2]


def test_a_generated_map_is_the_same_in_every_process(project):
    configs = [
        {"env": "FrozenLake-v1", "env_kwargs": {"map_name": None}},
        {"env": "own.py:Generated", "env_kwargs": {"source": "import"}},
    ]
    code = (
        "import json; from kbrl_cli.envs.make import EnvConfig, make_env\n"
        f"lake, own = (make_env(EnvConfig(**config)).unwrapped for config in {configs})\n"
        "print(json.dumps([lake.desc.tobytes().decode(), own.layout]))"
    )
    elsewhere = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    lake, own = (make_env(EnvConfig(**config)).unwrapped for config in configs)
    assert [lake.desc.tobytes().decode(), own.layout] == elsewhere


def test_copies_do_not_share_the_noise_of_an_unseeded_generator(project):
    config = EnvConfig(env="own.py:Careless", env_kwargs={"source": "fresh"})
    with closing(make_env(config)) as one, closing(make_env(config)) as other:
        assert one.unwrapped.generator.random() != other.unwrapped.generator.random()
