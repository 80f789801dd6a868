"""Replaces pools and interpolation in Dynamo's graph, before it is differentiated.

Below autograd they would already be indexing, or pairs of operators that share large tensors. A
substitute takes the arguments of the call, and returns None to leave the call to PyTorch.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from faltung import _native
from faltung._torch.compiler.layouts import order_of
from faltung._torch.compiler.nodes import example_of, name_of, per_axis, tensors_of
from faltung._torch.compiler.training.loops import Window
from faltung._torch.compiler.training.operators import own
from faltung._torch.compiler.translation import is_pytorchs, is_supported_tensor
from faltung._torch.geometry import Tensor
from faltung._torch.routes import FLOATS

_MODES = ("nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic", "area")


def substitute_calls(module: Any) -> None:
    """Rewrites a graph and those within it, such as the bodies of checkpoints."""
    for part in module.modules():
        if isinstance(part, torch.fx.GraphModule):
            for node in part.graph.nodes:
                if is_pytorchs(node) and _is_taken(node):
                    node.target = _substitute_for(node)
            part.recompile()


def _is_taken(node: Any) -> bool:
    operands = [tensor for one in node.all_input_nodes for tensor in tensors_of(one)]
    return (
        name_of(node) in _SUBSTITUTES
        and is_supported_tensor(example_of(node), FLOATS)
        and all(is_supported_tensor(one, FLOATS) for one in operands)
    )


def _substitute_for(node: Any) -> Callable[..., Tensor]:
    original, (replace, *settings) = node.target, _SUBSTITUTES[name_of(node)]
    dtype, order = example_of(node).dtype, order_of(example_of(node))

    def substitute(*args: Any, **kwargs: Any) -> Tensor:
        result = replace(*settings, *args, **kwargs)
        if result is None:
            return original(*args, **kwargs)
        # The program has seen the type that autocast gives, and the strides that PyTorch gives.
        if order is not None and not result.permute(order).is_contiguous():
            result = result.permute(order).contiguous().permute([*map(order.index, sorted(order))])
        return result.to(dtype)

    return substitute


def _widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _window(
    rank: int, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> Window | None:
    parts = [per_axis(part, rank) for part in (kernel, stride or kernel, padding, dilation)]
    if not all(isinstance(number, int) for part in parts for number in part):
        return None
    return Window(parts[0], parts[1], parts[2], parts[3], ceil_mode)


def _max_pool(
    rank: int,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    window = _window(rank, kernel_size, stride, padding, dilation, ceil_mode)
    if window is None or math.prod(window.kernel) > _native.MOST_POOL_TAPS:
        return None
    return own.max_pool(input, *window)[0]


def _resample(input: Tensor, sizes: Any, method: str, settings: Any = ()) -> Tensor:
    flat = [float(number) for axis in settings for number in axis]
    return own.resample(_widened(input), input.shape[-len(sizes) :], sizes, method, flat, False)


def _average_pool(
    rank: int,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    window = _window(rank, kernel_size, stride, padding, 1, ceil_mode)
    if window is None or not isinstance(divisor_override, int | None):
        return None
    divisors = [divisor_override] + [1] * (rank - 1) if divisor_override else [0] * rank
    settings = zip(*window[:3], [count_include_pad] * rank, divisors, strict=True)
    return _resample(input, window.pooled(input.shape)[-rank:], "average", settings)


def _adaptive_pool(rank: int, input: Tensor, output_size: Any) -> Tensor:
    pairs = zip(per_axis(output_size, rank), input.shape[-rank:], strict=True)
    sizes = [length if size is None else size for size, length in pairs]
    if all(isinstance(size, int) and size == 1 for size in sizes):
        return input.mean([*range(-rank, 0)], keepdim=True)
    return _resample(input, sizes, "adaptive")


def _interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    rank = input.ndim - 2
    factors = per_axis(scale_factor or 0, rank)
    if (
        antialias
        or mode not in _MODES
        or not all(isinstance(factor, int | float) for factor in factors)
    ):
        return None
    if size is None:
        pairs = zip(input.shape[2:], factors, strict=True)
        size = [n * int(by) if by % 1 == 0 else torch.sym_int(n * by) for n, by in pairs]
    if mode == "area":
        return _adaptive_pool(rank, input, size)
    settings = [(0 if recompute_scale_factor else by, bool(align_corners), rank) for by in factors]
    return _resample(input, per_axis(size, rank), mode, settings)


_SUBSTITUTES: dict[str, tuple[Any, ...]] = {
    "interpolate": (_interpolate,),
    **{f"max_pool{rank}d": (_max_pool, rank) for rank in (1, 2, 3)},
    **{f"avg_pool{rank}d": (_average_pool, rank) for rank in (1, 2, 3)},
    **{f"adaptive_avg_pool{rank}d": (_adaptive_pool, rank) for rank in (1, 2, 3)},
}
