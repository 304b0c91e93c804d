"""Withdrawing advice once it stops paying, decided on training episodes alone."""

from collections import deque
from statistics import fmean

WINDOW = 5  # recent episodes of each kind that are compared
FIRST_VERDICT = 2  # episodes of each kind that are needed before any comparison
RANDOM_EPISODES = 3  # the agent's first episodes, which stand for a random policy's
CAUGHT_UP = 0.8  # the share of the advice's lead that the agent must make up to be on its own
PATIENCE = 10_000  # steps of advice that halve its strength, unless they set the agent a record
FAINT = 0.1  # weaker advice is withdrawn, since even a faint auxiliary loss holds a network to the rules
# With images a network copies advice long before rewards alone could keep it at that level.
IMAGE_STEPS = 100_000
WEAK = 0.25  # advice is weak if it gets less than this share of the way to the environment's threshold


class Weaning:
    """Sets the strength of advice, from 1 down to 0, by playing episodes with and without it.

    The agent's first episodes on its own are those of a random policy, and set the floor. Strength
    is the share of the way from that floor to the advised episodes' return that the agent has still
    to go, as in QDagger. So it is 0 at once if advice does worse than the floor, it returns if the
    agent forgets, and it does not depend on the scale of rewards.

    Weak advice is `outgrown` when it is first withdrawn, and stays away while it remains weak.
    """

    STATE = (
        *("strength", "outgrown", "_own", "_advised", "_floor"),
        *("_best", "_stalled", "_started", "_credit", "_owed", "_least_steps"),
    )

    def __init__(self, threshold: float | None = None, least_steps: int = 0) -> None:
        """`threshold` is the return at which the environment counts as solved, if it states one.
        For `least_steps`, advice keeps its full strength unless it does worse than the floor."""
        self._threshold, self._least_steps = threshold, least_steps
        self.strength, self.outgrown = 1.0, False
        self._own: deque[float] = deque(maxlen=WINDOW)
        self._advised: deque[float] = deque(maxlen=WINDOW)
        self._floor = 0.0
        self._best = -float("inf")
        self._stalled = 0
        self._started = 0
        self._credit = 0.0
        self._owed = 0.0

    def advise_next(self) -> bool:
        """Whether the episode that starts now is played with advice: every other one at full
        strength, and ever more rarely at none, so that an unlucky verdict can be overturned."""
        self._started += 1
        self._credit += max(self.strength / 2, min(0.5, 1 / self._started))
        advise = self._credit >= 1 or self._owed > 0
        self._credit = max(0.0, self._credit - advise)
        return advise

    def observe(self, advised: bool, total_reward: float, length: int) -> None:
        """Take in a finished episode."""
        # Where advice makes episodes short, it is owed more of them, to have its share of the steps.
        self._owed = max(-length, self._owed + length * (self.strength / 2 - advised))
        self._least_steps = max(0, self._least_steps - length)
        (self._advised if advised else self._own).append(total_reward)
        if not self._own:
            return
        own = fmean(self._own)
        if len(self._own) <= RANDOM_EPISODES:
            self._floor = own
        if self.strength > 0 and own <= self._best and not self._least_steps:
            self._stalled += length
        self._best = max(self._best, own)
        if min(len(self._own), len(self._advised)) < FIRST_VERDICT:
            return
        advised_return = fmean(self._advised)
        if self._least_steps:
            self.strength = float(advised_return >= self._floor)
        else:
            strength = self._gap(own, advised_return) * 0.5 ** (self._stalled / PATIENCE)
            self.outgrown = self._is_weak(advised_return) and (self.outgrown or strength < FAINT)
            self.strength = 0.0 if self.outgrown or strength < FAINT else strength

    def _is_weak(self, advised: float) -> bool:
        return self._threshold is not None and advised - self._floor < WEAK * (self._threshold - self._floor)

    def _gap(self, own: float, advised: float) -> float:
        lead = advised - self._floor
        if lead <= 0:
            # With sparse rewards both kinds of episode score alike at first, which proves nothing.
            return float(lead == 0 and own == advised)
        return max(0.0, 1 - (own - self._floor) / (CAUGHT_UP * lead))
