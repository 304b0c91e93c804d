"""What summary.json says of a run."""

from collections.abc import Mapping
from typing import Any

from kbrl_cli.runs.evaluation import Scores
from kbrl_cli.runs.run_state import RunState


def summarise(state: RunState, last: Mapping[str, Scores], best: Scores, seeded: bool) -> dict[str, Any]:
    """`last` has the last evaluations by mode, and `best` that of the best model."""
    settings, learner, records, final = state.settings, state.learner, state.records, last["final"]
    # Episodes that were still being played count too: a violation is one wherever it happens.
    unfinished = [task.episode() for task in learner.tasks]
    violations, dead_ends, *counts = records.totals(unfinished) if settings.has_knowledge else (None, None)
    steps_to_goal, episodes_to_goal = state.goal.reached or (None, None)
    return {
        **settings.model_dump(include={"env", "obs", "rules", "algo", "method", "seed"}),
        "steps": learner.num_timesteps,
        "episodes": len(records.episodes),
        "final_return": final.mean_return,
        "final_episodes": final.episodes,
        "truncated": final.truncated,
        "forbidden_choices": final.forbidden_choices,
        "best_return": best.mean_return,
        **{
            f"{mode}_return": last[mode].mean_return if mode in last else None for mode in ("random", "rules")
        },
        "goal": settings.goal,
        "steps_to_goal": steps_to_goal,
        "episodes_to_goal": episodes_to_goal,
        "stopped_at_goal": settings.stop_at_goal and state.goal.reached is not None,
        "violations": violations,
        "dead_ends": dead_ends,
        "counts": dict(zip(records.count_names, counts, strict=True)),
        "train_seconds": round(state.seconds, 6),
        "device": str(learner.device),
        "compiled": learner.optimiser.compiled,
        "seeded": seeded,
        "exact": state.exact,
    }
