"""The table of docs/suite.md, from sweeps of experiments/suite: `python benchmarks/suite.py FOLDER ...`."""

import sys
from pathlib import Path

import pandas as pd

STEADY = 0.1  # how far the last model may be below the best, as a share of the best's lead over random play


def main() -> None:
    runs = pd.concat(pd.read_csv(Path(folder, "results.csv")) for folder in sys.argv[1:])
    runs["algo"] += (", " + runs.variant.astype("string")).fillna("")
    print("| Task | Learner | Steps | Seeds | Random | Last model: mean | lowest | Steady |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for (env, algo, steps), arm in runs[runs.status == "done"].groupby(["env", "algo", "steps"], sort=False):
        last, random = arm.final_return, arm.random_return.mean()
        steady = (arm.best_return - last <= STEADY * (arm.best_return - random).abs()).sum()
        returns = " | ".join(f"{value:.4g}" for value in (random, last.mean(), last.min()))
        print(f"| {env} | {algo} | {steps:,.0f} | {len(arm)} | {returns} | {steady} |")


if __name__ == "__main__":
    main()
