"""Writes the operations of `kernels` in PyTorch's own operators, which every transform knows."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F

from faltung._arguments import shown
from faltung._steps import Activation, LeakyRelu
from faltung._torch.geometry import Geometry, Shape, Tensor

_ACTIVATIONS = {
    "relu": F.relu,
    "relu6": F.relu6,
    "gelu": F.gelu,
    "silu": F.silu,
    "hardswish": F.hardswish,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}


def activate(tensor: Tensor, activation: Activation) -> Tensor:
    if activation is None:
        return tensor
    if isinstance(activation, LeakyRelu):
        return F.leaky_relu(tensor, activation.slope)
    if not isinstance(activation, str) or activation not in _ACTIVATIONS:
        error = ValueError if isinstance(activation, str) else TypeError
        names = ", ".join(_ACTIVATIONS)
        raise error(f"activation is {shown(activation)}; it must be one of {names}, or a LeakyRelu")
    return _ACTIVATIONS[activation](tensor)


def conv(
    input: Tensor,
    weight: Tensor,
    bias: Any,
    residual: Tensor | None,
    geometry: Geometry,
    activation: Activation,
    channels_last: bool | None,
) -> Tensor:
    geometry = geometry.explicit(weight.shape)
    batched = input.ndim == weight.ndim
    padded = _pad_input(input if batched else input[None], geometry)
    result = torch.convolution(padded, weight, None, *_unpadded(geometry))
    if geometry.transposed:
        result = F.pad(result, [-margin for margin in _margins(geometry)])
    if isinstance(bias, torch.Tensor) and bias.ndim:
        bias = bias.reshape([-1] + [1] * (weight.ndim - 2))
    return _finish(result if batched else result[0], bias, residual, activation)


def conv_grad_input(
    grad_output: Tensor,
    weight: Tensor,
    shape: Shape,
    geometry: Geometry,
    channels_last: bool | None,
) -> Tensor:
    if len(shape) < weight.ndim:
        return conv_grad_input(grad_output[None], weight, (1, *shape), geometry, channels_last)[0]
    geometry = geometry.explicit(weight.shape)
    if geometry.transposed:
        return _backward(0, grad_output, _placeholder(shape, weight), weight, geometry)
    sizes = [size + sum(pair) for size, pair in zip(shape[2:], geometry.padding, strict=True)]
    result = _backward(0, grad_output, _placeholder((*shape[:2], *sizes), weight), weight, geometry)
    if geometry.padding_mode == "zeros":
        return F.pad(result, [-margin for margin in _margins(geometry)])
    # The gradient of each padded element is added to the element that it was copied from.
    for axis, pair in enumerate(geometry.padding, 2):
        positions = torch.arange(shape[axis], dtype=torch.float64, device=weight.device)
        sources = F.pad(positions[None], pair, geometry.padding_mode)[0].long()
        zeros = result.new_zeros((*shape[: axis + 1], *result.shape[axis + 1 :]))
        result = zeros.index_add(axis, sources, result)
    return result


def conv_grad_weight(
    grad_output: Tensor, input: Tensor, shape: Shape, geometry: Geometry, channels_last: bool | None
) -> Tensor:
    if input.ndim < len(shape):
        grad_output, input = grad_output[None], input[None]
    geometry = geometry.explicit(shape)
    return _backward(
        1, grad_output, _pad_input(input, geometry), _placeholder(shape, input), geometry
    )


def conv_grad_bias(grad_output: Tensor, channel_axis: int) -> Tensor:
    others = [axis for axis in range(grad_output.ndim) if axis != channel_axis]
    return grad_output.sum(others) if others else grad_output.clone()


def matmul(
    a: Tensor, b: Tensor, bias: Any, residual: Tensor | None, activation: Activation
) -> Tensor:
    return _finish(a @ b, bias, residual, activation)


def _finish(result: Tensor, bias: Any, residual: Tensor | None, activation: Activation) -> Tensor:
    for term in (bias, residual):
        if term is not None:
            result = result + term
    return activate(result, activation)


def _margins(geometry: Geometry) -> list[int]:
    """Returns the padding as one list, in the order of `F.pad`."""
    return [margin for pair in reversed(geometry.padding) for margin in pair]


def _pad_input(input: Tensor, geometry: Geometry) -> Tensor:
    if geometry.transposed:  # A transposed convolution's padding crops its result instead.
        return input
    mode = "constant" if geometry.padding_mode == "zeros" else geometry.padding_mode
    return F.pad(input, _margins(geometry), mode)


def _unpadded(geometry: Geometry) -> tuple[Any, ...]:
    """Returns the last arguments of `torch.convolution`, with no padding."""
    stride, _, dilation, groups, _, transposed, output_padding = geometry
    return stride, [0] * len(stride), dilation, transposed, output_padding, groups


def _placeholder(shape: Shape, like: Tensor) -> Tensor:
    """Returns a tensor without memory, for an operand of which only the shape is read."""
    return torch.zeros((), dtype=like.dtype, device=like.device).expand(shape)


def _backward(
    operand: int, grad_output: Tensor, input: Tensor, weight: Tensor, geometry: Geometry
) -> Tensor:
    if geometry.transposed:
        grad_output = F.pad(grad_output, _margins(geometry))
    wanted = [at == operand for at in range(3)]
    return torch.ops.aten.convolution_backward(
        grad_output, input, weight, None, *_unpadded(geometry), wanted
    )[operand]
