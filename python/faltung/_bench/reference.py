"""Computes a sample of a result's elements in float64, by the definition."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from faltung._bench.problem import Array, Convolution, Problem, Product, Shape, WeightGradient

# A larger sample would catch rarer faults, and make checking slower than timing.
_TERMS = 4_000_000  # A whole sample has about this many multiplications.
_CHANNELS = 16  # This many channels are sampled at each position of a convolution.
_TAPS = 6  # This many taps of a weight gradient are sampled; each is a pass over the images.

_ACTIVATIONS: dict[str, Callable[[Array, float], Array]] = {
    "relu": lambda x, _: np.maximum(x, 0),
    "relu6": lambda x, _: np.clip(x, 0, 6),
    "leaky_relu": lambda x, slope: np.where(x < 0, slope * x, x),
    "gelu": lambda x, _: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "silu": lambda x, _: x / (1 + np.exp(-x)),
    "hardswish": lambda x, _: x * np.clip(x + 3, 0, 6) / 6,
    "sigmoid": lambda x, _: 1 / (1 + np.exp(-x)),
    "tanh": lambda x, _: np.tanh(x),
}
_NUMPY_PADDING = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@dataclass(frozen=True)
class Reference:
    shape: Shape
    where: Array  # The sample's indices in the flattened result.
    values: Array

    def fault(self, result: Array, tolerance: float) -> str | None:
        """Returns what is wrong with a result, or None. The tolerance is a relative L2 error."""
        if result.shape != self.shape:
            return f"shape {result.shape} in place of {self.shape}"
        if not np.isfinite(result).all():
            return "values that are not finite"
        return self.fault_of_sample(result[np.unravel_index(self.where, self.shape)], tolerance)

    def fault_of_sample(self, sample: Array, tolerance: float) -> str | None:
        """Returns what is wrong with a finite result's elements at `where`, or None."""
        # Sums are about 1, so that is the scale even where the few that were drawn are small.
        scale = max(float(np.linalg.norm(self.values)), math.sqrt(self.values.size))
        error = float(np.linalg.norm(sample - self.values)) / scale
        return f"relative error {error:.1e}, above {tolerance:.0e}" if error > tolerance else None


def reference(problem: Convolution | Product) -> Reference:
    generator = np.random.default_rng(1)
    shape = problem.out_shape
    if isinstance(problem, Product):
        pieces = _sample_product(problem, generator)
    elif isinstance(problem, WeightGradient):
        shape, pieces = problem.weight.shape, _sample_weight_gradient(problem, generator)
    else:
        pieces = _sample_convolution(problem, generator)
    where = [np.ravel_multi_index(index, shape).ravel() for index, _ in pieces]
    values = [piece.ravel() for _, piece in pieces]
    return Reference(shape, np.concatenate(where), np.concatenate(values))


# A piece is an index into the result, and the values there.
_Piece = tuple[tuple[Array, ...], Array]


def _draw(size: int, count: int, generator: np.random.Generator) -> Array:
    """Draws up to `count` indices below `size`, always with both ends, where partial tiles are."""
    if size <= count:
        return np.arange(size)
    return np.append([0, size - 1], generator.integers(size, size=count - 2))


def _finish(problem: Problem, sums: Array, channels: Array, residual: Array | float = 0) -> Array:
    if problem.bias is not None:
        sums = sums + (problem.bias[channels] if problem.bias.ndim else problem.bias)
    sums = sums + residual
    return _ACTIVATIONS[problem.activation](sums, problem.slope) if problem.activation else sums


def _sample_product(product: Product, generator: np.random.Generator) -> list[_Piece]:
    *batch, m, n = product.out_shape
    k = product.a.shape[-1]
    a, b = np.broadcast_to(product.a, (*batch, m, k)), np.broadcast_to(product.b, (*batch, k, n))
    side = min(max(_TERMS // k, 4), 64)
    pieces: list[_Piece] = []
    for flat in _draw(math.prod(batch), 8, generator):
        item = np.unravel_index(flat, batch)
        rows, columns = _draw(m, side, generator), _draw(n, side, generator)
        sums = a[item][rows].astype(np.float64) @ b[item][:, columns].astype(np.float64)
        index = (*map(np.asarray, item), *np.ix_(rows, columns))
        pieces.append((index, _finish(product, sums, columns)))
    return pieces


def _sample_convolution(conv: Convolution, generator: np.random.Generator) -> list[_Piece]:
    batch, out_channels, *size = conv.out_shape
    places = batch * math.prod(size)
    terms = conv.flops // (2 * places * out_channels) + 1
    count = min(max(_TERMS // (terms * min(out_channels, _CHANNELS)), 16), 256)
    oracle = _ConvolutionOracle(conv)
    pieces: list[_Piece] = []
    for flat in _draw(places, count, generator):
        item, *place = map(int, np.unravel_index(flat, (batch, *size)))
        channels = _draw(out_channels, _CHANNELS, generator)
        index = (np.asarray(item), channels, *map(np.asarray, place))
        pieces.append((index, oracle.pooled(item, channels, tuple(place))))
    return pieces


def _sample_weight_gradient(conv: WeightGradient, generator: np.random.Generator) -> list[_Piece]:
    out_channels, group_inputs, *kernel = conv.weight.shape
    items = np.arange(len(conv.input))[:, None]
    pieces: list[_Piece] = []
    for flat in _draw(math.prod(kernel), _TAPS, generator):
        tap = np.unravel_index(flat, kernel)
        channels = _draw(out_channels, _CHANNELS, generator)
        # Each output channel is paired with one input of its group.
        inner = np.resize(_draw(group_inputs, _CHANNELS, generator), len(channels))
        inputs = channels // (out_channels // conv.groups) * group_inputs + inner
        places, pixels = zip(
            *(_tap_positions(conv, axis, at) for axis, at in enumerate(tap)), strict=True
        )
        x = _gather(conv.input, (items, inputs), pixels)
        dy = _gather(conv.grad_output, (items, channels), places)
        sums = (x.astype(np.float64) * dy).sum(axis=(0, *range(2, x.ndim)))
        pieces.append(((channels, inner, *map(np.asarray, tap)), sums))
    return pieces


def _tap_positions(conv: Convolution, axis: int, tap: int | np.integer) -> tuple[Array, Array]:
    """Returns the output's positions at which a tap meets the input, and the input's at each."""
    places = np.arange(conv.out_shape[2 + axis])
    pixels = _padded_axis(conv, axis)[places * conv.stride[axis] + tap * conv.dilation[axis]]
    return places[pixels >= 0], pixels[pixels >= 0]


def _padded_axis(conv: Convolution, axis: int) -> Array:
    """Returns the input's index at each position of a padded axis, with -1 for a zero."""
    indices = np.arange(conv.input.shape[2 + axis])
    if conv.padding_mode == "zeros":
        return np.pad(indices, conv.padding[axis], constant_values=-1)
    mode = _NUMPY_PADDING[conv.padding_mode]
    return np.pad(indices, conv.padding[axis], mode)  # type: ignore[call-overload,no-any-return]


class _ConvolutionOracle:
    """Computes some channels of a convolution's result at one position."""

    def __init__(self, conv: Convolution) -> None:
        self._conv = conv
        self._size = conv.unpooled_size
        self._sources = [_padded_axis(conv, axis) for axis in range(conv.rank)]

    def pooled(self, item: int, channels: Array, place: Shape) -> Array:
        pool = self._conv.pool
        if pool is None:
            return self._unpooled(item, channels, place)
        window = []
        for axis, size in enumerate(self._size):
            start = place[axis] * pool.stride[axis] - pool.padding[axis]
            window.append(range(max(start, 0), min(start + pool.kernel_size[axis], size)))
        values = [self._unpooled(item, channels, inner) for inner in itertools.product(*window)]
        return np.asarray(np.max(values, axis=0))

    def _unpooled(self, item: int, channels: Array, place: Shape) -> Array:
        conv = self._conv
        taps, pixels = zip(*(self._taps(axis, at) for axis, at in enumerate(place)), strict=True)
        group_inputs = conv.input.shape[1] // conv.groups
        group, within = np.divmod(channels, conv.out_channels // conv.groups)
        inner = np.arange(group_inputs)
        inputs = group[:, None] * group_inputs + inner
        pairs = (inputs, within[:, None]) if conv.transposed else (channels[:, None], inner)
        x = _gather(conv.input, (np.asarray(item), inputs), pixels)
        w = _gather(conv.weight, pairs, taps)
        sums = (x.astype(np.float64) * w).sum(axis=tuple(range(1, x.ndim)))
        residual = 0 if conv.residual is None else conv.residual[item][(channels, *place)]
        return _finish(conv, sums, channels, residual)

    def _taps(self, axis: int, at: int) -> tuple[Array, Array]:
        """Returns the taps that reach one output position, and the input's index for each."""
        conv = self._conv
        taps = np.arange(conv.kernel[axis])
        offsets = taps * conv.dilation[axis]
        if conv.transposed:
            pixels, rest = np.divmod(at + conv.padding[axis][0] - offsets, conv.stride[axis])
            used = (rest == 0) & (pixels >= 0) & (pixels < conv.input.shape[2 + axis])
        else:
            pixels = self._sources[axis][at * conv.stride[axis] + offsets]
            used = pixels >= 0
        return taps[used], pixels[used]


def _gather(array: Array, leading: tuple[Array, Array], spatial: tuple[Array, ...]) -> Array:
    """Indexes an array: the leading indices broadcast together, and each other one adds an axis."""
    expanded = [index.reshape(index.shape + (1,) * len(spatial)) for index in leading]
    return np.asarray(array[(*expanded, *np.ix_(*spatial))])
