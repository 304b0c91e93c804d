"""Vocabularies and `raw_obs` read the observation beneath any wrappers."""

import pickle
from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium.wrappers import NormalizeObservation

from kbrl_cli import KnowledgeOverride, load_agent, load_rules, train
from kbrl_cli.envs.imports import import_object
from kbrl_cli.errors import UserError

ENVS = Path(__file__).parent / "small_envs.py"
NORMALIZE = ["--env-wrapper", "gymnasium.wrappers.NormalizeObservation"]
FLATTEN = ["--env-wrapper", "gymnasium.wrappers.FlattenObservation"]
MINIGRID = ["--gym-packages", "minigrid"]


@pytest.mark.parametrize(
    ("file", "env", "wrapper"),
    [
        ("cartpole.bc", ["cartpole"], NORMALIZE),
        ("cartpole.bc", ["cartpole"], ["--env-wrapper", f"{ENVS}:Negated"]),
        ("cartpole.bc", ["cartpole"], ["--env", f"{ENVS}:negated_cartpole"]),
        ("cartpole-v2-cloud.bc", ["cartpole-v2"], NORMALIZE),
        ("mountaincar.bc", ["MountainCar-v0"], NORMALIZE),
        ("frozenlake.bc", ["FrozenLake8x8-v1"], FLATTEN),
        (
            "lavagap.bc",
            ["MiniGrid-LavaGapS7-v0", *MINIGRID],
            ["--env-wrapper", "minigrid.wrappers:FlatObsWrapper"],
        ),
        (
            "doorkey.bc",
            ["MiniGrid-DoorKey-6x6-v0", *MINIGRID],
            ["--env-wrapper", "minigrid.wrappers:FlatObsWrapper"],
        ),
    ],
)
def test_a_bundled_file_plays_the_same_under_a_wrapper(file, env, wrapper, kbrl_json):
    command = ["check", file, "--env", *env, "--episodes", 2, "--max-episode-steps", 60]
    plain, wrapped = kbrl_json(*command), kbrl_json(*command, *wrapper)
    assert (wrapped["rules"], wrapped["play"]) == (plain["rules"], plain["play"])


def test_obs_is_still_what_the_wrappers_give(kbrl_json):
    rules = "".join(f"-move(right) if {x} > 0.5.\n" for x in ("cart_position", "raw_obs[0]", "obs[0]"))
    found = kbrl_json("check", "my.bc", "--env", "cartpole", *NORMALIZE, "--episodes", 5, rules=rules)
    assert [rule["fired"] > 0 for rule in found["rules"]] == [False, False, True]


@pytest.mark.parametrize(
    "text",
    [
        "let raw_obs := 5. move(left) if raw_obs == 5 & leaning(left).",
        "fluent raw_obs := leaning(left). move(left) if raw_obs.",
        "raw_obs if leaning(left). move(left) if raw_obs.",
        "seen(raw_obs) if leaning(left). move(left) if seen(X) & X == raw_obs.",
    ],
)
def test_a_file_may_use_the_word_for_itself(text, tmp_path):
    (tmp_path / "my.bc").write_text(text)
    rules = load_rules(tmp_path / "my.bc", "cartpole")
    assert [rules.decide([0, 0, angle, 0]).advised for angle in (-0.1, 0.1)] == [{0}, set()]


def test_raw_obs_may_pick_a_member_of_a_family(tmp_path):
    text = "action go := 0. fluent odd(S) := S mod 2 == 1 for S in 0..15. go if odd(raw_obs)."
    (tmp_path / "my.bc").write_text(text)
    rules = load_rules(tmp_path / "my.bc", "FrozenLake-v1")
    assert [rules.decide(state).advised for state in (3, 4)] == [{0}, set()]


@pytest.mark.parametrize("wrapper", ["gymnasium.wrappers:NormalizeObservation", f"{ENVS}:Negated"])
@pytest.mark.parametrize("by_name", [False, True])
def test_the_override_wrapper_on_a_users_own_wrappers(wrapper, by_name):
    def actions(env):
        rules = load_rules("cartpole.bc", "cartpole") if by_name else "cartpole.bc"
        env = KnowledgeOverride(env, rules, p0=1, decay=1)
        env.reset(seed=0)
        return [env.step(step % 2)[4]["executed_action"] for step in range(20)]

    plain = actions(gym.make("CartPole-v1"))
    assert actions(import_object(wrapper)(gym.make("CartPole-v1"))) == plain != [0, 1] * 10


def test_where_the_unwrapped_observation_is_unknown_it_is_refused():
    env = NormalizeObservation(gym.make("CartPole-v1"))
    obs, _ = env.reset(seed=0)
    rules = load_rules("cartpole.bc", env)
    copy = pickle.loads(pickle.dumps(rules))
    assert copy.needs_env and not rules.needs_env
    for each in (rules, copy):
        with pytest.raises(UserError, match="beneath the wrappers, which is not known here"):
            each.decide(obs)
    obs, _ = env.reset(seed=0)
    assert (
        rules.decide(obs).advised == load_rules("cartpole.bc", "cartpole").decide(env.unwrapped.state).advised
    )


def test_explain_takes_the_state_that_the_rules_read(kbrl, kbrl_json):
    command = ["explain", "my.bc", "--env", "cartpole", *NORMALIZE, "--state", "0.6,0,0,0"]
    for reading, beneath in (("cart_position", True), ("obs[0]", False)):
        found = kbrl_json(*command, rules=f"-move(right) if {reading} > 0.5.")
        assert found["forbidden"] == [1] and any("beneath" in note for note in found["notes"]) == beneath
    both = kbrl(*command, rules="-move(right) if cart_position > obs[0].")
    assert both.exit_code == 2 and "--state can give only one: use --step N" in both.stderr


def test_a_loaded_agent_needs_the_wrapped_environment(tmp_path):
    (tmp_path / "my.bc").write_text("-move(left) if leaning(right). -move(right) if leaning(left).")
    options = {"env_wrapper": [f"{ENVS}:Negated"], "steps": 10, "eval_episodes": 1, "compile": False}
    train(env="cartpole", rules=tmp_path / "my.bc", out=tmp_path / "run", **options)
    with pytest.raises(UserError, match="env="):
        load_agent(tmp_path / "run")
    env = import_object(f"{ENVS}:negated_cartpole")()
    agent = load_agent(tmp_path / "run", env=env)
    for seed in range(6):
        obs, info = env.reset(seed=seed)
        assert agent.act(obs, info) == int(env.unwrapped.state[2] > 0)
