"""A trial's score: mostly how well it ends, and a little how soon it learnt. It is in units of return."""

import math
from pathlib import Path
from statistics import fmean

import pandas as pd

from kbrl_cli.reading import reading

_ENDING = 0.2  # the share of a run that counts as its ending
_BEST_EPISODES = 0.1
_CURVE_WEIGHT, _TRAINING_WEIGHT = 0.05, 0.01


def score(folder: Path, until: float = math.inf) -> float:
    """The score of the run in `folder`, from what it had done by step `until`.

    The ending spans several evaluations, so an agent that swings scores less than one that holds.
    The best training episodes set runs apart whose evaluations are all at the floor: an exploring
    agent stumbles on a reward before the greedy one finds it.
    """
    with reading(folder / "eval.csv"):
        evaluations = pd.read_csv(folder / "eval.csv")
        evaluations = evaluations[evaluations["mode"].isin(["agent", "final"]) & (evaluations.step <= until)]
    with reading(folder / "monitor.csv"):
        episodes = pd.read_csv(folder / "monitor.csv", skiprows=1)
        returns = sorted(episodes.r[episodes.step <= until], reverse=True)

    last = evaluations[evaluations.step >= (1 - _ENDING) * evaluations.step.max()]
    ending = (last.mean_return * last.episodes).sum() / last.episodes.sum()
    curve = evaluations.mean_return[evaluations["mode"] == "agent"].mean()
    training = fmean(returns[: math.ceil(_BEST_EPISODES * len(returns))]) if returns else curve
    return float(ending + _CURVE_WEIGHT * (curve - ending) + _TRAINING_WEIGHT * (training - ending))
