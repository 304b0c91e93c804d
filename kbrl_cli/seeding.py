"""Independent random streams from one seed."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """The uses of randomness. Each has its own stream, so that none disturbs another."""

    WEIGHTS = 0
    LEARNER = 1
    STEERING = 2
    TRAINING_EPISODES = 3
    CURVE_EPISODES = 4
    FINAL_EPISODES = 5
    USER_EPISODES = 6
    GOAL_EPISODES = 7


def derive(seed: int, stream: Stream, *position: int) -> int:
    """A 31-bit seed for one place in a stream. Neighbouring seeds share nothing."""
    sequence = np.random.SeedSequence(seed, spawn_key=(int(stream), *position))
    return int(sequence.generate_state(1)[0] >> 1)
