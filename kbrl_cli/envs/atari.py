"""Atari games on the Arcade Learning Environment: four frames a step, sticky actions and no-op starts."""

from typing import Any

import gymnasium as gym
import numpy as np
from ale_py import Action, ALEInterface, LoggerMode, roms
from gymnasium import spaces

from kbrl_cli.envs.atari_views import BREAKOUT_BALL_Y, default_view, make_view
from kbrl_cli.envs.catalog import DEFAULT_STICKINESS
from kbrl_cli.errors import UserError

FRAME_SKIP = 4
# A serve takes one step. The bound is for game modes in which FIRE does something else.
_SERVE_STEPS = 8


class Atari(gym.Env):
    """Whole games with raw rewards. `info` has the `ram`, and `cut` after a lost life or a Pong point."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 60 // FRAME_SKIP}  # noqa: RUF012

    def __init__(
        self,
        game: str,
        obs: str | None = None,
        repeat_action_probability: float = DEFAULT_STICKINESS,
        noop_max: int = 30,
        mode: int | None = None,
        difficulty: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        if not isinstance(repeat_action_probability, int | float) or not 0 <= repeat_action_probability < 1:
            raise UserError(f"repeat_action_probability must be in [0, 1), not {repeat_action_probability!r}")
        if not isinstance(noop_max, int) or not 0 <= noop_max <= 1000:
            raise UserError(f"noop_max must be a whole number from 0 to 1000, not {noop_max!r}")
        self.game, self.render_mode = game, render_mode
        self._stickiness, self._noop_max = repeat_action_probability, noop_max
        self.ale = _load(game, mode, difficulty)
        # Seeding ALE reloads the ROM, at the cost of 300 steps. So every episode starts from this one
        # state, and all chance (no-ops, sticky actions) comes from the episode's own generator.
        self._power_on = self.ale.cloneState(include_rng=True)
        self._actions = self.ale.getMinimalActionSet()
        self.view = make_view(game, obs or default_view(game), self.ale)
        self.observation_space = self.view.space
        self.action_space = spaces.Discrete(len(self._actions))
        self._held, self._lives = Action.NOOP, 0

    def get_action_meanings(self) -> list[str]:
        return [action.name for action in self._actions]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        # A saved state is not all of the emulator's: in Q*bert and Tetris, the frame played before it is
        # restored affects the frames after. So that frame is always the same one.
        self.ale.restoreState(self._power_on)
        self.ale.act(Action.NOOP)
        self.ale.restoreState(self._power_on)
        self._held = Action.NOOP
        for _ in range(self.np_random.integers(self._noop_max + 1)):
            self.ale.act(Action.NOOP)
        # A saved state has no image, so one step is needed to draw it.
        self._play(Action.NOOP)
        ram = self.ale.getRAM()
        if self.game == "breakout":
            ram = self._serve(ram)
        self._lives = self.ale.lives()
        return self.view.first(ram), {"ram": ram, "lives": self._lives}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        ale = self.ale
        reward = self._play(self._actions[action])
        ram, over = ale.getRAM(), ale.game_over()
        if self.game == "breakout" and not over:
            ram = self._serve(ram)
        lives = ale.lives()
        info = {"ram": ram, "lives": lives}
        if cut := lives < self._lives or (reward != 0 and self.game == "pong"):
            info["cut"] = True
        self._lives = lives
        return self.view.next(ram, action, cut), float(reward), over, False, info

    def render(self) -> Any:
        return self.ale.getScreenRGB() if self.render_mode == "rgb_array" else None

    def _play(self, action: Action) -> int:
        """Holds `action` for a step. A sticky console may keep the previous one for its first frames."""
        act, reward = self.ale.act, 0
        for frame in range(FRAME_SKIP):
            if not self._stickiness or self.np_random.random() >= self._stickiness:
                self._held = action
            if frame == FRAME_SKIP - 1:
                self.view.before_last_frame()
            reward += act(self._held)
        return reward

    def _serve(self, ram: np.ndarray) -> np.ndarray:
        """Breakout waits for FIRE, so an agent that never fires would idle until the time limit."""
        for _ in range(_SERVE_STEPS):
            if ram[BREAKOUT_BALL_Y]:
                break
            self._play(Action.FIRE)
            ram = self.ale.getRAM()
        return ram


def _load(game: str, mode: int | None, difficulty: int | None) -> ALEInterface:
    ALEInterface.setLoggerMode(LoggerMode.Error)
    ale = ALEInterface()
    ale.setInt("random_seed", 0)
    ale.setFloat("repeat_action_probability", 0.0)
    ale.loadROM(str(roms.get_rom_path(game)))
    for name, value, known, apply in (
        ("mode", mode, ale.getAvailableModes(), ale.setMode),
        ("difficulty", difficulty, ale.getAvailableDifficulties(), ale.setDifficulty),
    ):
        if value is not None:
            if value not in known:
                raise UserError(f"{game} has no {name} {value!r}: choose from {', '.join(map(str, known))}")
            apply(value)
    ale.reset_game()
    return ale
