"""How often the report's intervals cover the truth, and how often it tells two arms of one method apart."""

import sys
from collections.abc import Callable

import numpy as np

from kbrl_cli.reports import statistics


def main(trials: int = 1000) -> None:
    print("| seeds | mean, normal | mean, exponential | difference of means | speed-up | false verdicts |")
    for seeds in (3, 5, 10, 30):
        print(f"| {seeds} | {' | '.join(f'{rate:.1%}' for rate in rates(seeds, trials))} |")


def rates(seeds: int, trials: int) -> list[float]:
    rng = np.random.default_rng(seeds)

    def covers(truth: float, estimate: Callable[[], statistics.Estimate]) -> float:
        return np.mean([each.low <= truth <= each.high for each in (estimate() for _ in range(trials))])

    def steps(median: float) -> np.ndarray:
        return rng.lognormal(np.log(median), 0.6, seeds)

    def recorded() -> np.ndarray:
        """As evaluations see them: on a grid, so that many tie, and censored at a budget."""
        return np.minimum(np.ceil(steps(6000) / 1000), 10)

    return [
        covers(0, lambda: statistics.mean(rng.normal(0, 1, seeds))),
        covers(1, lambda: statistics.mean(rng.exponential(1, seeds))),
        covers(2, lambda: statistics.mean_difference(rng.normal(3, 1, seeds), rng.normal(1, 2, seeds))),
        covers(4, lambda: statistics.ratio_of_medians(steps(8000), steps(2000))),
        np.mean([statistics.differ(recorded(), recorded()) for _ in range(trials)]),
    ]


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
