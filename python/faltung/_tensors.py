"""Turns what callers pass to a network into arrays, which may also hold integers."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faltung import _arguments, _arrays, _native
from faltung._native import BFLOAT16


def as_tensor(name: str, value: Any) -> NDArray[Any]:
    """Converts a value to an array, and copies it only if it is unaligned or byte-swapped."""
    if type(value) is not np.ndarray or value.dtype.kind not in "fiub":
        if (device := _arrays.device_of(value)) != "cpu":
            raise ValueError(
                f"{name} is on {device}; a network runs only on the cpu. On a GPU, use "
                "faltung.torch.accelerate, or the functions and layers"
            )
        value = _arrays.as_array(name, value)
        if value.dtype.kind not in "fiub" and value.dtype is not BFLOAT16:
            raise TypeError(
                f"{name} is {value.dtype}; it must hold floating-point numbers, integers or bool"
            )
    array: NDArray[Any] = _arrays.native_order(value)
    return _arrays.aligned(array) if array.dtype.kind in "iu" else array


def type_name(dtype: Any) -> str:
    """Returns the name of a NumPy or PyTorch type, which may itself be given by name."""
    is_torch = str(dtype).startswith("torch.")
    if (text := str(dtype).removeprefix("torch.")) == "bfloat16":
        return text
    try:
        return _arrays.type_name(np.dtype(text if is_torch else dtype))
    except TypeError:
        raise _arguments.mismatch("dtype", dtype, "a type, or a name such as 'float32'") from None


def as_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Converts a node's attributes to the types that the native module takes, and drops None."""

    def plain(key: str, value: Any) -> Any:
        if isinstance(value, str | _native.Model):
            return value
        if isinstance(value, Real):
            return int(value) if isinstance(value, Integral) else float(value)
        if isinstance(value, Sequence) and all(isinstance(one, Integral) for one in value):
            return list(map(operator.index, value))
        if isinstance(value, Sequence) and all(isinstance(one, str) for one in value):
            return tuple(value)
        return as_tensor(f"the attribute {key}", value)

    return {key: plain(key, value) for key, value in attributes.items() if value is not None}
