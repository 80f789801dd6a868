"""Turns what callers pass to a network into arrays, which may also hold integers, and back."""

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


def in_order(names: Sequence[str], arrays: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
    """Returns a call's inputs in the order of their names."""
    rest = names[len(arrays) :]
    if len(arrays) > len(names) or named.keys() != set(rest):
        given = f"{len(arrays)} by position" + "".join(f", '{name}'" for name in named)
        raise TypeError(f"the model takes the inputs {list(names)}; it got {given}")
    return [*arrays, *(named[name] for name in rest)]


def tensor_among(names: Sequence[str], given: list[Any], callee: str) -> Any:
    """Returns the first input that is a tensor, or None. None of them may need a gradient."""
    for name, array in zip(names, given, strict=True):
        if _arrays.wants_gradient(array):
            raise _arrays.gradient_error(name, f"which a {callee} does not pass on")
    return next(filter(_arrays.is_tensor, given), None)


def as_results(results: list[Any], tensor: Any) -> Any:
    """Returns one output as it is, and several as a tuple. They are tensors if `tensor` is one."""
    if tensor is not None:
        results = [_arrays.wrap_result(result, tensor, None) for result in results]
    elif any(result.dtype is BFLOAT16 for result in results):
        results = [
            _arrays.readable(one).copy() if one.dtype is BFLOAT16 else one for one in results
        ]
    return results[0] if len(results) == 1 else tuple(results)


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
