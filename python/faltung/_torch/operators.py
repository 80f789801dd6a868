"""Registers the operations of `kernels` as `torch.ops.faltung`, for tracers like Dynamo.

A schema holds only flat lists, numbers and words. Each function here flattens its arguments, and
the `unflatten` of its operator undoes that. `autograd` registers the derivatives.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from faltung._steps import Activation, LeakyRelu
from faltung._torch import kernels
from faltung._torch.geometry import Geometry, Shape, Tensor, dense_strides, is_channels_last

_FUSED = "Tensor? bias, Tensor? residual, str? activation, float slope"
_GEOMETRY = (
    "SymInt[] stride, SymInt[] padding, SymInt[] dilation, SymInt groups, str padding_mode, "
    "bool transposed, SymInt[] output_padding"
)
_LEAKY_RELU = "leaky_relu"

Arguments = tuple[Any, ...]
unflatten: dict[str, Callable[..., Arguments]] = {}


def conv(
    input: Tensor,
    weight: Tensor,
    bias: Any,
    residual: Tensor | None,
    geometry: Geometry,
    activation: Activation,
    channels_last: bool | None,
) -> Tensor:
    if channels_last is None:
        channels_last = is_channels_last(input, weight.ndim - 2)
    fused, flat = _flat_fused(bias, residual, activation), _flat_geometry(geometry, weight.shape)
    return torch.ops.faltung.conv.default(input, weight, *fused, channels_last, *flat)


def conv_grad_input(
    grad_output: Tensor,
    weight: Tensor,
    shape: Shape,
    geometry: Geometry,
    channels_last: bool | None,
) -> Tensor:
    if channels_last is None:
        channels_last = is_channels_last(grad_output, weight.ndim - 2)
    return torch.ops.faltung.conv_grad_input.default(
        grad_output, weight, shape, channels_last, *_flat_geometry(geometry, weight.shape)
    )


def conv_grad_weight(
    grad_output: Tensor, input: Tensor, shape: Shape, geometry: Geometry, channels_last: bool | None
) -> Tensor:
    return torch.ops.faltung.conv_grad_weight.default(
        grad_output, input, shape, bool(channels_last), *_flat_geometry(geometry, shape)
    )


def conv_grad_bias(grad_output: Tensor, channel_axis: int) -> Tensor:
    return torch.ops.faltung.conv_grad_bias.default(grad_output, channel_axis)


def matmul(
    a: Tensor, b: Tensor, bias: Any, residual: Tensor | None, activation: Activation
) -> Tensor:
    return torch.ops.faltung.matmul.default(a, b, *_flat_fused(bias, residual, activation))


def _flat_fused(bias: Any, residual: Tensor | None, activation: Activation) -> Arguments:
    if isinstance(bias, float):
        bias = torch.scalar_tensor(bias, dtype=torch.float64, device="cpu")
    if isinstance(activation, LeakyRelu):
        return bias, residual, _LEAKY_RELU, activation.slope
    return bias, residual, activation, 0.0


def _flat_geometry(geometry: Geometry, weight_shape: Shape) -> Arguments:
    stride, padding, *rest = geometry.explicit(weight_shape)
    return stride, [margin for pair in padding for margin in pair], *rest


def _activation(name: str | None, slope: float) -> Activation:
    return LeakyRelu(slope) if name == _LEAKY_RELU else name


def _geometry(*flat: Any) -> Geometry:
    stride, margins, dilation, groups, mode, transposed, extra = flat
    padding = tuple(zip(margins[::2], margins[1::2], strict=True))
    return Geometry(tuple(stride), padding, tuple(dilation), groups, mode, transposed, tuple(extra))


def _unflatten_conv(*flat: Any) -> Arguments:
    return *flat[:4], _geometry(*flat[7:]), _activation(*flat[4:6]), flat[6]


def _unflatten_gradient(*flat: Any) -> Arguments:
    return *flat[:3], _geometry(*flat[4:]), flat[3]


def _unflatten_matmul(*flat: Any) -> Arguments:
    return *flat[:4], _activation(*flat[4:])


def _empty(like: Tensor, shape: Shape, rank: int, channels_last: bool) -> Tensor:
    return like.new_empty_strided(shape, dense_strides(shape, rank, channels_last))


def _fake_conv(input: Tensor, weight: Tensor, *others: Any) -> Tensor:
    _, _, geometry, _, channels_last = others
    shape = geometry.output_shape(input.shape, weight.shape)
    return _empty(input, shape, weight.ndim - 2, channels_last)


def _fake_gradient(grad_output: Tensor, _: Tensor, *others: Any) -> Tensor:
    shape, geometry, channels_last = others
    return _empty(grad_output, shape, len(geometry.stride), channels_last)


def _fake_grad_bias(grad_output: Tensor, channel_axis: int) -> Tensor:
    return grad_output.new_empty(grad_output.shape[channel_axis])


def _fake_matmul(a: Tensor, b: Tensor, *_: Any) -> Tensor:
    if a.ndim < 2 or b.ndim < 2 or a.shape[-1] != b.shape[-2]:
        raise ValueError(f"matrices of {tuple(a.shape)} and {tuple(b.shape)} cannot be multiplied")
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return a.new_empty((*batch, a.shape[-2], b.shape[-1]))


def _define(
    name: str, schema: str, restore: Callable[..., Arguments], fake: Callable[..., Tensor]
) -> None:
    kernel, qualified = getattr(kernels, name), f"faltung::{name}"
    unflatten[name] = restore
    torch.library.define(qualified, f"({schema}) -> Tensor", tags=torch.Tag.pt2_compliant_tag)
    torch.library.impl(qualified, ("cpu", "cuda"), lambda *flat: kernel(*restore(*flat)))
    torch.library.register_fake(qualified, lambda *flat: fake(*restore(*flat)))


_CONV = f"Tensor input, Tensor weight, {_FUSED}, bool channels_last, {_GEOMETRY}"
_GRADIENT = "Tensor grad_output, Tensor {}, SymInt[] {}_shape, bool channels_last, " + _GEOMETRY

_define("conv", _CONV, _unflatten_conv, _fake_conv)
_define("conv_grad_input", _GRADIENT.format("weight", "input"), _unflatten_gradient, _fake_gradient)
_define(
    "conv_grad_weight", _GRADIENT.format("input", "weight"), _unflatten_gradient, _fake_gradient
)
_define("conv_grad_bias", "Tensor grad_output, int channel_axis", lambda *a: a, _fake_grad_bias)
_define("matmul", f"Tensor a, Tensor b, {_FUSED}", _unflatten_matmul, _fake_matmul)
