"""The evaluations that end a run, on episodes that neither stopped it nor selected its best model."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from kbrl_cli.envs.imports import describe
from kbrl_cli.injection.task import Task
from kbrl_cli.runs.evaluation import Evaluation, Player, Scores, episode_seeds, player_for
from kbrl_cli.runs.known_envs import is_cheap
from kbrl_cli.runs.settings import RunSettings
from kbrl_cli.seeding import Stream

PRECISION = 0.05  # the standard error that is aimed for, as a share of the mean return
BUDGET = 10_000  # the steps up to which an evaluation gets more episodes
# A few episodes may all miss a rare outcome, so short ones are played up to this number,
# or for this share of the budget.
SURE_EPISODES, SURE_SHARE = 100, 0.1
LONG_EPISODES = 2  # the least that a player who is only there for comparison gets


def final_scores(
    settings: RunSettings, scores: Callable[[np.ndarray], np.ndarray], tasks: Sequence[Task]
) -> Scores:
    """The network whose outputs are `scores`, in mode `agent`."""
    return _measure(settings, player_for("agent", settings, scores), tasks, settings.final_episodes)


def reference_scores(
    settings: RunSettings, scores: Callable[[np.ndarray], np.ndarray], tasks: Sequence[Task]
) -> dict[str, Scores]:
    """The modes with which the agent is compared. One that fails does not cost the run its result."""
    rules, players = tasks[0].rules, {}
    if rules is not None and settings.enforced:
        modes = ["assisted"] * rules.has_advice + ["rules"]
        players = {mode: player_for(mode, settings, scores) for mode in modes}
    players["random"] = replace(player_for("agent", settings, scores), scores=None)
    found = {}
    for mode, player in players.items():
        try:
            found[mode] = _measure(settings, player, tasks, min(settings.final_episodes, LONG_EPISODES))
        except Exception as error:
            logging.getLogger("kbrl").warning(
                "Mode `%s` has no score, as it failed: %s", mode, describe(error)
            )
    return found


def _measure(settings: RunSettings, player: Player, tasks: Sequence[Task], least: int) -> Scores:
    """`least` episodes, then more while they are few or noisy, as far as the budget goes.

    The budget is in steps, not seconds, so that a seed repeats. A simulator of unknown speed gets
    no more of them than its training had.
    """
    budget = BUDGET if is_cheap(settings) else min(BUDGET, settings.steps)
    evaluation, n = Evaluation(player, tasks, settings.final_max_steps), least
    while n > (played := len(evaluation.episodes)):
        evaluation.play(episode_seeds(settings.seed, Stream.FINAL_EPISODES, n, first=played))
        returns = np.array([episode.total_reward for episode in evaluation.episodes])
        length = evaluation.steps / n
        noisy = returns.std() / math.sqrt(n) > PRECISION * abs(returns.mean())
        n = max(
            min(settings.final_episodes, int(BUDGET / length)),
            min(SURE_EPISODES, int(SURE_SHARE * budget / length)),
            min(2 * n, int(budget / length)) if noisy else 0,
        )
    return evaluation.scores()
