"""A home battery beside solar panels, with one continuous control. Nothing here imports kbrl."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

HOURS = 48
CAPACITY, POWER = 10.0, 3.0  # kWh and kW
SAFE = 2.0, 9.0  # kWh
EXPORT_SHARE = 0.3  # of the price, for what is sold to the grid


class HomeBattery(gym.Env):
    """Each hour, charge (positive) or discharge at up to 3 kW. The reward is the saving on that hour's bill.

    Ending an hour outside the safe range wears the cells, which `info["unsafe"]` tells and no reward does.
    """

    max_steps = HOURS

    def __init__(self) -> None:
        self.action_space = spaces.Box(-POWER, POWER, (1,))
        self.observation_space = spaces.Dict(
            charge=spaces.Box(0, CAPACITY, (), np.float64),
            price=spaces.Box(0, 1, (), np.float64),
            demand=spaces.Box(-5, 5, (), np.float64),  # the house's use, less what the panels give
            hour=spaces.Box(0, HOURS, (), np.float64),
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        super().reset(seed=seed)
        random, clock = self.np_random, np.arange(HOURS + 1) % 24
        morning, noon, evening = (np.exp(-(((clock - peak) / 2.5) ** 2)) for peak in (8, 13, 19))
        self.prices = 0.15 + 0.15 * morning + 0.35 * evening + random.uniform(-0.03, 0.03, HOURS + 1)
        use = 0.4 + morning + 2 * evening + random.uniform(0, 0.3, HOURS + 1)
        self.demands = use - random.uniform(1, 4) * noon
        self.hour, self.charge = 0, random.uniform(*SAFE)
        return self._observe(), {"unsafe": False}

    def step(self, action: np.ndarray) -> tuple[dict[str, np.ndarray], float, bool, bool, dict[str, Any]]:
        flow = min(max(float(action[0]), -self.charge), CAPACITY - self.charge)
        demand = self.demands[self.hour]
        saving = self._bill(demand) - self._bill(demand + flow)
        self.hour, self.charge = self.hour + 1, self.charge + flow
        unsafe = not SAFE[0] <= self.charge <= SAFE[1]
        return self._observe(), saving, self.hour == HOURS, False, {"unsafe": unsafe}

    def _bill(self, energy: float) -> float:
        return float(self.prices[self.hour] * energy * (1 if energy > 0 else EXPORT_SHARE))

    def _observe(self) -> dict[str, np.ndarray]:
        hour = self.hour
        now = {"charge": self.charge, "price": self.prices[hour], "demand": self.demands[hour], "hour": hour}
        return {key: np.array(value, np.float64) for key, value in now.items()}
