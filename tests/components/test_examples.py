"""The rule files in examples/, against the same heuristics written in NumPy."""

import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from kbrl_cli import KnowledgeOverride

EXAMPLES = Path(__file__).parents[2] / "examples"


def play(env, rules, p0=1, seed=0):
    """Each step's observation, executed action, reward and info, for random proposals."""
    env = KnowledgeOverride(env, EXAMPLES / rules, p0=p0, decay=1)
    env.action_space.seed(seed)
    (obs, _), over = env.reset(seed=seed), False
    while not over:
        after, reward, terminated, truncated, info = env.step(env.action_space.sample())
        yield obs, info["executed_action"], reward, info
        obs, over = after, terminated or truncated


def test_the_cloud_controller_stands_the_pendulum_up_with_any_torque():
    steps = list(play(gym.make("Pendulum-v1"), "pendulum.bc"))
    assert all(obs[0] > 0.95 for obs, *_ in steps[-50:])
    assert len({float(action[0]) for _, action, *_ in steps}) > 50


def test_the_battery_stays_in_its_range_only_behind_the_shield():
    battery = runpy.run_path(str(EXAMPLES / "battery.py"))["HomeBattery"]
    assert not any(info["unsafe"] for seed in range(5) for *_, info in play(battery(), "battery.bc", 0, seed))
    bare = battery()
    bare.reset(seed=0)
    assert any(bare.step(np.array([3.0]))[4]["unsafe"] for _ in range(3))


def test_the_inventory_rule_is_a_base_stock_policy():
    pytest.importorskip("gym_invmgmt")
    env = gym.make("GymInvMgmt/MultiEchelon-v0")
    chain = env.unwrapped
    for period, (_, action, *_) in enumerate(play(env, "inventory.bc")):
        for node, level in {1: 120, 2: 120, 3: 150}.items():
            links = [at for at, (_, buyer) in enumerate(chain.network.reorder_links) if buyer == node]
            backlog = chain.U[period - 1, 0] if node == 1 and period else 0
            position = chain.X[period, chain.network.node_map[node]] + chain.Y[period, links].sum() - backlog
            assert action[links] == pytest.approx(max(level - position, 0) / len(links), abs=1e-6)


def test_each_phone_turns_to_its_strongest_station():
    pytest.importorskip("mobile_env")
    for obs, action, *_ in play(gym.make("mobile-small-central-v0"), "mobile.bc"):
        for phone, value in zip(obs.reshape(5, 7), action, strict=True):
            linked, best = set(np.flatnonzero(phone[:3])), phone[3:6].argmax()
            assert value - 1 in ({best} if best not in linked else linked - {best} or {-1})
