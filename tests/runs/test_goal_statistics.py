"""The sequential test of a goal, on simulated returns."""

import numpy as np
import pytest

from kbrl_cli.injection.task import EpisodeResult
from kbrl_cli.runs.goal import BUDGET, BUDGET_SHARE, Goal


def attempts(draw, level, length, seed, evaluations=50):
    """Tries the goal at every evaluation, 2,000 steps apart, until it is confirmed."""
    goal, generator = Goal(level), np.random.default_rng(seed)
    for step in range(0, 2000 * evaluations, 2000):
        episodes = []

        def play(n, episodes=episodes):
            episodes += [EpisodeResult(r, length, 0, 0, {}) for r in draw(generator, n - len(episodes))]
            return episodes

        confirmed = goal.confirms(play, step)
        goal.note_attempt(episodes)
        if confirmed:
            return True, goal
    return False, goal


@pytest.mark.parametrize(
    ("draw", "level", "length", "most"),
    [
        (lambda g, n: g.normal(0, 1, n), 0, 20, 2),  # at the edge, where the test errs most
        (lambda g, n: g.choice([-1.0, 1.0], n, p=[0.5225, 0.4775]), 0.05, 2, 0),
        (lambda g, n: np.where(g.random(n) < 0.02, -100.0, 1.0), 0.5, 1, 0),
        (lambda g, n: np.where(g.random(n) < 0.1, -100.0, 1.0), 0, 20, 0),
    ],
)
def test_many_attempts_rarely_confirm_a_goal_that_is_not_reached_and_cost_is_bounded(
    draw, level, length, most
):
    outcomes = [attempts(draw, level, length, seed) for seed in range(40)]
    assert sum(confirmed for confirmed, _ in outcomes) <= most
    assert max(goal.spent for _, goal in outcomes) < 1.1 * (BUDGET + BUDGET_SHARE * 100_000)


def test_a_noisy_agent_above_its_goal_is_soon_confirmed():
    outcomes = [attempts(lambda g, n: g.normal(230, 50, n), 200, 300, seed, 4) for seed in range(50)]
    assert all(confirmed for confirmed, _ in outcomes)


def test_a_goal_that_is_the_best_return_takes_a_dozen_episodes_even_with_no_budget():
    goal, played = Goal(1000), []
    goal.spent = 10**9
    assert goal.confirms(lambda n: played.append(n) or [EpisodeResult(1000, 1000, 0, 0, {})] * n, 0)
    assert played[-1] == 12
