"""A paper's claim as a range for one estimate, and the verdict on it."""

import math
from typing import Any

import pandas as pd
from pydantic import BaseModel, ConfigDict

from kbrl_cli.reports import statistics
from kbrl_cli.reports.statistics import CONFIDENCE, Difference, Estimate, Limits

FEWEST_SEEDS = 3
NOT_COMPARABLE = "not comparable"
RULE = (
    f"Brackets hold {CONFIDENCE:.0%} Student intervals of a mean over seeds, or Welch intervals of a "
    "difference of two, cut to the values that are possible. "
    "A claim is reproduced if its interval lies wholly inside the claimed range, and not reproduced if "
    f"wholly outside. Otherwise, or with fewer than {FEWEST_SEEDS} seeds an arm, we cannot tell. The level "
    "holds for each verdict, not for all at once."
)


class Claim(BaseModel):
    """In each group, the mean `figure` of `arm`, less that of `against`, lies between `low` and `high`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    text: str
    figure: str
    arm: str
    against: str | None = None
    low: float | dict[str, float] = -math.inf
    high: float = math.inf

    def assess(self, group: str, runs: pd.DataFrame, on_objects: bool, limits: Limits) -> dict[str, Any]:
        """A row of claims.csv, from one group's runs."""
        arms = [self.arm, *filter(None, [self.against])]
        samples = [runs.loc[runs["arm"] == arm, self.figure].dropna().to_numpy(float) for arm in arms]
        row = {"claim": self.text, "group": group, "seeds": (seeds := min(map(len, samples)))}
        if not seeds:
            return row | {"value": None, "low": None, "high": None, "verdict": "not run"}
        if self.against:
            estimate = Difference(samples[0], samples[1], limits).estimate()
        else:
            estimate = statistics.mean(samples[0], limits)
        low = self.low[group] if isinstance(self.low, dict) else self.low
        said = verdict(estimate, seeds, low, self.high)
        if on_objects:
            # Which arm leads can be asked of any observation. A score cannot.
            said = f"{said}, on objects" if self.against else NOT_COMPARABLE
        return row | vars(estimate) | {"verdict": said}


def verdict(estimate: Estimate, seeds: int, low: float, high: float) -> str:
    """An interval that touches an end decides nothing, as when no run of either arm reached the goal."""
    if seeds < FEWEST_SEEDS or estimate.low is None or estimate.high is None:
        return "cannot tell"
    if low < estimate.low and estimate.high < high:
        return "reproduced"
    return "not reproduced" if estimate.high < low or high < estimate.low else "cannot tell"
