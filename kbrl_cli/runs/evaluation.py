"""Playing whole episodes greedily, with no effect on training."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from random import Random
from statistics import fmean, pstdev
from typing import NamedTuple

import numpy as np

from kbrl_cli.errors import UserError, unknown
from kbrl_cli.injection.component_task import ComponentTask
from kbrl_cli.injection.methods import METHODS
from kbrl_cli.injection.steering import Steering
from kbrl_cli.injection.task import EpisodeResult, Task
from kbrl_cli.runs.known_envs import is_cheap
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
    counts: dict[str, float]
    truncated: int = 0
    """The episodes that ended at a step cap."""
    forbidden_choices: float | None = None
    """The share of the network's first choices that were forbidden or illegal."""


class Choice(NamedTuple):
    preferences: list[float]
    proposed: int  # the index of the most preferred action
    action: int  # the index of the one to execute


@dataclass(frozen=True)
class Player:
    """Who acts in one mode. With no `scores` it proposes random actions."""

    scores: Callable[[np.ndarray], np.ndarray] | None
    steering: Steering
    advised: bool = False

    def prefer(self, tasks: Sequence[Task], randoms: Sequence[Random]) -> list[list[float]]:
        if self.scores is None:
            return [[random.random() for _ in range(tasks[0].n_actions)] for random in randoms]
        return self.scores(np.array([task.obs for task in tasks])).tolist()

    def choose(self, task: Task, preferences: list[float], random: Random) -> tuple[int, int]:
        """The proposed action, and the one to execute."""
        return self.steering.choose(task, preferences, self.advised, random)


RULES_ALONE = Player(None, Steering(), advised=True)


def player_for(mode: str, settings: RunSettings, scores: Callable[[np.ndarray], np.ndarray]) -> Player:
    if mode not in MODES:
        raise unknown("mode", mode, MODES)
    if mode in ("assisted", "rules") and not settings.has_knowledge:
        raise UserError(f"mode `{mode}` needs rules, and this run had none")
    own = METHODS[settings.method].steering(settings.shield_mode)
    return {
        "agent": Player(scores, own),
        "unshielded": Player(scores, replace(own, shielded=False)),
        "assisted": Player(scores, replace(own, shielded=True), advised=True),
        "rules": RULES_ALONE,
    }[mode]


def episode_seeds(seed: int, stream: Stream, episodes: int, *position: int, first: int = 0) -> list[int]:
    return [derive(seed, stream, *position, episode) for episode in range(first, episodes)]


class Evaluation:
    """The episodes that one player has played, each of at most `cap` steps. More can be added."""

    def __init__(self, player: Player, tasks: Sequence[Task], cap: int | None = None) -> None:
        self._player, self._tasks, self._cap = player, tasks, cap
        self.episodes: list[EpisodeResult] = []
        self.steps = self._forbidden_choices = 0

    def play(self, seeds: Sequence[int]) -> Evaluation:
        """Add an episode for each seed, playing as many side by side as there are tasks."""
        player, in_parallel = self._player, self._tasks[-1].is_parallel
        choose, advised = player.steering.choose, player.advised
        waiting, places, results = deque(enumerate(seeds)), {}, {}
        playing: list[Task] = []
        randoms: list[Random] = []

        def start_in(task: Task) -> None:
            if waiting:
                places[task], seed = waiting.popleft()
                playing.append(task)
                randoms.append(_start(player, task, seed))

        for task in self._tasks:
            start_in(task)
        while playing:
            if in_parallel:  # A batch would round differently, and results must not depend on the cores.
                rows = [player.prefer([task], [r])[0] for task, r in zip(playing, randoms, strict=True)]
            else:
                rows = player.prefer(playing, randoms)
            choices = list(map(choose, playing, rows, repeat(advised), randoms))
            for task, (_, action) in zip(playing, choices, strict=True) if in_parallel else ():
                task.begin_step(action)
            for i in reversed(range(len(playing))):
                task, (proposed, action) = playing[i], choices[i]
                self._forbidden_choices += task.is_unsafe(proposed)
                _, terminated, truncated = task.step(action)
                if terminated or truncated or task.steps == self._cap:
                    results[places[task]] = task.episode()._replace(truncated=not terminated)
                    self.steps += task.steps
                    del playing[i], randoms[i]
                    start_in(task)
        self.episodes += [results[place] for place in range(len(seeds))]
        return self

    def scores(self) -> Scores:
        episodes, watched = self.episodes, self._tasks[0].rules is not None
        returns = [episode.total_reward for episode in episodes]
        can_err = self._player.scores is not None and (watched or self._tasks[0].legal_moves)
        choices = self.steps * self._tasks[0].n_choices
        return Scores(
            mean_return=fmean(returns),
            std_return=pstdev(returns),
            episodes=len(episodes),
            violations=sum(episode.violations for episode in episodes) if watched else None,
            counts={name: sum(episode.counts[name] for episode in episodes) for name in episodes[0].counts},
            truncated=sum(episode.truncated for episode in episodes),
            forbidden_choices=self._forbidden_choices / choices if can_err else None,
        )


def evaluate(player: Player, tasks: Sequence[Task], seeds: Sequence[int], cap: int | None = None) -> Scores:
    return Evaluation(player, tasks, cap).play(seeds).scores()


def walk(player: Player, task: Task, seed: int) -> Iterator[Choice]:
    """The first episode that `kbrl eval --seed` plays, a choice at a time.

    Each choice comes while `task` is still in the state in which it is made.
    """
    random = _start(player, task, episode_seeds(seed, Stream.USER_EPISODES, 1)[0])
    over = False
    while not over:
        preferences = player.prefer([task], [random])[0]
        choice = Choice(preferences, *player.choose(task, preferences, random))
        yield choice
        over = any(task.step(choice.action)[1:])


def evaluate_rules(knowledge: Knowledge, episodes: int = 10, seed: int = 0) -> Scores:
    """The score of the rules alone or, where there are none, of a random policy."""
    with open_tasks(knowledge, 1) as tasks:
        return evaluate(RULES_ALONE, tasks, episode_seeds(seed, Stream.USER_EPISODES, episodes))


def side_by_side(knowledge: Knowledge, episodes: int, processes: int = 0) -> int:
    """How many episodes to play at once: one in each of the `processes`, if there are any. Else it shares
    the network's calls among them, but only where another copy of the environment is known to cost little."""
    if knowledge.advisor or knowledge.allowed:  # a user's function may remember the episode that it is in
        return 1
    cheap = is_cheap(knowledge) or (knowledge.obs == "pixels" and not knowledge.env_wrapper)
    return min(episodes, processes or (10 if cheap else 1))


def _start(player: Player, task: Task, seed: int) -> Random:
    task.enforced = player.steering.shielded
    task.reset(seed)
    if isinstance(task, ComponentTask):  # the rules alone are not held to a learner's levels
        task.exact = player.scores is None and player.advised
    return Random(seed)
