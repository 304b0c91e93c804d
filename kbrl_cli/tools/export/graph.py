"""An agent as one PyTorch module, from the environment's own observation to its action."""

from collections.abc import Callable
from math import inf

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from kbrl_cli.algos.convolution import ImageAndNumbers
from kbrl_cli.algos.learner import Learner
from kbrl_cli.algos.networks import ActorCritic, SoftNetwork
from kbrl_cli.algos.on_policy import ActorCriticLearner
from kbrl_cli.envs.images import ImageReader
from kbrl_cli.errors import UserError
from kbrl_cli.injection.component_task import ComponentTask
from kbrl_cli.injection.task import Task

_BATCH = 2  # of the examples: PyTorch would take a batch of 1 for a fixed size


class AgentGraph(nn.Module):
    """`examples` has a tensor for each input by name, and `outputs` the names of what `forward` returns."""

    def __init__(self, learner: Learner, task: Task, shielded: bool) -> None:
        super().__init__()
        self.task, self.shielded = task, shielded
        self.extractor, self.head = _layers(learner)
        self.parts = {".".join(map(str, ("obs", *part.path))): part for part in task.encoder.parts}
        self.examples = {name: _example(name, part.space) for name, part in self.parts.items()}
        if task.encoder.memory_size:
            self.examples["memory"] = torch.zeros(_BATCH, task.encoder.memory_size)
        if shielded and task.n_choices > 1:
            self.examples["chosen"] = torch.full((_BATCH, task.n_choices - 1), -1)
        if shielded:
            self.examples["allowed"] = torch.ones(_BATCH, task.n_actions, dtype=torch.bool)
        if not isinstance(task, ComponentTask):
            self.outputs = ["action", "scores"]
        else:
            self.outputs = ["choice", "scores"] if shielded else ["action"]

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        task, inputs = self.task, dict(zip(self.examples, tensors, strict=True))
        scores_after = self._network(inputs)
        if isinstance(task, ComponentTask) and not self.shielded:
            return (_whole_action(task, scores_after, tensors[0].shape[0]),)
        scores = scores_after(inputs.get("chosen"))
        allowed = inputs["allowed"] if self.shielded else torch.ones_like(scores, dtype=torch.bool)
        best = torch.where(allowed, scores, -inf).argmax(1)
        # With nothing allowed, or with NaN, the best of the scores could be a forbidden action.
        valid = allowed.gather(1, best[:, None])[:, 0] & _are_finite(scores)
        return torch.where(valid, best, -1) + task.first_id, scores

    def _network(self, inputs: dict[str, Tensor]) -> Callable[[Tensor | None], Tensor]:
        """The scores in this state, as a function of the choices already made in it."""
        task, readers = self.task, {part.path: reader for part, reader in self.task.encoder.images}
        images, numbers = [], []
        for name, part in self.parts.items():
            if part.path in readers:
                images.append(_image(inputs[name], readers[part.path]))
            else:
                numbers.append(_flattened(inputs[name], part.space))
        numbers += [inputs["memory"]] if "memory" in inputs else []
        extractor: nn.Module = self.extractor
        seen = []
        if isinstance(extractor, ImageAndNumbers):
            seen.append(extractor.image(torch.cat(images, 1)))
            extractor = extractor.numbers
        elif images:
            numbers = images

        def scores_after(chosen: Tensor | None) -> Tensor:
            more = (
                [_choice_inputs(task, chosen)]
                if isinstance(task, ComponentTask) and chosen is not None
                else []
            )
            outputs = self.head(torch.cat([*seen, extractor(torch.cat(numbers + more, 1))], 1))
            return outputs.unflatten(1, (-1, task.n_actions)).mean(1)  # over QR-DQN's quantiles

        return scores_after


def _are_finite(scores: Tensor) -> Tensor:
    return scores.abs().sum(1) < inf


def _layers(learner: Learner) -> tuple[nn.Module, nn.Module]:
    """The features extractor of the network that acts, and the rest of it."""
    if isinstance(learner, ActorCriticLearner):
        extractor, *rest = ActorCritic(learner.policy).towers()[0]
        return extractor, nn.Sequential(*rest)
    name = learner.network_name  # type: ignore[attr-defined]
    network = learner.policy.get_submodule(name)
    network = network.actor if isinstance(network, SoftNetwork) else network
    return network.get_submodule("features_extractor"), network.get_submodule(name)


def _example(name: str, space: spaces.Space) -> Tensor:
    if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise UserError(f"{name} is a {type(space).__name__} space, for which ONNX has no input")
    dtype = np.float32 if np.dtype(space.dtype).kind == "f" else space.dtype
    return torch.from_numpy(np.zeros((_BATCH, *(space.shape or ())), dtype))


def _flattened(values: Tensor, space: spaces.Space) -> Tensor:
    """As `gymnasium.spaces.flatten`. A value outside a Discrete space gives NaN, and so no action."""
    values = values.reshape(values.shape[0], -1)
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return values.float()
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
    labels = [
        start + at
        for start, size in zip(np.ravel(space.start).tolist(), sizes, strict=True)
        for at in range(size)
    ]
    owners = [part for part, size in enumerate(sizes) for _ in range(size)]
    one_hot = (values.long().index_select(1, torch.tensor(owners)) == torch.tensor(labels)).float()
    return torch.where(one_hot.sum(1, keepdim=True) == len(sizes), one_hot, torch.nan)


def _image(values: Tensor, reader: ImageReader) -> Tensor:
    """As `reader.read`, and then as SB3 scales bytes."""
    shape = values.shape[1:]
    black, white = (float(reader.read(np.full(shape, level)).flat[0]) for level in (0, 1))
    scaled = values.float() / 255 if values.dtype == torch.uint8 else black + (white - black) * values
    if len(shape) > 2 and shape[-3] > shape[-1]:
        scaled = scaled.movedim(-1, -3)
    return scaled.reshape(-1, *reader.space.shape)


def _choice_inputs(task: ComponentTask, chosen: Tensor) -> Tensor:
    """As `Choices.inputs`, where -1 stands for a choice that is still to come."""
    latest = (chosen >= 0).sum(1, keepdim=True) == torch.arange(1, task.n_choices)
    return torch.cat([latest.float(), (chosen + 1) / torch.tensor(task.choices.sizes[:-1])], 1)


def _whole_action(task: ComponentTask, scores_after: Callable[[Tensor | None], Tensor], batch: int) -> Tensor:
    """With no shield to ask between them, the graph makes all of an action's choices."""
    choices, space = task.choices, task.components
    dtype = np.result_type(*(each.dtype if each.is_float else np.int8 for each in space.components))
    dtype = dtype if dtype.kind == "f" else np.dtype(np.int64)
    if choices.numbered:
        table = [space.values(space.action(choices.indices([index]))) for index in range(choices.width)]
        scores = scores_after(None)
        values = torch.from_numpy(np.array(table, dtype))[scores.argmax(1)]
    else:
        chosen, columns = torch.full((batch, choices.count - 1), -1), []
        for at, component in enumerate(space.components):
            scores = scores_after(chosen)
            best = scores[:, : choices.sizes[at]].argmax(1)
            chosen = torch.where(torch.arange(choices.count - 1) == at, best[:, None], chosen)
            columns.append(torch.from_numpy(np.array(component.values, dtype))[best])
        values = torch.stack(columns, 1)
    no_action = torch.nan if dtype.kind == "f" else min(each.low for each in space.components) - 1
    values = torch.where(_are_finite(scores)[:, None], values, no_action)
    shape = task.env.action_space.shape
    return values if shape is None else values.reshape(-1, *shape)
