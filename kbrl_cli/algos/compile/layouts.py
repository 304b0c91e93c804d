"""Operations rewritten, with the same results, into forms that Inductor turns into vector instructions."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# Below this many multiplications, a product is best left free to fuse with its neighbours.
SMALL_PRODUCT = 40_000
# A blocked product reads one operand again and again, so that one must fit in a core's cache.
CACHED_NUMBERS = 2**17
# Sums that run side by side. Fewer leave the processor waiting for each addition; more outgrow its registers.
MOST_SUMS, FEWEST_SUMS = 8, 4
VECTOR = 16  # numbers in the widest instruction


def _mm(left: Tensor, right: Tensor) -> Any:
    """A product as sums, or NotImplemented where BLAS does better."""
    (rows, inner), columns = left.shape, right.shape[1]
    if rows * inner * columns <= SMALL_PRODUCT:
        return _small_product(left, right)
    if columns < VECTOR or inner * columns > rows * (inner + columns):
        # Better to turn `left` and the result round than to read so narrow or so large a `right` often.
        turned = _blocked_product(right.T, left.T)
        return NotImplemented if turned is NotImplemented else _stored(turned.T)
    return _blocked_product(left, right)


def _addmm(bias: Tensor, left: Tensor, right: Tensor) -> Any:
    product = _mm(left, right)
    return NotImplemented if product is NotImplemented else bias + product


def _small_product(left: Tensor, right: Tensor) -> Tensor:
    """Laid out so that a long axis is contiguous: only that one is vectorised."""
    (rows, inner), columns = left.shape, right.shape[1]
    if left.stride(0) == 1 and rows > columns:
        return _stored(_summed_product(right.T, left.T)).T
    return _summed_product(left, _stored(right) if right.stride(1) != 1 and columns > inner else right)


def _blocked_product(left: Tensor, right: Tensor) -> Any:
    """Neighbouring rows as separate sums, which Inductor fuses into one loop with a register for each."""
    rows, columns = left.shape[0], right.shape[1]
    sums = next(count for count in range(MOST_SUMS, 0, -1) if rows % count == 0)
    if sums < FEWEST_SUMS or columns < VECTOR or right.numel() > CACHED_NUMBERS:
        return NotImplemented
    left, right = _stored(left.T).T if left.stride(0) == 1 else _stored(left), _stored(right)
    parts = [_summed_product(left[first::sums], right) for first in range(sums)]
    return _stored(torch.cat(parts, 1)).view(rows, columns)


def _summed_product(left: Tensor, right: Tensor) -> Tensor:
    return (left.unsqueeze(2) * right.unsqueeze(0)).sum(1)


def _images_channels_last(source: Tensor, memory_format: torch.memory_format | None = None) -> Any:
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
    torch.ops.aten.mm.default: _mm,
    torch.ops.aten.addmm.default: _addmm,
    torch.ops.aten.clone.default: _images_channels_last,
}
