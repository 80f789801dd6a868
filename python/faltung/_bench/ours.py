"""Builds Faltung's own implementations of a problem."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

import faltung
from faltung._bench.implementation import Implementation, Variants
from faltung._bench.problem import (
    Array,
    Convolution,
    Gradient,
    Problem,
    Product,
    WeightGradient,
    channels_last,
)

FUNCTION = "function"
LINEAR = "Linear"
LAYOUTS = ("channels-first", "channels-last")

InLayout = Callable[[str, Any], Any]


def _in_layout(layout: str, array: Array) -> Array:
    return channels_last(array) if layout == "channels-last" else array


def variants(problem: Convolution | Product, in_layout: InLayout = _in_layout) -> Variants:
    """Returns Faltung's ways to compute the problem.

    The problem may hold another library's arrays, if `in_layout` can arrange those.
    """
    if isinstance(problem, Gradient):
        return {
            layout: partial(_gradient, problem, partial(in_layout, layout)) for layout in LAYOUTS
        }
    if isinstance(problem, Convolution):
        ways = layer_variants(problem, in_layout)
        if problem.pool is None:  # Only layers pool.
            ways[FUNCTION] = partial(function, problem, problem.bias)
        return ways
    ways = {FUNCTION: partial(_matmul, problem)}
    if problem.b.ndim == 2:
        ways[LINEAR] = partial(_linear, problem)
    return ways


def counted(problem: Convolution | Product) -> tuple[str, ...]:
    """Returns the variants whose best time is Faltung's figure.

    A product counts only as a plain function, since no peer can pack its operand beforehand.
    """
    return LAYOUTS if isinstance(problem, Convolution) else (FUNCTION,)


def layer_variants(conv: Convolution, in_layout: InLayout = _in_layout) -> Variants:
    layer = prepare(conv)
    return {
        layout: partial(_layer_call, layer, conv, partial(in_layout, layout)) for layout in LAYOUTS
    }


def prepare(conv: Convolution) -> faltung.Conv:
    return faltung.Conv(
        conv.weight,
        conv.bias,
        transposed=conv.transposed,
        pool=faltung.MaxPool(**asdict(conv.pool)) if conv.pool else None,
        **_keywords(conv),
    )


def function(conv: Convolution, bias: Array | float | None) -> Implementation:
    """Returns the plain function on channels-first data, with a bias of the caller's choice."""
    name = f"conv{'_transpose' if conv.transposed else ''}{conv.rank}d"
    keywords = _keywords(conv)
    if conv.residual is not None:
        keywords["residual"] = conv.residual
    return _function_call(getattr(faltung, name), conv.input, conv.weight, bias, **keywords)


def _activation(problem: Problem) -> dict[str, Any]:
    if problem.activation == "leaky_relu":
        return {"activation": faltung.LeakyRelu(problem.slope)}
    return {"activation": problem.activation} if problem.activation else {}


def _keywords(conv: Convolution) -> dict[str, Any]:
    """Returns the keywords that differ from their defaults, as a user would write the call."""
    given: dict[str, tuple[Any, Any]] = {
        "stride": (conv.stride, (1,) * conv.rank),
        "padding": (conv.padding, ((0, 0),) * conv.rank),
        "dilation": (conv.dilation, (1,) * conv.rank),
        "output_padding": (conv.output_padding, (0,) * conv.rank),
        "groups": (conv.groups, 1),
        "padding_mode": (conv.padding_mode, "zeros"),
    }
    keywords = {name: value for name, (value, default) in given.items() if value != default}
    return keywords | _activation(conv)


def _function_call(function: Any, *operands: Any, **keywords: Any) -> Implementation:
    algorithm = faltung.explain(function, *operands, **keywords).algorithm
    return Implementation(partial(function, *operands, **keywords), algorithm=algorithm)


def _gradient(conv: Gradient, arrange: Callable[[Any], Any]) -> Implementation:
    keywords = _keywords(conv)
    if isinstance(conv, WeightGradient):
        operands = (arrange(conv.grad_output), arrange(conv.input), conv.weight.shape)
        return _function_call(faltung.conv_grad_weight, *operands, **keywords)
    keywords.pop("output_padding", None)  # The input's shape implies the output padding.
    operands = (arrange(conv.input), arrange(conv.weight), conv.out_shape)
    return _function_call(faltung.conv_grad_input, *operands, **keywords)


def _layer_call(
    layer: faltung.Conv, conv: Convolution, arrange: Callable[[Any], Any]
) -> Implementation:
    x = arrange(conv.input)
    keywords = {} if conv.residual is None else {"residual": arrange(conv.residual)}
    algorithm = layer.explain(x, **keywords).algorithm
    return Implementation(partial(layer, x, **keywords), algorithm=algorithm)


def _matmul(product: Product) -> Implementation:
    bias = {} if product.bias is None else {"bias": product.bias}
    return _function_call(faltung.matmul, product.a, product.b, **bias, **_activation(product))


def _linear(product: Product) -> Implementation:
    layer = faltung.Linear(product.b.T, product.bias, **_activation(product))
    return Implementation(partial(layer, product.a), algorithm=layer.explain(product.a).algorithm)
