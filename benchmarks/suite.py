"""The tables of docs/suite.md, from sweeps of experiments/suite: `python benchmarks/suite.py FOLDER ...`."""

import sys
from pathlib import Path

import pandas as pd

STEADY = 0.1  # how far the last model may be below the best, as a share of the best's lead over random play


def print_tasks(runs: pd.DataFrame) -> None:
    print("| Task | Learner | Steps | Seeds | Random | Last model: mean | lowest | Steady |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for (env, algo, steps), arm in runs.groupby(["env", "algo", "steps"], sort=False):
        last, random = arm.final_return, arm.random_return.mean()
        steady = (arm.best_return - last <= STEADY * (arm.best_return - random).abs()).sum()
        returns = " | ".join(f"{value:.4g}" for value in (random, last.mean(), last.min()))
        print(f"| {env} | {algo} | {steps:,.0f} | {len(arm)} | {returns} | {steady} |")


def print_ablation(runs: pd.DataFrame) -> None:
    table = runs.pivot_table("final_return", ["algo", "variant"], "env", sort=False)
    print("| Learner | With |", " | ".join(table.columns), "|\n|---|---|" + "--:|" * len(table.columns))
    for (algo, variant), *returns in table.itertuples():
        print(
            f"| {algo} | {variant.removeprefix('arm=')} |", " | ".join(f"{each:.3g}" for each in returns), "|"
        )


def main() -> None:
    runs = pd.concat(pd.read_csv(Path(folder, "results.csv")) for folder in sys.argv[1:])
    (print_ablation if runs.variant.notna().all() else print_tasks)(runs[runs.status == "done"])


if __name__ == "__main__":
    main()
