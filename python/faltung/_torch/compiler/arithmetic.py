"""The converters of activations, arithmetic and reductions."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from faltung._graph import Value
from faltung._torch.compiler.translation import Builder, Tensor, converts, require


def _unary(op: str, b: Builder, input: Tensor, inplace: bool = False) -> Any:
    return b(op, input)


for _op in [
    "Relu",
    "Sigmoid",
    "Tanh",
    "HardSwish",
    "Mish",
    "Selu",
    "Abs",
    "Neg",
    "Sqrt",
    "Exp",
    "Log",
    "Erf",
    "Floor",
    "Ceil",
    "Reciprocal",
]:
    converts(_op.lower())(partial(_unary, _op))
converts("silu")(partial(_unary, "Swish"))


def _binary(op: str, b: Builder, input: Any, other: Any) -> Any:
    tensor = input if isinstance(input, Tensor) else other
    return b(
        op,
        *(b("CastLike", one, tensor) if isinstance(one, Value) else one for one in (input, other)),
    )


for _op, _names in {
    "Add": "add iadd",
    "Sub": "sub isub",
    "Mul": "mul imul",
    "Div": "div truediv itruediv",
    "Max": "maximum",
    "Min": "minimum",
}.items():
    converts(_names)(partial(_binary, _op))


@converts("pow ipow")
def _pow(b: Builder, input: Any, exponent: Any) -> Any:
    """Converts a power. PyTorch takes a square root for 0.5 and -0.5, which differs at -inf."""
    if exponent in (0.5, -0.5):
        return b("Sqrt", input) if exponent > 0 else _rsqrt(b, input)
    return _binary("Pow", b, input, exponent)


@converts("rsqrt")
def _rsqrt(b: Builder, input: Tensor) -> Any:
    return b("Reciprocal", b("Sqrt", input))


@converts("square")
def _square(b: Builder, input: Tensor) -> Any:
    return b("Mul", input, input)


@converts("relu6")
def _relu6(b: Builder, input: Tensor, inplace: bool = False) -> Any:
    return b("Clip", input, 0, 6)


@converts("hardtanh")
def _hardtanh(
    b: Builder, input: Tensor, min_val: float = -1, max_val: float = 1, inplace: bool = False
) -> Any:
    return _clamp(b, input, min_val, max_val)


@converts("clamp clip")
def _clamp(b: Builder, input: Tensor, min: Any = None, max: Any = None) -> Any:
    require(all(isinstance(bound, int | float | None) for bound in (min, max)))
    require(not any(bound is not None and math.isnan(bound) for bound in (min, max)))
    return b("Clip", input, -math.inf if min is None else min, math.inf if max is None else max)


@converts("hardsigmoid")
def _hardsigmoid(b: Builder, input: Tensor, inplace: bool = False) -> Any:
    return b("HardSigmoid", input, alpha=1 / 6, beta=0.5)


@converts("leaky_relu")
def _leaky_relu(
    b: Builder, input: Tensor, negative_slope: float = 0.01, inplace: bool = False
) -> Any:
    return b("LeakyRelu", input, alpha=negative_slope)


@converts("elu")
def _elu(b: Builder, input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Any:
    require(isinstance(inplace, bool))  # The third argument of `elu_` is a scale.
    return b("Elu", input, alpha=alpha)


@converts("gelu")
def _gelu(b: Builder, input: Tensor, approximate: str = "none") -> Any:
    return b("Gelu", input, approximate=approximate)


@converts("softplus")
def _softplus(b: Builder, input: Tensor, beta: float = 1, threshold: float = 20) -> Any:
    require(beta == 1 and threshold >= 20 and b.dtype == "float32")
    return b("Softplus", input)


@converts("prelu")
def _prelu(b: Builder, input: Tensor, weight: Tensor) -> Any:
    require(input.rank >= 2)
    return b("PRelu", input, b("Reshape", weight, b.sizes([-1] + [1] * (input.rank - 2))))


@converts("dropout dropout1d dropout2d dropout3d", views=True)
def _dropout(
    b: Builder, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Any:
    require(not training or p == 0)
    return input


def _softmax(
    op: str, b: Builder, input: Tensor, dim: Any = None, _stacklevel: Any = 3, dtype: Any = None
) -> Any:
    require(isinstance(dim, int) and input.rank > 0)
    return b(op, input, axis=dim)


converts("softmax")(partial(_softmax, "Softmax"))
converts("log_softmax")(partial(_softmax, "LogSoftmax"))


def _reduce(op: str, b: Builder, input: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    require(input.rank > 0)
    return b(op, input, axes=[dim] if isinstance(dim, int) else dim, keepdims=keepdim)


for _name, _op in {"mean": "Mean", "sum": "Sum", "amax": "Max", "amin": "Min"}.items():
    converts(_name)(partial(_reduce, f"Reduce{_op}"))
