"""Processor time and memory of a decision under a joint shield, as the components grow.

A step decides a new state, chooses each component, and tests the action.
The time is that of the quickest block of steps.
The memory is the most that an early step allocates, while the caches are still empty.
"""

import gc
import time
import timeit
import tracemalloc
from collections.abc import Callable
from random import Random

import numpy as np
from gymnasium import spaces

from kbrl_cli.knowledge.components.space import ActionSpace
from kbrl_cli.knowledge.rules import Rules
from kbrl_cli.knowledge.world import World, layout_of

BLOCKS, STEPS = 5, 40
SIZES = (5, 10, 20, 40, 80)
CAPACITY = "action overfill := sum(act[P] for P in 0..{last}) > {room}.\n-overfill.\n"
RESTOCK = "action restock(P) := act[P] == clip(3 - floor(obs[P]), 0, 5) for P in 0..{last}.\nrestock(P).\n"
WEIGHT = "action heavy := sum(obs[P] * act[P] for P in 0..{last}) > 2 * obs[-1].\n-heavy.\n"
FILES = {
    "capacity, in whole numbers": (CAPACITY, "floor(obs[-1])"),
    "capacity, never the same twice": (CAPACITY, "obs[-1]"),
    "that, with advice on each": (CAPACITY + RESTOCK, "obs[-1]"),
    "that, with a limit on weight too": (CAPACITY + RESTOCK + WEIGHT, "obs[-1]"),
}


def stepper(text: str, room: str, size: int) -> Callable[[], None]:
    space = ActionSpace.of(spaces.MultiDiscrete([6] * size))
    world = World("depot", layout_of(spaces.Box(0, 999, (size + 1,))), range(0), components=space)
    rules = Rules("depot.bc", text.format(last=size - 1, room=room), world)
    random, rng = Random(0), np.random.default_rng(0)

    def step() -> None:
        obs = np.append(rng.uniform(0, 4, size), rng.uniform(size, 3 * size)).astype(np.float32)
        decision, chosen = rules.decide_components(obs), tuple[int, ...]()
        for _ in range(size):
            chosen += (random.choice(decision.next(chosen).allowed_indices),)
        assert not decision.is_unsafe(decision.values(chosen))

    return step


def main() -> None:
    print("| Rules |", " | ".join(f"{size} components" for size in SIZES), "|")
    for name, (text, room) in FILES.items():
        cells = []
        for size in SIZES:
            step = stepper(text, room, size)
            step()
            tracemalloc.start()
            step()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            seconds = min(timeit.repeat(step, gc.enable, time.process_time, BLOCKS, STEPS)) / STEPS
            cells.append(f"{seconds * 1e3:.2f} ms, {peak / 1e3:.0f} kB")
        print(f"| {name} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
