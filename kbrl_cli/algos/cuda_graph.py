"""An update on a GPU as one CUDA graph, since launching its kernels one by one takes longer than they do."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kbrl_cli.algos.compile.kernel import Runner
from kbrl_cli.algos.updates.descent import Objective, descend

_CHANGED = 4  # the weights, their two moments, and the report


def graphed(objective: Objective, tensors: Sequence[Tensor]) -> Runner:
    """Does what `update_of(objective)` does with these very `tensors`."""
    changed, (rates, *inputs) = tensors[:_CHANGED], tensors[_CHANGED:]
    device, graph = changed[0].device, torch.cuda.CUDAGraph()
    # The graph reads fixed addresses, to which each batch is copied.
    fixed = [each.to(device) for each in (rates, *objective.draw(*inputs))]
    with torch.cuda.device(device):
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(
            stream
        ):  # Libraries set themselves up in a first call, which cannot be recorded.
            descend(objective, *(each.clone() for each in changed), *fixed)
        with torch.cuda.graph(graph, stream=stream):
            descend(objective, *changed, *fixed)

    def run(_: list[Tensor]) -> None:
        for place, each in zip(fixed, (rates, *objective.draw(*inputs)), strict=True):
            if place is not each:
                place.copy_(each, non_blocking=True)
        graph.replay()

    return run
