"""What the rule language costs: decisions, loading, checking, memory, and refusals.

    python benchmarks/rules.py [decisions] [loading] [checking] [memory] [refusals]

Times are processor time on one core, the best of five rounds where there are rounds. `memory` takes
about a minute and the others a few seconds each.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import psutil
from gymnasium import spaces

from kbrl_cli.envs.config import EnvConfig
from kbrl_cli.envs.make import make_env, resolve_env
from kbrl_cli.envs.rule_files import load_rules
from kbrl_cli.knowledge.rules import Rules
from kbrl_cli.knowledge.world import World, layout_of
from kbrl_cli.runs.settings import resolve_knowledge
from kbrl_cli.tools.check import check_rules

PAPERS = {
    "cartpole.bc": "cartpole",
    "gridworld.bc": "gridworld",
    "pong.bc": "pong",
    "breakout.bc": "breakout",
    "cartpole-v2-precise.bc": "cartpole-v2",
    "cartpole-v2-cloud.bc": "cartpole-v2",
}
LARGE = World("large", layout_of(spaces.Box(0, 1, (200,))), range(500))
ACTIONS = "action assign(J, M) := J * 10 + M for J in 0..49, M in 0..9.\n"
SCHEDULING = f"""{ACTIONS}
fluent full(M) := obs[M] > 0.5 for M in 0..9.
fluent idle(M) := obs[10 + M] > 0.5 for M in 0..9.
fluent done(J) := obs[20 + J] > 0.5 for J in 0..49.
fluent urgent(J) := obs[70 + J] > 0.5 for J in 0..49.
fluent small(J) := obs[120 + J] > 0.5 for J in 0..49.
fluent late(J) := obs[170 + J] > 0.5 for J in 0..29.
-assign(J, M) if full(M).
-assign(J, M) if done(J).
fallback any.
assign(J, M) if urgent(J) & small(J) & idle(M) default -late(J).
"""
REFUSED = {
    "#script": "asp { #script (python) import os #end. }",
    "#include": 'asp { #include "other.lp". }',
    "Python in an expression": 'move(left) if __import__("os").getpid() > 0.',
    "grounding without end": "n(0). n(X + 1) if n(X). move(left) if n(7).",
    "grounding a huge range": "asp { n(1..2000000000). advise(move(left)). }",
    "hard solving": "asp { 1 {in(P,1..15)} 1 :- P=1..16. :- in(P,H), in(Q,H), P<Q. advise(move(left)). }",
    "a 100 MB file": "move(left).\n" * 8_400_000,
}


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def microseconds_each(rules: Rules, states: Sequence[tuple[Any, Any]]) -> float:
    def decide_all() -> None:
        for obs, info in states:
            rules.decide(obs, info)

    return seconds(decide_all) / len(states) * 1e6


def decisions() -> None:
    for file, name in PAPERS.items():
        with make_env(resolve_env(EnvConfig(env=name))) as env:
            rules, states, random = load_rules(file, env), [env.reset(seed=0)], Random(0)
            while len(states) < 2000:
                obs, _, terminated, truncated, info = env.step(
                    random.choice(sorted(rules.decide(*states[-1]).allowed))
                )
                states.append(env.reset() if terminated or truncated else (obs, info))
            print(f"{file}, cached: {min(microseconds_each(rules, states) for _ in range(5)):.2f} µs")
    rules, rng = Rules("large.bc", SCHEDULING, LARGE), np.random.default_rng(0)
    rounds = [microseconds_each(rules, [(obs, None) for obs in rng.random((200, 200))]) for _ in range(5)]
    print(f"500 actions, {len(rules.program.observed)} fluents, uncached: {min(rounds):.0f} µs")


def loading() -> None:
    text = ACTIONS + "fluent on(I) := obs[I] > 0.5 for I in 0..199.\n"
    for i in range(1000):
        head = f"{'-' * (i % 2)}assign({i % 50}, {i // 100}, t+1)"
        text += f"{head} if on({i % 200}, t) & obs[{i * 7 % 200}] < {i / 1000} default -on({i * 3 % 200}).\n"
    print(f"loading 1,000 rules: {seconds(lambda: Rules('many.bc', text, LARGE)):.2f} s")


def checking() -> None:
    """`kbrl check` on a rule for each band of the pole's angle, without the imports."""
    for count in (300, 1000, 3000):
        edges = np.linspace(-0.1, 0.1, count + 1)
        text = "".join(
            f"move({('left', 'right')[i % 2]}) if {edges[i]:.6f} < pole_angle <= {edges[i + 1]:.6f}.\n"
            for i in range(count)
        )
        start = time.process_time()
        check_rules(resolve_knowledge(env="cartpole", rules="bands.bc", rules_text=text))
        print(f"checking {count:,} rules: {time.process_time() - start:.1f} s")


def memory() -> None:
    rules, rng = Rules("large.bc", SCHEDULING, LARGE), np.random.default_rng(0)
    for states in range(1, 100_001):
        rules.decide(rng.random(200))
        if states in (2_000, 10_000, 50_000, 100_000):
            print(f"after {states:,} distinct states: {psutil.Process().memory_info().rss / 2**20:.1f} MB")


def refusals() -> None:
    """Whole commands, in wall-clock time, with their address space capped at 2 GB."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in REFUSED.items():
            (path := Path(folder) / "my.bc").write_text(text)
            command = [
                sys.executable,
                "-m",
                "kbrl_cli",
                "explain",
                path,
                "--env",
                "cartpole",
                "--state",
                "0,0,0,0",
            ]
            start = time.perf_counter()
            capped = ["sh", "-c", 'ulimit -v 2097152; exec "$@"', "sh", *command]
            result = subprocess.run(capped, capture_output=True, text=True, check=False)
            cause = result.stderr.partition("\n")[0].replace(f"{folder}/", "")
            print(f"{name}: exit {result.returncode} after {time.perf_counter() - start:.1f} s: {cause}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (decisions, loading, checking, memory, refusals)}
    for wanted in sys.argv[1:] or parts:
        parts[wanted]()
