"""Folders of made-up runs in the form that training leaves. The benchmark uses them too."""

import csv
import json

import numpy as np

from kbrl_cli.csv_text import guard
from kbrl_cli.reports.results import write_results

RULES = ("move(left) if leaning(left).", "-move(right) if at(rightest).")


def _write_csv(path, header, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header.split(","), *rows])


def write_sweep(folder, planned, arms=None):
    (folder / "sweep.json").write_text(json.dumps({"format": 2, "arms": arms or {}}))
    return write_results(folder, planned)


def write_run(
    sweep, seed, learns_at, *, budget=10_000, goal=475.0, stop=False, finished=True, texts=RULES, **given
):
    """A run whose return climbs straight from 0 to 475 at step `learns_at`, and on to 500. Gives its plan."""
    names = {
        "env": "cartpole",
        "obs": "state",
        "algo": "dqn",
        "rules": "none",
        "method": "none",
        "seed": seed,
    }
    plan = names | {key: given.pop(key) for key in (*names, "variant", "without") if key in given}
    number = write_run.count = getattr(write_run, "count", 0) + 1
    folder = sweep / f"run-{number}"
    folder.mkdir(parents=True)
    settings = {key: plan[key] for key in names} | {"steps": budget, "goal": goal, "stop_at_goal": stop}
    settings |= given.pop("settings", {})
    version = given.pop("format", 2)
    (folder / "config.json").write_text(json.dumps({"format": version, "settings": settings}))

    steps = np.arange(0, budget + 1, 250)
    returns = np.minimum(475 * steps / learns_at, 500)
    returns = np.interp(steps, *given.pop("curve")) if "curve" in given else returns
    returns[-1] = given.pop("ends_at", returns[-1])
    reached = None if goal is None else next((int(step) for step in steps[returns >= goal]), None)
    if stop and reached is not None:
        steps, returns = steps[steps <= reached], returns[steps <= reached]
    last, advised = int(steps[-1]), plan["method"] != "none"
    rows = [(step, step // 50, "agent", 10, value, 0, 0) for step, value in zip(steps, returns, strict=True)]
    modes = {"assisted": 490, "rules": 440} if advised else {}
    modes |= {"final": returns[-1], "random": 20 + seed % 3} if version == 2 else {}
    modes |= given.pop("modes", {})
    if finished:
        rows += [(last, last // 50, mode, 10, value, 0, 0) for mode, value in modes.items()]
    _write_csv(folder / "eval.csv", "step,episode,mode,episodes,mean_return,std_return,violations", rows)
    _write_csv(
        folder / "progress.csv", "step,advice_rate", [(s, advised * 0.5 ** (s / 2000)) for s in steps[1:]]
    )
    tallies = [
        (step, rule, rule + 3, "advice", guard(text), 250, 100, 10, min(100, 50 + step // 100))
        for step in steps[1:]
        for rule, text in enumerate(texts * advised)
    ]
    _write_csv(folder / "rules.csv", "step,rule,line,kind,text,steps,fired,overrode,agreed", tallies)
    if finished:
        summary = {key: plan[key] for key in names} | {
            "steps": last,
            "episodes": last // 50,
            "final_return": returns[-1],
            "best_return": returns.max(),
            "goal": goal,
            "steps_to_goal": reached,
            "episodes_to_goal": reached and reached // 50,
            "violations": 0 if advised else None,
            "dead_ends": 0 if advised else None,
            "train_seconds": 1.5,
            "compiled": True,
            "exact": True,
            "counts": {},
        }
        if version == 2:
            summary |= {"stopped_at_goal": stop and reached is not None, "truncated": 0, "final_episodes": 10}
        (folder / "summary.json").write_text(json.dumps(summary | given))
    return plan | {"folder": folder.name}
