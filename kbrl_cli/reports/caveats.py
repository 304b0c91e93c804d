"""What a reader must know before trusting the tables."""

from collections import Counter
from collections.abc import Collection, Sequence

from kbrl_cli.reports.arms import Arm
from kbrl_cli.reports.comparison import Comparison
from kbrl_cli.reports.statistics import CONFIDENCE, LEVEL, can_differ

METHOD = (
    f"Returns are the agent's own, with advice off. Brackets hold {CONFIDENCE:.0%} bootstrap intervals over "
    "seeds. Steps to goal is a median, and speed-up is the baseline's median over the arm's. A verdict is a "
    f"two-sided Mann-Whitney permutation test at the {LEVEL:.0%} level, of steps to goal and, for runs that "
    "never reach it, of the area under the curve. Where it cannot tell, more seeds may."
)
_CAUSES_SHOWN = 5


def caveats(arms: Sequence[Arm], comparisons: Collection[Comparison]) -> list[str]:
    runs = [run for arm in arms for run in arm.runs]
    done = [arm for arm in arms if arm.done]
    failures = Counter(run.error.strip().partition("\n")[0] for run in runs if run.status == "failed")
    notes = [
        f"{count} of {len(runs)} runs failed, and are left out of the figures: {cause}"
        for cause, count in failures.most_common(_CAUSES_SHOWN)
    ]
    if len(failures) > _CAUSES_SHOWN:
        notes.append(f"Runs failed for {len(failures) - _CAUSES_SHOWN} other causes too: see results.csv.")

    counted = {
        "have not finished. The same command that started them resumes them": sum(
            run.status == "pending" for run in runs
        ),
        "never reached the goal. They are censored, and count as their whole length": sum(
            run.goal is not None and run.steps_to_goal is None for arm in done for run in arm.done
        ),
        "were resumed inexactly, as their environment did not repeat its episode": sum(
            run.exact is False for run in runs
        ),
        "have no learning curve, so their arms have no area under it": sum(
            len(arm.done) - len(arm.history.returns) for arm in done
        ),
    }
    notes += [f"{count} of {len(runs)} runs {what}." for what, count in counted.items() if count]

    if any(arm.stopped_early for arm in done):
        notes.append("Runs that stopped at the goal keep their last return in the curves and areas.")
    if len(runs) > 1 and any(arm.key.method != "none" and not (arm.baseline or arm.whole) for arm in arms):
        notes.append(
            "An arm gets a speed-up and a verdict only beside the same settings with `--rules none`."
        )
    if not all(can_differ(len(each.arm.done), len(each.reference.done)) for each in comparisons):
        notes.append("Some arms have too few finished seeds for any verdict: four on each side are enough.")
    if len(comparisons) > 1:
        notes.append(
            f"The {LEVEL:.0%} level holds for each of the {len(comparisons)} verdicts, not for all at once."
        )
    return notes
