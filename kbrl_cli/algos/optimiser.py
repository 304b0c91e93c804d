"""A network's weights as one flat tensor, and the update that changes them."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from inspect import unwrap
from unittest.mock import patch

import numpy as np
import torch
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from torch import Tensor, nn
from torch.nn.functional import pad

from kbrl_cli.algos.compile import kernel
from kbrl_cli.algos.compile.identity import description
from kbrl_cli.algos.updates.descent import Objective, Rate, unflatten, update_of

NO_LIMIT = 1e30
ADAMS_DECAYS = 0.9, 0.999


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """Adam's moments decay into denormals, which are very slow. The caller's arithmetic gets them back."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@contextmanager
def without_dynamo() -> Iterator[None]:
    """PyTorch's optimisers take a second to import its compiler, only to tell it to leave them alone."""
    owner, names = torch.optim.Optimizer, ("add_param_group", "state_dict")
    with patch.multiple(owner, **{name: unwrap(getattr(owner, name)) for name in names}):
        yield


def flatten(module: nn.Module, room: int = 0) -> Tensor:
    """Move the module's parameters into one tensor, of which they become views, with `room` after them."""
    parameters = dict(module.named_parameters())
    size = sum(parameter.numel() for parameter in parameters.values())
    flat = next(module.parameters()).new_zeros(size + room)
    for name, view in unflatten(module, flat).items():
        parameters[name].data = view.copy_(parameters[name].data)
    return flat


class Optimiser:
    """Steps `weights` as the SB3 policy's own Adam or RMSprop, described by `stock`, would."""

    STATE = ("weights", "first", "second", "steps")

    def __init__(self, weights: Tensor, stock: torch.optim.Optimizer) -> None:
        options = stock.defaults
        unusual = any(
            options.get(key) for key in ("weight_decay", "amsgrad", "momentum", "centered", "maximize")
        )
        if type(stock) not in (torch.optim.Adam, torch.optim.RMSprop, RMSpropTFLike) or unusual:
            raise ValueError("kbrl's learners take plain Adam or RMSprop")
        self.weights, self.first, self.second = weights, torch.zeros_like(weights), torch.zeros_like(weights)
        self._tf_like = isinstance(stock, RMSpropTFLike)
        self.second.fill_(self._tf_like)
        self.steps = 0
        self._rates = np.zeros(len(Rate), np.float32)
        self.rates = self._rates.data.cast("B").cast("f")  # the quickest way to write one number
        adam = isinstance(stock, torch.optim.Adam)
        self._set_rule(adam, options["betas"] if adam else (0.0, options["alpha"]))
        self.rates[Rate.INNER_EPSILON if self._tf_like else Rate.EPSILON] = options["eps"]
        self.rates[Rate.MAX_GRAD_NORM] = NO_LIMIT
        for rate in (Rate.REINFORCE, Rate.REWARD_SCALE, Rate.TEACH_MARGIN):
            self.rates[rate] = 1.0

    def _set_rule(self, adam: bool, decays: tuple[float, float]) -> None:
        self._adam, self._decays = adam, decays
        self.rates[Rate.FIRST_DECAY], self.rates[Rate.SECOND_DECAY] = decays
        self.rates[Rate.SECOND_CORRECTION] = 1.0

    def resize(self, weights: Tensor) -> None:
        """Step these `weights` from now on. They begin as the present ones do, and may end elsewhere."""
        more = len(weights) - len(self.weights)
        self.weights, self.first = weights, pad(self.first, (0, more))
        self.second = pad(self.second, (0, more), value=self._tf_like)

    def bind(self, objective: Objective, inputs: Sequence[Tensor], tables: int, compile: bool) -> None:
        """Prepare to descend `objective`. The last `tables` of its inputs may have any number of rows."""
        # A copy, since `functional_call` does not put back the parameters of a module that has several
        # names, as an actor-critic's feature extractor does.
        self.objective = objective = deepcopy(objective)
        # Once glibc has freed so large a block, it keeps an update's memory for the next one. Else
        # asking the system for it again takes a fifth of the time with images.
        np.empty(30 << 20, np.uint8)
        self.report = self.weights.new_zeros(len(objective.statistics))
        self._tensors = [self.weights, self.first, self.second, self.report, torch.from_numpy(self._rates)]
        self._tensors += inputs
        update = update_of(objective)
        self.compiled, self._run = False, kernel.eager(update)
        if compile and self.weights.device.type == "cpu":
            positions = range(len(self._tensors) - tables, len(self._tensors))
            native = kernel.compiled(update, self._tensors, positions, description(objective))
            self.compiled = native is not None
            self._run = native or kernel.recorded(update, self._tensors, positions)

    def step(self, learning_rate: float) -> None:
        self.steps += 1
        if self._adam:
            first, second = self._decays
            learning_rate /= 1 - first**self.steps
            self.rates[Rate.SECOND_CORRECTION] = 1 / math.sqrt(1 - second**self.steps)
        self.rates[Rate.STEP_SIZE] = learning_rate
        self._run(self._tensors)

    def step_unless(self, learning_rate: float, statistic: str, limit: float) -> bool:
        """Step, unless the batch's `statistic` was above `limit`. Say whether the step stands."""
        parts = self.weights, self.first, self.second
        before = [part.clone() for part in parts]
        self.step(learning_rate)
        if self.statistics()[statistic] <= limit:
            return True
        self.steps -= 1
        for part, old in zip(parts, before, strict=True):
            part.copy_(old)
        return False

    @contextmanager
    def using(self, other: Moments) -> Iterator[None]:
        """Step by Adam with `other`, since RMSprop's steps are too rough for a supervised loss.

        The moments are copied, as the update holds these.
        """
        usual, rule = Moments(self), (self._adam, self._decays)
        _copy_moments(usual, self)
        _copy_moments(self, other)
        self._set_rule(True, self._decays if self._adam else ADAMS_DECAYS)
        try:
            yield
        finally:
            self._set_rule(*rule)
            _copy_moments(other, self)
            _copy_moments(self, usual)

    def statistics(self) -> dict[str, float]:
        """Those of the last update, under SB3's tags."""
        return dict(zip(self.objective.statistics, self.report.tolist(), strict=True))


class Moments:
    """Fresh moments, for a second loss on the same weights."""

    STATE = ("first", "second", "steps")

    def __init__(self, optimiser: Optimiser) -> None:
        self.first, self.second = torch.zeros_like(optimiser.first), torch.zeros_like(optimiser.second)
        self.steps = 0


def _copy_moments(to: Optimiser | Moments, source: Optimiser | Moments) -> None:
    to.first.copy_(source.first)
    to.second.copy_(source.second)
    to.steps = source.steps
