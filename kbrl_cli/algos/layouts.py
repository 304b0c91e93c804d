"""Operations rewritten, with the same results, into forms that Inductor turns into vector instructions."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# Below this many multiplications, a call into BLAS costs more than the product itself.
SMALL_PRODUCT = 40_000


def _small_mm(left: Tensor, right: Tensor) -> Any:
    """A product as a sum, laid out so that a long axis is contiguous: only that one is vectorised."""
    (rows, inner), columns = left.shape, right.shape[1]
    if rows * inner * columns > SMALL_PRODUCT:
        return NotImplemented
    if left.stride(0) == 1 and rows > columns:
        return _stored(_summed_product(right.T, left.T)).T
    return _summed_product(left, _stored(right) if right.stride(1) != 1 and columns > inner else right)


def _small_addmm(bias: Tensor, left: Tensor, right: Tensor) -> Any:
    product = _small_mm(left, right)
    return NotImplemented if product is NotImplemented else bias + product


def _summed_product(left: Tensor, right: Tensor) -> Tensor:
    return (left.unsqueeze(2) * right.unsqueeze(0)).sum(1)


def _pictures_channels_last(source: Tensor, memory_format: torch.memory_format | None = None) -> Any:
    """Gathering frames, interleaving them and converting them are each quick, but not in one loop."""
    if memory_format != torch.channels_last or source.dtype != torch.uint8:
        return NotImplemented
    return _stored(_stored(source).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def _stored(tensor: Tensor) -> Tensor:
    """Contiguous in memory. Inductor would see through `contiguous` alone, and read the old layout."""
    from torch._inductor.inductor_prims import force_stride_order

    tensor = tensor.contiguous()
    return force_stride_order(tensor, tensor.stride())


REWRITES: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.mm.default: _small_mm,
    torch.ops.aten.addmm.default: _small_addmm,
    torch.ops.aten.clone.default: _pictures_channels_last,
}
