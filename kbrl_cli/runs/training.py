"""The course of a run: train, evaluate, keep the best, checkpoint, and end."""

import logging
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from kbrl_cli.algos.optimiser import flushing_denormals
from kbrl_cli.errors import RunError
from kbrl_cli.injection.task import EpisodeResult, Task
from kbrl_cli.runs.checkpoint import CHECKPOINT
from kbrl_cli.runs.evaluation import Evaluation, Scores, episode_seeds, player_for
from kbrl_cli.runs.folder import SUMMARY, update_config, write_json
from kbrl_cli.runs.interrupts import uninterrupted
from kbrl_cli.runs.last_evaluations import final_scores, reference_scores
from kbrl_cli.runs.models import BEST_MODEL, MODEL, save_model
from kbrl_cli.runs.policy_sample import save_policy_sample
from kbrl_cli.runs.progress import Progress
from kbrl_cli.runs.resuming import begin
from kbrl_cli.runs.run_state import RunState
from kbrl_cli.runs.settings import RunSettings
from kbrl_cli.runs.spaces import write_spaces
from kbrl_cli.runs.summary import summarise
from kbrl_cli.runs.tensorboard import log_evaluation, open_log
from kbrl_cli.seeding import Stream

log = logging.getLogger("kbrl")

CHUNK = 200  # steps between looks at the clock, the progress bar and Ctrl-C
CHUNK_SECONDS = 0.5  # a slow environment gets fewer steps, to keep those looks about this far apart
CHECKPOINT_COST = 0.03  # the largest share of the time that checkpoints may take


class Training:
    def __init__(
        self, settings: RunSettings, folder: Path, tasks: Sequence[Task], eval_tasks: Sequence[Task]
    ) -> None:
        """`tasks` are trained in, and `eval_tasks` evaluated in."""
        self.settings, self.folder, self.eval_tasks = settings, folder, eval_tasks
        self.state = RunState(settings, tasks)
        self.learner, self.records = self.state.learner, self.state.records
        self.learner.on_episode = self._note_episode
        self._chunk = 10
        self._checkpoint_every = float(os.environ.get("KBRL_CHECKPOINT_SECONDS", 30))

    def run(self, on_progress: Callable[[Progress], None] | None, keep: int, seeded: bool) -> dict[str, Any]:
        """Train to the end, and give the summary. `keep` is the most bytes of replay that are kept."""
        for notice in self.eval_tasks[0].encoder.notices:
            log.warning(notice)
        self.learner.prepare(self.settings.steps)
        begin(self.state, self.folder)
        self._next_checkpoint = time.monotonic() + self._checkpoint_every
        with closing(open_log(self.state)), flushing_denormals(), self._losing_nothing():
            while not self._over():
                self._go_on()
                if on_progress:
                    on_progress(self._progress())
            last, best = self._end()
            self.records.write(self.folder, self.learner.num_timesteps, last)
            self.state.write_end_state(self.folder, keep)
        summary = summarise(self.state, last, best, seeded)
        (self.folder / CHECKPOINT).unlink(missing_ok=True)
        write_json(self.folder / SUMMARY, summary)
        return summary

    def _over(self) -> bool:
        settings = self.settings
        return (
            self.learner.num_timesteps >= settings.steps
            or len(self.records.episodes) == settings.max_episodes
            or (settings.stop_at_goal and self.state.goal.reached is not None)
        )

    def _evaluation_is_due(self) -> bool:
        by_steps = self.settings.eval_unit == "steps"
        clock = self.learner.num_timesteps if by_steps else len(self.records.episodes)
        return clock >= self.state.next_evaluation

    def _go_on(self) -> None:
        """Do the next thing: an evaluation if one is due, else a little training."""
        if self._evaluation_is_due():
            self._evaluate()
            return
        settings, learner, state = self.settings, self.learner, self.state
        first = learner.num_timesteps
        whole_rounds = learner.n_envs * math.ceil((first + self._chunk) / learner.n_envs)
        until, last_episode = min(settings.steps, whole_rounds), settings.max_episodes
        if settings.eval_unit == "steps":
            until = min(until, state.next_evaluation)
        else:
            last_episode = min(state.next_evaluation, last_episode or state.next_evaluation)
        with self._changing_state():
            self._chunk_began = time.perf_counter()
            learner.advance(until, last_episode)
            seconds = time.perf_counter() - self._chunk_began
            state.seconds += seconds
        self._chunk = min(CHUNK, math.ceil((learner.num_timesteps - first) * CHUNK_SECONDS / seconds))
        if self._has_diverged():
            raise RunError(
                f"learning diverged by step {learner.num_timesteps:,}: the loss is not a number. Check that "
                "observations and rewards are finite, or lower learning_rate"
            )
        if time.monotonic() >= self._next_checkpoint:
            self._checkpoint()

    def _has_diverged(self) -> bool:
        return not all(map(math.isfinite, self.learner.optimiser.statistics().values()))

    def _note_episode(self, episode: EpisodeResult) -> None:
        seconds = self.state.seconds + time.perf_counter() - self._chunk_began
        self.records.add_episode(episode, self.learner.num_timesteps, seconds)
        self.learner.note_episode(episode)

    def _evaluate(self) -> None:
        """Add a point to the learning curve, and test the goal if the point reaches it."""
        settings, learner, state, records = self.settings, self.learner, self.state, self.records
        step, player = learner.num_timesteps, player_for("agent", settings, learner.scores)
        curve, fresh = (Evaluation(player, self.eval_tasks, settings.eval_max_steps) for _ in range(2))

        def play_fresh(n: int) -> list[EpisodeResult]:
            seeds = episode_seeds(settings.seed, Stream.GOAL_EPISODES, n, step, first=len(fresh.episodes))
            return fresh.play(seeds).episodes

        curve.play(episode_seeds(settings.seed, Stream.CURVE_EPISODES, settings.eval_episodes, step))
        scores = curve.scores()
        confirmed = state.goal.is_touched_by(scores.mean_return) and state.goal.confirms(play_fresh, step)
        with self._changing_state():
            records.add_evaluation(step, "agent", scores)
            records.close_interval(step, learner.guide, state.seconds, learner.n_choices)
            state.latest = scores.mean_return
            if state.latest >= state.best:
                state.best = state.latest
                state.best_weights.copy_(learner.optimiser.weights)
            if fresh.episodes:
                records.add_evaluation(step, "confirm", fresh.scores())
                state.goal.note_attempt(fresh.episodes)
            if confirmed:
                state.goal.reached = [step, len(records.episodes)]
            if self._evaluation_is_due():
                state.next_evaluation = settings.evaluation_after(state.next_evaluation)
            log_evaluation(state, scores)

    def _progress(self) -> Progress:
        records = self.records
        advice_rate = records.advice_rate() if self.settings.enforced else None
        place = self.learner.num_timesteps, self.settings.steps, len(records.episodes)
        return Progress(*place, records.recent_return(), advice_rate, self.state.latest)

    def _end(self) -> tuple[dict[str, Scores], Scores]:
        """Save the models. Give the last evaluations by mode, and that of the best model."""
        settings, learner, state = self.settings, self.learner, self.state
        if self._is_extension() or state.seconds > self._checkpoint_every:
            self._checkpoint()
        (self.folder / SUMMARY).unlink(missing_ok=True)
        update_config(self.folder, settings)
        self._save_model()
        if self.records.curve()[-1][0] != learner.num_timesteps:
            self._evaluate()
        if not (learner.optimiser.steps or state.goal.reached):
            log.warning("The network has had no update, so these are an untrained one's scores: raise -n.")

        best_is_last = state.best_weights.equal(learner.optimiser.weights)
        with self._best_model():
            save_model(learner, self.folder / BEST_MODEL)
            best = final_scores(settings, learner.scores, self.eval_tasks)
        final = best if best_is_last else final_scores(settings, learner.scores, self.eval_tasks)
        others = reference_scores(settings, learner.scores, self.eval_tasks)
        player = player_for("agent", settings, learner.scores)
        save_policy_sample(self.folder, player, self.eval_tasks[0], settings.seed, learner.num_timesteps)
        return {"final": final} | others, best

    @contextmanager
    def _best_model(self) -> Iterator[None]:
        weights = self.learner.optimiser.weights
        last = weights.clone()
        try:
            weights.copy_(self.state.best_weights)
            yield
        finally:
            weights.copy_(last)

    def _save_model(self) -> None:
        write_spaces(self.folder, self.learner.tasks[0].env)
        save_model(self.learner, self.folder / MODEL)

    def _is_extension(self) -> bool:
        """A finished run that goes on keeps its files as they are, until it has finished again."""
        return (self.folder / SUMMARY).exists()

    @contextmanager
    def _changing_state(self) -> Iterator[None]:
        with uninterrupted():
            self.state.mid_step = True
            yield
            self.state.mid_step = False

    @contextmanager
    def _losing_nothing(self) -> Iterator[None]:
        """Leave a checkpoint on Ctrl-C. On a failure also leave the model, as it may never be resumed."""
        try:
            yield
        except KeyboardInterrupt:
            self._checkpoint()
            raise
        except BaseException:
            if self.learner.num_timesteps and not self._has_diverged():
                with suppress(OSError):  # the first error is the one to tell
                    self._checkpoint()
                    if not self._is_extension():
                        self._save_model()
            raise

    def _checkpoint(self) -> None:
        began = time.monotonic()
        with uninterrupted():
            self.state.write_checkpoint(self.folder)
            if not self._is_extension():
                self.records.write(self.folder, self.learner.num_timesteps, {})
        now = time.monotonic()
        self._next_checkpoint = now + max(self._checkpoint_every, (now - began) / CHECKPOINT_COST)
