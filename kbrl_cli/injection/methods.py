"""The ways of injecting knowledge into a learner, one record each. No torch is imported."""

from dataclasses import dataclass
from typing import Literal

from kbrl_cli.errors import UserError, unknown
from kbrl_cli.injection.schedule import DEFAULT_DECAY
from kbrl_cli.injection.steering import Steering

SHIELD_MODES = ("mask", "replace")


@dataclass(frozen=True)
class Method:
    name: str
    summary: str
    advises: Literal["on schedule", "when exploring", "never"] = "on schedule"
    """On which steps advice steers the action: with probability P(t), or in place of ε-greedy's draw."""
    masks_advice: bool = False
    """The agent takes its best advised action. Otherwise one is drawn uniformly."""
    shields: bool = True
    loss: str | None = None
    """The function in `losses.py` that is added to the learner's own loss."""
    weighs: bool = False
    """Advice is learnt by a head of its own, and taken as far as it pays: see `levels.py` and `trust.py`."""
    clones: bool = False
    """Advice and the loss apply in full for `clone_steps`, and then not at all."""
    shapes: bool = False
    """Leaving the advice costs `shape_penalty`, which fades."""
    decay: float = DEFAULT_DECAY
    """The default of the schedule's."""

    def steering(self, shield_mode: str = "mask") -> Steering:
        if shield_mode not in SHIELD_MODES:
            raise unknown("shield mode", str(shield_mode), SHIELD_MODES)
        return Steering(self.shields, shield_mode == "mask" or not self.shields, self.masks_advice)

    def check_learner(self, learner: str, shield_mode: str, *, epsilon_greedy: bool, on_policy: bool) -> None:
        """Refuse a learner that could not learn correctly with this method."""
        if self.advises == "when exploring" and not epsilon_greedy:
            raise UserError(
                f"method `{self.name}` replaces ε-greedy's random draw, which {learner} does not make: "
                "choose another method, or a learner of the DQN family"
            )
        if on_policy and self.masks_advice and shield_mode == "replace":
            raise UserError(
                f"{learner} would learn from the wrong probabilities with masked advice behind a shield "
                "that replaces: use the shield mode `mask`, or the method `override`"
            )


_RECORDS = (
    Method(
        "teach",
        "the network learns the advice, and takes it where and while it pays (the default)",
        loss="teach",
        weighs=True,
    ),
    Method("clone", "the network imitates the advice, and then learns without it", loss="clone", clones=True),
    Method("shape", "leaving the advice costs a penalty, which fades", advises="never", shapes=True),
    Method("override", "an action outside the advice is replaced, as in KB-DRL"),
    Method("mask", "the policy chooses among the advised actions", masks_advice=True),
    Method("explore", "advice replaces ε-greedy's random draw (DQN family only)", advises="when exploring"),
    Method(
        "none", "the rules are only watched, to count a baseline's violations", advises="never", shields=False
    ),
)
METHODS = {method.name: method for method in _RECORDS}
DEFAULT_METHOD, BASELINE = METHODS["teach"], METHODS["none"]


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise unknown("method", name, METHODS)
    return METHODS[name]
