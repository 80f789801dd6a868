"""PyTorch's functions as they are usually called, and on channels-last tensors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from faltung.bench.contender import Contender, Unsupported, Variants
from faltung.bench.problem import Array, Convolution, Problem, Product, channels_last

VERSION = str(torch.__version__)

Step = Callable[[Any], Any]


def variants(problem: Convolution | Product, threads: int) -> Variants:
    torch.set_num_threads(threads)
    if isinstance(problem, Product):
        return {"": partial(_matmul, problem)}
    return {
        "": partial(_convolution, problem, torch.from_numpy),
        "channels-last": partial(_convolution, problem, channels_last_tensor),
    }


def channels_last_tensor(array: Array) -> Any:
    return torch.from_numpy(channels_last(array))


def bias_tensor(conv: Convolution) -> Any:
    bias = conv.bias_vector(conv.out_channels)
    return None if bias is None else torch.from_numpy(bias)


def steps_after(conv: Convolution, to_tensor: Callable[[Array], Any]) -> list[Step]:
    """Residual, activation and pooling, in place where that is possible."""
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


def _convolution(conv: Convolution, to_tensor: Callable[[Array], Any]) -> Contender:
    steps: list[Step] = []
    padding = [low for low, _ in conv.padding]
    if not conv.evenly_zero_padded:
        if conv.transposed:
            raise Unsupported("no uneven padding of a transposed convolution")
        widths = [width for pair in reversed(conv.padding) for width in pair]
        mode = "constant" if conv.padding_mode == "zeros" else conv.padding_mode
        steps.append(partial(functional.pad, pad=widths, mode=mode))
        padding = [0] * conv.rank
    arguments = [to_tensor(conv.weight), bias_tensor(conv), conv.stride, padding]
    if conv.transposed:
        function = getattr(functional, f"conv_transpose{conv.rank}d")
        arguments += [conv.output_padding, conv.groups, conv.dilation]
    else:
        function = getattr(functional, f"conv{conv.rank}d")
        arguments += [conv.dilation, conv.groups]
    steps.append(lambda x: function(x, *arguments))
    return Contender(chain(to_tensor(conv.input), steps + steps_after(conv, to_tensor)))


def _matmul(product: Product) -> Contender:
    if min(*product.a.strides, *product.b.strides) < 0:
        raise Unsupported("no negative strides")
    a, b = torch.from_numpy(product.a), torch.from_numpy(product.b)
    bias = product.bias_vector(product.out_shape[-1])
    if bias is None and product.activation is None:
        return Contender(partial(torch.matmul, a, b))
    steps: list[Step] = [partial(torch.matmul, other=b)]
    if bias is not None and b.ndim == 2:
        steps = [partial(functional.linear, weight=b.T, bias=torch.from_numpy(bias))]
    elif bias is not None:
        steps.append(partial(torch.Tensor.add_, other=torch.from_numpy(bias)))
    return Contender(chain(a, steps + _activation(product)))
