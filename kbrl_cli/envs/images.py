"""Which observations are images, and how one array holds an image together with numbers."""

from math import ceil

import numpy as np
from gymnasium import spaces

# The smallest image that the DQN paper's convolutions fit. Anything smaller is a grid of numbers.
MIN_IMAGE_SIDE = 36
_FLOAT_BYTES = "<f4"


def is_image(space: spaces.Space) -> bool:
    """Whether it is an image or a stack of them, in bytes or floats."""
    if not isinstance(space, spaces.Box) or len(space.shape) not in (2, 3, 4):
        return False
    if min(_channels_first_shape(space.shape)[1:]) < MIN_IMAGE_SIDE:
        return False
    if space.dtype == np.uint8:
        return bool((space.high == 255).all())
    # A matrix of floats is more often a table, such as a window of prices, unless it has a pixel's range.
    has_pixel_range = not space.low.any() and any((space.high == top).all() for top in (1, 255))
    return np.dtype(space.dtype).kind == "f" and (len(space.shape) > 2 or has_pixel_range)


def is_byte_image(space: spaces.Space) -> bool:
    """Whether it is one image in bytes, which is all that SB3 takes for an image."""
    return is_image(space) and space.dtype == np.uint8 and len(space.shape or ()) < 4


class ImageReader:
    """Makes an image (channels, height, width), with a stack's frames among the channels.

    Bytes stay bytes. Floats are scaled to 0..1 if they have bounds.
    """

    def __init__(self, source: spaces.Box) -> None:
        shape, self._scale = _channels_first_shape(source.shape), None
        if source.dtype == np.uint8:
            self.space: spaces.Box = spaces.Box(0, 255, shape, np.uint8)
            return
        low, high = float(source.low.min()), float(source.high.max())
        bounded = 0 < high - low < 1e30
        self.space = spaces.Box(0, 1, shape) if bounded else spaces.Box(-np.inf, np.inf, shape)
        if bounded and (low, high) != (0, 1):
            self._scale = low, high - low

    def read(self, image: object) -> np.ndarray:
        array = _channels_first(np.asarray(image, self.space.dtype))
        return array if self._scale is None else (array - self._scale[0]) / self._scale[1]


class ImageWithNumbers(spaces.Box):
    """An image with a few more rows, which in the last channel hold numbers. Saved models name this class.

    A replay can then store it as any image, and a stack's frames once each. Beneath an image in bytes,
    a number takes the four bytes of its float32, least significant first.
    """

    def __init__(self, image: spaces.Box, numbers: spaces.Box) -> None:
        self.image, self.numbers = image, numbers
        channels, self.height, width = image.shape
        in_bytes = image.dtype == np.uint8
        self.cells = numbers.shape[0] * (4 if in_bytes else 1)
        shape = channels, self.height + ceil(self.cells / width), width
        low, high = (0.0, 255.0) if in_bytes else (-np.inf, np.inf)
        super().__init__(low, high, shape, image.low.dtype.type)

    @property
    def parts(self) -> spaces.Dict:
        return spaces.Dict(image=self.image, numbers=self.numbers)

    def join(self, image: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        joined = np.zeros(self.shape, self.dtype)
        joined[:, : self.height] = image
        joined[-1, self.height :].flat[: self.cells] = numbers.astype(_FLOAT_BYTES).view(self.dtype)
        return joined

    def split(self, joined: np.ndarray) -> dict[str, np.ndarray]:
        return {"image": joined[:, : self.height], "numbers": self.numbers_in(joined[None])[0]}

    def numbers_in(self, batch: np.ndarray) -> np.ndarray:
        """(batch, numbers), from a batch of these arrays or of their last channels."""
        rows = (batch[:, -1] if batch.ndim == 4 else batch)[:, self.height :]
        return rows.reshape(len(batch), -1)[:, : self.cells].copy().view(_FLOAT_BYTES)


def _channels_first(image: np.ndarray) -> np.ndarray:
    if image.ndim == 2:
        return image[None]
    if image.shape[-3] > image.shape[-1]:
        image = np.ascontiguousarray(np.moveaxis(image, -1, -3))
    return image if image.ndim == 3 else image.reshape(-1, *image.shape[-2:])


def _channels_first_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return _channels_first(np.empty(shape, np.uint8)).shape
