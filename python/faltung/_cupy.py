"""Implements `_gpu.Framework` for CuPy. It is imported when the first CuPy array arrives."""

from __future__ import annotations

import math
import sys
from functools import cache
from typing import Any

import numpy as np

from faltung import _arguments, _native

KIND = "a CuPy array"
CONVERSION = "cupy.from_dlpack"

_cupy: Any = sys.modules["cupy"]
_CODES = {"float32": 0, "float16": 2, "bfloat16": 3}


@cache
def _code_of(dtype: np.dtype[Any]) -> int | None:
    return _CODES.get(dtype.name) if dtype.isnative else None


@cache
def _dtype_of(code: int) -> np.dtype[Any]:
    """Returns the NumPy type of a native type code.

    NumPy knows bfloat16 by its name once ml_dtypes is imported, as it is if an array has that type.
    """
    return np.dtype(next(name for name in _CODES if _CODES[name] == code))


def _describe(array: Any) -> _native.Description | None:
    if not isinstance(array, _cupy.ndarray) or (code := _code_of(array.dtype)) is None:
        return None
    size, strides = array.itemsize, []
    for stride in array.strides:
        if stride % size:
            return None
        strides.append(stride // size)
    memory = array.data
    return memory.ptr, code, array.shape, tuple(strides), memory.device_id


def _stream(index: int) -> int:
    address: int = _cupy.cuda.get_current_stream(index).ptr
    return address


def _allocate(
    shape: tuple[int, ...], strides: tuple[int, ...], code: int, index: int
) -> tuple[Any, int] | None:
    dtype = _dtype_of(code)
    size = dtype.itemsize
    try:
        with _cupy.cuda.Device(index):
            memory = _cupy.cuda.alloc(math.prod(shape) * size)
    except _cupy.cuda.memory.OutOfMemoryError:
        return None
    return _cupy.ndarray(shape, dtype, memory, tuple([one * size for one in strides])), memory.ptr


def _idle_bytes(index: int) -> int:
    with _cupy.cuda.Device(index):
        return int(_cupy.get_default_memory_pool().free_bytes())


native = _native.Framework(_describe, _stream, _allocate, _idle_bytes, lambda: (False, False))


def call(entry: Any, arrays: tuple[Any, ...], settings: Any) -> Any:
    return native.call(entry, *arrays, settings)


def owns(value: Any) -> bool:
    return isinstance(value, _cupy.ndarray)


def usable(name: str, array: Any) -> Any:
    if _code_of(array.dtype) is None:
        raise _arguments.gpu_type_error(name, array.dtype, "astype(cupy.float32)")
    if _describe(array) is None:
        raise ValueError(
            f"{name} has the strides {array.strides}; "
            f"they must be multiples of its elements' {array.itemsize} bytes"
        )
    return array


def cast(array: Any, dtype: Any) -> Any:
    return array.astype(dtype, copy=False)


def note_write(array: Any) -> None:
    """Does nothing, since CuPy's arrays have no version counter."""
