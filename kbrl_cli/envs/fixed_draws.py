"""Makes the random draws of a constructor, such as a generated map, the same in every copy."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
from gymnasium.utils import seeding


@contextmanager
def global_generators_restored() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def seed_global_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)


@contextmanager
def fixed_draws() -> Iterator[None]:
    """Within the block, global generators and new unseeded ones (NumPy's, Gymnasium's) draw fixed numbers.

    Afterwards those new ones are as unseeded as their author left them, or else every copy of an
    environment, under every seed, would meet the same noise.
    """
    made: list[np.random.Generator] = []
    active = True

    def with_fixed_seed(create: Callable[..., Any]) -> Callable[..., Any]:
        def create_seeded(seed: Any = None) -> Any:
            # A module that is imported within the block may keep this function.
            if seed is not None or not active:
                return create(seed)
            result = create(len(made))
            made.append(result[0] if isinstance(result, tuple) else result)
            return result

        return create_seeded

    try:
        with (
            global_generators_restored(),
            patch.object(np.random, "default_rng", with_fixed_seed(np.random.default_rng)),
            patch.object(seeding, "np_random", with_fixed_seed(seeding.np_random)),
        ):
            seed_global_generators(0)
            yield
    finally:
        active = False
        for generator in made:
            generator.bit_generator.state = np.random.PCG64().state
