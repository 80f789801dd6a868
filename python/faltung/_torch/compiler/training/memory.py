"""Allocates the tensors of a training step, in any order of their axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeAlias

import torch

from faltung import _native
from faltung._tensors import type_name
from faltung._torch.geometry import Tensor
from faltung._torch_interop import exchange, storages

Order: TypeAlias = tuple[int, ...]  # The axes, from the outermost in memory to the innermost.

_MAX_LAYOUTS = 4096  # This many are cached: those of a deep network at several sizes.


def order_by_strides(shape: Sequence[int], strides: Sequence[int]) -> Order:
    return tuple(sorted(range(len(shape)), key=lambda axis: (-strides[axis], -shape[axis])))


def strides_in(order: Sequence[int], shape: Sequence[Any]) -> tuple[Any, ...]:
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], stride = stride, stride * shape[axis]
    return tuple(strides)


def mask_bytes(bits: Any) -> Any:
    """Returns the size of a mask: whole words, and one more that the kernels may read."""
    return (bits + 31) // 32 * 4 + 4


def empty_in_arena(shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Tensor:
    """Returns a dense tensor for the step's own use. Its storage cannot be resized."""
    if math.prod(shape) * dtype.itemsize < storages.MIN_HELD_BYTES:
        return exchange.empty_strided(shape, strides, dtype)
    return torch._C._from_dlpack(_native.empty_in_arena(shape, strides, _name(dtype)))


_name = cache(type_name)
_strides = lru_cache(_MAX_LAYOUTS)(strides_in)


class Placement(NamedTuple):
    """Tells how to allocate a result of any shape."""

    order: Order
    dtype: Any
    is_visible: bool = True  # Whether the program gets the tensor, which must then be ordinary.

    @classmethod
    def like(cls, tensor: Tensor) -> Placement:
        return cls(order_by_strides(tensor.shape, tensor.stride()), tensor.dtype)

    @property
    def allocate(self) -> exchange.Allocate:
        return exchange.empty if self.is_visible else empty_in_arena

    def empty(self, shape: tuple[int, ...]) -> Tensor:
        return self.allocate(shape, _strides(self.order, shape), self.dtype)
