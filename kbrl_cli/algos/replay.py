"""A replay buffer that stores each observation, or each frame of a stack, once."""

from collections import deque
from itertools import pairwise
from typing import Any

import numpy as np


class Replay:
    """Two rings of tables, which the update reads directly.

    A *state* is a row of `states`, `masks` and, for stacked frames, `stacks`: then `states` holds
    the newest frame, and `stacks` the rows of all of them. A *transition* is a row of `links`
    (state, state n steps on, action) and `payoffs` (n-step return, discount).

    An episode has one more state than transitions, so there is an eighth more room for states.
    With episodes of under eight steps the oldest transitions therefore go a little early.
    """

    choices = 1  # for those that were pickled without it
    STATE: tuple[str, ...] = ("filled", "written", "oldest", "added", "_current", "_pending")

    def __init__(
        self,
        size: int,
        shape: tuple[int, ...],
        dtype: np.dtype,
        actions: int,
        *,
        stacked: bool,
        n_envs: int,
        n_steps: int,
        gamma: float,
        choices: int = 1,
    ) -> None:
        self.buffer_size, self.n_steps, self.gamma, self.choices = size, n_steps, gamma, choices
        self.depth = shape[0] if stacked else 1
        # The rows between a transition's oldest frame and the moment at which it is stored.
        self._reach = (self.depth + 1) * n_envs * (n_steps * choices + self.depth + 1)
        self.rows = size + size // 8 + 2 * self._reach
        self.states = np.zeros((self.rows, *(shape[1:] if stacked else shape)), dtype)
        self.masks = np.zeros((self.rows, 2, actions), np.float32)
        self.stacks = np.zeros((self.rows, self.depth), np.int64) if stacked else None
        self.links = np.zeros((size, 3), np.int64)
        self.payoffs = np.zeros((size, 2), np.float32)
        self._stored_at = np.zeros(size, np.int64)
        # Each state's cell and bonus under `Novelty`, for the states that have been handed out by `unread`.
        self.cells, self.bonuses = np.zeros(self.rows, np.int32), np.zeros(self.rows, np.float32)
        self.read = self.written = self.oldest = self.added = 0
        self.shielded = False  # whether `masks` hold what a shield allowed
        self._current = [0] * n_envs
        # For each environment, [state, action, reward] of the steps that wait for n rewards.
        self._pending: tuple[deque[tuple[int, int, float]], ...] = tuple(deque() for _ in range(n_envs))

    def __len__(self) -> int:
        return self.added - self.oldest

    def size(self) -> int:
        """The transitions that it holds, over all environments."""
        return len(self)

    def reset(self) -> None:
        self.oldest = self.added
        for pending in self._pending:
            pending.clear()

    @property
    def layout(self) -> tuple[object, ...]:
        """What another replay must share with this one to take its place."""
        shapes = self.states.shape[1:], self.states.dtype, self.depth, self.masks.shape[1:]
        return *shapes, len(self._current), self.n_steps, self.gamma, self.choices

    @property
    def tables(self) -> list[np.ndarray]:
        """In the order that `updates.off_policy.gather` takes them."""
        tables: list[np.ndarray] = [self.links, self.payoffs, self.states, self.masks]
        return tables if self.stacks is None else [*tables, self.stacks]

    @property
    def filled(self) -> list[np.ndarray]:
        """The part of each table that has been written, which is all that a checkpoint needs."""
        return [table[: self.written] for table in (*self.tables, self._stored_at)]

    @filled.setter
    def filled(self, parts: list[np.ndarray]) -> None:
        for table, part in zip((*self.tables, self._stored_at), parts, strict=True):
            table[: len(part)] = part

    def begin(self, env_index: int, obs: np.ndarray, masks: np.ndarray) -> None:
        """Start an episode of environment `env_index` in the given state."""
        self.cut(env_index)
        if self.stacks is None:
            self._current[env_index] = self._write(obs, masks)
            return
        rows = [self._write(obs[0], masks)]
        for before, frame in pairwise(obs):
            rows.append(rows[-1] if np.array_equal(before, frame) else self._write(frame, masks))
        self._current[env_index] = rows[-1]
        self.stacks[rows[-1]] = rows

    def add(
        self, env_index: int, action: int, reward: float, obs: np.ndarray, masks: np.ndarray, final: bool
    ) -> None:
        """Store a step that led to `obs`. If `final`, no value is bootstrapped across it."""
        before = self._current[env_index]
        if self.stacks is None:
            row = self._write(obs, masks)
        else:
            row = self._write(obs[-1], masks)
            self.stacks[row, :-1], self.stacks[row, -1] = self.stacks[before, 1:], row
        self._current[env_index] = row
        pending = self._pending[env_index]
        pending.append((before, action, reward))
        if final:
            self._flush(env_index, 0.0)
        elif len(pending) == self.n_steps:
            self._store(pending, row, self.gamma)

    def cut(self, env_index: int) -> None:
        """End the returns that wait for more rewards, and let them bootstrap from the present state."""
        self._flush(env_index, self.gamma)

    def unread(self) -> np.ndarray:
        """The rows of the states that have been written since the last call."""
        first, self.read = max(self.read, self.written - self.rows), self.written
        return np.arange(first, self.written) % self.rows

    def pick(self, generator: np.random.Generator, out: np.ndarray) -> None:
        """Fill `out` with the rows of uniformly drawn transitions."""
        count = self.added - self.oldest
        draws = generator.random(len(out))
        draws *= float(count)
        out[:] = draws
        if self.oldest and count < self.buffer_size:
            out[:] = (out + self.oldest) % self.buffer_size

    def _write(self, state: np.ndarray, masks: np.ndarray) -> int:
        row = self.written % self.rows
        self.states[row], self.masks[row] = state, masks
        self.written += 1
        stale = self.written - self.rows + self._reach
        while (
            stale > 0 and self.oldest < self.added and self._stored_at[self.oldest % self.buffer_size] < stale
        ):
            self.oldest += 1
        return row

    def _flush(self, env_index: int, last_discount: float) -> None:
        pending = self._pending[env_index]
        while pending:
            self._store(pending, self._current[env_index], last_discount)

    def _store(self, pending: deque[tuple[int, int, float]], next_row: int, last_discount: float) -> None:
        total = 0.0
        for _, _, reward in reversed(pending):
            total = reward + self.gamma * total
        row, action, _ = pending.popleft()
        self._link(row, next_row, action, total, last_discount * self.gamma ** len(pending))

    def _link(self, row: int, next_row: int, action: int, total: float, discount: float) -> None:
        slot = self.added % self.buffer_size
        links, payoffs = self.links, self.payoffs  # Single numbers are written sooner than a tuple.
        links[slot, 0], links[slot, 1], links[slot, 2] = row, next_row, action
        payoffs[slot, 0], payoffs[slot, 1] = total, discount
        self._stored_at[slot] = self.written
        self.added += 1
        if self.added - self.oldest > self.buffer_size:
            self.oldest += 1


class ChoiceReplay(Replay):
    """For actions that take several choices. Each is a transition, and `n_steps` counts whole actions.

    A return runs from its choice to the start of an action, with no discount within one.
    """

    STATE = (*Replay.STATE, "_made")

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._made = [0] * len(self._current)  # the choices of each environment's unfinished action

    def begin(self, env_index: int, obs: np.ndarray, masks: np.ndarray) -> None:
        super().begin(env_index, obs, masks)
        self._made[env_index] = 0

    def add(
        self, env_index: int, action: int, reward: float, obs: np.ndarray, masks: np.ndarray, final: bool
    ) -> None:
        pending = self._pending[env_index]
        pending.append((self._current[env_index], action, reward))
        self._current[env_index] = self._write(obs, masks)
        self._made[env_index] = made = (self._made[env_index] + 1) % self.choices
        if final:
            self._flush(env_index, 0.0)
        elif not made and len(pending) > (self.n_steps - 1) * self.choices:
            self._store_first(env_index, (len(pending) - 1) % self.choices + 1, 1.0)

    def _flush(self, env_index: int, last_discount: float) -> None:
        self._store_first(env_index, len(self._pending[env_index]), float(last_discount > 0))

    def _store_first(self, env_index: int, count: int, discount: float) -> None:
        """Store the oldest `count` waiting choices. `discount` is 0 if nothing follows the present state."""
        pending, total, payoffs = self._pending[env_index], 0.0, []
        for back, (_, _, reward) in enumerate(reversed(pending)):
            if back % self.choices == self._made[env_index]:  # the last choice of an action
                total, discount = reward + self.gamma * total, self.gamma * discount
            payoffs.append((total, discount))
        for _ in range(count):
            row, action, _ = pending.popleft()
            self._link(row, self._current[env_index], action, *payoffs.pop())
