"""How often the report's findings are wrong, and how often it finds a real effect, on simulated sweeps.

python benchmarks/verdicts.py [SWEEPS]
"""

import sys
from dataclasses import dataclass, replace

import numpy as np

from kbrl_cli.reports.arms import ArmKey, ArmResults, Subject, set_scales
from kbrl_cli.reports.comparison import ENDING, LEARNING, Comparison, compare
from kbrl_cli.reports.history import Curve, History
from kbrl_cli.reports.results import Result

BUDGET, TOP = 20_000, 500
STEPS = np.arange(0, BUDGET + 1, 1000)


@dataclass(frozen=True)
class Learner:
    """Its return climbs to `TOP` in a log-normal number of steps, and evaluations add normal noise.

    With probability `collapses`, it later falls to between 10 and 200, and stays there.
    """

    median_steps: float = 6000
    collapses: float = 0
    noise: float = 5
    goal: float | None = 475
    stops: bool = False


SCENARIOS = {
    "steady": Learner(),
    "noisy evaluations": Learner(noise=60),
    "a fifth collapse": Learner(collapses=0.2),
    "half collapse": Learner(collapses=0.5),
    "half collapse, no goal": Learner(collapses=0.5, goal=None),
    "tied steps to goal": Learner(median_steps=1000, noise=0),
    "noisy, stopping at the goal": Learner(noise=60, stops=True),
    "half censored, stopping at the goal": Learner(median_steps=BUDGET, collapses=0.2, stops=True),
}
# Seeds, and arms beside the baseline.
SHAPES = ((4, 1), (5, 1), (10, 1), (5, 6))


def simulate(learner: Learner, seeds: int, rng: np.random.Generator) -> ArmResults:
    key = ArmKey(Subject("env", "", "dqn"), "rules", "teach", "", "")
    runs, curves = [], []
    for seed in range(seeds):
        true = np.minimum(TOP * STEPS / rng.lognormal(np.log(learner.median_steps), 0.5), TOP)
        if rng.random() < learner.collapses:
            true[rng.integers(len(STEPS) // 2, len(STEPS)) :] = rng.uniform(10, 200)
        curve, confirming, fresh = rng.normal(true, learner.noise, (3, len(STEPS))).clip(0, TOP)
        passed = np.flatnonzero(np.minimum(curve, confirming) >= (learner.goal or np.inf))
        last = passed[0] if learner.stops and len(passed) else len(STEPS) - 1
        figures = {"steps": STEPS[last], "episodes": 1, "final_return": fresh[last], "goal": learner.goal}
        figures["steps_to_goal"] = STEPS[passed[0]] if len(passed) else None
        names = {"env": "env", "algo": "dqn", "rules": "rules", "method": "teach", "folder": ""}
        runs.append(Result(**names, **figures, seed=seed, status="done"))
        curves.append(Curve(STEPS[: last + 1], curve[: last + 1]))
    return ArmResults(key, runs, History(curves), {"steps": BUDGET, "stop_at_goal": learner.stops})


def sweep(baseline: Learner, others: list[Learner], seeds: int, rng: np.random.Generator) -> list[Comparison]:
    reference, *arms = (simulate(learner, seeds, rng) for learner in (baseline, *others))
    set_scales([reference, *arms])
    return compare([(arm, reference) for arm in arms])


def wrong_findings(learner: Learner, seeds: int, arms: int, sweeps: int) -> float:
    """The share of sweeps of equal arms that have any finding at all."""
    rng = np.random.default_rng([seeds, arms])
    made = (sweep(learner, [learner] * arms, seeds, rng) for _ in range(sweeps))
    return float(np.mean([any(each.verdict != "cannot tell" for each in family) for family in made]))


def found(
    baseline: Learner, other: Learner, kind: str, word: str, seeds: int, arms: int, sweeps: int
) -> float:
    """The share of sweeps in which `other` gets this finding, while the remaining arms equal the baseline."""
    rng = np.random.default_rng([seeds, arms])
    made = (sweep(baseline, [other] + [baseline] * (arms - 1), seeds, rng) for _ in range(sweeps))
    return float(np.mean([family[0].finding(kind) == word for family in made]))


def main(sweeps: int = 600) -> None:
    header = " | ".join(f"{seeds} seeds, {arms + 1} arms" for seeds, arms in SHAPES)
    print(f"| Any finding between equal arms | {header} |")
    for name, learner in SCENARIOS.items():
        print(
            f"| {name} | {' | '.join(f'{wrong_findings(learner, *shape, sweeps):.1%}' for shape in SHAPES)} |"
        )

    quick = Learner(median_steps=3000)
    noisy = replace(quick, noise=30)
    effects = {
        "a collapse in every seed": (quick, replace(quick, collapses=1), ENDING, "lower"),
        "the same, with noisy evaluations": (noisy, replace(noisy, collapses=1), ENDING, "lower"),
        "four times fewer steps": (Learner(8000), Learner(2000), LEARNING, "sooner"),
        "two times fewer steps": (Learner(8000), Learner(4000), LEARNING, "sooner"),
    }
    print(f"\n| Found | {header} |")
    for name, effect in effects.items():
        print(f"| {name} | {' | '.join(f'{found(*effect, *shape, sweeps // 2):.1%}' for shape in SHAPES)} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
