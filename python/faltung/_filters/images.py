"""The functions of `faltung.ndimage` that take their weights from the caller."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from faltung._filters import image_calls
from faltung._filters.arrays import NATIVE_CODES, Array, flipped
from faltung._filters.image_calls import Axes, Output
from faltung._filters.kernels import parts_of, shape_along
from faltung._filters.passes import Windows, check_filtered_axes


def correlate(
    input: ArrayLike,
    weights: ArrayLike,
    output: Output = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int | Sequence[int] = 0,
    *,
    axes: Axes = None,
) -> Array:
    """Computes `scipy.ndimage.correlate`. The result has the input's shape.

    Args:
        input: An array of any rank.
        weights: Has one axis for each of `axes`, and is longer than 1 along at most three. Complex
            weights are conjugated. A weight of zero hides its input, even NaN.
        output: An array that receives the result and may overlap the input, or the result's type.
            By default that is the input's. Integers are truncated towards zero, and wrap.
        mode: Extends the input: "reflect" (b a | a b), "mirror" (c b | a b c), "nearest", "wrap",
            or "constant" with `cval`.
        origin: Moves the window towards lower indices; a number, or one for each of `axes`.
        axes: The axes to filter; by default all.
    """
    return _filter(input, weights, output, mode, cval, origin, axes, False)


def convolve(
    input: ArrayLike,
    weights: ArrayLike,
    output: Output = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int | Sequence[int] = 0,
    *,
    axes: Axes = None,
) -> Array:
    """Computes `scipy.ndimage.convolve`: `correlate` with the weights and the origin reversed.

    Complex weights are not conjugated.
    """
    return _filter(input, weights, output, mode, cval, origin, axes, True)


def correlate1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Array:
    """Computes `scipy.ndimage.correlate1d` along one axis; `correlate` describes the arguments.

    Here a weight of zero does not hide NaN.
    """
    return _filter_lines(input, weights, axis, output, mode, cval, origin, False)


def convolve1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Array:
    """Computes `scipy.ndimage.convolve1d` along one axis; `convolve` describes the arguments."""
    return _filter_lines(input, weights, axis, output, mode, cval, origin, True)


def _filter(
    input: ArrayLike,
    weights: ArrayLike,
    output: Output,
    mode: str,
    cval: complex,
    origin: Any,
    axes: Axes,
    is_convolution: bool,
) -> Array:
    x, taps = _operands(input, weights, cval, is_convolution)
    filtered = image_calls.axes_of(axes, x.ndim)
    if taps.ndim != len(filtered) or taps.size == 0:
        raise RuntimeError(
            f"weights has the shape {taps.shape}; it must have {len(filtered)} axes, one for each "
            "that is filtered, and not be empty"
        )
    origins = image_calls.per_axis("origin", origin, len(filtered))
    if len(filtered) < x.ndim:
        # As in SciPy, the weights' axes follow the input's order whatever that of `axes` is. The
        # origins follow `axes`, but only if it leaves one out.
        taps = np.expand_dims(taps, [axis for axis in range(x.ndim) if axis not in filtered])
        named = dict(zip(filtered, origins, strict=True))
        origins = [named.get(axis, 0) for axis in range(x.ndim)]
    starts = [
        image_calls.start_of(size, shift, is_convolution)
        for size, shift in zip(taps.shape, origins, strict=True)
    ]
    check_filtered_axes(taps.ndim - taps.shape.count(1))
    out = image_calls.output_for(x, output, "c" in (x.dtype.kind, taps.dtype.kind))
    boundary = image_calls.boundary_of(mode)
    source, target = x, out
    if x.ndim == 0:
        source, target, taps, starts = x[None], out[None], taps[None], [0]
    is_whole = x.dtype.kind in "biu" and out.dtype.kind in "biu"
    passes = [[one.without_negligible if is_whole else one.without_nan] for one in parts_of(taps)]
    windows = Windows(starts, [boundary] * source.ndim, "row-major")
    image_calls.run(source, target, windows, passes, cval)
    return out


def _filter_lines(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int,
    output: Output,
    mode: str,
    cval: complex,
    origin: int,
    is_convolution: bool,
) -> Array:
    x, taps = _operands(input, weights, cval, is_convolution)
    out = image_calls.output_for(x, output, "c" in (x.dtype.kind, taps.dtype.kind))
    if taps.ndim != 1 or taps.size == 0:
        raise RuntimeError(f"weights has the shape {taps.shape}; it must be 1-D and not empty")
    axis = image_calls.axis_of(axis, x.ndim)
    starts = [0] * x.ndim
    starts[axis] = image_calls.start_of(taps.size, origin, is_convolution)
    windows = Windows(starts, [image_calls.boundary_of(mode)] * x.ndim, "line")
    passes = [[part] for part in parts_of(taps.reshape(shape_along(axis, x.ndim)))]
    return image_calls.run(x, out, windows, passes, cval)


def _operands(
    input: ArrayLike, weights: ArrayLike, cval: complex, is_convolution: bool
) -> tuple[Array, Array]:
    """Returns the input, and the weights as they multiply a window from its start to its end."""
    x, taps = np.asarray(input), np.asarray(weights)
    if taps.dtype.kind == "c" and x.dtype.kind != "c" and np.iscomplexobj(cval):
        raise ValueError(f"cval is {cval}; it must be real, since the input is")
    if taps.dtype.char not in NATIVE_CODES:
        taps = taps.astype(np.complex128 if taps.dtype.kind == "c" else np.float64)
    if is_convolution:
        return x, flipped(taps)
    return x, np.asarray(taps.conj()) if taps.dtype.kind == "c" else taps
