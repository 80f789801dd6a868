"""The convolutions and correlations of `faltung.signal`."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from faltung._filters import convolution
from faltung._filters.arrays import Array, DType, as_numbers, flipped
from faltung._filters.convolution import Region, region_of

_BOUNDARIES = {
    "fill": "constant",
    "pad": "constant",
    "wrap": "wrap",
    "circular": "wrap",
    "symm": "reflect",
    "symmetric": "reflect",
}


def convolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> Array:
    """Computes `scipy.signal.convolve`, in the type that NumPy promotes the operands to.

    Args:
        in1: An array of any rank; so is `in2`. Both are longer than 1 along at most three axes.
        mode: "full" gives every output with a term, "same" the middle ones in the shape of `in1`,
            and "valid" those that need no padding.
        method: "auto", "direct" or "fft". It has no effect: the library chooses the algorithm.
    """
    return _convolve(*_operands(in1, in2), mode, method)


def correlate(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> Array:
    """Computes `scipy.signal.correlate`: `convolve` with `in2` reversed and conjugated."""
    a, b = _operands(in1, in2)
    return _convolve(a, flipped(_conjugate(b)), mode, method)


def fftconvolve(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: int | Iterable[int] | None = None
) -> Array:
    """Computes `scipy.signal.fftconvolve`, by whichever algorithm is fastest.

    It is `convolve` along `axes`, with the other axes broadcast. Integers give float64.
    """
    a, b = _operands(in1, in2)
    if a.ndim == 0:
        return _product(a, b)
    if a.size == 0 or b.size == 0:
        return np.empty(0)
    convolved = _longer_in_both(a, b, range(a.ndim) if axes is None else _named_axes(axes, a.ndim))
    if axes is not None and any(
        a.shape[axis] != b.shape[axis] and axis not in convolved
        for axis in _longer_in_both(a, b, range(a.ndim))
    ):
        raise ValueError(
            f"in1 has the shape {a.shape} and in2 {b.shape}; along an axis that is "
            "not in axes, their sizes must be equal, or one must be 1"
        )
    types = (_inexact(a.dtype), _inexact(b.dtype)) if convolved else (a.dtype, b.dtype)
    region = region_of(mode, a.shape, b.shape, convolved)
    return convolution.convolve(a, b, convolved, region, np.promote_types(*types))


def oaconvolve(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: int | Iterable[int] | None = None
) -> Array:
    """Computes `scipy.signal.oaconvolve`, which here is the same as `fftconvolve`."""
    return fftconvolve(in1, in2, mode, axes)


def convolve2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: ArrayLike = 0,
) -> Array:
    """Computes `scipy.signal.convolve2d`: `convolve` for two matrices, with a choice of padding.

    `boundary` extends `in1`: "fill" with `fillvalue`, "wrap" periodically, and "symm" by a
    reflection that repeats the edge.
    """
    a, b = _matrices(in1, in2)
    return _convolve2d(a, b, region_of(mode, a.shape, b.shape, (0, 1)), mode, boundary, fillvalue)


def correlate2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: ArrayLike = 0,
) -> Array:
    """Computes `scipy.signal.correlate2d`; `convolve2d` describes the arguments."""
    a, b = _matrices(in1, in2)
    region = region_of(mode, a.shape, b.shape, (0, 1))
    # SciPy's function differs from its `correlate` in two ways: it rounds the middle of an even
    # kernel up, and in "valid" mode it conjugates whichever operand is smaller.
    if mode == "same":
        region = Region([size // 2 for size in b.shape], region.shape)
    if mode == "valid" and (a.shape[0] < b.shape[0] or a.shape[1] < b.shape[1]):
        a = _conjugate(a)
    else:
        b = _conjugate(b)
    return _convolve2d(a, flipped(b), region, mode, boundary, fillvalue)


def _convolve(a: Array, b: Array, mode: str, method: str) -> Array:
    if a.ndim == 0:
        return _product(a, b)
    region = region_of(mode, a.shape, b.shape, range(a.ndim))
    if method not in ("auto", "direct", "fft"):
        raise ValueError(f"method is {method!r}; it must be 'auto', 'direct' or 'fft'")
    dtype = np.promote_types(a.dtype, b.dtype)
    if a.size == 0 or b.size == 0:
        if mode == "same" and a.size == 0:
            return np.empty(a.shape, dtype)
        raise ValueError(f"in1 has the shape {a.shape} and in2 {b.shape}; neither may be empty")
    return convolution.convolve(a, b, _longer_in_both(a, b, range(a.ndim)), region, dtype)


def _convolve2d(
    a: Array, b: Array, region: Region, mode: str, boundary: str, fillvalue: ArrayLike
) -> Array:
    if boundary not in _BOUNDARIES:
        raise ValueError(f"boundary is {boundary!r}; it must be 'fill', 'wrap' or 'symm'")
    boundary = _BOUNDARIES[boundary]
    dtype = np.promote_types(a.dtype, b.dtype)
    if dtype.char in "?e":
        raise ValueError(f"in1 and in2 give {dtype}; cast one with .astype(np.float32)")
    fill = _fill_of(fillvalue, dtype) if boundary == "constant" else 0
    if b.size == 0 or 0 in region.shape or (a.size == 0 and (fill == 0 or mode == "valid")):
        return np.zeros(region.shape, dtype)
    if mode == "valid" or (boundary == "constant" and fill == 0):
        return convolution.convolve(a, b, _longer_in_both(a, b, (0, 1)), region, dtype)
    x = a if a.size else np.full((1, 1), fill, dtype)
    return convolution.padded(x, b, region, dtype, boundary, fill)


def _operands(in1: ArrayLike, in2: ArrayLike) -> tuple[Array, Array]:
    a, b = as_numbers("in1", in1), as_numbers("in2", in2)
    if a.ndim != b.ndim:
        raise ValueError(f"in1 has {a.ndim} axes and in2 {b.ndim}; they must have equally many")
    return a, b


def _matrices(in1: ArrayLike, in2: ArrayLike) -> tuple[Array, Array]:
    a, b = as_numbers("in1", in1), as_numbers("in2", in2)
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError(f"in1 has {a.ndim} axes and in2 {b.ndim}; each must have 2")
    return a, b


def _named_axes(axes: Any, rank: int) -> list[int]:
    try:
        named = [operator.index(axis) for axis in (axes if np.iterable(axes) else [axes])]
    except TypeError:
        raise ValueError(f"axes is {axes!r}; it must be an integer or several") from None
    found = sorted({axis % rank for axis in named if -rank <= axis < rank})
    if not named or len(found) < len(named):
        raise ValueError(
            f"axes is {axes!r}; it must name at least one of the {rank} axes, and none twice"
        )
    return found


def _longer_in_both(a: Array, b: Array, axes: Iterable[int]) -> list[int]:
    """Returns the axes that need a convolution. Where an operand has size 1, it is a product."""
    return [axis for axis in axes if a.shape[axis] > 1 and b.shape[axis] > 1]


def _fill_of(fillvalue: ArrayLike, dtype: DType) -> Any:
    """Returns the fill value as a Python number, after a cast to the result's type."""
    try:
        fill = np.asarray(fillvalue, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(
            f"fillvalue is {fillvalue!r}; the result's {dtype} must hold it"
        ) from error
    if fill.size != 1:
        raise ValueError(f"fillvalue has {fill.size} elements; it must have one")
    return fill.item()


def _inexact(dtype: DType) -> DType:
    return np.promote_types(dtype, np.float32) if dtype.kind in "fc" else np.dtype(np.float64)


def _conjugate(array: Array) -> Array:
    return np.asarray(array.conj()) if array.dtype.kind == "c" else array


def _product(a: Array, b: Array) -> Array:
    """Multiplies arrays without axes, which gives a NumPy scalar."""
    product: Array = a * b
    return product
