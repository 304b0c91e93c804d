"""KnowledgeOverride by itself."""

import subprocess
import sys
from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from kbrl_cli import KnowledgeOverride, load_rules
from kbrl_cli.errors import UserError


def play(env, steps, action=0, seed=0):
    """Each step's closed door, good door, executed action and the mask before it."""
    rows, (obs, _) = [], env.reset(seed=seed)
    for _ in range(steps):
        closed, good, mask = *obs.astype(int)[:2], env.action_masks()
        obs, reward, terminated, truncated, info = env.step(action)
        assert info["executed_action"] == reward and info["overridden"] == (reward != action)
        rows.append((closed, good, int(reward), tuple(mask)))
        if terminated or truncated:
            obs, _ = env.reset()
    return rows


def test_the_shield_replaces_only_a_forbidden_action_and_uniformly(doors):
    rows = play(doors(p0=0), 3000)
    assert all(executed == 0 for closed, _, executed, _ in rows if closed != 0)
    replacements = Counter(executed for closed, _, executed, _ in rows if closed == 0)
    assert set(replacements) == {1, 2, 3} and min(replacements.values()) > 0.28 * replacements.total()


def test_advice_follows_its_schedule(doors):
    rows = play(doors(p0=0.8, decay=0.5, decay_steps=2000), 4000)
    open_steps = [
        step for step, (closed, good, *_) in enumerate(rows) if closed not in (0, good) and 0 < good < 4
    ]
    for steps in np.array_split(open_steps, 2):
        followed = np.mean([rows[step][2] == rows[step][1] for step in steps])
        assert followed == pytest.approx(np.mean(0.8 * 0.5 ** (steps / 2000)), abs=0.05)


def test_the_mask_is_exactly_what_the_step_leaves_alone(doors):
    rows = play(doors(p0=0.5, decay=1), 500)
    assert all(mask[executed] and mask[0] == (executed == 0) for *_, executed, mask in rows)
    assert {sum(mask) for *_, mask in rows} == {1, 3}


def test_a_seed_repeats(doors):
    assert play(doors(), 100, seed=1) == play(doors(), 100, seed=1) != play(doors(), 100, seed=2)


@pytest.mark.parametrize(("schedule", "warnings"), [({}, 1), ({"p0": 0}, 0), ({"decay": 1}, 0)])
def test_fading_advice_that_the_learner_may_not_see_is_warned_of_once(doors, caplog, schedule, warnings):
    play(doors(**schedule), 100)
    assert caplog.text.count("add KnowledgeMaskCallback()") == warnings


def test_actions_keep_the_environments_own_numbers(doors, bare):
    env = doors("action low := -2.\naction high := 1.\nhigh.\n-low.", bare(start=-2), p0=1, decay=1)
    assert {executed for _, _, executed, _ in play(env, 20, action=-2)} == {1}
    with pytest.raises(UserError, match="action 2 is not one of this environment's, -2 to 1"):
        env.step(2)


def test_each_environment_has_its_own_memory_and_shows_it(bare, rule_file):
    rules = load_rules(rule_file("action first := 0.\n-first if did(first)."), bare())
    one, other = KnowledgeOverride(bare(), rules), KnowledgeOverride(bare(), rules)
    one.reset(seed=1), other.reset(seed=1)
    obs, moved = one.step(0)[0], other.step(1)[0]
    assert obs in one.observation_space and not np.array_equal(obs[2:], moved[2:])
    assert (one.decision.forbidden, other.decision.forbidden) == ({0}, set())


def test_the_environments_own_mask_still_counts(doors, bare):
    env = bare()
    env.action_masks = lambda: np.array([True, True, True, False])
    rows = play(doors(env=env, p0=1, decay=1), 200, action=3)
    assert all(executed not in (3, closed) and not mask[3] for closed, _, executed, mask in rows)


def test_a_dead_end_stops_play_unless_there_is_a_fallback(doors):
    rules = "action all := 0, 1, 2, 3.\naction last := 3.\n-all.\n"
    with pytest.raises(UserError, match="dead end"):
        doors(rules).reset()
    env = doors(rules + "fallback last.")
    env.reset()
    assert env.step(0)[-1] == {"executed_action": 3, "overridden": True, "dead_end": True}


def test_unbounded_actions_need_levels():
    env = gym.make("Pendulum-v1")
    env.action_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    with pytest.raises(UserError, match="unbounded"):
        KnowledgeOverride(env, None)
    assert KnowledgeOverride(env, None, levels=[-1, 1]).action_space == env.action_space


@pytest.mark.filterwarnings("ignore:.*(unwrapped|infinity)")
def test_gymnasiums_checker_passes():
    check_env(KnowledgeOverride(gym.make("CartPole-v1"), "cartpole.bc", decay=1), skip_render_check=True)


def test_the_wrapper_needs_no_torch():
    script = "import sys; from kbrl_cli import KnowledgeOverride; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
