"""A goal counts only when fresh episodes confirm it, and a final return is of fresh episodes too."""

import pandas as pd
import pytest


@pytest.mark.parametrize("seed", [0, 2])
def test_blackjack_is_not_won(tiny, seed):
    options = {"goal": -0.05, "stop_at_goal": True, "eval_episodes": 1, "eval_freq": 10, "steps": 100}
    summary = tiny("Blackjack-v1", seed=seed, **options)
    assert "confirm" in set(pd.read_csv("run/eval.csv")["mode"])
    assert (summary["steps_to_goal"], summary["stopped_at_goal"], summary["steps"]) == (None, False, 100)
    assert max(summary[f"{name}_return"] for name in ("final", "best", "random")) < 0
    assert summary["final_episodes"] > 100


def test_a_rare_loss_is_not_missed(tiny):
    summary = tiny("run_envs.py:Insurer", goal=0.5, eval_episodes=1, eval_freq=20)
    assert summary["steps_to_goal"] is None


def test_a_confirmed_goal_stops_the_run_and_the_final_return_is_of_other_episodes(tiny):
    summary = tiny("cartpole", goal=8.5, stop_at_goal=True, eval_episodes=10)
    rows = pd.read_csv("run/eval.csv").set_index("mode").mean_return
    assert list(rows.index) == ["agent", "confirm", "final", "random"] and rows.is_unique
    assert (summary["steps"], summary["steps_to_goal"], summary["stopped_at_goal"]) == (0, 0, True)
    assert summary["final_return"] == pytest.approx(rows["final"])
