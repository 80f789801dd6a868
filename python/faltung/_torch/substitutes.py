"""Replaces PyTorch's convolutions and products, with its arguments, casts and memory formats.

Where Faltung does not take a call, the result is the reason, as a string. The caller then repeats
the call on PyTorch, which computes it or raises its own error.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from faltung import _options
from faltung._torch import autograd, routes
from faltung._torch.geometry import Geometry, Tensor, suggests_channels_last
from faltung._torch_interop import cuda, dispatch_keys

Substitute = Callable[..., Tensor]

_NO_OVERRIDE = torch._C._disabled_torch_function_impl


def attempt(substitute: Substitute, /, *args: Any, **kwargs: Any) -> Tensor | str:
    if torch.compiler.is_dynamo_compiling():
        return substitute(*args, **kwargs)
    try:
        return substitute(*args, **kwargs)
    except (ValueError, TypeError, MemoryError) as error:
        if isinstance(error, ValueError) and _options.forces_algorithm():
            raise
        return str(error)


def convolve(input: Tensor, weight: Tensor, bias: Any, geometry: Geometry, rank: int) -> Tensor:
    operands = _prepared(input, weight, bias)
    if isinstance(operands, str):
        return operands
    input, weight, bias = operands
    if weight.ndim != rank + 2 or input.ndim - rank not in (1, 2):
        return "an operand has the wrong number of axes"
    shape = weight.shape
    if 0 in shape or 0 in input.shape[-rank - 1 :]:
        return "an axis other than the batch is empty"
    channels = shape[1] * geometry.groups if geometry.transposed else shape[0]
    if bias is not None and bias.shape != (channels,):
        return "the bias has not one value for each channel"
    batch = input if input.ndim == rank + 2 else input[None]
    channels_last = rank > 1 and _gives_channels_last(batch, weight, geometry)
    return _route(autograd.conv)(input, weight, bias, None, geometry, None, channels_last)


def linear(input: Tensor, weight: Tensor, bias: Any = None) -> Tensor:
    operands = _prepared(input, weight, bias)
    if isinstance(operands, str):
        return operands
    input, weight, bias = operands
    if weight.ndim != 2 or (bias is not None and bias.ndim > 1):
        return "the weight is not a matrix, or the bias not a vector"
    return autograd.on_vectors(_route(autograd.matmul), input, weight.t(), bias, None)


def _prepared(*operands: Any) -> Any:
    """Returns the operands as autocast makes them, or the reason that Faltung cannot take them."""
    if transform := routes.transform():
        return f"{transform} needs PyTorch's own operators"
    compiling = torch.compiler.is_dynamo_compiling()
    if not compiling and torch._C._len_torch_dispatch_stack():
        return "a dispatch mode is watching PyTorch's own operators"
    if operands[0] is None or operands[1] is None:
        return "an operand is None"
    for tensor in operands:
        if tensor is not None and (refusal := _refusal(tensor, compiling)):
            return refusal
    if (dtype := routes.autocast_dtype(operands[0])) is not None:
        operands = tuple(
            one if one is None or one.dtype == torch.float64 else one.to(dtype) for one in operands
        )
    dtype, on_gpu = operands[0].dtype, operands[0].is_cuda
    for tensor in operands:
        if tensor is not None and tensor.is_cuda != on_gpu:
            return f"the operands are on {operands[0].device} and {tensor.device}"
        if tensor is not None and tensor.dtype != dtype:
            return f"the operands mix {dtype} and {tensor.dtype}"
    return operands


@routes.untraced
def _cuda_refusal(dtype: Any) -> str | None:
    return cuda.refusal(dtype)


def _refusal(tensor: Any, compiling: bool) -> str | None:
    kind = type(tensor)
    if kind is not torch.Tensor and kind is not torch.nn.Parameter:
        if getattr(kind, "__torch_function__", None) is not _NO_OVERRIDE:
            return f"a {kind.__name__} gives operations its own meaning"
        if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            return f"a {kind.__name__} gives operators its own meaning"
    if tensor.dtype not in routes.FLOATS:
        return f"Faltung does not compute in {tensor.dtype}"
    if tensor.is_cuda:
        if refusal := _cuda_refusal(tensor.dtype):
            return refusal
    elif not tensor.is_cpu:
        return f"a tensor is on the device {tensor.device}"
    if compiling:
        is_plain = tensor.layout == torch.strided and not tensor.is_nested
    else:
        is_plain = dispatch_keys.is_plain(tensor)
    return None if is_plain else "a tensor is not a dense array in memory"


def _route(operation: autograd.Operation) -> Substitute:
    route: Substitute = (
        operation.operator if torch.compiler.is_dynamo_compiling() else operation.direct
    )
    return route


def _gives_channels_last(input: Tensor, weight: Tensor, geometry: Geometry) -> bool:
    if geometry.padding_mode == "circular":  # PyTorch pads into a new channels-first tensor.
        wanted = suggests_channels_last(weight)
    else:
        wanted = suggests_channels_last(input) or suggests_channels_last(weight)
    if not wanted or weight.ndim == 4 or torch.compiler.is_dynamo_compiling():
        return wanted
    # In three dimensions only some of PyTorch's back ends keep the format.
    stride, padding, dilation, groups, _, transposed, extra = geometry.explicit(weight.shape)
    margins = [high for _, high in padding]
    try:
        backend = torch._C._select_conv_backend(
            input, weight, None, stride, margins, dilation, transposed, extra, groups
        )
    except RuntimeError as error:
        raise ValueError(str(error)) from error
    chosen = torch._C._conv_determine_backend_memory_format(input, weight, backend)
    return bool(chosen == torch.channels_last_3d)


def _hashable(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _conv(rank: int) -> Substitute:
    def conv(
        input: Tensor,
        weight: Tensor,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor:
        geometry = geometry_of(stride, padding, dilation, groups, "zeros", False, 0)
        return convolve(input, weight, bias, geometry, rank)

    return conv


def _conv_transpose(rank: int) -> Substitute:
    def conv_transpose(
        input: Tensor,
        weight: Tensor,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
    ) -> Tensor:
        geometry = geometry_of(stride, padding, dilation, groups, "zeros", True, output_padding)
        return convolve(input, weight, bias, geometry, rank)

    return conv_transpose


def _convolution(
    input: Tensor,
    weight: Tensor,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Tensor:
    if input.ndim != weight.ndim:
        return "the input has no batch axis"
    if input.is_cpu and routes.autocast_dtype(input):
        return "autocast leaves this function alone on the CPU"
    geometry = geometry_of(stride, padding, dilation, groups, "zeros", transposed, output_padding)
    return convolve(input, weight, bias, geometry, weight.ndim - 2)


def geometry_of(
    stride: Any, padding: Any, dilation: Any, groups: int, mode: str, transposed: bool, extra: Any
) -> Geometry:
    stride, padding, dilation = _hashable(stride), _hashable(padding), _hashable(dilation)
    return Geometry(stride, padding, dilation, groups, mode, transposed, _hashable(extra))


def _matmul(input: Tensor, other: Tensor) -> Tensor:
    operands = _prepared(input, other)
    if isinstance(operands, str):
        return operands
    return autograd.on_vectors(_route(autograd.matmul), operands[0], operands[1], None, None)


def _scaled_product(axes: int, term: Any, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Tensor:
    """Computes `beta * term + alpha * a @ b`, on operands of that many axes and equal batches."""
    operands = _prepared(a, b, term)
    if isinstance(operands, str):
        return operands
    a, b, term = operands
    if a.ndim != axes or b.ndim != axes or a.shape[:-2] != b.shape[:-2]:
        return "the shapes do not go together"
    multiply = _route(autograd.matmul)
    if term is None:
        return multiply(a, b, None, None, None)
    if not (isinstance(alpha, (int, float)) and isinstance(beta, (int, float))):
        return "a factor is not a real number"
    if alpha == 0:
        return "there is no product to compute"
    dtype = a.dtype
    if dtype.itemsize < 4 and (alpha != 1 or beta not in (0, 1)):
        a, b, term = a.float(), b.float(), term.float()  # Only the scaled sum need be in range.
    if beta == 0:  # Not even a NaN in the term counts, but it gets a gradient.
        term = term.masked_fill(term.new_ones((), dtype=torch.bool), 0)
    elif beta != 1:
        term = term * beta
    if alpha == 1:
        is_bias = term.shape == b.shape[-1:]
        result = multiply(a, b, term if is_bias else None, None if is_bias else term, None)
    else:
        product = multiply(a, b, None, None, None)
        sizes = zip(term.shape[::-1], product.shape[::-1], strict=False)
        if term.ndim > axes or any(size not in (1, wanted) for size, wanted in sizes):
            return "the term does not fit the product"
        result = product * alpha + term
    return result if result.dtype == dtype else result.to(dtype)


def _mm(input: Tensor, mat2: Tensor) -> Tensor:
    return _scaled_product(2, None, input, mat2, 0, 1)


def _bmm(input: Tensor, mat2: Tensor) -> Tensor:
    return _scaled_product(3, None, input, mat2, 0, 1)


def _addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _scaled_product(2, input, mat1, mat2, beta, alpha)


def _baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    return _scaled_product(3, input, batch1, batch2, beta, alpha)


SUBSTITUTES: dict[Any, Substitute] = {
    F.conv1d: _conv(1),
    F.conv2d: _conv(2),
    F.conv3d: _conv(3),
    F.conv_transpose1d: _conv_transpose(1),
    F.conv_transpose2d: _conv_transpose(2),
    F.conv_transpose3d: _conv_transpose(3),
    torch.convolution: _convolution,
    F.linear: linear,
    torch.matmul: _matmul,
    torch.Tensor.matmul: _matmul,
    torch.Tensor.__matmul__: _matmul,
    torch.mm: _mm,
    torch.Tensor.mm: _mm,
    torch.bmm: _bmm,
    torch.Tensor.bmm: _bmm,
    torch.addmm: _addmm,
    torch.Tensor.addmm: _addmm,
    torch.baddbmm: _baddbmm,
    torch.Tensor.baddbmm: _baddbmm,
}
