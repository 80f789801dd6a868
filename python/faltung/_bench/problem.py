"""Turns a problem line into plain values, with random operands for it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faltung import _native

Array = NDArray[Any]
Shape = tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Problem:
    """What convolutions and products share: random operands, and the steps fused after the sums."""

    out_shape: Shape
    bias: Array | None = None  # A scalar bias is a 0-d array.
    activation: str | None = None
    slope: float = 0.0  # The slope of the activation "leaky_relu".

    @property
    def dtype(self) -> str:
        raise NotImplementedError

    @property
    def flops(self) -> int:
        """The operations of the direct method, whichever algorithm is used."""
        raise NotImplementedError

    def bias_vector(self, length: int) -> Array | None:
        return None if self.bias is None else np.broadcast_to(self.bias, length).copy()


@dataclass(frozen=True)
class Pool:
    kernel_size: Shape
    stride: Shape
    padding: Shape
    ceil_mode: bool


@dataclass(frozen=True, kw_only=True)
class Convolution(Problem):
    """A convolution with contiguous channels-first arrays.

    Each implementation copies them into the layout that it prefers.
    """

    input: Array
    weight: Array
    residual: Array | None
    transposed: bool
    stride: Shape
    padding: tuple[tuple[int, int], ...]
    dilation: Shape
    output_padding: Shape
    groups: int
    padding_mode: str
    pool: Pool | None

    @property
    def dtype(self) -> str:
        return str(self.input.dtype)

    @property
    def kernel(self) -> Shape:
        return tuple(self.weight.shape[2:])

    @property
    def rank(self) -> int:
        return len(self.kernel)

    @property
    def out_channels(self) -> int:
        return self.out_shape[1]

    @property
    def unpooled_size(self) -> Shape:
        sizes = []
        for axis, size in enumerate(self.input.shape[2:]):
            reach = self.dilation[axis] * (self.kernel[axis] - 1) + 1
            stride, padding = self.stride[axis], sum(self.padding[axis])
            if self.transposed:
                sizes.append((size - 1) * stride + reach - padding + self.output_padding[axis])
            else:
                sizes.append((size + padding - reach) // stride + 1)
        return tuple(sizes)

    @property
    def flops(self) -> int:
        places = self.input.shape[2:] if self.transposed else self.unpooled_size
        return 2 * len(self.input) * math.prod(places) * self.weight.size

    @property
    def evenly_zero_padded(self) -> bool:
        return self.padding_mode == "zeros" and all(low == high for low, high in self.padding)


class InputGradient(Convolution):
    """A transposed convolution that is asked for as a gradient: `input` is the grad_output."""


@dataclass(frozen=True, kw_only=True)
class WeightGradient(Convolution):
    """A weight gradient.

    The other fields describe the forward convolution, whose weight gives only a shape.
    """

    grad_output: Array


Gradient = InputGradient | WeightGradient


@dataclass(frozen=True, kw_only=True)
class Product(Problem):
    """A matrix product, whose arrays have the strides that the line gives."""

    a: Array
    b: Array

    @property
    def dtype(self) -> str:
        return str(self.a.dtype)

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.out_shape) * int(self.a.shape[-1])


def channels_last(array: Array) -> Array:
    """Returns a copy with the same shape, and with the channels adjacent in memory."""
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, 1, -1)), -1, 1)


def parse(line: str) -> dict[str, Any]:
    """Returns the native parser's fields of a line, or raises ValueError if it cannot be timed."""
    fields: dict[str, Any] = dict(_native.parse_problem(line))
    for name, (shape, _) in fields["operands"].items():
        if 0 in shape:
            raise ValueError(f"nothing to time in '{line}': {name} has the empty shape {shape}")
    return fields


def make_problem(line: str) -> Convolution | Product:
    """Returns the line's problem on data of both signs, scaled to give sums of about 1.

    The 16-bit types come as float32, which is what the peers get; `rounded_to` converts them.
    """
    fields = parse(line)
    noise = _Noise("float64" if fields["dtype"] == "float64" else "float32")
    if fields["op"] == "matmul":
        return _product(fields, noise)
    conv = _convolution(fields, noise)
    if fields["op"] == "conv_grad_weight":
        terms = math.prod(conv.out_shape) / conv.out_channels
        return WeightGradient(**vars(conv), grad_output=noise.dense(conv.out_shape, terms))
    return conv


def rounded_to(problem: Convolution | Product, dtype: str) -> Convolution | Product:
    """Returns the problem with its float32 arrays rounded to float16 or bfloat16."""

    def rounded(array: Array) -> Array:
        if dtype == "float16":
            return array.astype(np.float16)
        bits = np.asarray((array.view(np.uint32) + 0x8000) >> 16)
        return bits.astype(np.uint16).view(_native.BFLOAT16)

    arrays: dict[str, Any] = {
        name: rounded(value)
        for name, value in vars(problem).items()
        if isinstance(value, np.ndarray)
    }
    return replace(problem, **arrays)


class _Noise:
    def __init__(self, dtype: str) -> None:
        self._dtype: Any = np.dtype(dtype)
        self._generator = np.random.default_rng(0)

    def dense(self, shape: Shape, terms: float = 1) -> Array:
        """Returns uniform noise about 0, with a variance of 1 / terms.

        It is scaled in place, since it may take gigabytes.
        """
        array: Array = self._generator.random(shape, self._dtype)
        array -= 0.5
        array *= math.sqrt(12 / terms)
        return array

    def strided(self, shape: Shape, strides: Shape, terms: float = 1) -> Array:
        spans = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
        memory = self.dense((sum(map(abs, spans)) + 1,), terms)
        first = -sum(span for span in spans if span < 0)
        byte_strides = [stride * memory.itemsize for stride in strides]
        return np.ndarray(shape, memory.dtype, memory.data, first * memory.itemsize, byte_strides)


def _shared(fields: dict[str, Any], channel_axis: int, noise: _Noise) -> dict[str, Any]:
    out_shape = tuple(fields["operands"]["out"][0])
    bias_shape = (out_shape[channel_axis],) if fields["bias"] == "vector" else ()
    activation = fields["activation"]
    name, slope = activation if isinstance(activation, tuple) else (activation, 0.0)
    bias = noise.dense(bias_shape) if fields["bias"] else None
    return {"out_shape": out_shape, "bias": bias, "activation": name, "slope": slope}


def _product(fields: dict[str, Any], noise: _Noise) -> Product:
    (a_shape, a_strides), (b_shape, b_strides) = (fields["operands"][name] for name in "ab")
    return Product(
        a=noise.strided(a_shape, a_strides),
        b=noise.strided(b_shape, b_strides, terms=a_shape[-1]),
        **_shared(fields, -1, noise),
    )


def _convolution(fields: dict[str, Any], noise: _Noise) -> Convolution:
    shapes = {name: tuple(shape) for name, (shape, _) in fields["operands"].items()}
    transposed = fields["op"] == "conv_transpose"
    terms = math.prod(shapes["weight"]) / shapes["out"][1]
    if transposed:
        terms = max(1, terms / math.prod(fields["stride"]))
    return Convolution(
        input=noise.dense(shapes["input"]),
        weight=noise.dense(shapes["weight"], terms),
        residual=noise.dense(shapes["residual"]) if "residual" in shapes else None,
        transposed=transposed,
        stride=tuple(fields["stride"]),
        padding=tuple((low, high) for low, high in fields["padding"]),
        dilation=tuple(fields["dilation"]),
        output_padding=tuple(fields["output_padding"]),
        groups=fields["groups"],
        padding_mode=fields["padding_mode"],
        pool=Pool(**fields["pool"]) if fields["pool"] else None,
        **_shared(fields, 1, noise),
    )
