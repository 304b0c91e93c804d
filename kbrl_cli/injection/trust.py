"""How far advice is trusted: as a whole, by the returns of episodes, and rule by rule, by the learner's values."""

from collections.abc import Sequence
from functools import lru_cache
from math import sqrt

import numpy as np
from scipy.special import ndtr

from kbrl_cli.injection.lab import K
from kbrl_cli.knowledge.decision import Decision


class Levels:
    """A bandit over the levels at which whole episodes take the advice."""

    STATE = ("best", "playing", "_sums", "_credit", "_shares", "_episodes", "_steps")

    def __init__(self, n_envs: int) -> None:
        self.levels = (0.0, K["mid"], 1.0)
        self.best = 2
        self.playing: list[int | None] = [None] * n_envs
        self._sums = [[0.0] * 4 for _ in range(3)]
        self._credit, self._episodes, self._steps = [0.0] * 3, [0] * 3, 0
        self._shares = [K["q"], K["q"], 1 - 2 * K["q"]]

    def begin(self, env_index: int) -> None:
        self.playing[env_index] = None
        length = max(1, self._steps) / max(1, sum(self._episodes))
        def owed(level):
            return self._credit[level] + length * (self._shares[level] * len(self.playing) - self.playing.count(level))
        self.playing[env_index] = max(range(3), key=owed) if K["fixed"] is None else K["fixed"]

    def end(self, env_index: int, total_reward: float, length: int, prior: float) -> None:
        level = self.playing[env_index]
        self._steps += length
        self._episodes[level] += 1
        for each, share in enumerate(self._shares):
            self._credit[each] += length * (share - (each == level))
        weight = float(self._steps) ** K["power"]
        sums = self._sums[level]
        for i, v in enumerate((weight, weight * weight, weight * total_reward, weight * total_reward**2)):
            sums[i] += v
        if K["fixed"] is not None:
            self.best = K["fixed"]
            return
        if not (self._episodes[0] and self._episodes[self.best]):
            return
        tried = [l for l in range(3) if self._episodes[l]]
        mean = {l: self._sums[l][2] / self._sums[l][0] for l in tried}
        count = {l: self._sums[l][0] ** 2 / self._sums[l][1] for l in tried}
        squares = sum(count[l] * max(0, self._sums[l][3] / self._sums[l][0] - mean[l] ** 2) for l in tried)
        variance = squares / max(1, sum(count.values()) - len(tried))
        tiny = 1e-6 * max(map(abs, mean.values())) + 1e-30
        def lead(l, m):
            return (mean[l] - mean[m] - tiny) / max(tiny, sqrt(variance * (1 / count[l] + 1 / count[m])))
        best = 0
        for l in tried[1:]:
            if abs(mean[l] - mean[best]) > tiny and lead(l, best) > K["z"] * (1 - 2 * prior):
                best = l
        self.best = best
        q = K["q"]
        shares = [q] * 3
        for l in range(best + 1, 3):
            hope = 2 * ndtr(lead(l, best)) if l in tried else 1
            shares[l] = q * min(1, max(hope, 1 / sqrt(self._episodes[l] or 1))) / (2 - best)
        shares[best] += 1 - sum(shares)
        self._shares = shares


class RuleTrust:
    STATE = ("_gains", "_losses", "trust")

    def __init__(self, n_rules: int) -> None:
        self._gains, self._losses = [0.0] * n_rules, [0.0] * n_rules
        self.trust = [1.0] * n_rules

    def observe(self, decision: Decision, scores: Sequence[float], step: int, prior: float) -> None:
        weight = float(step + 1) ** K["power"]
        for rule, advised, others in _contests(decision):
            if not others:
                continue
            lead = max(map(scores.__getitem__, advised)) - max(map(scores.__getitem__, others))
            self._gains[rule] += weight * (max(lead, 0) + prior * K["prior"] + 1e-9)
            self._losses[rule] += weight * max(-lead, 0)
            self.trust[rule] = self._gains[rule] / (self._gains[rule] + self._losses[rule])

    def masks(self, decision: Decision) -> np.ndarray:
        masks = decision.masks.copy()
        for rule, advised, _ in sorted(_contests(decision), key=lambda c: self.trust[c[0]]):
            for a in advised:
                masks[1, a] = max(1e-3, self.trust[rule])
        return masks


@lru_cache(4096)
def _contests(decision: Decision):
    found = []
    for position, ids in decision.fired:
        if advised := [id_ - decision.ids.start for id_ in ids & decision.advised]:
            found.append((position, advised, [i for i in decision.allowed_indices if i not in advised]))
    return found
