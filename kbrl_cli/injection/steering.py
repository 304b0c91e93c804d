"""From what an agent wants and what the rules say to the action that is executed.

Actions are indices here. An agent states its wishes as *preferences*, one number an action, and
takes the best among those open to it. Q-values give the greedy choice, uniform noise a random one,
and logits plus Gumbel noise a draw from the softmax restricted to the open actions.
"""

from collections.abc import Sequence
from random import Random

from kbrl_cli.knowledge.decision import Decision


def best(preferences: Sequence[float], options: Sequence[int]) -> int:
    """The most preferred of `options`; the first of them on a tie."""
    return max(options, key=preferences.__getitem__)


def _choose(options: Sequence[int], preferences: Sequence[float] | None, random: Random) -> int:
    """The best of `options` (masking) or, with no preferences, a uniform draw from them (overriding)."""
    if len(options) == 1:
        return options[0]
    return random.choice(options) if preferences is None else best(preferences, options)


def steer(
    action: int,
    decision: Decision,
    advise: bool,
    random: Random,
    shield_preferences: Sequence[float] | None = None,
    advice_preferences: Sequence[float] | None = None,
) -> int:
    """Put `action` through the shield and then, if `advise`, through the advice.

    Each of the two masks if it is given the agent's preferences, and overrides if not.
    """
    if action not in decision.allowed_indices:
        action = _choose(decision.allowed_indices, shield_preferences, random)
    if advise and decision.advised_indices and action not in decision.advised_indices:
        action = _choose(decision.advised_indices, advice_preferences, random)
    return action
