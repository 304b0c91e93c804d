"""`load_agent`: a run's `agent` mode, from its folder alone."""

import random
import shutil

import numpy as np
import pytest
import torch

from kbrl_cli import load_agent
from kbrl_cli.envs.imports import import_object
from kbrl_cli.errors import UserError
from kbrl_cli.runs.evaluation import walk
from kbrl_cli.runs.saved import open_run

MEMORY = "-go(A) if did(go(A)).\n-go(A) if closed(A).\ngo(3) if within(2, good(3))."


def played(folder, **named):
    """Some episodes as `kbrl eval` plays them: the observation, info and action id of each step."""
    with open_run(folder, **named) as (_, task, player):
        return [
            [(task.raw, task.info, task.first_id + choice.action) for choice in walk(player, task, seed)]
            for seed in range(8)
        ]


def assert_plays(agent, episodes):
    for steps in episodes:
        agent.reset()
        assert [agent.act(obs, info) for obs, info, _ in steps] == [action for _, _, action in steps]


@pytest.mark.parametrize(
    ("algo", "view", "start", "method"),
    [
        ("dqn", "box", 0, "teach"),
        ("dueling-dqn", "dict", 5, "override"),
        ("qrdqn", "matrix", 0, "none"),
        ("discrete-sac", "tuple", -1, "mask"),
        ("a2c", "shifted", 0, "teach"),
        ("ppo", "multi", 0, "teach"),
    ],
)
def test_it_plays_as_evaluation_does_with_memory_and_without_the_environments_file(
    run, doors, tiny_envs, tmp_path, algo, view, start, method
):
    own = shutil.copy(tiny_envs, tmp_path / "own.py")
    world = {"env": f"{own}:Doors", "env_kwargs": {"view": view, "start": start}, "max_episode_steps": 7}
    summary = run(
        algo,
        hyperparams={"scale_inputs": True},
        method=method,
        allowed="none",
        **world,
        **doors(MEMORY, start),
    )
    episodes = played(summary["folder"], env=world["env"])
    own.unlink()
    assert method == "none" or len({action for steps in episodes for _, _, action in steps}) > 1
    assert_plays(load_agent(summary["folder"]), episodes)


def test_a_python_shield_must_be_named_again_and_an_advisor_need_not(run, tiny_envs):
    named = {"advisor": f"{tiny_envs}:good_door", "allowed": f"{tiny_envs}:open_doors"}
    folder = run(method="override", legal_moves=False, **named)["folder"]
    with pytest.raises(UserError, match="If you trust it, pass allowed="):
        load_agent(folder)
    assert_plays(
        load_agent(folder, allowed=named["allowed"]), played(folder, env=f"{tiny_envs}:Doors", **named)
    )


def test_an_environments_own_mask_needs_that_environment(run, tiny_envs):
    folder, env = run(method="override", allowed="env")["folder"], import_object(f"{tiny_envs}:Doors")()
    with pytest.raises(UserError, match="pass it as env="):
        load_agent(folder)
    agent, obs = load_agent(folder, env=env), env.reset(seed=0)[0]
    env.closed = 4
    env.closed = favourite = agent.act(obs)
    assert agent.act(obs) != favourite


def test_only_a_shield_needs_the_ram_and_never_reads_another_games(run):
    def agent(rules):
        return load_agent(run(env="pong", rules_text=rules, steps=24, max_episode_steps=1)["folder"])

    obs = np.zeros(12, np.float32)
    assert agent("move(up) if at(ball, above).").act(obs) in range(6)
    shielded = agent("-move(up) if at(ball, above).")
    assert shielded.act(obs, {"ram": np.zeros(128, np.uint8)}) in range(6)
    with pytest.raises(UserError, match="ram"):
        shielded.act(obs)


@pytest.mark.filterwarnings("error")
def test_a_rollout_of_one_step_in_many_environments_loads(run):
    folder = run("ppo", hyperparams={"n_steps": 1, "n_envs": 16}, allowed="none")["folder"]
    assert load_agent(folder).act(np.zeros(2)) in range(4)


def test_loading_leaves_the_callers_generators_and_threads_alone(run):
    folder = run(steps=24, allowed="none")["folder"]

    def draws(between):
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(7)
        torch.set_num_threads(2)
        between()
        return random.random(), np.random.random(), torch.rand(1).item(), torch.get_num_threads()

    assert draws(lambda: load_agent(folder)) == draws(lambda: None)
    torch.set_num_threads(1)


def test_an_unfinished_or_damaged_run_is_named(run):
    folder = run(steps=24, allowed="none")["folder"]
    (folder / "model.zip").write_bytes(b"PK")
    with pytest.raises(UserError, match=r"model\.zip is damaged"):
        load_agent(folder)
    (folder / "best_model.zip").unlink()
    with pytest.raises(UserError, match="has not finished"):
        load_agent(folder, best=True)
