"""Computes the convolution, its gradients and the product on plain tensors, without autograd.

`operators` and `portable` have functions of the same names and arguments. Where `channels_last` is
None, the library chooses the result's format. Otherwise `allocate` gives a result on the CPU its
memory.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from faltung import _calls, _gpu, _native
from faltung._steps import Activation
from faltung._torch.geometry import Geometry, Shape, Tensor, dense_strides
from faltung._torch_interop import cuda
from faltung._torch_interop.exchange import Allocate, empty, to_array, to_tensor
from faltung._torch_interop.threads import on_torch_threads

Layout = tuple[tuple[int, ...], tuple[int, ...]]  # A layout is a shape and its strides.

_MAX_LAYOUTS = 1024  # This many layouts are cached: those of a deep network at several image sizes.


def conv(
    input: Tensor,
    weight: Tensor,
    bias: Any,
    residual: Tensor | None,
    geometry: Geometry,
    activation: Activation,
    channels_last: bool | None,
    allocate: Allocate = empty,
) -> Tensor:
    layout = None
    if channels_last is not None:
        layout = _output_layout(geometry, input.shape, weight.shape, channels_last)
    settings = (*geometry, activation, None, weight.ndim - 2)
    return _call(
        _native.conv, _calls.CONV, (input, weight, bias, residual), layout, settings, allocate
    )


def conv_grad_input(
    grad_output: Tensor,
    weight: Tensor,
    shape: Shape,
    geometry: Geometry,
    channels_last: bool | None,
    allocate: Allocate = empty,
) -> Tensor:
    operands = (grad_output, weight, None, None)
    layout = _layout(shape, weight.ndim - 2, channels_last)
    settings = (*geometry, None, None, shape, False)
    return _call(_native.grad_input, _calls.GRAD_INPUT, operands, layout, settings, allocate)


def conv_grad_weight(
    grad_output: Tensor,
    input: Tensor,
    shape: Shape,
    geometry: Geometry,
    channels_last: bool | None,
    allocate: Allocate = empty,
) -> Tensor:
    operands = (grad_output, input, None, None)
    layout = _layout(shape, len(shape) - 2, channels_last)
    settings = (*geometry, None, None, shape, False)
    return _call(_native.grad_weight, _calls.GRAD_WEIGHT, operands, layout, settings, allocate)


def conv_grad_bias(grad_output: Tensor, channel_axis: int) -> Tensor:
    operands = (grad_output, None, None, None)
    return _call(_native.grad_bias, _calls.GRAD_BIAS, operands, None, (channel_axis, False))


def matmul(
    a: Tensor,
    b: Tensor,
    bias: Any,
    residual: Tensor | None,
    activation: Activation,
    allocate: Allocate | None = None,
) -> Tensor:
    """With `allocate`, the factors must be matrices or stacks of them, and the result is dense."""
    layout = None if allocate is None else _product_layout(a.shape, b.shape)
    operands = (a, b, bias, residual)
    return _call(_native.matmul, _calls.PRODUCT, operands, layout, activation, allocate or empty)


def _call(
    entry: _calls.Entry,
    names: tuple[str, ...],
    operands: tuple[Any, ...],
    layout: Layout | None,
    settings: Any,
    allocate: Allocate = empty,
) -> Tensor:
    first, second, bias, residual = operands
    if first.is_cuda:
        out = None if layout is None else cuda.empty(*layout, first.dtype, first.get_device())
        result = cuda.call(entry, (*operands, out), settings)
        if result is NotImplemented:
            result = _gpu.convert_and_call(cuda, entry, names, (*operands, out), settings)
        return result if out is None else out
    out = None if layout is None else allocate(*layout, first.dtype)
    arrays = (to_array(first), _array(second), _bias(bias), _array(residual), _array(out))
    result = on_torch_threads(entry, *arrays, settings)
    if result is NotImplemented:
        raise TypeError("all tensors must be of float32, float64, float16 or bfloat16")
    return to_tensor(result) if out is None else out


def _array(tensor: Tensor | None) -> Any:
    return None if tensor is None else to_array(tensor)


def _bias(bias: Any) -> Any:
    if bias is None or isinstance(bias, float):
        return bias
    return to_array(bias) if bias.ndim else float(bias.item())


_strides = lru_cache(_MAX_LAYOUTS)(dense_strides)


def _layout(shape: Shape, rank: int, channels_last: bool | None) -> Layout | None:
    if channels_last is None:
        return None
    shape = tuple(shape)
    return shape, _strides(shape, rank, channels_last)


@lru_cache(_MAX_LAYOUTS)
def _output_layout(
    geometry: Geometry, input_shape: Shape, weight_shape: Shape, channels_last: bool
) -> Layout:
    shape = tuple(map(int, geometry.output_shape(input_shape, weight_shape)))
    return shape, dense_strides(shape, len(weight_shape) - 2, channels_last)


@lru_cache(_MAX_LAYOUTS)
def _product_layout(a: Shape, b: Shape) -> Layout:
    shape = (*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])
    return shape, dense_strides(shape, 1, False)
