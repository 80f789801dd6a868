"""Turns what callers pass into arrays that the kernels can use, copying only if it must."""

from __future__ import annotations

import sys
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

_DLPACK_CPU = 1


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")  # Without it there are no tensors, and it is slow to import.
    return torch is not None and isinstance(value, torch.Tensor)


def wants_gradient(value: Any) -> bool:
    return is_tensor(value) and value.requires_grad and sys.modules["torch"].is_grad_enabled()


def usable(operands: dict[str, Any]) -> list[Any]:
    """The operands as the native module takes them. The first sets the type; None stays None."""
    _check_devices(operands)
    (leader, first), *others = operands.items()
    arrays = {leader: _as_array(leader, first)}
    for name, value in others:
        if value is None and name in ("bias", "residual", "out"):
            continue
        arrays[name] = _as_output(value) if name == "out" else _as_array(name, value)
        if name == "bias":
            arrays[name] = _as_bias(value, arrays[name], arrays[leader].dtype)
    _check_types({name: a.dtype for name, a in arrays.items() if isinstance(a, np.ndarray)})
    return [_native_order(arrays.get(name)) for name in operands]


def deliver(result: NDArray[Any], input: Any, out: Any) -> Any:
    """The result in `out` if there is one, and otherwise as an array of the input's kind."""
    if out is None:
        return sys.modules["torch"].from_numpy(result) if is_tensor(input) else result
    if is_tensor(out):
        sys.modules["torch"].autograd.graph.increment_version(out)
    elif not (out.flags.aligned and out.dtype.isnative):
        out[...] = result
    return out


def _device(value: Any) -> str:
    if is_tensor(value):
        return "cpu" if value.is_cpu else str(value.device)
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return "cpu"
    kind, number = value.__dlpack_device__()
    return "cpu" if kind == _DLPACK_CPU else f"DLPack device {int(kind)}:{number}"


def _check_devices(operands: dict[str, Any]) -> None:
    devices = {name: _device(value) for name, value in operands.items() if value is not None}
    if any(device != "cpu" for device in devices.values()):
        places = ", ".join(f"{name} is on {device}" for name, device in devices.items())
        raise ValueError(f"{places}; all must be on the cpu")


def _as_array(name: str, value: Any) -> NDArray[Any]:
    if is_tensor(value):
        try:
            array: NDArray[Any] = value.numpy(force=value.requires_grad or value.is_neg())
        except (TypeError, RuntimeError) as error:
            raise TypeError(
                f"{name} is a {value.layout} tensor of {value.dtype}; it must be a dense one of "
                "float32 or float64: cast it with .float() or .to_dense()"
            ) from error
        return array
    if "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, whose mask would be lost; pass {name}.filled()")
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    array = np.asarray(value)
    if array.dtype.kind in "OSU":
        raise TypeError(f"{name} is {value!r:.60}; it must be an array of float32 or float64")
    return array


def _as_output(value: Any) -> NDArray[Any]:
    if not (isinstance(value, np.ndarray) or (is_tensor(value) and not value.is_neg())):
        raise TypeError(f"out is a {type(value).__name__}; it must be an array or a plain tensor")
    array = _as_array("out", value)
    if not array.flags.writeable:
        raise ValueError("out is read-only; it must be writable")
    return array


def _as_bias(value: Any, array: NDArray[Any], dtype: np.dtype[Any]) -> Any:
    """A number, or a list of them, has no type of its own."""
    if isinstance(value, Real) or (array.ndim == 0 and array.dtype.kind in "fiu"):
        return float(array)
    return array.astype(dtype) if isinstance(value, list | tuple) else array


def _check_types(dtypes: dict[str, np.dtype[Any]]) -> None:
    supported = [dtype for dtype in dtypes.values() if dtype.char in "fd"]
    for name, dtype in dtypes.items():
        if dtype.char not in "fd":
            wanted = supported[0].name if supported else "float32"
            listing = ", ".join(f"{other} is {its.name}" for other, its in dtypes.items())
            raise TypeError(
                f"{listing}; all must be float32 or all float64: cast {name} to {wanted}, "
                f"with {name}.astype(np.{wanted}) or {name}.to(torch.{wanted})"
            )


def _native_order(array: Any) -> Any:
    if not isinstance(array, np.ndarray) or (array.flags.aligned and array.dtype.isnative):
        return array
    return array.astype(array.dtype.newbyteorder("="))
