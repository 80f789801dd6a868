"""Runs PyTorch's functions as they are usually called, and on channels-last tensors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from faltung._bench.implementation import Implementation, Unsupported, Variants
from faltung._bench.problem import (
    Array,
    Convolution,
    Gradient,
    Problem,
    Product,
    WeightGradient,
    channels_last,
)

VERSION = str(torch.__version__)

Step = Callable[[Any], Any]


def variants(problem: Convolution | Product, threads: int) -> Variants:
    torch.set_num_threads(threads)
    ways: Variants = {"": partial(implementation, problem, torch.from_numpy)}
    if isinstance(problem, Convolution):
        ways["channels-last"] = partial(implementation, problem, channels_last_tensor)
    return ways


def implementation(
    problem: Convolution | Product, to_tensor: Callable[[Array], Any]
) -> Implementation:
    """Returns PyTorch's call. `to_tensor` gives each operand its device, type and layout."""
    if isinstance(problem, Product):
        return _matmul(problem, to_tensor)
    return (_gradient if isinstance(problem, Gradient) else _convolution)(problem, to_tensor)


def channels_last_tensor(array: Array) -> Any:
    return torch.from_numpy(channels_last(array) if array.ndim > 1 else array)


def bias_tensor(conv: Convolution, to_tensor: Callable[[Array], Any] = torch.from_numpy) -> Any:
    bias = conv.bias_vector(conv.out_channels)
    return None if bias is None else to_tensor(bias)


def steps_after(conv: Convolution, to_tensor: Callable[[Array], Any]) -> list[Step]:
    """Returns the steps for the residual, activation and pool, in place where that is possible."""
    steps: list[Step] = []
    if conv.residual is not None:
        steps.append(partial(torch.Tensor.add_, other=to_tensor(conv.residual)))
    steps += _activation(conv)
    if conv.pool:
        steps.append(partial(getattr(functional, f"max_pool{conv.rank}d"), **asdict(conv.pool)))
    return steps


def chain(x: Any, steps: list[Step]) -> Callable[[], Any]:
    def call() -> Any:
        value = x
        for step in steps:
            value = step(value)
        return value

    return call if len(steps) > 1 else partial(steps[0], x)


def _activation(problem: Problem) -> list[Step]:
    match problem.activation:
        case None:
            return []
        case "leaky_relu":
            return [partial(functional.leaky_relu_, negative_slope=problem.slope)]
        case "gelu":
            return [functional.gelu]
        case "sigmoid" | "tanh":
            return [getattr(torch, f"{problem.activation}_")]
        case name:
            return [partial(getattr(functional, name), inplace=True)]


def _padding(conv: Convolution) -> tuple[list[Step], list[int]]:
    """Returns the step that pads, if one is needed, and the padding left to the convolution."""
    if conv.evenly_zero_padded:
        return [], [low for low, _ in conv.padding]
    if conv.transposed:
        raise Unsupported("no uneven padding of a transposed convolution")
    widths = [width for pair in reversed(conv.padding) for width in pair]
    mode = "constant" if conv.padding_mode == "zeros" else conv.padding_mode
    return [partial(functional.pad, pad=widths, mode=mode)], [0] * conv.rank


def _convolution(conv: Convolution, to_tensor: Callable[[Array], Any]) -> Implementation:
    steps, padding = _padding(conv)
    arguments = [to_tensor(conv.weight), bias_tensor(conv, to_tensor), conv.stride, padding]
    if conv.transposed:
        function = getattr(functional, f"conv_transpose{conv.rank}d")
        arguments += [conv.output_padding, conv.groups, conv.dilation]
    else:
        function = getattr(functional, f"conv{conv.rank}d")
        arguments += [conv.dilation, conv.groups]
    steps.append(lambda x: function(x, *arguments))
    return Implementation(chain(to_tensor(conv.input), steps + steps_after(conv, to_tensor)))


def _gradient(conv: Convolution, to_tensor: Callable[[Array], Any]) -> Implementation:
    """Returns the call that autograd makes, with a mask that asks for one gradient."""
    if isinstance(conv, WeightGradient):
        wanted, operands = 1, (conv.grad_output, conv.input, conv.weight)
    else:
        wanted, operands = 0, (conv.input, np.ones(conv.out_shape, conv.dtype), conv.weight)
    grad_output, x, weight = map(to_tensor, operands)
    steps, padding = _padding(conv)
    for pad in steps:  # Autograd has kept the padded input from the forward pass.
        x = pad(x)
    geometry = (conv.stride, padding, conv.dilation, False, [0] * conv.rank, conv.groups)
    mask = [at == wanted for at in range(3)]
    backward = torch.ops.aten.convolution_backward.default
    call = partial(backward, grad_output, x, weight, None, *geometry, mask)
    return Implementation(lambda: call()[wanted])


def _matmul(product: Product, to_tensor: Callable[[Array], Any]) -> Implementation:
    if min(*product.a.strides, *product.b.strides) < 0:
        raise Unsupported("no negative strides")
    a, b = to_tensor(product.a), to_tensor(product.b)
    bias = product.bias_vector(product.out_shape[-1])
    if bias is None and product.activation is None:
        return Implementation(partial(torch.matmul, a, b))
    steps: list[Step] = [partial(torch.matmul, other=b)]
    if bias is not None and b.ndim == 2:
        steps = [partial(functional.linear, weight=b.T, bias=to_tensor(bias))]
    elif bias is not None:
        steps.append(partial(torch.Tensor.add_, other=to_tensor(bias)))
    return Implementation(chain(a, steps + _activation(product)))
