"""Taking up a stored run: an unfinished one, or a finished one that is to go on for longer."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from kbrl_cli.algos.hyperparams import FALLING
from kbrl_cli.algos.replaying import Replaying
from kbrl_cli.errors import UserError
from kbrl_cli.reading import read_json
from kbrl_cli.runs.checkpoint import CHECKPOINT, END_STATE, damaged, read_state
from kbrl_cli.runs.folder import SUMMARY, read_settings
from kbrl_cli.runs.known_envs import is_stateless
from kbrl_cli.runs.migration import learns_as_then, make_room_for_head, stored_checkpoint
from kbrl_cli.runs.models import BEST_MODEL, MODEL, load_weights
from kbrl_cli.runs.run_state import RunState
from kbrl_cli.runs.settings import RELEASE, RunSettings
from kbrl_cli.state import restore, snapshot

log = logging.getLogger("kbrl")

REFILL_STEPS = 2000  # played without updates, at least, where the replay was not kept


def begin(state: RunState, folder: Path) -> None:
    """Give `state` whatever `folder` holds of the run, and put every environment in an episode."""
    if path := next((folder / name for name in (CHECKPOINT, END_STATE) if (folder / name).exists()), None):
        doubts = _from_state(state, path)
    elif (folder / SUMMARY).exists():
        doubts = _from_results(state, folder)
    else:
        state.learner.start_episodes()
        return
    if isinstance(state.learner, Replaying):
        state.learner.updates_from = state.updates_from
    if doubts:
        state.exact = False
        log.warning(
            "This run may differ from an unbroken one, and is marked not exact: %s.", "; ".join(doubts)
        )


def _from_state(state: RunState, path: Path) -> list[str]:
    """Restore a checkpoint or an end state, and give the reasons why that may not be exact."""
    settings, learner, content = state.settings, state.learner, read_state(path)
    try:
        saved = stored_checkpoint(content)
        episodes = [(int(seed), list(actions), obs) for seed, actions, obs in saved["episodes"]]
        length = int(saved["steps"] or read_settings(path.parent).steps)
        step = int(saved["run"]["learner"]["num_timesteps"])
        if length > settings.steps:
            raise UserError(f"{path.parent} has gone on to step {step:,} of {length:,}: give -n {length}")
        replay = saved["run"]["learner"].get("replay")
        choices = length * learner.n_choices
        capacity = min(choices, settings.hyperparams.get("buffer_size", choices))
        had_dropped = False
        if replay and isinstance(learner, Replaying) and learner.replay.buffer_size > capacity:
            _enlarge(replay, learner.replay.rows)
            had_dropped = replay["oldest"] > 0
        make_room_for_head(saved, len(learner.optimiser.weights))
        missing = _restore_part(state, saved["run"])
        if saved["release"] == RELEASE and missing not in ([], ["replay"]):
            raise KeyError(missing[0])
    except (KeyError, IndexError, ValueError, TypeError, RuntimeError, AttributeError) as error:
        raise damaged(path, error) from None

    log.info("Resuming at step %s.", f"{step:,}")
    doubts = _lengthen(settings, length) if length != settings.steps else []
    on_schedule = settings.eval_unit == "steps" and settings.evaluation_after(step - 1) == step
    if length <= step < settings.steps and not on_schedule:
        doubts.append(f"its curve has a point at step {step:,}, where it had ended")
    if had_dropped:
        doubts.append("the shorter run's replay had dropped its oldest steps")
    if not learns_as_then(saved["release"], settings) or missing not in ([], ["replay"]):
        doubts.append("learning has changed since the kbrl that began it")
    if "replay" in missing:
        doubts.append(_refill(state))
    if saved["mid_step"]:
        doubts.append("it was stopped in the middle of a step")
    if not is_stateless(settings):
        doubts.append("an environment may keep state between episodes, which kbrl cannot see or restore")

    # Replaying meets a dead end again, so even a half-made step cannot be used to slip past one.
    lost = [i for i, episode in enumerate(episodes) if not learner.tasks[i].replay(*episode)]
    afresh = saved["mid_step"] or "replay" in missing
    if lost and not afresh:
        doubts.append("the environment did not repeat its episode")
    # All environments must be at the same choice of an action.
    if afresh or (lost and learner.n_choices > 1):
        lost = list(range(len(episodes)))
        learner.start_episodes()
    else:
        for env_index in lost:
            learner.start_episode(env_index)
    state.records.abandoned += [totals for i, totals in enumerate(saved["open_totals"]) if i in lost]
    return doubts


def _from_results(state: RunState, folder: Path) -> list[str]:
    """Go on from a finished run of which only the models and the CSV files are left."""
    settings, learner, records = state.settings, state.learner, state.records
    load_weights(learner, folder / BEST_MODEL)
    state.best_weights.copy_(learner.optimiser.weights)
    load_weights(learner, folder / MODEL)
    summary = read_json(folder / SUMMARY)
    try:
        records.read(folder)
        step, episodes = int(summary["steps"]), len(records.episodes)
        returns = [mean_return for _, mean_return in records.curve()]
        state.seconds, state.latest, state.best = float(summary["train_seconds"]), returns[-1], max(returns)
        if summary["steps_to_goal"] is not None:
            state.goal.reached = [summary["steps_to_goal"], summary["episodes_to_goal"]]
        if settings.has_knowledge:
            totals = [summary["violations"], summary["dead_ends"], *summary["counts"].values()]
            records.abandoned = [[a - b for a, b in zip(totals, records.totals(), strict=True)]]
    except (KeyError, IndexError, ValueError, TypeError) as error:
        raise UserError(
            f"cannot go on from {folder}: its summary or CSV files are damaged ({error!r})"
        ) from None
    clock = step if settings.eval_unit == "steps" else episodes
    state.next_evaluation = settings.evaluation_after(clock)
    counters = {"num_timesteps": step, "explored": step, "_episode_num": episodes}
    # The inputs' scale lies among the weights.
    settled = {"input_range": {"settled": True}, "_started": episodes + learner.n_envs}
    _restore_part(learner, counters | settled)

    log.info("Resuming at step %s.", f"{step:,}")
    doubts = [*_lengthen(settings, read_settings(folder).steps), "only its weights and curves were kept"]
    if isinstance(learner, Replaying):
        doubts.append(_refill(state))
    learner.start_episodes()
    return doubts


def _restore_part(value: Any, saved: dict[str, Any]) -> list[str]:
    """Restore what `saved` has, and name the parts of the state that it lacks, which stay as they are."""
    missing: list[str] = []

    def merged(fresh: Any, stored: Any) -> Any:
        if not (isinstance(fresh, dict) and isinstance(stored, dict)):
            return None if isinstance(stored, dict) and fresh is None else stored
        missing.extend(key for key in fresh if key not in stored and fresh[key] is not None)
        return {key: merged(part, stored[key]) if key in stored else part for key, part in fresh.items()}

    restore(value, merged(snapshot(value), saved))
    return missing


def _lengthen(settings: RunSettings, length: int) -> list[str]:
    """Schedules that span the run take the values that they have in a run of the new length."""
    hyperparams = settings.hyperparams
    spanning = [name for name, value in hyperparams.items() if str(value).startswith(FALLING)]
    if "exploration_fraction" in hyperparams and hyperparams["exploration_steps"] is None:
        spanning.append("exploration_fraction")
    if hyperparams["novelty"]:
        spanning.append("novelty_fraction")
    log.info("The run was to end at step %s, and now ends at %s.", f"{length:,}", f"{settings.steps:,}")
    return [
        f"the schedule of {name} is stretched to the new length, so it may rise again" for name in spanning
    ]


def _refill(state: RunState) -> str:
    """Updates on a nearly empty replay would undo what the network has learnt."""
    settings, step = state.settings, state.learner.num_timesteps
    steps = min(max(settings.hyperparams["learning_starts"], REFILL_STEPS), (settings.steps - step) // 2)
    state.updates_from = step + steps
    return f"its replay is filled anew, for {steps:,} steps without updates"


def _enlarge(replay: dict[str, Any], rows: int) -> None:
    """Move the states of a saved replay to their places in a ring of `rows`, if they had wrapped around."""
    links, payoffs, *by_state, stored_at = replay["filled"]
    written, old_rows = replay["written"], len(by_state[0])
    if written <= old_rows:
        return
    times = np.arange(written - old_rows, written)
    moved = np.empty(old_rows, np.int64)
    moved[times % old_rows] = times % rows
    links[:, :2] = moved[links[:, :2]]
    by_state[2:] = [moved[stacks] for stacks in by_state[2:]]
    tables = [np.zeros((min(written, rows), *table.shape[1:]), table.dtype) for table in by_state]
    for table, old in zip(tables, by_state, strict=True):
        table[moved] = old
    replay["filled"] = [links, payoffs, *tables, stored_at]
    replay["_current"] = moved[replay["_current"]].tolist()
    replay["_pending"] = [[(int(moved[row]), *rest) for row, *rest in steps] for steps in replay["_pending"]]
