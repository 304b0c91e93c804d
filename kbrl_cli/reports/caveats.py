"""What a reader must know before trusting the tables."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from kbrl_cli.reports.arms import ArmResults
from kbrl_cli.reports.baselines import listed
from kbrl_cli.reports.comparison import ENDING, LEARNING, METRIC, Comparison
from kbrl_cli.reports.figures import Figures
from kbrl_cli.reports.statistics import CONFIDENCE, LEVEL, POWER
from kbrl_cli.reports.tables import number
from kbrl_cli.reports.trust import trust_notes

METHOD = (
    f"Returns are the agent's own, with advice off. Brackets hold {CONFIDENCE:.0%} intervals over seeds, cut "
    "to the returns seen. Learning is compared on the logarithm of the steps to the goal, so a speed-up is a "
    "ratio of geometric means, or else on the area under the curve. The ending is compared on the final "
    "return. Each finding is a two-sided Welch test, whose interval and p-value allow for the other findings "
    f"on its environment (Bonferroni, at {LEVEL:.0%})."
)
_CAUSES_SHOWN = 5
_UNLIKE = {
    LEARNING: "Learning is not compared, as the arms differ in where they stop, or lack curves",
    ENDING: "The ending is not compared, as the arms differ in their length or in where they stop",
    METRIC: "The metric is not compared, as an arm lacks it, or has other rules, another goal or length",
}


def caveats(figures: Mapping[ArmResults, Figures], comparisons: Collection[Comparison]) -> list[str]:
    arms = list(figures)
    about = defaultdict(list)
    for comparison in comparisons:
        for remark in _on_comparison(comparison):
            about[remark].append(comparison.arm)
    for baseline in dict.fromkeys(each.reference for each in comparisons if not each.reference.whole):
        if _never_beat_random_play(baseline):
            about["A speed-up means little, as the baseline never beat random play"].append(baseline)
    return [
        *_on_runs(arms),
        *(f"{remark}: {listed(list(dict.fromkeys(own)), arms)}." for remark, own in about.items()),
        *_below_the_rules(figures),
        *trust_notes(arms),
        *_on_findings(comparisons),
    ]


def _on_runs(arms: Sequence[ArmResults]) -> Iterator[str]:
    runs = [run for arm in arms for run in arm.runs]
    done = [run for arm in arms for run in arm.done]
    failures = Counter(run.error.strip().partition("\n")[0] for run in runs if run.status == "failed")
    for cause, count in failures.most_common(_CAUSES_SHOWN):
        yield f"{count} of {len(runs)} runs failed, and are left out of the figures: {cause}"
    if len(failures) > _CAUSES_SHOWN:
        yield f"Runs failed for {len(failures) - _CAUSES_SHOWN} other causes too: see results.csv."

    counted = {
        "have not finished, or were deleted. The same command that started them completes them": sum(
            run.status == "pending" for run in runs
        ),
        "never reached the goal. They are censored, and count as their whole length": sum(
            run.goal is not None and run.steps_to_goal is None for run in done
        ),
        "were resumed, and may differ from an unbroken run": sum(run.exact is False for run in runs),
        "are of an environment that ignores its seed, so they cannot be repeated": sum(
            run.seeded is False for run in done
        ),
        "are of format 1, in which no fresh episodes confirmed a goal. One lucky evaluation may have set "
        "their steps to goal and, if they stopped there, their final return": sum(
            run.stopped_at_goal is None and run.steps_to_goal is not None for run in done
        ),
        "are ablations of format 1, which did not count violations of the rule that they lacked": sum(
            run.stopped_at_goal is None and bool(run.without) for run in done
        ),
        "have no learning curve, so their arms have no area under it": sum(
            len(arm.done) - len(arm.history.returns) for arm in arms if arm.done
        ),
    }
    yield from (f"{count} of {len(runs)} runs {what}." for what, count in counted.items() if count)

    if truncated := sum(run.truncated or 0 for run in done):
        played = sum(run.final_episodes or 0 for run in done)
        yield f"{truncated:,} of {played:,} final episodes ended at a step cap."
    if any(arm.stops and arm.reached.any() for arm in arms):
        yield (
            "Runs that stopped at the goal keep their last return in the curves and areas. They cannot show "
            "a later collapse, so the ending counts only how far a run fell short of the goal."
        )


def _on_comparison(comparison: Comparison) -> Iterator[str]:
    yield from (_UNLIKE[kind] for kind in comparison.kinds if kind not in comparison.evidence)
    if not all(each.measure.difference.testable for each in comparison.evidence.values()):
        yield "There are too few finished seeds for any finding, and four on each side are enough"


def _never_beat_random_play(arm: ArmResults) -> bool:
    """No run's best or last model is above random play by more than random play's own scatter."""
    random = np.array(arm.history.finals["random"])
    if not len(random):
        return False
    margin = 3 * random.std(ddof=1) if len(random) > 1 else 0
    return bool(np.nanmax([arm.values("best_return"), arm.values("final_return")]) <= random.mean() + margin)


def _below_the_rules(figures: Mapping[ArmResults, Figures]) -> Iterator[str]:
    below = [
        (arm, number(row["final_return"]), number(row["rules_return"]))
        for arm, row in figures.items()
        if arm.done and not arm.whole and row["final_return"] < row.get("rules_return", -np.inf)
    ]
    below = [(arm, own, alone) for arm, own, alone in below if own != alone]
    for arm, own, alone in below[:_CAUSES_SHOWN]:
        name = listed([arm], list(figures))
        yield f"The agent ends below the rules alone, at {own} against {alone}: {name}."
    if len(below) > _CAUSES_SHOWN:
        yield f"So it does in {len(below) - _CAUSES_SHOWN} more arms: see report/arms.csv."


def _on_findings(comparisons: Collection[Comparison]) -> Iterator[str]:
    shown = [each.evidence[kind] for each in comparisons for kind in each.kinds if kind in each.evidence]
    if needed := list(filter(None, (each.seeds_needed for each in shown))):
        span = " to ".join(f"{seeds:,}" for seeds in sorted({min(needed), max(needed)}))
        yield (
            f"About {span} seeds an arm would settle a `cannot tell`, with {POWER:.0%} power, if its effect "
            "and spread stay as they are."
        )
    if metric := next((each.metric for each in comparisons), None):
        better, other = ("higher", "lower") if metric.higher_is_better else ("lower", "higher")
        yield f"Verdicts are on {metric.name}, and {better} is better. `{metric.name}:{other}` reverses that."
