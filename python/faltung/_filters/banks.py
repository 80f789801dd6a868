"""Convolves with many kernels at once, as a convolution layer with one input channel a group.

An axis that is not convolved becomes part of the layer's batch if only the data extends along it,
of its output channels if only the kernels do, and of its groups if both do.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from faltung._filters.arrays import Array, new, part_of
from faltung._filters.parts import by_parts
from faltung._functions import conv1d, conv2d, conv3d


def correlate(
    x: Array, weights: Array, out: Array, axes: Sequence[int], starts: Sequence[int]
) -> None:
    """Correlates along `axes`, with zeros around `x`, and broadcasts along the other axes."""
    padding = []
    for axis in axes:
        start = starts[axis]
        end = start + out.shape[axis] + weights.shape[axis] - 1
        padding.append((max(-start, 0), max(end - x.shape[axis], 0)))
        x = part_of(x, axis, slice(max(start, 0), end))

    def run(x: Array, out: Array, weights: Array, _fill: float) -> None:
        weights = weights if x.ndim == weights.ndim else weights[..., None]
        _correlate_real(x, weights, out, axes, padding)

    parts = [weights.real, weights.imag] if weights.dtype.kind == "c" else [weights]
    by_parts(run, x, out, parts, 0.0)


def _correlate_real(
    x: Array, weights: Array, out: Array, axes: Sequence[int], padding: list[tuple[int, int]]
) -> None:
    others = [axis for axis in range(x.ndim) if axis not in axes]
    batch = [axis for axis in others if weights.shape[axis] == 1]
    groups = [axis for axis in others if axis not in batch and x.shape[axis] > 1]
    channels = [axis for axis in others if axis not in batch and x.shape[axis] == 1]
    order = [*batch, *groups, *channels, *axes]
    images = math.prod(x.shape[axis] for axis in batch)

    def folded(array: Array, *leading: int) -> Array:
        sizes = (array.shape[axis] for axis in axes)
        return array.transpose(order).reshape(*leading, *sizes)

    source = folded(np.asarray(x, out.dtype), images, -1)
    filters = folded(np.asarray(weights, out.dtype), -1, 1)
    target = out.transpose(order)
    result = target if target.flags.c_contiguous else new(target.shape, out.dtype)
    (conv1d, conv2d, conv3d)[len(axes) - 1](
        source,
        filters,
        padding=tuple(padding),
        groups=source.shape[1],
        out=result.reshape(images, -1, *target.shape[-len(axes) :]),
    )
    if result is not target:
        target[...] = result
