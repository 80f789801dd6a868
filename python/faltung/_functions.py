"""The plain functions. They keep nothing between calls, so they see every change of a weight."""

from __future__ import annotations

from typing import Any

from faltung import _native
from faltung._arrays import Array
from faltung._calls import CONV, PRODUCT
from faltung._dispatch import run_differentiable
from faltung._steps import Activation, Padding, PerAxis


def conv1d(
    input: Array,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
    activation: Activation = None,
    residual: Any = None,
    out: Array | None = None,
) -> Array:
    """Computes `torch.nn.functional.conv1d`; `conv2d` describes the arguments.

    `input` is ([batch,] in, length) and `weight` is (out, in / groups, k).
    """
    settings = (stride, padding, dilation, groups, padding_mode, False, 0, activation, None, 1)
    return _convolve(input, weight, bias, residual, out, settings)


def conv2d(
    input: Array,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
    activation: Activation = None,
    residual: Any = None,
    out: Array | None = None,
) -> Array:
    """Computes `torch.nn.functional.conv2d`, and then `activation(result + residual)`.

    Args:
        input: ([batch,] in, height, width), with any strides, in float32, float64, float16 or
            bfloat16. The result is of its kind and type, and channels-last if it is. An input of
            uint8 or int8 takes a weight of int8, and gives the exact sums as int32. On a GPU,
            which lacks float64, the call is queued on its framework's current stream.
        weight: (out, in / groups, kh, kw).
        bias: A number, or one value for each output channel.
        stride: A number, or one for each axis; so is `dilation`.
        padding: A number, a number or a (low, high) pair for each axis, "same" or "valid".
        groups: Splits the input and the output channels into that many independent parts.
        padding_mode: "zeros", "reflect", "replicate" or "circular".
        activation: "relu", "relu6", "gelu", "silu", "hardswish", "sigmoid", "tanh" or a LeakyRelu.
        residual: An array that broadcasts to the result.
        out: Receives the result and is returned. It is never read, and may overlap the others.
    """
    settings = (stride, padding, dilation, groups, padding_mode, False, 0, activation, None, 2)
    return _convolve(input, weight, bias, residual, out, settings)


def conv3d(
    input: Array,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
    activation: Activation = None,
    residual: Any = None,
    out: Array | None = None,
) -> Array:
    """Computes `torch.nn.functional.conv3d`; `conv2d` describes the arguments.

    `input` is ([batch,] in, depth, height, width) and `weight` is (out, in / groups, kd, kh, kw).
    """
    settings = (stride, padding, dilation, groups, padding_mode, False, 0, activation, None, 3)
    return _convolve(input, weight, bias, residual, out, settings)


def conv_transpose1d(
    input: Array,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    activation: Activation = None,
    out: Array | None = None,
) -> Array:
    """Computes `torch.nn.functional.conv_transpose1d`; `weight` is (in, out / groups, k)."""
    geometry = (stride, padding, dilation, groups, "zeros", True, output_padding)
    return _convolve(input, weight, bias, None, out, (*geometry, activation, None, 1))


def conv_transpose2d(
    input: Array,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    activation: Activation = None,
    out: Array | None = None,
) -> Array:
    """Computes `torch.nn.functional.conv_transpose2d`; `weight` is (in, out / groups, kh, kw)."""
    geometry = (stride, padding, dilation, groups, "zeros", True, output_padding)
    return _convolve(input, weight, bias, None, out, (*geometry, activation, None, 2))


def conv_transpose3d(
    input: Array,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    activation: Activation = None,
    out: Array | None = None,
) -> Array:
    """Computes `torch.nn.functional.conv_transpose3d`.

    `weight` is (in, out / groups, kd, kh, kw).
    """
    geometry = (stride, padding, dilation, groups, "zeros", True, output_padding)
    return _convolve(input, weight, bias, None, out, (*geometry, activation, None, 3))


def matmul(
    a: Array, b: Any, *, bias: Any = None, activation: Activation = None, out: Array | None = None
) -> Array:
    """Computes `numpy.matmul`, and then `activation(result + bias)`.

    `bias` is a number, or has one value for each column of the result.
    """
    arrays = (a, b, bias, None, out)
    result: Array = run_differentiable("matmul", _native.matmul, PRODUCT, arrays, activation)
    return result


def _convolve(
    input: Array, weight: Any, bias: Any, residual: Any, out: Any, settings: tuple[Any, ...]
) -> Array:
    arrays = (input, weight, bias, residual, out)
    result: Array = run_differentiable("conv", _native.conv, CONV, arrays, settings)
    return result
