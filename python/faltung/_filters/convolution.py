"""Computes a part of the full convolution of two arrays, of which either may be the kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from faltung._filters import banks
from faltung._filters.arrays import Array, DType, flipped, new, part_of, plain, plain_type
from faltung._filters.kernels import parts_of
from faltung._filters.parts import by_parts
from faltung._filters.passes import Windows, check_filtered_axes


class Region(NamedTuple):
    """A box within the full convolution."""

    offsets: list[int]
    shape: tuple[int, ...]


def region_of(
    mode: str, first: Sequence[int], second: Sequence[int], axes: Sequence[int]
) -> Region:
    """Returns what a mode keeps, for operands of two shapes that broadcast outside `axes`."""
    full = [max(sizes) for sizes in zip(first, second, strict=True)]
    for axis in axes:
        full[axis] = first[axis] + second[axis] - 1
    if mode == "full":
        return Region([0] * len(full), tuple(full))
    if mode == "same":
        shape = list(first)
    elif mode == "valid":
        excess = [first[axis] - second[axis] for axis in axes]
        if excess and min(excess) < 0 < max(excess):
            raise ValueError(
                f"in1 has the shape {first} and in2 {second}; in 'valid' mode, one must fit "
                "inside the other"
            )
        shape = full.copy()
        for axis, more in zip(axes, excess, strict=True):
            shape[axis] = abs(more) + 1
    else:
        raise ValueError(f"mode is {mode!r}; it must be 'full', 'same' or 'valid'")
    return Region([(n - kept) // 2 for n, kept in zip(full, shape, strict=True)], tuple(shape))


def convolve(a: Array, b: Array, axes: Sequence[int], region: Region, dtype: DType) -> Array:
    """Convolves arrays that have zeros around them. Both are longer than 1 along `axes`."""
    check_filtered_axes(len(axes))
    if len(axes) < a.ndim:
        a, b = _cropped(a, axes, region), _cropped(b, axes, region)
        offsets = [offset if axis in axes else 0 for axis, offset in enumerate(region.offsets)]
        region = Region(offsets, region.shape)
    if not axes:
        with np.errstate(invalid="ignore", over="ignore"):
            product: Array = np.multiply(a, b, dtype=dtype, order="C")
        return product
    x, kernel = _roles(a, b, axes)
    if len(axes) == a.ndim or _extent(kernel, axes) == kernel.size:
        return padded(x, kernel, region, dtype, "constant", 0)
    out = new(region.shape, plain_type(dtype))
    if dtype.kind in "fc":
        banks.correlate(plain(x), np.flip(kernel, tuple(axes)), out, axes, _starts(kernel, region))
    else:
        _convolve_each(x, kernel, out, axes, region)
    return out.astype(dtype, copy=False)


def padded(
    x: Array, kernel: Array, region: Region, dtype: DType, boundary: str, fill: Any
) -> Array:
    """Convolves one kernel with an array that the boundary extends."""
    out = new(region.shape, plain_type(dtype))
    passes = [[part] for part in parts_of(flipped(kernel))]
    windows = Windows(_starts(kernel, region), [boundary] * x.ndim)
    by_parts(windows.correlate, plain(x), out, passes, fill)
    return out if dtype.char != "e" else out.astype(dtype)


def _roles(a: Array, b: Array, axes: Sequence[int]) -> tuple[Array, Array]:
    """Returns the operands as the data and the kernel.

    The smaller one is the kernel, unless only the larger is finite: a kernel also meets the zeros
    around the data, where its NaN would reach outputs of which it is no term.
    """
    x, kernel = (a, b) if _extent(a, axes) >= _extent(b, axes) else (b, a)
    if kernel.dtype.kind in "fc" and not np.isfinite(kernel).all() and np.isfinite(x).all():
        return kernel, x
    return x, kernel


def _extent(array: Array, axes: Sequence[int]) -> int:
    extent = 1
    for axis in axes:
        extent *= array.shape[axis]
    return extent


def _starts(kernel: Array, region: Region) -> list[int]:
    return [offset - size + 1 for offset, size in zip(region.offsets, kernel.shape, strict=True)]


def _cropped(array: Array, axes: Sequence[int], region: Region) -> Array:
    """Drops what the region leaves out along the axes that are broadcast."""
    for axis, (offset, size) in enumerate(zip(*region, strict=True)):
        if axis not in axes and array.shape[axis] > size:
            array = part_of(array, axis, slice(offset, offset + size))
    return array


def _convolve_each(x: Array, bank: Array, out: Array, axes: Sequence[int], region: Region) -> None:
    """Applies a bank of kernels one by one, since layers have no exact sums of wide integers."""
    counts = [1 if axis in axes else size for axis, size in enumerate(bank.shape)]
    for position in np.ndindex(*counts):
        where = tuple(
            slice(index, index + 1) if count > 1 else slice(None)
            for index, count in zip(position, counts, strict=True)
        )
        part = Region(region.offsets, out[where].shape)
        out[where] = padded(x, bank[where], part, out.dtype, "constant", 0)
