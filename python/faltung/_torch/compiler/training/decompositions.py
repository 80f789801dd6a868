"""Rewrites ATen's operators while AOTAutograd traces them.

Convolutions and products become Faltung's. Norms, dropout and the gradients of activations become
element-wise operators and sums, which `fusion` joins again into loops. A decomposition returns
NotImplemented to keep its operator.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch._decomp import get_decompositions
from torch._prims_common import suggest_memory_format

from faltung._torch import operators
from faltung._torch.compiler.layouts import has_elements
from faltung._torch.compiler.training.formulas import is_small_integer
from faltung._torch.compiler.training.operators import own
from faltung._torch.geometry import Geometry, Tensor, is_channels_last
from faltung._torch.routes import FLOATS

aten = torch.ops.aten
Function = TypeVar("Function", bound=Callable[..., Any])

_FROM_PYTORCH = """
    elu elu_backward gelu_backward hardsigmoid hardsigmoid_backward hardswish_backward
    hardtanh_backward leaky_relu_backward masked_fill mish_backward mse_loss mse_loss_backward
    native_layer_norm native_layer_norm_backward _prelu_kernel _prelu_kernel_backward
    sigmoid_backward silu_backward softplus softplus_backward tanh_backward threshold
    threshold_backward
"""
TABLE: dict[Any, Callable[..., Any]] = dict(
    get_decompositions([getattr(aten, name) for name in _FROM_PYTORCH.split()])
)


def _decomposes(*overloads: Any) -> Callable[[Function], Function]:
    """Registers a decomposition for calls whose first operand has elements that are real."""

    def register(function: Function) -> Function:
        def decompose(first: Tensor, *args: Any, **kwargs: Any) -> Any:
            return function(first, *args, **kwargs) if _are_real(first) else NotImplemented

        TABLE.update(dict.fromkeys(overloads, decompose))
        return function

    return register


def _unless_rounding_bounds(decompose: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch's kernel compares 16 bits with the exact bounds, and its decomposition does not."""

    def guarded(gradient: Tensor, input: Tensor, *bounds: Any) -> Any:
        is_exact = input.itemsize >= 4 or all(map(is_small_integer, bounds))
        return decompose(gradient, input, *bounds) if is_exact else NotImplemented

    return guarded


for _overload in (aten.threshold_backward.default, aten.hardtanh_backward.default):
    TABLE[_overload] = _unless_rounding_bounds(TABLE[_overload])


def _are_real(*tensors: Tensor) -> bool:
    return all(
        one.dtype in FLOATS and one.is_cpu and one.layout == torch.strided and has_elements(one)
        for one in tensors
    )


def _widened(tensor: Any) -> Any:
    """Returns the tensor in the type that it is computed in."""
    return tensor if tensor is None else tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _like(result: Tensor, input: Tensor) -> Tensor:
    return result.to(input.dtype).contiguous(memory_format=suggest_memory_format(input))


# Convolutions and products.


def _geometry(stride: Any, padding: Any, dilation: Any, *others: Any) -> Geometry:
    transposed, output_padding, groups = others
    return Geometry(stride, padding, dilation, groups, "zeros", transposed, output_padding or 0)


def _is_convolution(input: Tensor, weight: Tensor) -> bool:
    return _are_real(input, weight) and 3 <= input.ndim == weight.ndim <= 5


@_decomposes(aten.convolution.default)
def _convolution(input: Tensor, weight: Tensor, bias: Any, *settings: Any) -> Any:
    if not _is_convolution(input, weight):
        return NotImplemented
    channels_last = any(
        suggest_memory_format(one) != torch.contiguous_format for one in (input, weight)
    )
    return operators.conv(input, weight, bias, None, _geometry(*settings), None, channels_last)


@_decomposes(aten.convolution_backward.default)
def _convolution_backward(gradient: Tensor, input: Tensor, weight: Tensor, *others: Any) -> Any:
    _, *settings, needs = others
    if not _is_convolution(input, weight):
        return NotImplemented
    geometry = _geometry(*settings)
    last = [is_channels_last(one, weight.ndim - 2) for one in (input, weight)]
    of_input = of_weight = of_bias = None
    if needs[2]:
        of_bias = _bias_gradient(gradient, 1)
    if needs[1]:
        of_weight = operators.conv_grad_weight(gradient, input, weight.shape, geometry, last[1])
    if needs[0]:
        of_input = operators.conv_grad_input(gradient, weight, input.shape, geometry, last[0])
    return of_input, of_weight, of_bias


@_decomposes(own.conv_grad_bias.default)
def _bias_gradient(gradient: Tensor, channel_axis: int) -> Any:
    axes = [axis for axis in range(gradient.ndim) if axis != channel_axis]
    return gradient.sum(axes) if axes else NotImplemented


@_decomposes(aten.mm.default, aten.bmm.default)
def _product(a: Tensor, b: Tensor) -> Any:
    return operators.matmul(a, b, None, None, None) if _are_real(b) else NotImplemented


@_decomposes(aten.addmm.default, aten.baddbmm.default)
def _scaled_product(term: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    if not _are_real(a, b) or alpha == 0 or (a.itemsize < 4 and (alpha, beta) != (1, 1)):
        return NotImplemented
    if (alpha, beta) != (1, 1):
        product = _product(a, b) * alpha
        return product if beta == 0 else product + term * beta
    is_bias = term.shape == b.shape[-1:]
    return operators.matmul(a, b, term if is_bias else None, None if is_bias else term, None)


# Attention. PyTorch chooses this operator unless it has to form all weights, as for dropout.


def _attention_operands(
    q: Tensor, k: Tensor, v: Tensor, is_causal: bool, attn_mask: Any = None, scale: Any = None
) -> tuple[Any, ...]:
    q, k, v, bias = map(_widened, (q, k, v, attn_mask))
    if k.shape[1] != q.shape[1]:
        k, v = (one.repeat_interleave(q.shape[1] // one.shape[1], 1) for one in (k, v))
    bias = bias if bias is None else bias.expand(*q.shape[:-1], k.shape[-2])
    return q, k, v, bias, float(int(q.shape[-1]) ** -0.5 if scale is None else scale), is_causal


@_decomposes(aten._scaled_dot_product_flash_attention_for_cpu.default)
def _attention(
    query: Tensor, key: Tensor, value: Tensor, p: float = 0, is_causal: bool = False, **more: Any
) -> Any:
    if not _are_real(key, value) or p != 0:
        return NotImplemented
    q, k, _, bias, scale, _ = operands = _attention_operands(query, key, value, is_causal, **more)
    # Our gradient does not need the second result, so this is dead code in all but odd programs.
    scores = q @ k.mT * scale + (0 if bias is None else bias)
    if is_causal:
        scores = scores + torch.full_like(scores, -math.inf).triu(1)
    return own.attention(*operands).to(query.dtype), scores.logsumexp(-1)


@_decomposes(aten._scaled_dot_product_flash_attention_for_cpu_backward.default)
def _attention_backward(gradient: Tensor, *others: Any, **more: Any) -> Any:
    query, key, value, _, _, p, is_causal = others
    if not _are_real(key, value) or p != 0:
        return NotImplemented
    operands = _attention_operands(query, key, value, is_causal, **more)
    of_query, *rest = own.attention_gradients(_widened(gradient), *operands)
    if key.shape[1] != query.shape[1]:
        rest = [one.unflatten(1, (key.shape[1], -1)).sum(2) for one in rest]
    return tuple(one.to(query.dtype) for one in (of_query, *rest))


# Reductions.


def _axes(input: Tensor, axes: Sequence[int] | None) -> list[int]:
    return list(axes or range(input.ndim))


@_decomposes(aten.sum.default, aten.sum.dim_IntList)
def _sum(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    if dtype not in (None, input.dtype) or input.ndim == 0 or (dim and input.itemsize >= 4):
        return NotImplemented
    return _widened(input).sum(_axes(input, dim), keepdim).to(input.dtype)


@_decomposes(aten.mean.default, aten.mean.dim)
def _mean(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    if dtype not in (None, input.dtype) or input.ndim == 0:
        return NotImplemented
    axes = _axes(input, dim)
    count = math.prod(input.shape[axis] for axis in axes)
    return (_widened(input).sum(axes, keepdim) / count).to(input.dtype)


# Dropout.


@_decomposes(aten.native_dropout.default)
def _dropout(input: Tensor, p: float, train: bool | None) -> Any:
    if train is False:
        return NotImplemented
    seed = torch.randint(-(2**63), 2**63 - 1, (), dtype=torch.int64, device="cpu")
    bits = own.draw_bits(seed, input.numel(), p)
    # The bits are drawn in row-major order whatever the layout. A checkpoint must get the same mask
    # from two graphs, of which only one has gradients.
    mask = own.unpack_bits(bits, input.shape, [*range(input.ndim)])
    return _dropout_backward(input, mask, 1 / (1 - p) if p < 1 else 0.0), mask


@_decomposes(aten.native_dropout_backward.default)
def _dropout_backward(gradient: Tensor, mask: Tensor, scale: float) -> Any:
    return (_widened(gradient) * mask * scale).to(gradient.dtype)


# Batch and group norm. Their statistics and weights meet in small tensors, so that a pass over the
# input has only `scale * (input - mean) + shift` to do. Taking the mean off first keeps the digits
# of an input that is far from 0.


def _spread(values: Tensor, like: Tensor) -> Tensor:
    """Gives values for each channel, or for each channel of each sample, the axes of `like`."""
    return values.view(*values.shape, *[1] * (like.ndim - 2))


def _normalized(input: Tensor, mean: Tensor, scale: Tensor, bias: Any) -> Tensor:
    centred, scale = _widened(input) - _spread(mean, input), _spread(scale, input)
    if bias is None:
        return _like(centred * scale, input)
    return _like(torch.addcmul(_spread(_widened(bias), input), centred, scale), input)


def _input_gradient(gradient: Tensor, centred: Tensor, *factors: Tensor) -> Tensor:
    """Returns a * gradient + b * centred + c."""
    a, b, c = (_spread(factor, centred) for factor in factors)
    return torch.addcmul(torch.addcmul(c, centred, b), gradient, a)


def _weighted(values: Tensor, weight: Any) -> Tensor:
    return values if weight is None else values * _widened(weight)


def _wanted(gradients: Sequence[Tensor], needs: Sequence[bool], input: Tensor, weight: Any) -> Any:
    """Returns a norm's gradients in their types, or None for those that are not needed."""
    dtype = gradients[1].dtype if weight is None else weight.dtype
    typed = _like(gradients[0], input), *(one.to(dtype) for one in gradients[1:])
    return tuple(one if is_needed else None for one, is_needed in zip(typed, needs, strict=True))


@_decomposes(aten._native_batch_norm_legit.no_stats)
def _batch_norm(
    input: Tensor, weight: Any, bias: Any, training: bool, momentum: float, eps: float
) -> Any:
    return _with_statistics(input, weight, bias, eps)[:3] if training else NotImplemented


def _with_statistics(input: Tensor, weight: Any, bias: Any, eps: float) -> tuple[Tensor, ...]:
    variance, mean = torch.var_mean(_widened(input), [0, *range(2, input.ndim)], correction=0)
    inverse = torch.rsqrt(variance + eps)
    return _normalized(input, mean, _weighted(inverse, weight), bias), mean, inverse, variance


@_decomposes(aten._native_batch_norm_legit_functional.default)
def _tracking_batch_norm(input: Tensor, weight: Any, bias: Any, *others: Any) -> Any:
    old_mean, old_variance, training, momentum, eps = others
    if not training:
        return NotImplemented
    result, mean, inverse, variance = _with_statistics(input, weight, bias, eps)
    count = input.numel() // input.shape[1]

    def tracked(old: Tensor, new: Tensor) -> Tensor:
        return (_widened(old) * (1 - momentum) + new * momentum).to(old.dtype)

    unbiased = variance / (count - 1) * count
    return result, mean, inverse, tracked(old_mean, mean), tracked(old_variance, unbiased)


@_decomposes(aten._native_batch_norm_legit_no_training.default)
def _frozen_batch_norm(input: Tensor, weight: Any, bias: Any, *others: Any) -> Any:
    mean, variance, _, eps = others
    scale = _weighted(torch.rsqrt(_widened(variance) + eps), weight)
    return _normalized(input, _widened(mean), scale, bias), mean.new_empty(0), mean.new_empty(0)


@_decomposes(aten.native_batch_norm_backward.default)
def _batch_norm_backward(gradient: Tensor, input: Tensor, weight: Any, *others: Any) -> Any:
    old_mean, old_variance, mean, inverse, training, eps, needs = others
    if not training:
        mean, inverse = old_mean, torch.rsqrt(_widened(old_variance) + eps)
    gradient, mean, inverse = map(_widened, (gradient, mean, inverse))
    axes, centred = [0, *range(2, input.ndim)], _widened(input) - _spread(mean, input)
    of_bias, moment = gradient.sum(axes), (gradient * centred).sum(axes)
    of_weight, scale = moment * inverse, _weighted(inverse, weight)
    if training:
        share = -scale / (input.numel() // input.shape[1])
        slope = share * of_weight * inverse
        of_input = _input_gradient(gradient, centred, scale, slope, share * of_bias)
    else:
        of_input = gradient * _spread(scale, input)
    return _wanted((of_input, of_weight, of_bias), needs, input, weight)


def _for_each_channel(values: Tensor, channels: int) -> Tensor:
    return values.repeat_interleave(channels // values.shape[1], 1)


@_decomposes(aten.native_group_norm.default)
def _group_norm(input: Tensor, weight: Any, bias: Any, *others: Any) -> Any:
    batch, channels, _, groups, eps = others
    if input.ndim < 3:
        return NotImplemented
    # The statistics of the channels come first, since those need no view of the input.
    variances, means = torch.var_mean(_widened(input), [*range(2, input.ndim)], correction=0)
    between, mean = torch.var_mean(means.view(batch, groups, -1), 2, correction=0)
    inverse = torch.rsqrt(variances.view(batch, groups, -1).mean(2) + between + eps)
    scale = _weighted(_for_each_channel(inverse, channels), weight)
    return _normalized(input, _for_each_channel(mean, channels), scale, bias), mean, inverse


@_decomposes(aten.native_group_norm_backward.default)
def _group_norm_backward(gradient: Tensor, input: Tensor, *others: Any) -> Any:
    mean, inverse, weight, batch, channels, pixels, groups, needs = others
    if input.ndim < 3:
        return NotImplemented
    gradient = _widened(gradient)
    mean, inverse = (_for_each_channel(_widened(one), channels) for one in (mean, inverse))
    axes, centred = [*range(2, input.ndim)], _widened(input) - _spread(mean, input)
    total, moment = gradient.sum(axes), (gradient * centred).sum(axes) * inverse

    def share(sums: Tensor) -> Tensor:
        means = _weighted(sums, weight).reshape(batch, groups, -1).mean(2)
        return _for_each_channel(means, channels) * inverse / -pixels

    factors = _weighted(inverse, weight), share(moment) * inverse, share(total)
    of_input = _input_gradient(gradient, centred, *factors)
    return _wanted((of_input, moment.sum(0), total.sum(0)), needs, input, weight)
