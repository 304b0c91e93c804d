"""Importing this module registers kbrl's own environments with Gymnasium."""

import gymnasium as gym

from kbrl_cli.envs.catalog import GYM_IDS

ATARI = "kbrl_cli.envs.atari:Atari"
# 108,000 frames, or 30 minutes of play: the usual cap.
ATARI_STEPS = 27_000

gym.register(
    GYM_IDS["cartpole-v2"], "kbrl_cli.envs.cartpole:CartPoleV2", max_episode_steps=1000, reward_threshold=1000
)
gym.register(GYM_IDS["gridworld"], "kbrl_cli.envs.gridworld:GridWorld", max_episode_steps=500)
for _game, _goal in (("pong", 18), ("breakout", 200)):
    gym.register(
        GYM_IDS[_game], ATARI, max_episode_steps=ATARI_STEPS, reward_threshold=_goal, kwargs={"game": _game}
    )
