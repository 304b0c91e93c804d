"""The course of a run: train, evaluate, keep the best, checkpoint, and sum up."""

import logging
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat

from kbrl_cli.algos.optimiser import flushing_denormals
from kbrl_cli.errors import RunError, UserError
from kbrl_cli.injection.task import EpisodeResult, Task
from kbrl_cli.knowledge.diagnostics import StateError
from kbrl_cli.runs.checkpoint import damaged, read_checkpoint, write_checkpoint
from kbrl_cli.runs.evaluation import Scores, episode_seeds, evaluate, player_for
from kbrl_cli.runs.models import BEST_MODEL, MODEL, make_learner, save_model
from kbrl_cli.runs.naming import run_name
from kbrl_cli.runs.records import Records
from kbrl_cli.runs.run import Progress
from kbrl_cli.runs.settings import RunSettings
from kbrl_cli.runs.spaces import write_spaces
from kbrl_cli.seeding import Stream
from kbrl_cli.state import restore, snapshot

log = logging.getLogger("kbrl")

CHUNK = 200  # steps between looks at the clock, the progress bar and Ctrl-C
CHUNK_SECONDS = 0.5  # a slow environment gets fewer steps, to keep those looks about this far apart
CHECKPOINT_COST = 0.03  # the largest share of the time that checkpoints may take


class Training:
    STATE = (
        *("learner", "records", "seconds", "exact", "next_evaluation"),
        *("latest", "best", "best_weights", "goal_reached"),
    )

    def __init__(
        self, settings: RunSettings, folder: Path, tasks: Sequence[Task], eval_tasks: Sequence[Task]
    ) -> None:
        """`tasks` are trained in, and `eval_tasks` evaluated in."""
        self.settings, self.folder, self.eval_tasks = settings, folder, eval_tasks
        self.learner = make_learner(settings, tasks)
        self.learner.on_episode = self._note_episode
        self.records = Records(settings.env, tasks[0].rules)
        self.seconds, self.exact, self.next_evaluation = 0.0, True, 0
        self.latest: float | None = None
        self.best, self.best_weights = -math.inf, self.learner.optimiser.weights.clone()
        self.goal_reached: list[int] | None = None  # the step and the episode
        self._chunk = 10
        self._checkpoint_every = float(os.environ.get("KBRL_CHECKPOINT_SECONDS", 30))

    def run(self, on_progress: Callable[[Progress], None] | None) -> dict[str, Any]:
        for notice in self.eval_tasks[0].encoder.notices:
            log.warning(notice)
        self.learner.prepare(self.settings.steps)
        self._start()
        self._next_checkpoint = time.monotonic() + self._checkpoint_every
        with closing(self._logger()), flushing_denormals():
            try:
                while not self._over():
                    self._go_on()
                    if on_progress:
                        on_progress(self._progress())
                finals = self._final_scores()
            except (KeyboardInterrupt, StateError):
                self._checkpoint()
                raise
            return self._finish(finals)

    def _start(self) -> None:
        learner, saved = self.learner, read_checkpoint(self.folder)
        if saved is None:
            learner.start_episodes()
            return
        try:
            restore(self, saved["run"])
            episodes = [(int(seed), list(actions), obs) for seed, actions, obs in saved["episodes"]]
        except (KeyError, ValueError, TypeError, RuntimeError) as error:
            raise damaged(self.folder, error) from None
        log.info("Resuming at step %s.", f"{learner.num_timesteps:,}")
        for env_index, (task, episode) in enumerate(zip(learner.tasks, episodes, strict=True)):
            if not task.replay(*episode):
                self.exact = False
                learner.start_episode(env_index)

    def _logger(self) -> Logger:
        learner, root = self.learner, self.settings.tensorboard_log
        if root is not None:
            folder = str(Path(root, run_name(self.settings)))
            try:
                learner.set_logger(Logger(folder, [TensorBoardOutputFormat(folder)]))
            except OSError as error:
                raise UserError(f"cannot log for TensorBoard in {root}: {error.strerror}") from None
        learner.start_clock()
        return learner.logger

    def _over(self) -> bool:
        settings = self.settings
        return (
            self.learner.num_timesteps >= settings.steps
            or len(self.records.episodes) == settings.max_episodes
            or (settings.stop_at_goal and self.goal_reached is not None)
        )

    def _go_on(self) -> None:
        """Do the next thing: an evaluation if one is due, else a little training."""
        settings, learner = self.settings, self.learner
        by_steps = settings.eval_unit == "steps"
        if (learner.num_timesteps if by_steps else len(self.records.episodes)) >= self.next_evaluation:
            scores = self._evaluate("agent", Stream.CURVE_EPISODES, settings.eval_episodes)
            with _uninterrupted():
                self._note_curve(scores)
                self.next_evaluation += settings.eval_freq
            return

        first = learner.num_timesteps
        until, last_episode = min(settings.steps, first + self._chunk), settings.max_episodes
        if by_steps:
            until = min(until, self.next_evaluation)
        else:
            last_episode = min(self.next_evaluation, last_episode or self.next_evaluation)
        with _uninterrupted():
            self._chunk_began = time.perf_counter()
            learner.advance(until, last_episode)
            seconds = time.perf_counter() - self._chunk_began
            self.seconds += seconds
        self._chunk = min(CHUNK, math.ceil((learner.num_timesteps - first) * CHUNK_SECONDS / seconds))
        if not all(map(math.isfinite, learner.optimiser.statistics().values())):
            raise RunError(
                f"learning diverged by step {learner.num_timesteps:,}: the loss is not a number. Check that "
                "observations and rewards are finite, or lower learning_rate"
            )
        if time.monotonic() >= self._next_checkpoint:
            self._checkpoint()

    def _evaluate(self, mode: str, stream: Stream, episodes: int) -> Scores:
        seeds = episode_seeds(self.settings.seed, stream, episodes, self.learner.num_timesteps)
        player = player_for(mode, self.settings, self.learner.scores)
        return evaluate(player, self.eval_tasks, seeds, self.settings.eval_max_steps)

    def _note_episode(self, episode: EpisodeResult) -> None:
        seconds = self.seconds + time.perf_counter() - self._chunk_began
        self.records.add_episode(episode, self.learner.num_timesteps, seconds)
        self.learner.note_episode(episode)

    def _note_curve(self, scores: Scores) -> None:
        learner, goal = self.learner, self.settings.goal
        step, self.latest = learner.num_timesteps, scores.mean_return
        self.records.add_evaluation(step, "agent", scores)
        self.records.close_interval(step, learner.guide, self.seconds)
        if self.latest >= self.best:
            self.best = self.latest
            self.best_weights.copy_(learner.optimiser.weights)
        if self.goal_reached is None and goal is not None and self.latest >= goal:
            self.goal_reached = [step, len(self.records.episodes)]
        if learner.logger.output_formats:
            learner.logger.record("eval/mean_reward", self.latest)
            learner.dump_logs()

    def _progress(self) -> Progress:
        records, steered = self.records, self.settings.method != "none"
        advice_rate = records.intervals[-1][1] if steered and records.intervals else None
        step, total = self.learner.num_timesteps, self.settings.steps
        return Progress(step, total, len(records.episodes), records.recent_return(), advice_rate, self.latest)

    def _checkpoint(self) -> None:
        began = time.monotonic()
        episodes = [(task.seed, task.actions, task.obs) for task in self.learner.tasks]
        with _uninterrupted():
            write_checkpoint(self.folder, {"run": snapshot(self), "episodes": episodes})
            self.records.write(self.folder)
        now = time.monotonic()
        self._next_checkpoint = now + max(self._checkpoint_every, (now - began) / CHECKPOINT_COST)

    def _final_scores(self) -> dict[str, Scores]:
        """The last model in each mode that applies. A run that stopped at its goal has its `agent` row."""
        rules, evaluations = self.eval_tasks[0].rules, self.records.evaluations
        modes = [] if evaluations[-1][0] == self.learner.num_timesteps else ["agent"]
        if rules is not None and self.settings.method != "none":
            modes += ["unshielded"] * rules.has_shield + ["assisted"] * rules.has_advice + ["rules"]
        return {
            mode: self._evaluate(mode, Stream.CURVE_EPISODES, self.settings.final_episodes) for mode in modes
        }

    def _finish(self, finals: dict[str, Scores]) -> dict[str, Any]:
        learner, folder = self.learner, self.folder
        # What follows changes the state, so a long run's last checkpoint is made here.
        if self.seconds > self._checkpoint_every:
            self._checkpoint()
        for mode, scores in finals.items():
            if mode == "agent":
                self._note_curve(scores)
            else:
                self.records.add_evaluation(learner.num_timesteps, mode, scores)
        save_model(learner, folder / MODEL)
        learner.optimiser.weights.copy_(self.best_weights)
        save_model(learner, folder / BEST_MODEL)
        best = self._evaluate("agent", Stream.FINAL_EPISODES, self.settings.final_episodes)
        write_spaces(folder, learner.tasks[0].env)
        self.records.write(folder)
        return self._summary(best.mean_return)

    def _summary(self, best_return: float) -> dict[str, Any]:
        settings, learner, records = self.settings, self.learner, self.records
        # Episodes that were still being played count too: a violation is one wherever it happens.
        unfinished = [task.episode() for task in learner.tasks]
        rows = [row[4:] for row in records.episodes]
        rows += [
            [e.violations, e.dead_ends, *(e.counts[name] for name in records.count_names)] for e in unfinished
        ]
        violations, dead_ends, *counts = (
            map(sum, zip(*rows, strict=True)) if settings.has_knowledge else (None, None)
        )
        steps_to_goal, episodes_to_goal = self.goal_reached or (None, None)
        return {
            **settings.model_dump(include={"env", "obs", "rules", "algo", "method", "seed"}),
            "steps": learner.num_timesteps,
            "episodes": len(records.episodes),
            "final_return": self.latest,
            "best_return": best_return,
            "goal": settings.goal,
            "steps_to_goal": steps_to_goal,
            "episodes_to_goal": episodes_to_goal,
            "violations": violations,
            "dead_ends": dead_ends,
            "counts": dict(zip(records.count_names, counts, strict=True)),
            "train_seconds": round(self.seconds, 6),
            "compiled": learner.optimiser.compiled,
            "exact": self.exact,
        }


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back to the end of the block, so that a checkpoint never sees half a step."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[int] = []
    previous = signal.signal(signal.SIGINT, lambda number, _: caught.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
    if caught:
        signal.raise_signal(signal.SIGINT)
