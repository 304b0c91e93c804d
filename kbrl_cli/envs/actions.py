"""How a learner, which picks one index at a time, chooses an action that has components."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from math import prod

import gymnasium as gym
import numpy as np

from kbrl_cli.envs.conversion import conversion_of
from kbrl_cli.errors import UserError
from kbrl_cli.knowledge.components.joint import JointDecision
from kbrl_cli.knowledge.components.space import ActionSpace
from kbrl_cli.knowledge.decision import Decision

MOST_NUMBERED = 64


def components_of(env: gym.Env) -> ActionSpace | None:
    """The components of the environment's actions, at its levels. None if they are Discrete."""
    if isinstance(env.action_space, gym.spaces.Discrete):
        return None
    return ActionSpace.of(env.action_space, conversion_of(env).levels)


def check_actions(env: gym.Env) -> None:
    """Refuse actions that cannot be chosen among, and levels that would have no effect."""
    space = components_of(env)
    has_box = space is not None and any(component.in_box for component in space.components)
    if conversion_of(env).levels is not None and not has_box:
        raise UserError(f"--levels is for a Box of actions, and these are {env.action_space}: leave it out")


class Choices:
    """An action as `count` choices, each of an index below `width`. Saved models name this class.

    A small product is `numbered`, last component fastest, and takes one choice. Otherwise each component
    takes one, and the network gets `input_size` more inputs: see `inputs`.
    """

    def __init__(self, space: ActionSpace) -> None:
        self.space, sizes = space, space.sizes
        self.numbered = len(sizes) == 1 or prod(sizes) <= MOST_NUMBERED
        self.sizes = (prod(sizes),) if self.numbered else sizes
        self.count, self.width = len(self.sizes), max(self.sizes)
        self.input_size = 2 * (self.count - 1)

    def indices(self, chosen: Sequence[int]) -> tuple[int, ...]:
        """Each component's index, from all the choices of an action."""
        return _numbering(self.space.sizes)[chosen[0]] if self.numbered else tuple(chosen)

    def decision(self, joint: JointDecision, chosen: tuple[int, ...]) -> Decision:
        """What `joint` says of the choice that follows those `chosen`."""
        return joint.numbered() if self.numbered else joint.next(chosen)

    def inputs(self, chosen: Sequence[int]) -> np.ndarray:
        """For each choice but the last, whether it is the latest made; then its (index + 1) / size.

        Both are 0 for a choice that is still to come.
        """
        inputs, first = np.zeros(self.input_size, np.float32), self.count - 1
        if chosen:
            inputs[len(chosen) - 1] = 1
            inputs[first : first + len(chosen)] = [
                (index + 1) / size for index, size in zip(chosen, self.sizes, strict=False)
            ]
        return inputs


@lru_cache(maxsize=16)
def _numbering(sizes: tuple[int, ...]) -> list[tuple[int, ...]]:
    return list(product(*map(range, sizes)))
