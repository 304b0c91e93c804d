"""Playing whole episodes greedily, with no effect on training."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random
from statistics import fmean, pstdev
from typing import NamedTuple

import numpy as np

from kbrl_cli.errors import UserError, unknown
from kbrl_cli.injection.steering import steer
from kbrl_cli.injection.task import EpisodeResult, Task
from kbrl_cli.knowledge.decision import Decision
from kbrl_cli.runs.settings import Knowledge, RunSettings
from kbrl_cli.runs.tasks import open_tasks
from kbrl_cli.seeding import Stream, derive

MODES = ("agent", "unshielded", "assisted", "rules")


@dataclass(frozen=True)
class Scores:
    """What some episodes came to. Violations and counts are totals; None means not watched."""

    mean_return: float
    std_return: float
    episodes: int
    violations: int | None
    counts: dict[str, int]


class Choice(NamedTuple):
    preferences: list[float]
    proposed: int  # the index of the most preferred action
    action: int  # the index of the one to execute


@dataclass(frozen=True)
class Player:
    """Who acts in one mode. With no `scores` its wishes are random."""

    scores: Callable[[np.ndarray], np.ndarray] | None
    shielded: bool
    advised: bool = False
    replace: bool = False
    mask_advice: bool = False

    def prefer(self, tasks: Sequence[Task], randoms: Sequence[Random]) -> list[list[float]]:
        if self.scores is None:
            return [[random.random() for _ in range(tasks[0].n_actions)] for random in randoms]
        return self.scores(np.array([task.obs for task in tasks])).tolist()

    def choose(self, decision: Decision, preferences: list[float], random: Random) -> int:
        proposed = preferences.index(max(preferences))
        if not self.shielded:
            return proposed
        for_shield = None if self.replace else preferences
        return steer(
            proposed, decision, self.advised, random, for_shield, preferences if self.mask_advice else None
        )


RULES_ALONE = Player(None, shielded=True, advised=True)


def player_for(mode: str, settings: RunSettings, scores: Callable[[np.ndarray], np.ndarray]) -> Player:
    if mode not in MODES:
        raise unknown("mode", mode, MODES)
    if mode in ("assisted", "rules") and not settings.has_knowledge:
        raise UserError(f"mode `{mode}` needs rules, and this run had none")
    agent = Player(scores, settings.method != "none", replace=settings.shield_mode == "replace")
    return {
        "agent": agent,
        "unshielded": replace(agent, shielded=False),
        "assisted": replace(agent, shielded=True, advised=True, mask_advice=settings.method == "mask"),
        "rules": RULES_ALONE,
    }[mode]


def episode_seeds(seed: int, stream: Stream, episodes: int, *position: int) -> list[int]:
    return [derive(seed, stream, *position, episode) for episode in range(episodes)]


def evaluate(player: Player, tasks: Sequence[Task], seeds: Sequence[int], cap: int | None = None) -> Scores:
    """Play an episode of at most `cap` steps for each seed, as many side by side as there are tasks."""
    episodes: list[EpisodeResult] = []
    for first in range(0, len(seeds), len(tasks)):
        wave = seeds[first : first + len(tasks)]
        playing = list(tasks[: len(wave)])
        randoms = [_start(player, task, seed) for task, seed in zip(playing, wave, strict=True)]
        while playing:
            preferences = player.prefer(playing, randoms)
            for i in reversed(range(len(playing))):
                task = playing[i]
                _, terminated, truncated = task.step(player.choose(task.decision, preferences[i], randoms[i]))
                if terminated or truncated or len(task.actions) == cap:
                    del playing[i], randoms[i]
        episodes += [task.episode() for task in tasks[: len(wave)]]

    returns = [episode.total_reward for episode in episodes]
    violations = sum(episode.violations for episode in episodes) if tasks[0].rules is not None else None
    counts = {name: sum(episode.counts[name] for episode in episodes) for name in episodes[0].counts}
    return Scores(fmean(returns), pstdev(returns), len(episodes), violations, counts)


def walk(player: Player, task: Task, seed: int) -> Iterator[Choice]:
    """The first episode that `kbrl eval --seed` plays, a step at a time.

    Each choice comes while `task` is still in the state in which it is made.
    """
    random = _start(player, task, episode_seeds(seed, Stream.USER_EPISODES, 1)[0])
    over = False
    while not over:
        preferences = player.prefer([task], [random])[0]
        action = player.choose(task.decision, preferences, random)
        yield Choice(preferences, preferences.index(max(preferences)), action)
        over = any(task.step(action)[1:])


def evaluate_rules(knowledge: Knowledge, episodes: int = 10, seed: int = 0) -> Scores:
    """The score of the rules alone or, where there are none, of a random policy."""
    with open_tasks(knowledge, 1) as tasks:
        return evaluate(RULES_ALONE, tasks, episode_seeds(seed, Stream.USER_EPISODES, episodes))


def side_by_side(knowledge: Knowledge, episodes: int) -> int:
    """How many episodes to play at once. That shares the network's calls among them, but is only
    done where we know that another copy of the environment costs little."""
    cheap = knowledge.env in ("cartpole", "cartpole-v2", "gridworld") or knowledge.obs == "pixels"
    return min(episodes, 10) if cheap and not knowledge.env_wrapper else 1


def _start(player: Player, task: Task, seed: int) -> Random:
    task.enforced = player.shielded
    task.reset(seed)
    return Random(seed)
