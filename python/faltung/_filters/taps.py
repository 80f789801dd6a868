"""Designs the taps of Gaussian, box and resampling filters, and remembers the short ones."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from faltung._filters.arrays import Array, DType
from faltung._filters.kernels import Kernel, shape_along

# These bound the memory that is kept: at most a few megabytes for each kind of filter.
_REMEMBERED_TAPS = 4096
_REMEMBERED_RATE = 1024

_ZERO_CROSSINGS = 10  # A resampling filter spans this many on each side of its middle.


def gaussian(sigma: Any, order: int, radius: int, axis: int, rank: int) -> Kernel:
    """Returns the kernel whose correlation is the convolution with a Gaussian's derivative."""
    design = _gaussian if 2 * radius < _REMEMBERED_TAPS else _gaussian.__wrapped__
    return design(sigma, order, radius, axis, rank)


@lru_cache(maxsize=64, typed=True)
def _gaussian(sigma: Any, order: int, radius: int, axis: int, rank: int) -> Kernel:
    # A result that is truncated to integers shows the taps' last bits, so they are rounded as
    # SciPy's are. That includes a variance in the type of `sigma`.
    variance = sigma * sigma
    positions = np.arange(radius, -radius - 1, -1, dtype=np.float64)
    taps = np.exp(-0.5 / variance * (positions * positions))
    taps /= taps.sum()
    if order:
        # The derivative of p(x) g(x) is (p'(x) - x p(x) / variance) g(x).
        factor = np.ones(1)
        for _ in range(order):
            following = np.append(0.0, factor * (-1 / float(variance)))
            following[:-2] += factor[1:] * np.arange(1, len(factor))
            factor = following
        taps *= (np.vander(positions[::-1], order + 1, increasing=True) @ factor)[::-1]
    return Kernel(taps.reshape(shape_along(axis, rank)))


def box(size: int, is_integer: bool, axis: int, rank: int) -> Kernel:
    """Returns the kernel of a mean, which adds equal taps and then divides."""
    design = _box if size < _REMEMBERED_TAPS else _box.__wrapped__
    return design(size, is_integer, axis, rank)


@lru_cache(maxsize=64)
def _box(size: int, is_integer: bool, axis: int, rank: int) -> Kernel:
    # A power of two changes no rounding, and keeps a sum of the largest floats from overflowing.
    tap = 1.0 if is_integer else 0.5 ** size.bit_length()
    return Kernel(np.full(size, tap).reshape(shape_along(axis, rank)), size * tap)


def low_pass(up: int, down: int, window: Any, dtype: DType) -> Kernel:
    """Returns the filter of `resample_poly`, rounded to the type, with a gain of `up`."""
    words = window if isinstance(window, tuple) else (window,)
    is_constant = all(isinstance(word, str | int | float) for word in words)
    design = (
        _low_pass if is_constant and max(up, down) <= _REMEMBERED_RATE else _low_pass.__wrapped__
    )
    return design(up, down, window, dtype)


@lru_cache(maxsize=16)
def _low_pass(up: int, down: int, window: Any, dtype: DType) -> Kernel:
    rate = max(up, down)
    count = 2 * _ZERO_CROSSINGS * rate + 1
    if isinstance(window, tuple) and len(window) == 2 and window[0] == "kaiser":
        taps = np.sinc((np.arange(count) - count // 2) / rate) * np.kaiser(count, window[1])
        taps /= taps.sum()
    else:
        taps = _design_with_scipy(count, 1 / rate, window)
    return Kernel(taps.astype(dtype) * up)


def _design_with_scipy(count: int, cutoff: float, window: Any) -> Array:
    try:
        from scipy.signal import firwin
    except ImportError as error:
        raise ImportError(
            f"the window {window!r} needs SciPy to design the filter; install scipy, or pass "
            "('kaiser', beta) or an array of taps"
        ) from error
    return np.asarray(firwin(count, cutoff, window=window))
