"""An episode one environment step at a time, where an action is made of several choices."""

from collections.abc import Iterator
from dataclasses import dataclass

from kbrl_cli.injection.component_task import ComponentTask
from kbrl_cli.knowledge.components.joint import Values
from kbrl_cli.runs.evaluation import Player, walk


@dataclass
class WholeAction:
    values: Values
    proposed: Values
    """Each component as the player proposed it, after those before it as they were executed."""
    preferences: dict[str, float]
    """The player's, for each value of each component; or for each action, if they are numbered."""


def whole_actions(player: Player, task: ComponentTask, seed: int) -> Iterator[WholeAction]:
    """Like `walk`: each action comes while `task` is still in the state in which it is taken."""
    proposed: list[int] = []
    preferences: dict[str, float] = {}
    for choice in walk(player, task, seed):
        # The network also scores the indices that pad a narrow component, which are no values.
        proposed.append(
            choice.proposed if choice.proposed < task.choices.sizes[len(task.chosen)] else choice.action
        )
        preferences |= zip(_options(task), choice.preferences, strict=False)
        if len(proposed) == task.n_choices:
            values = tuple(task.values_of([*task.chosen, choice.action]))
            values = task.joint.follow(values) if task.exact else values
            yield WholeAction(values, tuple(task.values_of(proposed)), preferences)
            proposed, preferences = [], {}


def _options(task: ComponentTask) -> list[str]:
    space = task.components
    if task.choices.numbered:
        return [space.text(task.values_of([index])) for index in range(task.n_actions)]
    component = space.components[len(task.chosen)]
    return [f"{component.name} = {value:g}" for value in component.values]
