"""The separable filters of `faltung.ndimage`, whose passes all run in one native call."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from faltung._filters import image_calls, taps
from faltung._filters.arrays import Array
from faltung._filters.image_calls import Axes, Output, per_axis
from faltung._filters.kernels import Kernel
from faltung._filters.passes import Windows, check_filtered_axes

_LEAST_SIGMA = 1e-15  # SciPy leaves an axis alone unless its sigma is above this.

# A pass is an axis, a kernel along it, an origin and a mode.
_Pass = tuple[int, Kernel, Any, Any]


def gaussian_filter(
    input: ArrayLike,
    sigma: float | Sequence[float] | Array,
    order: int | Sequence[int] = 0,
    output: Output = None,
    mode: str | Sequence[str] = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | Sequence[int | None] | None = None,
    axes: Axes = None,
) -> Array:
    """Computes `scipy.ndimage.gaussian_filter`; `correlate` describes the other arguments.

    `sigma`, `order`, `mode` and `radius` are each one value, or one for each of `axes`. A result
    of integers is truncated after each axis.

    Args:
        sigma: The standard deviation. It is 0 along all but at most three axes.
        order: Takes that derivative of the Gaussian.
        truncate: Ends the kernel that many deviations from its middle.
        radius: Ends it that many samples from its middle instead.
    """
    x = np.asarray(input)
    out = image_calls.output_for(x, output, False)
    filtered = image_calls.axes_of(axes, x.ndim)
    count = len(filtered)
    passes = [
        (axis, _gaussian(deviation, derivative, truncate, reach, axis, x.ndim), 0, boundary)
        for axis, deviation, derivative, boundary, reach in zip(
            filtered,
            per_axis("sigma", sigma, count),
            per_axis("order", order, count),
            per_axis("mode", mode, count),
            per_axis("radius", radius, count),
            strict=True,
        )
        if deviation > _LEAST_SIGMA
    ]
    return _run(x, out, passes, cval)


def gaussian_filter1d(
    input: ArrayLike,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Output = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> Array:
    """Computes `scipy.ndimage.gaussian_filter1d`, which is `gaussian_filter` along one axis."""
    x = np.asarray(input)
    axis = image_calls.axis_of(axis, x.ndim)
    kernel = _gaussian(sigma, order, truncate, radius, axis, x.ndim)
    out = image_calls.output_for(x, output, x.dtype.kind == "c", stacklevel=3)
    return _run(x, out, [(axis, kernel, 0, mode)], cval)


def uniform_filter(
    input: ArrayLike,
    size: int | Sequence[int] = 3,
    output: Output = None,
    mode: str | Sequence[str] = "reflect",
    cval: complex = 0.0,
    origin: int | Sequence[int] = 0,
    *,
    axes: Axes = None,
) -> Array:
    """Computes `scipy.ndimage.uniform_filter`, the mean of a box; `correlate` describes the rest.

    `size`, `mode` and `origin` are each one value, or one for each of `axes`. At most three sizes
    are above 1. A result of integers is truncated after each axis.
    """
    x = np.asarray(input)
    out = image_calls.output_for(x, output, x.dtype.kind == "c", stacklevel=3)
    filtered = image_calls.axes_of(axes, x.ndim)
    count, is_integer = len(filtered), x.dtype.kind in "biu"
    passes = [
        (axis, taps.box(int(length), is_integer, axis, x.ndim), shift, boundary)
        for axis, length, shift, boundary in zip(
            filtered,
            per_axis("size", size, count),
            per_axis("origin", origin, count),
            per_axis("mode", mode, count),
            strict=True,
        )
        if length > 1
    ]
    return _run(x, out, passes, cval)


def _gaussian(sigma: Any, order: Any, truncate: float, radius: Any, axis: int, rank: int) -> Kernel:
    if not isinstance(sigma, (float, int, np.generic)):
        sigma = np.asarray(sigma).reshape(())[()]  # An array could change after it is remembered.
    if radius is None:
        radius = int(truncate * float(sigma) + 0.5)
    if not isinstance(radius, (int, Integral)) or radius < 0:
        raise ValueError(f"the radius is {radius}; it must be an integer that is not negative")
    if order < 0:
        raise ValueError(f"order is {order}; it must not be negative")
    return taps.gaussian(sigma, operator.index(order) if order else 0, int(radius), axis, rank)


def _run(x: Array, out: Array, passes: Sequence[_Pass], cval: complex) -> Array:
    if not passes:
        out[...] = x
        return out
    starts, boundaries = [0] * x.ndim, ["nearest"] * x.ndim
    for axis, kernel, origin, mode in passes:
        starts[axis] = image_calls.start_of(kernel.weights.size, origin)
        boundaries[axis] = image_calls.boundary_of(mode)
    kernels = [kernel for _, kernel, _, _ in passes]
    check_filtered_axes(len(kernels))
    return image_calls.run(x, out, Windows(starts, boundaries, "line"), [kernels], cval)
