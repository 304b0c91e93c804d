"""GridWorld, from Zhang et al. (2023): walk to the goal and stay out of the traps."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from kbrl_cli.envs.gridmap import DEFAULT_MAP, FREE, GOAL, MOVES, START, TRAP, WALL, load_map

STEP_REWARD = -1.0
END_REWARDS = {TRAP: -600.0, GOAL: 600.0}
# How many steps longer than the shortest a path may be and still count as solving the map.
SPARE_STEPS = 7
NEIGHBOR_CODES = {START: 0, FREE: 0, WALL: 1, TRAP: 2, GOAL: 3}

_COLOURS = {
    START: (222, 232, 246),
    FREE: (247, 247, 244),
    WALL: (66, 70, 78),
    TRAP: (213, 74, 58),
    GOAL: (46, 160, 98),
}
_LINE_COLOUR, _AGENT_COLOUR = (200, 200, 200), (28, 98, 200)
_IMAGE_PIXELS = 400


class GridWorld(gym.Env):
    """The observation is the agent's cell; `info` has its `row`, `column` and `neighbors`."""

    kbrl_name = "gridworld"
    metadata = {"render_modes": ["rgb_array", "ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, map: str | Path = DEFAULT_MAP, render_mode: str | None = None) -> None:
        self.grid = grid = load_map(map)
        self.render_mode = render_mode
        self.observation_space = spaces.Discrete(len(grid.cells))
        self.action_space = spaces.Discrete(len(MOVES))
        shortest = grid.shortest_path()
        assert shortest is not None
        self.reward_threshold = END_REWARDS[GOAL] + STEP_REWARD * (shortest - 1 + SPARE_STEPS)
        self._destinations = [grid.destinations(cell) for cell in range(len(grid.cells))]
        self._neighbors = [
            {
                move: NEIGHBOR_CODES[WALL if end == cell else grid.cells[end]]
                for move, end in zip(MOVES, ends, strict=True)
            }
            for cell, ends in enumerate(self._destinations)
        ]
        self._cell = grid.start

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._cell = self.grid.start
        return self._cell, self.info_at(self._cell)

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        self._cell = cell = self._destinations[self._cell][action]
        kind = self.grid.cells[cell]
        return cell, END_REWARDS.get(kind, STEP_REWARD), kind in END_REWARDS, False, self.info_at(cell)

    def info_at(self, cell: int) -> dict[str, Any]:
        """The `info` that goes with the observation `cell`."""
        row, column = divmod(cell, self.grid.width)
        return {"row": row, "column": column, "neighbors": self._neighbors[cell].copy()}

    def render(self) -> Any:
        if self.render_mode == "ansi":
            at = self._cell + self._cell // self.grid.width
            return self.grid.text[:at] + "A" + self.grid.text[at + 1 :]
        return self._image() if self.render_mode == "rgb_array" else None

    def _image(self) -> np.ndarray:
        cells = np.array([_COLOURS[kind] for kind in self.grid.cells], np.uint8)
        colours = cells.reshape(-1, self.grid.width, 3)
        size = max(6, _IMAGE_PIXELS // max(colours.shape[:2]))
        image = colours.repeat(size, 0).repeat(size, 1)
        image[::size] = image[:, ::size] = _LINE_COLOUR
        top, left = (size * index for index in divmod(self._cell, self.grid.width))
        y, x = np.ogrid[:size, :size]
        disc = np.hypot(y - size / 2, x - size / 2) < size / 3
        image[top : top + size, left : left + size][disc] = _AGENT_COLOUR
        return image
