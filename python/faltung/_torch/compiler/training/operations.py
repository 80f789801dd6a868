"""Runs the operations of a training step that are not fused. Each takes its results' placements."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.dlpack import to_dlpack

from faltung import _native, _options
from faltung._torch import kernels, operators, portable
from faltung._torch.compiler.training.loops import copy_into, exported
from faltung._torch.compiler.training.matrices import matrix
from faltung._torch.compiler.training.memory import Order, Placement, mask_bytes
from faltung._torch.geometry import Tensor
from faltung._torch_interop.threads import on_torch_threads

# The gradient of attention has at least so many tasks, if it has the queries for them. More would
# keep more threads busy, but each needs its own gradients of the keys and the values.
_ATTENTION_TASKS = 8
_TASK_QUERIES = 128


def planned(placement: Placement, name: str, is_backward: bool, *flat: Any) -> Tensor:
    """Runs a convolution, one of its gradients or a product of `torch.ops.faltung`."""
    kernel, arguments = getattr(kernels, name), operators.unflatten[name](*flat)
    try:
        return kernel(*arguments, allocate=placement.allocate)
    except ValueError as error:
        if _options.forces_algorithm():
            if not is_backward:
                raise
            # An algorithm that was forced on the forward pass need not suit its gradients.
            with _options.options(algorithm="auto"):
                return planned(placement, name, is_backward, *flat)
        warnings.warn(f"Faltung left this call to PyTorch: {error}", RuntimeWarning, stacklevel=2)
    result = getattr(portable, name)(*arguments)
    return placement.empty(tuple(result.shape)).copy_(result)


def conform(tensor: Tensor, order: Order) -> Tensor:
    """Returns the tensor, or a copy, so that it has no gaps and its axes are in this order."""
    if tensor.permute(order).is_contiguous():
        return tensor
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device="cpu").copy_(tensor)


def concatenate(placement: Placement, parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    shape, sizes = list(parts[0].shape), [part.shape[axis] for part in parts]
    shape[axis] = sum(sizes)
    result = placement.empty(tuple(shape))
    for to, part in zip(result.split_with_sizes(sizes, axis), parts, strict=True):
        copy_into(to, part, placement.order)
    return result


def draw_bits(placement: Placement, seed: Tensor, count: int, drop: float) -> Tensor:
    bits = placement.empty((mask_bytes(count),))
    on_torch_threads(_native.draw_mask, to_dlpack(bits), seed.item(), drop)
    return bits


def resample(
    placement: Placement,
    input: Tensor,
    lengths: Sequence[int],
    sizes: Sequence[int],
    method: str,
    settings: Sequence[float],
    is_adjoint: bool,
) -> Tensor:
    """Resamples the last axes from `lengths` to `sizes`, or applies the transposed matrices.

    `settings` has equally many numbers for each axis; see `matrices`.
    """
    first, each = input.ndim - len(sizes), len(settings) // len(sizes)
    matrices = [
        (
            first + at,
            *matrix(method, (*settings[at * each :][:each],), *pair, is_adjoint, input.dtype),
        )
        for at, pair in enumerate(zip(lengths, sizes, strict=True))
    ]
    result = placement.empty((*input.shape[:first], *(lengths if is_adjoint else sizes)))
    on_torch_threads(_native.resample_axes, to_dlpack(result), exported(input), matrices)
    return result


def _attention_operands(q: Tensor, k: Tensor, v: Tensor, bias: Any, *scoring: Any) -> Any:
    return *map(exported, (q, k, v)), None if bias is None else exported(bias), *scoring


def attention(placement: Placement, q: Tensor, k: Tensor, v: Tensor, *others: Any) -> Tensor:
    result = placement.empty((*q.shape[:-1], v.shape[-1]))
    on_torch_threads(_native.attend, to_dlpack(result), _attention_operands(q, k, v, *others))
    return result


def attention_gradients(
    placements: Sequence[Placement], gradient: Tensor, q: Tensor, k: Tensor, v: Tensor, *others: Any
) -> tuple[Tensor, ...]:
    results = [to.empty(tuple(one.shape)) for to, one in zip(placements, (q, k, v), strict=True)]
    pieces = max(1, min(_ATTENTION_TASKS // math.prod(q.shape[:-2]), q.shape[-2] // _TASK_QUERIES))
    parts = [one[None] if pieces == 1 else one.new_empty(pieces, *one.shape) for one in results[1:]]
    tensors = map(exported, (results[0], *parts, gradient))
    on_torch_threads(_native.attention_gradients, *tensors, _attention_operands(q, k, v, *others))
    if pieces > 1:
        for result, part in zip(results[1:], parts, strict=True):
            torch.sum(part, 0, out=result)
    return tuple(results)
