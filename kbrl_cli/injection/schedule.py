"""How advice fades with time."""

from dataclasses import dataclass

from kbrl_cli.errors import UserError

# Below 1, so that an on-policy learner keeps a gradient where one action is advised.
DEFAULT_P0 = 0.9
DEFAULT_DECAY = 0.5
DEFAULT_DECAY_STEPS = 5_000


@dataclass(frozen=True)
class Schedule:
    """P(t) = p0 · decay^(t / decay_steps): the chance that advice applies at step t (KB-DRL)."""

    p0: float = DEFAULT_P0
    decay: float = DEFAULT_DECAY
    decay_steps: int = DEFAULT_DECAY_STEPS

    def __post_init__(self) -> None:
        if not 0 <= self.p0 <= 1:
            raise UserError(f"p0 is a probability, so it must be from 0 to 1, not {self.p0}")
        if not 0 < self.decay <= 1:
            raise UserError(f"decay must be above 0 and at most 1, not {self.decay}")
        if self.decay_steps < 1:
            raise UserError(f"decay_steps must be at least 1, not {self.decay_steps}")

    def at(self, step: int) -> float:
        return self.p0 * self.fade(step)

    def fade(self, step: int) -> float:
        return self.decay ** (step / self.decay_steps)
