"""The worked examples' rules, with no learner."""

from functools import cache
from pathlib import Path
from random import Random

import gymnasium as gym
import pytest

from kbrl_cli import KnowledgeOverride, load_rules
from kbrl_cli.envs.imports import import_object
from kbrl_cli.runs.evaluation import evaluate_rules
from kbrl_cli.runs.settings import resolve_knowledge

EXAMPLES = Path(__file__).parents[2] / "examples"
SCHEDULING = EXAMPLES / "scheduling.py"
MINIGRID = {"gym_packages": ["minigrid"]}


def alone(env, rules, episodes, **options):
    return evaluate_rules(resolve_knowledge(env=env, rules=rules, **options), episodes)


def unshielded_counts(env, rules, episodes, **options):
    """The file's counts with its first rule, the shield, switched off."""
    return alone(env, rules, episodes, without=[0], **options).counts


def test_doorkey_advice_reaches_the_goal():
    assert alone("MiniGrid-DoorKey-6x6-v0", "doorkey.bc", 10, **MINIGRID).mean_return > 0.9
    assert alone("MiniGrid-DoorKey-6x6-v0", None, 10, **MINIGRID).mean_return < 0.2


@pytest.mark.parametrize(
    ("env", "rules", "count", "options"),
    [
        ("MiniGrid-LavaGapS7-v0", "lavagap.bc", "burned", MINIGRID),
        ("FrozenLake8x8-v1", "frozenlake.bc", "fell", {}),
        ("Taxi-v4", "taxi.bc", "fined", {}),
        (f"{SCHEDULING}:JobShop", "scheduling.bc", "overloaded", {}),
        (f"{EXAMPLES}/medic.py:Minefield", "deadline.bc", "missed", {}),
    ],
)
def test_a_shield_prevents_the_harm_that_happens_without_it(env, rules, count, options):
    assert alone(env, rules, 20, **options).counts == {count: 0}
    assert unshielded_counts(env, rules, 20, **options)[count] >= 10


def test_the_frozenlake_shield_is_the_most_permissive_safe_one():
    lake = gym.make("FrozenLake8x8-v1").unwrapped
    safe = {cell for cell in range(64) if lake.desc.flat[cell] != b"H"}

    def safe_actions(cell):
        return {a for a in range(4) if all(end in safe for _, end, _, _ in lake.P[cell][a])}

    while doomed := {cell for cell in safe if not safe_actions(cell)}:
        safe -= doomed
    rules = load_rules("frozenlake.bc", "FrozenLake8x8-v1")
    assert {0, 55} < safe
    for cell in safe - {63}:
        assert rules.decide(cell, {}).allowed == safe_actions(cell)


def test_the_scheduling_heuristic_helps_and_needs_the_shield():
    env, advisor = f"{SCHEDULING}:JobShop", f"{SCHEDULING}:shortest_first"
    both = alone(env, "scheduling.bc", 10, advisor=advisor)
    assert both.counts == {"overloaded": 0}
    assert both.mean_return > alone(env, "scheduling.bc", 10).mean_return + 3
    assert unshielded_counts(env, "scheduling.bc", 10, advisor=advisor) == {"overloaded": 10}


def test_freeway_memory_beats_running_straight_across():
    remembering = alone("freeway", "freeway.bc", 1)
    straight = alone("freeway", "straight", 1, rules_text="up.")
    assert remembering.mean_return >= 30 and straight.mean_return <= 25


def test_mountaincar_advice_reaches_the_flag():
    assert alone("MountainCar-v0", "mountaincar.bc", 10).mean_return > -150


def test_two_cloud_inputs_beat_the_papers_one():
    papers = alone("cartpole-v2", "cartpole-v2-cloud.bc", 10).mean_return
    assert alone("cartpole-v2", "cartpole-v2-two-inputs.bc", 10).mean_return > 3 * papers


@pytest.mark.parametrize(("game", "margin"), [("pong", 5), ("breakout", 50)])
def test_anticipating_the_ball_beats_chasing_it_without_sticky_actions(game, margin):
    ours, papers = (
        alone(game, rules, 2, max_episode_steps=2500, env_kwargs={"repeat_action_probability": 0}).mean_return
        for rules in (f"{game}-anticipate.bc", f"{game}.bc")
    )
    assert ours > papers + margin


def test_the_blackjack_table_is_the_optimal_policy():
    cards = [*range(1, 11), 10, 10, 10]

    def drawn(total, soft, card):
        hard = total - 10 * soft + card
        return (hard + 10, True) if (soft or card == 1) and hard <= 11 else (hard, False)

    @cache
    def stick(total, dealer, soft):
        if dealer >= 17:
            return 1 if dealer > 21 else (total > dealer) - (total < dealer)
        return sum(stick(total, *drawn(dealer, soft, card)) for card in cards) / 13

    @cache
    def values(total, soft, showing):
        after = [drawn(total, soft, card) for card in cards]
        hit = sum(-1 if hand[0] > 21 else max(values(*hand, showing)) for hand in after) / 13
        return stick(total, *drawn(0, False, showing)), hit

    rules = load_rules("blackjack.bc", "Blackjack-v1")
    for total, soft in [*((n, False) for n in range(4, 22)), *((n, True) for n in range(12, 22))]:
        for showing in range(1, 11):
            sticking, hitting = values(total, soft, showing)
            assert rules.decide((total, showing, int(soft))).advised == {int(hitting > sticking)}


def test_the_lander_controller_lands():
    pytest.importorskip("Box2D")
    assert alone("LunarLander-v3", "lander.bc", 5).mean_return > 150


def test_the_reward_machine_follows_the_office_task():
    env = KnowledgeOverride(import_object(f"{EXAMPLES}/office.py:Office")(), "office.bc")
    env.reset(seed=0)
    potentials = []
    for move in "ULURUULUURRDRDD":  # a shortest way
        potentials.append(env.rules.progress)
        _, reward, terminated, _, _ = env.step("URDL".index(move))
    assert (reward, terminated) == (1, True)
    assert [potentials[at] for at in (0, 11, 12, 14)] == pytest.approx([0.52, 0.67, 0.81, 0.87])


def test_no_lane_change_comes_near_a_car_on_the_road_itself():
    pytest.importorskip("highway_env")

    def unsafe_changes(rules):
        env, random, found = (
            KnowledgeOverride(gym.make("highway-fast-v0", config={"duration": 12}), rules),
            Random(0),
            0,
        )
        for seed in range(3):
            env.reset(seed=seed)
            road, over = env.unwrapped, False
            while not over:
                ours, lane = road.vehicle, road.vehicle.target_lane_index[2]
                beside = {
                    car.lane_index[2]
                    for car in road.road.vehicles
                    if car is not ours and abs(car.position[0] - ours.position[0]) < 10
                }
                over = any(env.step(random.choice([0, 2]))[2:4])
                found += ours.target_lane_index[2] in beside - {lane}
        return found

    assert unsafe_changes("highway.bc") == 0 < unsafe_changes(None)
