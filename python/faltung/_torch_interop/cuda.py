"""Implements `_gpu.Framework` for PyTorch's CUDA tensors.

A kernel takes a few microseconds, so the functions that run at each call take PyTorch's shortest
ways, those of the code that Inductor generates.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch import _C, Tensor
from torch.autograd import forward_ad

from faltung import _arguments, _native, _options
from faltung._torch_interop.dispatch_keys import is_plain

KIND = "a PyTorch tensor"
CONVERSION = "torch.from_dlpack"

_CODES = {torch.float32: 0, torch.float16: 2, torch.bfloat16: 3}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}
_STOCK = (Tensor, torch.nn.Parameter)
_guards: Any = _C._dynamo.guards


def _describe(tensor: Any) -> _native.Description | None:
    if type(tensor) not in _STOCK or not tensor.is_cuda or tensor.is_neg():
        return None
    if tensor.requires_grad and torch.is_grad_enabled():
        return None
    if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
        return None
    try:
        code = _CODES[tensor.dtype]
        return tensor.data_ptr(), code, tensor.shape, tensor.stride(), tensor.get_device()
    except (KeyError, RuntimeError):  # A sparse or nested tensor has no address or no shape.
        return None


def _stream(index: int) -> int:
    address: int = _C._cuda_getCurrentRawStream(index)
    return address


def empty(shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any, index: int) -> Tensor:
    """Allocates a tensor. Unlike `torch.empty`, it fills nothing under deterministic algorithms."""
    if _C._cuda_getDevice() == index:
        return _guards._empty_strided_cuda(shape, strides, dtype)
    with torch.cuda.device(index):
        return _guards._empty_strided_cuda(shape, strides, dtype)


def _allocate(
    shape: tuple[int, ...], strides: tuple[int, ...], code: int, index: int
) -> tuple[Tensor, int] | None:
    try:
        tensor = empty(shape, strides, _DTYPES[code], index)
    except torch.cuda.OutOfMemoryError:
        return None
    return tensor, tensor.data_ptr()


def _idle_bytes(index: int) -> int:
    # `memory_reserved` and `memory_allocated` would each flatten and sort all of the statistics.
    statistics = torch.cuda.memory_stats_as_nested_dict(index)
    reserved, allocated = (statistics[key]["all"] for key in ("reserved_bytes", "allocated_bytes"))
    return max(int(reserved["current"] - allocated["current"]), 0)


def _tf32() -> tuple[bool, bool]:
    """Returns whether PyTorch allows TF32 in convolutions, and in products.

    Since PyTorch 2.9 the older flags raise an error once a program has used the newer ones.
    """
    if precision := getattr(_C, "_get_fp32_precision_getter", None):
        return precision("cuda", "conv") == "tf32", precision("cuda", "matmul") == "tf32"
    return _C._get_cudnn_allow_tf32(), _C._get_cublas_allow_tf32()


native = _native.Framework(_describe, _stream, _allocate, _idle_bytes, _tf32)


def call(entry: Any, arrays: tuple[Any, ...], settings: Any) -> Any:
    if torch.compiler.is_dynamo_compiling():  # Dynamo would go on to compile the callbacks above.
        return torch.compiler.disable(call)(entry, arrays, settings)
    if _C._get_deterministic_algorithms() or _C._get_cudnn_deterministic():
        # This rules out the engines whose results vary between runs.
        with _options.options(accuracy="strict"):
            return native.call(entry, *arrays, settings)
    return native.call(entry, *arrays, settings)


def owns(value: Any) -> bool:
    return isinstance(value, Tensor)


def usable(name: str, tensor: Tensor) -> Tensor:
    if not is_plain(tensor) or (name == "out" and tensor.is_neg()):
        raise TypeError(
            f"{name} is not a dense tensor with its values in its own memory; "
            "convert it, as with .to_dense()"
        )
    if tensor.dtype not in _CODES:
        raise _arguments.gpu_type_error(name, tensor.dtype, "float()")
    with _C.DisableTorchFunctionSubclass():
        return tensor.detach().resolve_neg()


def cast(tensor: Tensor, dtype: Any) -> Tensor:
    return tensor.to(dtype)


def note_write(tensor: Tensor) -> None:
    torch.autograd.graph.increment_version(tensor)


@cache
def _missing() -> str | None:
    try:
        _native.gpus()
    except _native.DeviceError as error:
        return str(error)
    return None


def refusal(dtype: Any) -> str | None:
    """Returns why Faltung cannot take CUDA tensors of this type, or None if it can."""
    return _missing() if dtype in _CODES else f"Faltung does not compute in {dtype} on a GPU"
