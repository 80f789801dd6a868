"""The converters of convolutions, products, norms, pools and resizing."""

from __future__ import annotations

from typing import Any

import numpy as np

from faltung._torch.compiler.nodes import per_axis
from faltung._torch.compiler.translation import Builder, Tensor, converts, require
from faltung._torch.operators import unflatten


def _window(input: Tensor, stride: Any, padding: Any, dilation: Any) -> dict[str, Any]:
    count = input.rank - 2
    window = {"strides": per_axis(stride, count), "dilations": per_axis(dilation, count)}
    if isinstance(padding, str):
        return window | {"auto_pad": "SAME_UPPER" if padding == "same" else "VALID"}
    return window | {"pads": per_axis(padding, count) * 2}


@converts("conv1d conv2d conv3d")
def _conv(
    b: Builder,
    input: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    require(input.rank == weight.rank)
    return b("Conv", input, weight, bias, group=groups, **_window(input, stride, padding, dilation))


@converts("conv_transpose1d conv_transpose2d conv_transpose3d")
def _conv_transpose(
    b: Builder,
    input: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Any:
    require(input.rank == weight.rank)
    window = _window(input, stride, padding, dilation)
    window["output_padding"] = per_axis(output_padding, input.rank - 2)
    return b("ConvTranspose", input, weight, bias, group=groups, **window)


@converts("linear")
def _linear(b: Builder, input: Tensor, weight: Tensor, bias: Any = None) -> Any:
    require(weight.rank == 2 and (bias is None or bias.rank == 1))
    return b("Linear", input, weight, bias)


@converts("matmul mm bmm")
def _matmul(b: Builder, input: Tensor, other: Tensor) -> Any:
    return b("MatMul", input, other)


@converts("scaled_dot_product_attention")
def _attention(
    b: Builder,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Any:
    require(dropout_p == 0 and query.rank == key.rank == value.rank and query.rank in (2, 3, 4))
    require(isinstance(is_causal, bool) and isinstance(scale, int | float | None))
    require(attn_mask is None or (not is_causal and 1 <= attn_mask.rank <= query.rank))
    # PyTorch also broadcasts the batch, the heads and a mask's keys, and ONNX's operator does not.
    pairs = [*zip(key.example.shape[:-2], value.example.shape[:-2], strict=True)]
    pairs += zip(query.example.shape[: -3 if enable_gqa else -2], key.example.shape, strict=False)
    pairs += [] if attn_mask is None else [(attn_mask.example.shape[-1], key.example.shape[-2])]
    require(not any(_is_one(one) != _is_one(other) for one, other in pairs))
    new_axes = list(range(4 - query.rank))
    operands = (b("Unsqueeze", one, b.sizes(new_axes)) for one in (query, key, value))
    result = b("Attention", *operands, attn_mask, is_causal=is_causal, scale=scale)
    return b("Squeeze", result, b.sizes(new_axes))


def _is_one(size: Any) -> bool:
    """Dynamo never lets a size that varies be 1."""
    return isinstance(size, int) and size == 1


@converts("conv.default")
def _own_conv(b: Builder, *flat: Any) -> Any:
    """Converts `torch.ops.faltung.conv`, which an accelerated layer leaves in a graph."""
    input, weight, bias, residual, geometry, activation, _ = unflatten["conv"](*flat)
    require(input.rank == weight.rank and geometry.padding_mode == "zeros")
    require(residual is None and activation is None and _has_every_channel(bias, b.result.shape[1]))
    lows, highs = zip(*geometry.padding, strict=True)
    window = {"strides": [*geometry.stride], "dilations": [*geometry.dilation]}
    window["pads"] = [*lows, *highs]
    if geometry.transposed:
        window["output_padding"] = [*geometry.output_padding]
    op = "ConvTranspose" if geometry.transposed else "Conv"
    return b(op, input, weight, bias, group=geometry.groups, **window)


@converts("matmul.default")
def _own_matmul(b: Builder, *flat: Any) -> Any:
    left, right, bias, residual, activation = unflatten["matmul"](*flat)
    require(
        residual is None and activation is None and _has_every_channel(bias, b.result.shape[-1])
    )
    product = b("MatMul", left, right)
    return product if bias is None else b("Add", product, bias)


def _has_every_channel(bias: Tensor | None, channels: Any) -> bool:
    return bias is None or bias.example.shape == (channels,)


def _affine(input: Tensor, weight: Any, bias: Any, dtype: str) -> list[Any]:
    if weight is not None and bias is not None:
        return [weight, bias]
    channels = int(input.example.shape[1])
    return [weight or np.ones(channels, dtype), bias or np.zeros(channels, dtype)]


@converts("batch_norm")
def _batch_norm(
    b: Builder,
    input: Tensor,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: float = 1e-5,
) -> Any:
    require(training is False and running_mean is not None)
    return b(
        "BatchNormalization",
        input,
        *_affine(input, weight, bias, b.dtype),
        running_mean,
        running_var,
        epsilon=eps,
    )


@converts("instance_norm")
def _instance_norm(
    b: Builder,
    input: Tensor,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: Any = 0.1,
    eps: float = 1e-5,
) -> Any:
    if not use_input_stats:
        return _batch_norm(b, input, running_mean, running_var, weight, bias, eps=eps)
    require(running_mean is None)
    return b("InstanceNormalization", input, *_affine(input, weight, bias, b.dtype), epsilon=eps)


@converts("group_norm")
def _group_norm(
    b: Builder,
    input: Tensor,
    num_groups: int,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Any:
    return b(
        "GroupNormalization",
        input,
        *_affine(input, weight, bias, b.dtype),
        num_groups=num_groups,
        epsilon=eps,
    )


@converts("layer_norm")
def _layer_norm(
    b: Builder,
    input: Tensor,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Any:
    axis = -len(per_axis(normalized_shape, 1))
    return b("LayerNormalization", input, weight or 1, bias, axis=axis, epsilon=eps)


def _register_pools(count: int) -> None:
    def pool(
        b: Builder,
        op: str,
        input: Tensor,
        kernel: Any,
        stride: Any,
        padding: Any,
        dilation: Any,
        **more: Any,
    ) -> Any:
        require(input.rank == count + 2)
        window = _window(input, stride or kernel, padding, dilation)
        return b(op, input, kernel_shape=per_axis(kernel, count), **window, **more)

    @converts(f"max_pool{count}d _max_pool{count}d")
    def max_pool(
        b: Builder,
        input: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        return pool(
            b, "MaxPool", input, kernel_size, stride, padding, dilation, ceil_mode=ceil_mode
        )

    @converts(f"avg_pool{count}d")
    def average_pool(
        b: Builder,
        input: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: Any = None,
    ) -> Any:
        require(divisor_override is None)
        flags = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
        return pool(b, "AveragePool", input, kernel_size, stride, padding, 1, **flags)

    @converts(f"adaptive_avg_pool{count}d")
    def adaptive_average_pool(b: Builder, input: Tensor, output_size: Any) -> Any:
        if (sizes := per_axis(output_size, count)) == [1] * count:
            return b("ReduceMean", input, axes=list(range(-count, 0)))
        return b("AdaptiveAveragePool", input, b.sizes(sizes))

    @converts(f"adaptive_max_pool{count}d _adaptive_max_pool{count}d")
    def adaptive_max_pool(
        b: Builder, input: Tensor, output_size: Any, return_indices: bool = False
    ) -> Any:
        require(per_axis(output_size, count) == [1] * count)
        return b("ReduceMax", input, axes=list(range(-count, 0)))


for _count in (1, 2, 3):
    _register_pools(_count)


@converts("interpolate")
def _interpolate(
    b: Builder,
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: Any = None,
    recompute_scale_factor: Any = None,
    antialias: bool = False,
) -> Any:
    require(not antialias and mode in ("nearest", "linear", "bilinear", "trilinear", "bicubic"))
    count = input.rank - 2
    mapping = (
        "pytorch_nearest"
        if mode == "nearest"
        else "align_corners"
        if align_corners
        else "half_pixel"
    )
    attributes = {
        "mode": {"nearest": "nearest", "bicubic": "cubic"}.get(mode, "linear"),
        "coordinate_transformation_mode": mapping,
        "nearest_mode": "floor",
        "axes": list(range(2, input.rank)),
    }
    if size is not None:
        return b("Resize", input, None, None, b.sizes(per_axis(size, count)), **attributes)
    factors = np.array(per_axis(scale_factor, count), np.float64)
    for factor, length in zip(factors, input.example.shape[2:], strict=True):
        is_ignored = recompute_scale_factor or _may_ignore(factor, length, mode)
        require(factor % 1 == 0 or not is_ignored)
    return b("Resize", input, None, factors, **attributes)


def _may_ignore(factor: float, length: Any, mode: str) -> bool:
    """Whether PyTorch may ignore a scale factor, and go by the sizes instead.

    It does so where an axis keeps its length or, for "nearest", doubles it.
    """
    multiples = (1, 2) if mode == "nearest" else (1,)
    if isinstance(length, int):
        return any(int(length * factor) == length * multiple for multiple in multiples)
    return int(factor) in multiples


@converts("pixel_shuffle")
def _pixel_shuffle(b: Builder, input: Tensor, upscale_factor: int) -> Any:
    require(input.rank == 4)
    return b("DepthToSpace", input, blocksize=upscale_factor, mode="CRD")


@converts("pixel_unshuffle")
def _pixel_unshuffle(b: Builder, input: Tensor, downscale_factor: int) -> Any:
    require(input.rank == 4)
    return b("SpaceToDepth", input, blocksize=downscale_factor, mode="CRD")
