"""A network for images that a CPU can afford, and one for an image with numbers."""

from typing import Any

import gymnasium as gym
import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, NatureCNN
from torch import Tensor, nn

from kbrl_cli.algos.networks import ScaledInputs
from kbrl_cli.envs.images import ImageWithNumbers


class SmallCNN(BaseFeaturesExtractor):
    """That of the 2013 DQN paper, with a third of the arithmetic of SB3's `NatureCNN`."""

    def __init__(self, observation_space: gym.spaces.Box, features_dim: int = 256) -> None:
        super().__init__(observation_space, features_dim)
        self.cnn = nn.Sequential(
            nn.Conv2d(observation_space.shape[0], 16, kernel_size=8, stride=4),
            nn.ReLU(),
            nn.Conv2d(16, 32, kernel_size=4, stride=2),
            nn.ReLU(),
            nn.Flatten(),
        )
        width = self.cnn(torch.zeros(1, *observation_space.shape)).shape[1]
        self.linear = nn.Sequential(nn.Linear(width, features_dim), nn.ReLU())

    def forward(self, observations: Tensor) -> Tensor:
        return self.linear(self.cnn(observations))


class ImageAndNumbers(BaseFeaturesExtractor):
    """The features that the `cnn` finds in the image, followed by the numbers."""

    def __init__(
        self,
        observation_space: ImageWithNumbers,
        cnn: type[BaseFeaturesExtractor],
        cnn_kwargs: dict[str, Any],
    ) -> None:
        image, numbers = cnn(observation_space.image, **cnn_kwargs), ScaledInputs(observation_space.numbers)
        super().__init__(observation_space, image.features_dim + numbers.features_dim)
        self.image, self.numbers = image, numbers
        self.height, self.cells = observation_space.height, observation_space.cells

    def forward(self, observations: Tensor) -> Tensor:
        numbers = observations[:, -1, self.height :].flatten(1)[:, : self.cells]
        if self.cells > self.numbers.features_dim:  # they are in bytes, which SB3 has divided by 255
            numbers = _from_bytes((numbers * 255).round().unflatten(1, (-1, 4)))
        return torch.cat([self.image(observations[:, :, : self.height]), self.numbers(numbers)], 1)


def for_images(space: gym.spaces.Box, policy_kwargs: dict[str, Any]) -> dict[str, Any]:
    """`policy_kwargs`, changed so that their extractor takes an image in floats, or one with numbers."""
    cnn = policy_kwargs.get("features_extractor_class", NatureCNN)
    options = policy_kwargs.get("features_extractor_kwargs") or {}
    if cnn is NatureCNN and space.dtype != "uint8":
        options = options | {"normalized_image": True}
    if isinstance(space, ImageWithNumbers) and cnn is not ImageAndNumbers:
        cnn, options = ImageAndNumbers, {"cnn": cnn, "cnn_kwargs": options}
    return policy_kwargs | {"features_extractor_class": cnn, "features_extractor_kwargs": options}


def _from_bytes(parts: Tensor) -> Tensor:
    """The float32 whose four bytes lie along the last axis. ONNX has no way to reinterpret memory."""
    low, middle, high, top = parts.unbind(-1)
    negative, odd = (top >= 128).to(parts), (high >= 128).to(parts)
    exponent = 2 * (top - 128 * negative) + odd
    fraction = (low + 2**8 * middle + 2**16 * (high - 128 * odd)) / 2**23
    return torch.where(exponent > 0, (1 - 2 * negative) * (1 + fraction) * 2 ** (exponent - 127), 0)
