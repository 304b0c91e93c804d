"""A tuning from start to end: search, try the leaders again, and run the winners on unseen seeds."""

import math
import time
from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from statistics import fmean, median
from typing import Any

from kbrl_cli.errors import RunError, UserError
from kbrl_cli.runs.checkpoint import CHECKPOINT
from kbrl_cli.runs.folder import locked, write_text
from kbrl_cli.runs.memory import memory_needed
from kbrl_cli.runs.naming import digest, seeded_name
from kbrl_cli.sweeps.driver import Machines, run_sweep
from kbrl_cli.sweeps.plan import Arm, runs_of
from kbrl_cli.sweeps.pool import Job
from kbrl_cli.sweeps.tuning.objective import score
from kbrl_cli.sweeps.tuning.preset_file import preset_text
from kbrl_cli.sweeps.tuning.record import RECORD, TRIALS, Budget, open_record, write_trials
from kbrl_cli.sweeps.tuning.runner import Runner
from kbrl_cli.sweeps.tuning.search import Search, Trial

# Trial n has the seed TRIAL_SEEDS + n. The user's seeds, on which winners are reported, lie below both.
RETRIAL_SEEDS, TRIAL_SEEDS = 900_000_000, 1_000_000_000
_STAGES = 3  # a trial may be pruned after each third of its steps
_ROUNDS = (2, 5)  # the further seeds that a leader has had after each round; half drop out in between
_MOST_FAILURES_IN_A_ROW = 5


@dataclass(frozen=True)
class Winner:
    """On the task of `arm`. The returns are the last model's, one for each unseen seed whose run finished."""

    search: Search
    trial: Trial
    arm: Arm
    preset: Path
    returns: list[float]
    start_returns: list[float]

    @property
    def values(self) -> dict[str, Any]:
        return self.search.values(self.trial)


@dataclass(frozen=True)
class Tuned:
    """`sweep` is the folder of the winners' runs, if they have learners. `errors` are of the last runs."""

    winners: list[Winner]
    sweep: Path | None
    errors: dict[str, str]


def tune(
    searches: list[Search],
    folder: Path,
    where: Machines,
    budget: Budget,
    show: Callable[[float, str], None],
    rules_alone: bool = False,
    fixed: Collection[str] = (),
) -> Tuned:
    """Do what `folder` lacks. `show` is given the share of the search that is done, and a few words."""
    arms = [arm for search in searches for arm in search.arms]
    if max(seed for arm in arms for seed in arm.seeds) >= RETRIAL_SEEDS:
        raise UserError(f"the seeds from {RETRIAL_SEEDS:,} on are the search's own: give lower --seeds")
    if not rules_alone:
        where.fit([max(memory_needed(arm.settings) for arm in arms)] * where.slots())
    with locked(folder, RECORD):
        tuner = _Tuner(searches, folder, Runner(where, folder / "trials", rules_alone, fixed), budget, show)
        try:
            tuner.search()
        finally:
            write_trials(folder, searches)
        return tuner.test(tuner.choose())


class _Tuner:
    def __init__(
        self, searches: list[Search], folder: Path, runner: Runner, budget: Budget, show: Callable[..., None]
    ) -> None:
        self._searches, self._folder, self._runner = searches, folder, runner
        self._budget, self._show = budget, show
        self._record = open_record(folder, searches, runner.rules_alone)
        self._began = time.monotonic() - self._record.seconds
        self._save()

    def search(self) -> None:
        """Keep every slot busy until the budget is spent. Trials that failed before are tried again."""
        waiting = [(s, t) for s in self._searches for t in s.trials if t.status in ("running", "failed")]
        # A stage of a trial is a job for each task, and is assessed when the last of those has ended.
        queued: list[tuple[Search, Trial, Job]] = []
        running: dict[str, tuple[Search, Trial, float]] = {}
        jobs: list[Job] = []

        def fill_slots() -> None:
            while len(running) < self._runner.where.slots():
                if not queued:
                    if not (chosen := waiting.pop(0) if waiting else self._new_trial()):
                        break
                    queued.extend((*chosen, job) for job in self._next_stage(*chosen))
                search, trial, job = queued.pop(0)
                jobs.append(job)
                running[job.name] = search, trial, time.monotonic()
            self._save()
            self._show_search()

        fill_slots()
        with closing(self._runner.endings(jobs)) as endings:
            for name, error in endings:
                search, trial, since = running.pop(name)
                trial.seconds += time.monotonic() - since
                if error:
                    trial.error = error
                    queued[:] = [each for each in queued if each[1] is not trial]
                if not any(each[1] is trial for each in (*queued, *running.values())):
                    self._assess(search, trial)
                    if trial.status == "running":
                        waiting.insert(0, (search, trial))
                fill_slots()
        self._record.spent = self._budget
        self._save()

    def _new_trial(self) -> tuple[Search, Trial] | None:
        """The arms take turns, and the clock ends the search only between rounds, so all get as many."""
        for search in self._searches:
            if not search.trials:
                return search, search.add_trial()
        tuned = [search for search in self._searches if search.ranges]
        search = min(tuned, key=lambda search: len(search.trials))
        count = len(search.trials)
        if count >= (self._budget.trials or math.inf):
            return None
        if all(len(other.trials) == count for other in tuned) and self._out_of_time():
            return None
        return search, search.add_trial()

    def _out_of_time(self) -> bool:
        if self._record.spent == self._budget:
            return True
        return self._budget.minutes is not None and self._share_of_time(self._budget.minutes) >= 1

    def _share_of_time(self, minutes: float) -> float:
        """Of the search's time: that which the later runs will not need, and at least half of the whole."""
        later = 0.0
        for search in self._searches:
            seconds = [trial.seconds for trial in search.trials if trial.status == "done"]
            leaders = _leader_count(search)
            retrials = leaders * _ROUNDS[0] + _survivors(leaders) * (_ROUNDS[-1] - _ROUNDS[0])
            # The start's runs cost as much as trials, and the winner's twice that for their evaluations.
            later += median(seconds or [0]) * (retrials + 3 * len(search.arms[0].seeds))
        allowed = max(60 * minutes - later / self._runner.where.slots(), 30 * minutes)
        return (time.monotonic() - self._began) / allowed

    def _next_stage(self, search: Search, trial: Trial) -> list[Job]:
        trial.status, trial.error = "running", ""
        seed = TRIAL_SEEDS + trial.number
        return [self._job(search, trial, arm, seed, _pause(trial, arm)) for arm in search.arms]

    def _job(self, search: Search, trial: Trial, arm: Arm, seed: int, pause_after: int | None = None) -> Job:
        return self._runner.job(_run_name(arm, trial, seed), search.settings(trial, arm), seed, pause_after)

    def _assess(self, search: Search, trial: Trial) -> None:
        """Take in a trial's runs, which have failed, finished or paused."""
        runner = self._runner
        pauses = {
            _run_name(arm, trial, TRIAL_SEEDS + trial.number): _pause(trial, arm) for arm in search.arms
        }
        if trial.error:
            trial.status = "failed"
            latest = [each.status for each in search.trials if each.status != "running"]
            if latest[-_MOST_FAILURES_IN_A_ROW:] == ["failed"] * _MOST_FAILURES_IN_A_ROW:
                raise self._failure(f"{_MOST_FAILURES_IN_A_ROW} trials in a row failed")
        elif all(pause is None or runner.finished(name) for name, pause in pauses.items()):
            trial.status, trial.scores = "done", [runner.score(name) for name in pauses]
            trial.random_returns = [runner.random_return(name) for name in pauses]
        else:
            trial.interim_scores.append(
                [score(runner.folder / name, pause or 0) for name, pause in pauses.items()]
            )
            if search.should_prune(trial):
                trial.status = "pruned"
                self._save()
                for name in pauses:
                    (runner.folder / name / CHECKPOINT).unlink(missing_ok=True)

    def _failure(self, what: str) -> RunError:
        self._save()
        return RunError(f"{what}, and {self._folder / TRIALS} has the causes. The same command tries again.")

    def _save(self) -> None:
        self._record.seconds = time.monotonic() - self._began
        self._record.save(self._folder)

    def _show_search(self) -> None:
        trials = [trial for search in self._searches for trial in search.trials]
        ended = sum(trial.status != "running" for trial in trials)
        planned = sum((self._budget.trials or math.inf) if s.ranges else 1 for s in self._searches)
        share = max(ended / planned, self._share_of_time(self._budget.minutes or math.inf))
        scores = [each for search in self._searches for each in search.scores().values()]
        self._show(min(share, 1), f"{ended:,} trials" + (f", best score {max(scores):.4g}" if scores else ""))

    def choose(self) -> list[Trial]:
        """Each arm's winner. A leader's own score was partly luck, so only further seeds count."""
        leaders = [search.leaders(_leader_count(search)) for search in self._searches]
        if not all(leaders):
            raise self._failure("no trial of an arm finished")
        for seeds in (range(RETRIAL_SEEDS, RETRIAL_SEEDS + count) for count in _ROUNDS):
            rivals = [(s, own) for s, own in zip(self._searches, leaders, strict=True) if len(own) > 1]
            self._finish(
                [
                    self._job(search, trial, arm, seed)
                    for search, own in rivals
                    for trial, arm, seed in product(own, search.arms, seeds)
                ],
                "trying the leaders on further seeds",
            )
            for search, own in rivals:
                means = {trial.number: self._mean_score(search, trial, seeds) for trial in own}
                own[:] = sorted(own, key=lambda trial: -means[trial.number])[: _survivors(len(own))]
        return [own[0] for own in leaders]

    def _mean_score(self, search: Search, trial: Trial, seeds: range) -> float:
        names = [[_run_name(arm, trial, seed) for arm in search.arms] for seed in seeds]
        if not all(self._runner.finished(name) for own in names for name in own):
            return -math.inf
        scorer = search.scorer()
        return fmean(scorer([self._runner.score(name) for name in own]) for own in names)

    def _finish(self, jobs: list[Job], purpose: str) -> dict[str, str]:
        """Run those that are unfinished, and give the causes of any failures."""
        unfinished = {job.name: job for job in jobs if not self._runner.finished(job.name)}
        errors = {}
        with closing(self._runner.endings(list(unfinished.values()))) as endings:
            for count, (name, error) in enumerate(endings, 1):
                errors[name] = error
                self._show(1, f"{purpose}: {count} of {len(unfinished)} runs")
        return {name: error for name, error in errors.items() if error}

    def test(self, chosen: list[Trial]) -> Tuned:
        """Write the presets, and run the winners and the starting settings on the user's seeds."""
        runner, presets = self._runner, {}
        for search, trial in zip(self._searches, chosen, strict=True):
            path = presets[search.name] = self._folder / f"{search.name if chosen[1:] else 'best'}.toml"
            write_text(
                path, preset_text([search.settings(trial, arm) for arm in search.arms], runner.rules_alone)
            )
        tests = [(s, trial, arm) for s, trial in zip(self._searches, chosen, strict=True) for arm in s.arms]

        def jobs(search: Search, trial: Trial, arm: Arm) -> list[Job]:
            return [self._job(search, trial, arm, seed) for seed in sorted(arm.seeds)]

        def returns(own: Runner, names: list[str]) -> list[float]:
            return [own.final_return(name) for name in names if own.finished(name)]

        if runner.rules_alone:
            sweep, final = None, runner
            names = [[job.name for job in jobs(*test)] for test in tests]
            errors = self._finish([job for test in tests for job in jobs(*test)], "testing the winners")
        else:
            arms = [replace(arm, settings=search.settings(trial, arm)) for search, trial, arm in tests]
            sweep = self._folder / f"winners-{digest([arm.name for arm in arms])}"
            final, names = replace(runner, folder=sweep), [_run_names(arm) for arm in arms]
            errors = run_sweep(
                arms, sweep, runner.where, lambda now: self._show(1, f"testing the winners: {now.share:.0%}")
            ).errors
        starts = [jobs(search, search.trials[0], arm) if trial.number else [] for search, trial, arm in tests]
        self._finish([job for own in starts for job in own], "testing the starting settings")

        winners = []
        for (search, trial, arm), own, start in zip(tests, names, starts, strict=True):
            tuned = returns(final, own)
            before = returns(runner, [job.name for job in start]) if start else tuned
            winners.append(Winner(search, trial, arm, presets[search.name], tuned, before))
        return Tuned(winners, sweep, errors)


def _pause(trial: Trial, arm: Arm) -> int | None:
    """The step at which the trial is next compared with the others."""
    stage = len(trial.interim_scores) + 1
    return arm.settings.steps * stage // _STAGES if stage < _STAGES and trial.draws else None


def _run_name(arm: Arm, trial: Trial, seed: int) -> str:
    return seeded_name(f"{arm.name}-trial{trial.number}", seed)


def _run_names(arm: Arm) -> list[str]:
    return [run.name for run in runs_of([arm])]


def _leader_count(search: Search) -> int:
    return min(max(len(search.trials) // 8, 2), 6)


def _survivors(leaders: int) -> int:
    """Of a round. Two leaders are settled by the first."""
    return math.ceil(leaders / 2)
