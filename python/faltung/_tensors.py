"""Turns what callers pass to a network into arrays, which may also hold whole numbers."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from faltung import _arguments, _arrays
from faltung._native import BFLOAT16


def as_tensor(name: str, value: Any) -> NDArray[Any]:
    """Copies only what is unaligned or byte-swapped."""
    if type(value) is not np.ndarray or value.dtype.kind not in "fiub":
        if (device := _arrays.device_of(value)) != "cpu":
            raise ValueError(
                f"{name} is on {device}; a network runs only on the cpu. On a GPU, use "
                "faltung.torch.accelerate, or the functions and layers"
            )
        value = _arrays.as_array(name, value)
        if value.dtype.kind not in "fiub" and value.dtype is not BFLOAT16:
            raise TypeError(f"{name} is {value.dtype}; it must hold real or whole numbers, or bool")
    array: NDArray[Any] = _arrays.native_order(value)
    return _arrays.aligned(array) if array.dtype.kind in "iu" else array


def type_name(dtype: Any) -> str:
    """Of a NumPy or PyTorch type, or of its name."""
    is_torch = str(dtype).startswith("torch.")
    if (text := str(dtype).removeprefix("torch.")) == "bfloat16":
        return text
    try:
        return _arrays.type_name(np.dtype(text if is_torch else dtype))
    except TypeError:
        raise _arguments.mismatch("dtype", dtype, "a type, or a name such as 'float32'") from None
