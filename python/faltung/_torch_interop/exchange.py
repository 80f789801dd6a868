"""Passes the memory of CPU tensors to the library and back, and leaves the tensors ordinary.

`Tensor.numpy` forbids resizing a tensor's storage for good, and `torch.from_numpy` makes a storage
that never allowed it. FSDP frees weights by resizing them, and `out=` resizes results.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from faltung import _native
from faltung._torch_interop import storages

Allocate = Callable[[tuple[int, ...], tuple[int, ...], Any], Tensor]  # It is called as `empty` is.

# A smaller result is formed by the library and then copied, which is quicker than asking Python
# for its memory.
_MIN_UNCOPIED_BYTES = 16 << 10

_DTYPES = {_native.BFLOAT16: torch.bfloat16} | {
    np.dtype(name): getattr(torch, name)
    for name in (
        *("float16", "float32", "float64", "bool"),
        *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    )
}

# Unlike `torch.empty`, this ignores the default device, and fills nothing under determinism.
empty_strided = torch._C._dynamo.guards._empty_strided_cpu


def to_array(tensor: Tensor) -> NDArray[Any]:
    """Returns a view of a dense tensor. It is valid for one call, as a resize moves the memory."""
    return _native.from_dlpack(to_dlpack(tensor.resolve_neg() if tensor.is_neg() else tensor))


def to_tensor(result: NDArray[Any]) -> Tensor:
    """Returns a resizable tensor with the elements and strides of a dense array.

    Nothing is copied if it is a large result of a call under `on_torch_threads`.
    """
    dtype, storage, size = _DTYPES[result.dtype], result.base, result.itemsize
    strides = tuple([stride // size for stride in result.strides])
    if type(storage) is torch.UntypedStorage:
        return _tensor_on(storage, result.shape, strides, dtype)
    tensor = empty_strided(result.shape, strides, dtype)
    to_array(tensor)[...] = result
    return tensor


def empty(shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Tensor:
    """Returns a dense tensor for a result, with the memory that the library would give it."""
    size = math.prod(shape) * dtype.itemsize
    if size < storages.MIN_HELD_BYTES:
        return empty_strided(shape, strides, dtype)
    if (made := storages.allocate(size)) is None:
        raise MemoryError(f"there is no memory for a tensor of the shape {shape}")
    return _tensor_on(made[0], shape, strides, dtype)


def _tensor_on(
    storage: Any, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any
) -> Tensor:
    return empty_strided((0,), (1,), dtype).set_(storage, 0, shape, strides)


_native.adopt_allocator(storages.allocate, _MIN_UNCOPIED_BYTES)
