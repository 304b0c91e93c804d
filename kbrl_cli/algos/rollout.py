"""The steps that an on-policy learner collects between two updates."""

import numpy as np

from kbrl_cli.algos.acting import Forward
from kbrl_cli.algos.updates.on_policy import Column


class Rollout:
    """Row `t * n_envs + env_index` is step t of that environment; `obs` has one more round of rows, for
    the states that follow the last steps. Where an action takes several `choices`, each has a row."""

    STATE = ("obs", "masks", "steps", "_outcomes", "_last_states", "_last_rows")

    def __init__(
        self,
        n_steps: int,
        n_envs: int,
        shape: tuple[int, ...],
        dtype: np.dtype,
        actions: int,
        choices: int = 1,
    ) -> None:
        self.size, self.n_envs, self._choices = n_steps * choices * n_envs, n_envs, choices
        self.obs = np.zeros((self.size + n_envs, *shape), dtype)
        self.masks = np.zeros((self.size + n_envs, 2, actions), np.float32)
        self.steps = np.zeros((self.size, len(Column)), np.float32)
        self._outcomes: list[tuple[int, float, float, bool]] = []
        # The true last states of episodes that were cut off, and the rows of the steps into them.
        self._last_states: list[np.ndarray] = []
        self._last_rows: list[int] = []

    def __len__(self) -> int:
        return len(self._outcomes)

    @property
    def actions(self) -> list[int]:
        return [outcome[0] for outcome in self._outcomes]

    def set_state(self, env_index: int, obs: np.ndarray, masks: np.ndarray) -> None:
        """Note the state in which environment `env_index` will next act."""
        row = len(self._outcomes) + (env_index - len(self._outcomes)) % self.n_envs
        self.obs[row], self.masks[row] = obs, masks

    def add(self, action: int, p: float, reward: float, ended: bool, cut_off_in: np.ndarray | None) -> None:
        if cut_off_in is not None:
            self._last_rows.append(len(self._outcomes))
            self._last_states.append(cut_off_in.copy())
        self._outcomes.append((action, p, reward, ended))

    def finish(
        self,
        value_of: Forward,
        gamma: float,
        gae_lambda: float,
        reward_factor: float,
        bonuses: np.ndarray | None,
    ) -> None:
        """Fill `steps`, with generalised advantage estimates (Schulman et al. 2016)."""
        actions, probabilities, raw_rewards, ended = zip(*self._outcomes, strict=True)
        rewards = [reward * reward_factor for reward in raw_rewards]
        if bonuses is not None:
            rewards = (bonuses + rewards).tolist()
        if self._last_rows:
            for row, value in zip(self._last_rows, value_of(np.array(self._last_states)).flat, strict=True):
                rewards[row] += gamma * float(value)
        values = value_of(self.obs).ravel().tolist()
        advantages = [0.0] * len(values)
        for row in reversed(range(self.size)):
            after = row + self.n_envs
            if (after // self.n_envs) % self._choices:  # within an action no time passes
                advantages[row] = rewards[row] + values[after] + advantages[after] - values[row]
                continue
            future = 0.0 if ended[row] else values[after] + gae_lambda * advantages[after]
            advantages[row] = rewards[row] + gamma * future - values[row]
        self.steps[:, Column.ACTION] = actions
        self.steps[:, Column.ADVICE_PROBABILITY] = probabilities
        self.steps[:, Column.VALUE] = values[: self.size]
        self.steps[:, Column.ADVANTAGE] = advantages[: self.size]

    def clear(self) -> None:
        self.obs[: self.n_envs], self.masks[: self.n_envs] = self.obs[self.size :], self.masks[self.size :]
        self._outcomes, self._last_states, self._last_rows = [], [], []
