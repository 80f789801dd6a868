"""Turns what callers pass into arrays that the kernels can use, copying only if it must."""

from __future__ import annotations

import sys
from functools import cache
from numbers import Real
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from faltung._arguments import kind_name, mismatch
from faltung._native import BFLOAT16

# An array of NumPy, PyTorch or CuPy. A result is of the same kind as the input.
Array = TypeVar("Array")

_BYTES = "bB"  # These are NumPy's codes for int8 and uint8.
_DLPACK_CPU = 1
_DLPACK_CUDA = (2, 13)  # These are DLPack's codes for CUDA memory and for managed memory.


def is_tensor(value: object) -> bool:
    # Without PyTorch there are no tensors, and it is slow to import.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


@cache
def _exchange() -> Any:
    """Imports the module that converts tensors, which cannot be done before PyTorch is loaded."""
    from faltung._torch_interop import exchange

    return exchange


def wants_gradient(value: Any) -> bool:
    """Whether the value is a tensor that needs a gradient, in reverse or in forward mode."""
    if not is_tensor(value):
        return False
    torch = sys.modules["torch"]
    if value.requires_grad and torch.is_grad_enabled():
        return True
    forward_ad = torch.autograd.forward_ad
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(value).tangent is not None


def gradient_error(name: str, why: str) -> NotImplementedError:
    return NotImplementedError(
        f"{name} requires a gradient, {why}; "
        f"if none is wanted, call it under torch.no_grad() or pass {name}.detach()"
    )


def usable(operands: dict[str, Any]) -> list[Any]:
    """Returns the operands as the native module takes them.

    The first sets the type, and None stays None.
    """
    check_devices(operands)
    (first_name, first), *others = operands.items()
    arrays = {first_name: _as_operand(first_name, first)}
    for name, value in others:
        if value is None and name in ("bias", "residual", "out"):
            continue
        if name == "bias":
            array = as_array(name, float(value) if isinstance(value, int) else value)
            arrays[name] = _as_bias(value, array, arrays[first_name].dtype)
        else:
            arrays[name] = _as_output(value) if name == "out" else _as_operand(name, value)
    _check_types({name: a.dtype for name, a in arrays.items() if isinstance(a, np.ndarray)})
    return [native_order(arrays.get(name)) for name in operands]


def wrap_result(result: NDArray[Any], input: Any, out: Any) -> Any:
    """Returns `out` with the result in it or, without `out`, an array of the input's kind."""
    if out is None:
        return _exchange().to_tensor(result) if is_tensor(input) else _typed_as(input, result)
    if is_tensor(out):
        sys.modules["torch"].autograd.graph.increment_version(out)
        if out.data_ptr() % out.itemsize:
            _exchange().to_array(out)[...] = result
    elif not (out.flags.aligned and out.dtype.isnative):
        out[...] = _typed_as(out, result)
    return out


def _typed_as(model: Any, result: NDArray[Any]) -> NDArray[Any]:
    """Views a bfloat16 result as the caller's own bfloat16 type, in native byte order."""
    if result.dtype is not BFLOAT16:
        return result
    dtype: np.dtype[Any] = model.dtype if model.dtype.isnative else model.dtype.newbyteorder("=")
    return result.view(dtype)


def type_name(dtype: np.dtype[Any]) -> str:
    return "bfloat16" if dtype == BFLOAT16 else dtype.name


def readable(array: NDArray[Any]) -> NDArray[Any]:
    """Makes the array read-only, and widens bfloat16, which NumPy lacks, to float32."""
    if array.dtype == BFLOAT16:
        array = (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    array.flags.writeable = False
    return array


def device_of(value: Any) -> str:
    if is_tensor(value):
        if value.is_cpu:
            return "cpu"
        return f"cuda:{value.get_device()}" if value.is_cuda else str(value.device)
    if isinstance(value, np.ndarray):
        return "cpu"
    if not hasattr(value, "__dlpack_device__"):
        return "cuda" if hasattr(value, "__cuda_array_interface__") else "cpu"
    kind, number = value.__dlpack_device__()
    if kind in _DLPACK_CUDA:
        return f"cuda:{number}"
    return "cpu" if kind == _DLPACK_CPU else f"DLPack device {int(kind)}:{number}"


def check_one_device(operands: dict[str, Any]) -> None:
    """Raises unless all operands are on one device, which is the CPU or a CUDA GPU."""
    devices = {name: device_of(value) for name, value in operands.items() if value is not None}
    distinct = set(devices.values())
    if distinct <= {"cpu"}:
        return
    numbered = distinct - {"cuda"}  # `__cuda_array_interface__` does not name its GPU.
    if len(numbered) > 1 or not all(device.startswith("cuda") for device in distinct):
        places = ", ".join(f"{name} is on {device}" for name, device in devices.items())
        raise ValueError(f"{places}; all must be on one device, the cpu or a CUDA GPU")


def check_devices(operands: dict[str, Any]) -> None:
    """Raises unless all operands are on the CPU. The first is no CUDA array of PyTorch or CuPy."""
    for name, value in operands.items():
        if value is not None and (device := device_of(value)) != "cpu":
            check_one_device(operands)
            raise TypeError(
                f"{name} is a {kind_name(value)} on {device}; on a GPU it must be a PyTorch "
                "tensor or a CuPy array, which has a stream and an allocator: convert it with "
                f"torch.from_dlpack({name}) or cupy.asarray({name})"
            )


def as_array(name: str, value: Any) -> NDArray[Any]:
    if is_tensor(value):
        return _from_tensor(name, value)
    if "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, whose mask would be lost; pass {name}.filled()")
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    array = np.asarray(value)
    if array.dtype.kind in "OSU":
        raise mismatch(name, value, "an array of floating-point numbers")
    if array.dtype.kind == "V" and type_name(array.dtype) == "bfloat16":
        # The type is the bfloat16 of the package ml_dtypes, or Faltung's own after pickling.
        bits = array.view(np.uint16)
        return (bits if array.dtype.isnative else bits.byteswap()).view(BFLOAT16)
    return array


def _from_tensor(name: str, tensor: Any) -> NDArray[Any]:
    try:
        array: NDArray[Any] = _exchange().to_array(tensor)
    except (BufferError, TypeError, RuntimeError) as error:
        raise TypeError(
            f"{name} is a {tensor.layout} tensor of {tensor.dtype}; it must be a dense one of "
            "floating-point numbers: cast it with .float() or .to_dense()"
        ) from error
    return array


def _as_operand(name: str, value: Any) -> NDArray[Any]:
    """Converts an operand, and refuses a plain number or a shape as not being an array.

    The check of types would refuse it too, but with a misleading message.
    """
    if type(value) in (int, float) or (
        isinstance(value, tuple) and all(type(size) is int for size in value)
    ):
        raise mismatch(name, value, "an array of floating-point numbers")
    return as_array(name, value)


def _as_output(value: Any) -> NDArray[Any]:
    if not (isinstance(value, np.ndarray) or (is_tensor(value) and not value.is_neg())):
        raise TypeError(f"out is a {type(value).__name__}; it must be an array or a plain tensor")
    array = as_array("out", value)
    if isinstance(value, np.ndarray) and not value.flags.writeable:
        raise ValueError("out is read-only; it must be writable")
    return aligned(array)


def _as_bias(value: Any, array: NDArray[Any], dtype: np.dtype[Any]) -> Any:
    """Converts a bias. A number, or a list of numbers, takes the type of the other operands."""
    if isinstance(value, Real) or (array.ndim == 0 and array.dtype.kind in "fiu"):
        return float(array)
    if array.ndim == 0 and array.dtype == BFLOAT16:
        return float(readable(array.reshape(1))[0])
    if not isinstance(value, list | tuple):
        return array
    if (
        dtype.char in _BYTES
        and array.dtype.kind in "iu"
        and (array.astype(np.int32) == array).all()
    ):
        return array.astype(np.int32)
    return array.astype(dtype) if dtype.kind == "f" else array


def _check_types(dtypes: dict[str, np.dtype[Any]]) -> None:
    types = {name: type_name(dtype) for name, dtype in dtypes.items()}
    if next(iter(dtypes.values())).char not in _BYTES:
        unfit = [n for n, its in dtypes.items() if its.char not in "fde" and its is not BFLOAT16]
        if unfit:
            raise type_error(types, unfit)
    elif not set(types.values()) <= {"int8", "uint8", "int32"}:
        raise TypeError(
            f"{_listing(types)}; a call on integers takes an input of uint8 or int8, a weight of "
            "int8, and int32 for the rest. Otherwise cast all with .astype(np.float32) or .float()"
        )


def _listing(types: dict[str, str]) -> str:
    return ", ".join(f"{name} is {its}" for name, its in types.items())


def type_error(types: dict[str, str], unfit: list[str]) -> TypeError:
    """Makes the error that lists all operands' types. Those in `unfit` are not floating-point."""
    wanted = next((types[name] for name in types if name not in unfit), "float32")
    return TypeError(
        f"{_listing(types)}; all must be one of float32, float64, float16 and bfloat16: "
        f"cast it with {unfit[0]}.astype(np.{wanted}) or {unfit[0]}.to(torch.{wanted})"
    )


def native_order(array: Any) -> Any:
    """Copies an array only if it is byte-swapped, or a stride is no multiple of its item size."""
    if not isinstance(array, np.ndarray):
        return array
    if not array.dtype.isnative:
        return array.astype(array.dtype.newbyteorder("="))
    if array.flags.aligned or all(stride % array.itemsize == 0 for stride in array.strides):
        return array
    return array.copy()


def aligned(array: NDArray[Any]) -> NDArray[Any]:
    return array if array.flags.aligned else array.copy()
