"""The public functions on tensors that need a gradient, or that PyTorch is tracing.

Each takes the arrays and settings of the native entry that it stands for.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from numbers import Real
from typing import Any

import torch

from faltung import _arguments, _arrays, _calls
from faltung._steps import Activation, LeakyRelu
from faltung._torch import autograd, portable, routes
from faltung._torch.geometry import Geometry, Tensor
from faltung._torch_interop import cuda

Arrays = tuple[Any, ...]

# The library also takes these names of activations, which problem lines use.
_SPELLINGS: dict[str, Activation] = {"none": None, "leaky_relu": LeakyRelu()}


def run_on_tensors(
    operation: str, entry: _calls.Entry, names: tuple[str, ...], arrays: Arrays, settings: Any
) -> Tensor:
    """Runs a call on tensors, through the differentiable `operation` if PyTorch must know of it."""
    if arrays[0].is_cuda and not routes.is_observed():
        result = cuda.call(entry, arrays, settings)
        if result is not NotImplemented:
            return result
    if not routes.is_direct(arrays) or routes.wants_gradient(arrays):
        return _OPERATIONS[operation](arrays, settings)
    return _calls.run(entry, names, arrays, settings)


def conv(arrays: Arrays, settings: tuple[Any, ...]) -> Tensor:
    input, weight, bias, residual = operands = _as_tensors(_calls.CONV, arrays)
    activation, _, rank = settings[7:]
    if weight.ndim != rank + 2:
        raise ValueError(
            f"weight has the shape {tuple(weight.shape)}; it must have {rank + 2} axes: "
            "two of channels, and then the kernel's"
        )
    fused, after = _split_activation(activation, operands)
    result = autograd.conv(input, weight, bias, residual, Geometry(*settings[:7]), fused, None)
    return portable.activate(result, after)


def matmul(arrays: Arrays, activation: Activation) -> Tensor:
    a, b, bias, _ = operands = _as_tensors(_calls.PRODUCT, arrays)
    fused, after = _split_activation(activation, operands)
    return portable.activate(autograd.on_vectors(autograd.matmul, a, b, bias, fused), after)


def conv_grad_input(arrays: Arrays, settings: tuple[Any, ...]) -> Tensor:
    grad_output, weight, _, _ = _as_tensors(_calls.GRAD_INPUT, arrays)
    return autograd.conv_grad_input(grad_output, weight, *_shape_and_geometry(settings), None)


def conv_grad_weight(arrays: Arrays, settings: tuple[Any, ...]) -> Tensor:
    grad_output, input, _, _ = _as_tensors(_calls.GRAD_WEIGHT, arrays)
    return autograd.conv_grad_weight(grad_output, input, *_shape_and_geometry(settings), None)


def conv_grad_bias(arrays: Arrays, settings: tuple[Any, ...]) -> Tensor:
    grad_output = _as_tensors(_calls.GRAD_BIAS, arrays)[0]
    channel_axis, accumulate = settings
    _refuse_accumulation(accumulate)
    return autograd.conv_grad_bias(grad_output, operator.index(channel_axis))


_OPERATIONS: dict[str, Callable[[Arrays, Any], Tensor]] = {
    "conv": conv,
    "matmul": matmul,
    "conv_grad_input": conv_grad_input,
    "conv_grad_weight": conv_grad_weight,
    "conv_grad_bias": conv_grad_bias,
}


def _shape_and_geometry(settings: tuple[Any, ...]) -> tuple[tuple[int, ...], Geometry]:
    shape, accumulate = settings[9:]
    _refuse_accumulation(accumulate)
    return tuple(shape), Geometry(*settings[:7])


def _refuse_accumulation(accumulate: bool) -> None:
    if accumulate:
        raise ValueError("accumulate is set, but there is no out to add to")


def _split_activation(activation: Activation, operands: Arrays) -> tuple[Activation, Activation]:
    """Returns the activation to fuse and the one to apply afterwards. One of them is None."""
    if isinstance(activation, str):
        activation = _SPELLINGS.get(activation, activation)
    if autograd.stays_fused(activation) or not routes.wants_gradient(operands):
        return activation, None
    return None, activation


def _as_tensors(names: tuple[str, ...], arrays: Arrays) -> Arrays:
    """Converts all operands but `out` to tensors. A bias that is a number stays one."""
    first = arrays[0]
    operands: list[Any] = []
    for name, value in zip(names[:4], arrays[:4], strict=True):
        if not name or (value is None and name in ("bias", "residual")):
            operands.append(None)
        elif name == "bias" and isinstance(value, (float, int, Real)):
            operands.append(float(value))
        elif isinstance(value, torch.Tensor):
            _check_device_and_layout(name, value, names[0], first)
            operands.append(value)
        else:
            operands.append(_from_array(name, value, first))
            _check_device_and_layout(name, operands[-1], names[0], first)
    _check_types(names[:4], operands)
    return tuple(operands)


def _from_array(name: str, value: Any, first: Tensor) -> Tensor:
    if name == "bias" and isinstance(value, (list, tuple)):
        if routes.wants_gradient(value):
            return torch.stack([torch.as_tensor(one, dtype=first.dtype) for one in value])
        return torch.tensor(value, dtype=first.dtype)
    if _arrays.device_of(value) != "cpu":
        _arrays.check_one_device({"the first operand": first, name: value})
        raise TypeError(
            f"{name} is a {_arguments.kind_name(value)}; convert it with {cuda.CONVERSION}({name})"
        )
    array = _arrays.native_order(_arrays.as_array(name, value))
    return _arrays.wrap_result(array.copy(), first, None)


def _check_device_and_layout(name: str, tensor: Tensor, first_name: str, first: Tensor) -> None:
    is_number = _is_number(name, tensor)
    if is_number and tensor.is_cpu:
        return
    if tensor.device != first.device or not (tensor.is_cpu or tensor.is_cuda or tensor.is_meta):
        _arrays.check_one_device({first_name: first, name: tensor})
    if is_number and tensor.is_cuda:
        return
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"{name} is not a dense tensor; convert it, as with .to_dense()")


def _check_types(names: tuple[str, ...], operands: list[Any]) -> None:
    dtypes = {
        name: one.dtype
        for name, one in zip(names, operands, strict=True)
        if isinstance(one, torch.Tensor) and not _is_number(name, one)
    }
    if unfit := [name for name, dtype in dtypes.items() if dtype not in routes.FLOATS]:
        types = {name: str(dtype).removeprefix("torch.") for name, dtype in dtypes.items()}
        raise _arrays.type_error(types, unfit)
    first, wanted = names[0], operands[0].dtype
    for name, dtype in dtypes.items():
        if dtype != wanted:
            raise TypeError(
                f"{first} is {wanted} but {name} is {dtype}; cast it with {name}.to({wanted})"
            )


def _is_number(name: str, tensor: Tensor) -> bool:
    return bool(name == "bias" and tensor.ndim == 0 and not tensor.is_complex())
