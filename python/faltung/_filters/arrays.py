"""The types that filters take, and arrays in the form that the native module needs."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from faltung import _native

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

# These are NumPy's codes for bool, the integers, float32, float64, complex64 and complex128.
NATIVE_CODES = "?bBhHiIlLqQfdFD"

# NumPy takes microseconds to spell a type's name.
_NAMES = {code: np.dtype(code).name for code in NATIVE_CODES}

MOST_AXES = 12  # The library's arrays have no more.


def as_numbers(name: str, value: ArrayLike) -> Array:
    """Converts an operand of `faltung.signal`, which unlike `ndimage` also takes float16."""
    array = np.asarray(value)
    if array.dtype.char not in NATIVE_CODES and array.dtype.char != "e":
        raise TypeError(
            f"{name} is {array.dtype}; it must be bool, an integer type, float16, float32, "
            f"float64, complex64 or complex128: cast it with np.asarray({name}, np.float64)"
        )
    return array


def new(shape: tuple[int, ...], dtype: DType) -> Array:
    """Returns an array that is not initialized, from the library's pool if that has the type."""
    code = dtype.char
    if code not in _NAMES or not dtype.isnative or len(shape) > MOST_AXES or 0 in shape:
        return np.empty(shape, dtype)
    if code in "FD":
        return new((*shape, 2), np.dtype(code.lower())).view(dtype)[..., 0]
    array: Array = _native.empty(shape, _NAMES[code])
    return array


def is_plain(array: Array) -> bool:
    """Whether the native module can use the array as it is."""
    return array.flags.aligned and array.dtype.isnative and array.dtype.char != "e"


def plain(array: Array) -> Array:
    return array if is_plain(array) else array.astype(plain_type(array.dtype))


def plain_type(dtype: DType) -> DType:
    return np.dtype("f" if dtype.char == "e" else dtype.char)


def flipped(array: Array) -> Array:
    return array[(slice(None, None, -1),) * array.ndim + (...,)]


def part_of(array: Array, axis: int, index: int | slice) -> Array:
    return array[(slice(None),) * axis + (index, ...)]
