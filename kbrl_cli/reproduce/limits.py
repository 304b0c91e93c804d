"""The values that an experiment's figures can take, to which their intervals are cut."""

import math
from collections.abc import Mapping
from typing import Any

from kbrl_cli.reports.statistics import UNLIMITED, Limits

# GridWorld's worst episode enters a trap on its 500th step, and its best takes the shortest path.
_RETURNS = {
    "cartpole": (0, 500),
    "cartpole-v2": (0, 1000),
    "gridworld": (-1099, 587),
    "pong": (-21, 21),
    "breakout": (0, 864),
}
_LENGTHS = {"steps_to_goal": "steps", "episodes": "max_episodes"}
_TIMES = {"milliseconds": (0, math.inf), "added_percent": (-100, math.inf)}


def limits(figure: str, settings: Mapping[str, Any]) -> Limits:
    """For a column of runs.csv. All but the lengths and times are returns."""
    if figure in _LENGTHS:
        return 0, settings.get(_LENGTHS[figure]) or math.inf
    return _TIMES.get(figure) or _RETURNS.get(settings.get("env", ""), UNLIMITED)
