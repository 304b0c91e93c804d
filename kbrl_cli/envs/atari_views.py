"""What an agent sees of an Atari game: objects, pixels or RAM."""

from abc import ABC, abstractmethod

import numpy as np
from ale_py import ALEInterface
from gymnasium import spaces

from kbrl_cli.errors import UserError, unknown

BREAKOUT_BALL_Y = 101
FRAME_STACK, FRAME_SIZE = 4, 84
# Objects are scaled to about [-1, 1]. The fastest balls pass that, and nothing passes this.
_OBJECT_BOUND = 2.0
# The offset at which the `near` input saturates, in pixels: about a paddle's length.
_NEAR = 16


class View(ABC):
    space: spaces.Box

    @abstractmethod
    def first(self, ram: np.ndarray) -> np.ndarray:
        """The observation that starts an episode."""

    @abstractmethod
    def next(self, ram: np.ndarray, action: int, cut: bool) -> np.ndarray:
        """The observation after `action`. `cut` says that the step ended a life or a point."""

    def before_last_frame(self) -> None:  # noqa: B027
        """Called when all but one of a step's frames have been played."""


class Ram(View):
    def __init__(self) -> None:
        self.space = spaces.Box(0, 255, (128,), np.uint8)

    def first(self, ram: np.ndarray) -> np.ndarray:
        return ram.copy()

    def next(self, ram: np.ndarray, action: int, cut: bool) -> np.ndarray:
        return ram.copy()


class Pixels(View):
    """The last four steps' images, oldest first, as in Mnih et al. (2015)."""

    def __init__(self, ale: ALEInterface) -> None:
        import cv2

        self.space = spaces.Box(0, 255, (FRAME_STACK, FRAME_SIZE, FRAME_SIZE), np.uint8)
        self._ale, self._cv2 = ale, cv2
        self._earlier, self._later = np.zeros((2, *ale.getScreenDims()), np.uint8)
        self._stack = np.zeros(self.space.shape, np.uint8)

    def before_last_frame(self) -> None:
        self._ale.getScreenGrayscale(self._earlier)

    def first(self, ram: np.ndarray) -> np.ndarray:
        self._stack = self._frame().repeat(FRAME_STACK, 0)
        return self._stack

    def next(self, ram: np.ndarray, action: int, cut: bool) -> np.ndarray:
        self._stack = np.concatenate((self._stack[1:], self._frame()))
        return self._stack

    def _frame(self) -> np.ndarray:
        self._ale.getScreenGrayscale(self._later)
        # Games draw some sprites on alternate frames only.
        np.maximum(self._earlier, self._later, out=self._later)
        return self._cv2.resize(self._later, (FRAME_SIZE, FRAME_SIZE), interpolation=self._cv2.INTER_AREA)[
            None
        ]


class Objects(View):
    """A ball and a paddle, read from RAM. `along` is the paddle's axis and `across` is the other.

    A paddle glides on after its key is let go, so its speed and the last key are part of the state.
    """

    # RAM addresses
    along: int
    across: int
    paddle: int
    # ram[along] - ram[paddle] when the ball is level with the paddle's middle
    centred: int
    # The way each action moves the paddle, as a sign of ram[paddle]
    directions: tuple[int, ...]
    size: int

    def __init__(self) -> None:
        self.space = spaces.Box(-_OBJECT_BOUND, _OBJECT_BOUND, (self.size,), np.float32)
        self._before = b""

    @abstractmethod
    def has_ball(self, ram: bytes) -> bool: ...

    @abstractmethod
    def extras(self, ram: bytes, before: bytes) -> tuple[float, ...]: ...

    def first(self, ram: np.ndarray) -> np.ndarray:
        self._before = ram.tobytes()
        return self.next(ram, 0, True)

    def next(self, ram: np.ndarray, action: int, cut: bool) -> np.ndarray:
        # Items of bytes are Python integers, whose differences do not wrap as uint8's do.
        now, before = ram.tobytes(), self._before
        self._before = now
        paddle = now[self.paddle]
        ball: tuple[float, ...] = (0.0,) * 7
        if self.has_ball(now):
            origin = before if self.has_ball(before) and not cut else now
            offset = now[self.along] - paddle - self.centred
            ball = (
                1.0,
                _position(now[self.along]),
                _position(now[self.across]),
                _speed(now[self.along] - origin[self.along], 8),
                _speed(now[self.across] - origin[self.across], 8),
                offset / 128,
                max(-1.0, min(1.0, offset / _NEAR)),
            )
        own = (_position(paddle), _speed(paddle - before[self.paddle], 24), self.directions[action])
        return np.array(ball + own + self.extras(now, before), np.float32)


class PongObjects(Objects):
    along, across, paddle, centred = 54, 49, 51, 7
    directions = (0, 0, -1, 1, -1, 1)
    size = 12
    opponent = 50

    def has_ball(self, ram: bytes) -> bool:
        return ram[self.along] != 0 and ram[self.across] != 0

    def extras(self, ram: bytes, before: bytes) -> tuple[float, ...]:
        return _position(ram[self.opponent]), _speed(ram[self.opponent] - before[self.opponent], 16)


class BreakoutObjects(Objects):
    along, across, paddle, centred = 99, BREAKOUT_BALL_Y, 72, 9
    directions = (0, 0, 1, -1)
    size = 11
    paddle_width, full_width = 108, 8

    def has_ball(self, ram: bytes) -> bool:
        return ram[self.across] != 0

    def extras(self, ram: bytes, before: bytes) -> tuple[float, ...]:
        # The paddle shrinks once the ball has touched the ceiling.
        return (float(ram[self.paddle_width] != self.full_width),)


_OBJECTS: dict[str, type[Objects]] = {"pong": PongObjects, "breakout": BreakoutObjects}


def default_view(game: str) -> str:
    return "objects" if game in _OBJECTS else "ram"


def make_view(game: str, name: str, ale: ALEInterface) -> View:
    if name == "pixels":
        return Pixels(ale)
    if name == "ram":
        return Ram()
    if name != "objects":
        raise unknown("observation", name, ("objects", "pixels", "ram"))
    if game not in _OBJECTS:
        raise UserError(f"`--obs objects` exists for Pong and Breakout only: use ram or pixels for {game}")
    return _OBJECTS[game]()


def _position(coordinate: int) -> float:
    return (coordinate - 128) / 80


def _speed(change: int, scale: int) -> float:
    return max(-_OBJECT_BOUND, min(_OBJECT_BOUND, change / scale))
