"""Chooses the type of a filter's arithmetic: the narrowest that gives the promised result."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from faltung._filters.arrays import Array, DType
from faltung._filters.kernels import FLOAT32_RANGE, Kernel

# Sums of integers below these are exact, and a quotient of one is not rounded up to an integer.
_EXACT_IN_FLOAT32 = 2**23
_EXACT_IN_FLOAT64 = 2**52

_RANGES: dict[str, tuple[int, int]] = {
    code: (np.iinfo(code).min, np.iinfo(code).max) for code in "bBhHiIlLqQ"
} | {"?": (0, 1)}
_WITHIN_FLOAT32 = "?bBhHf"  # These are NumPy's codes for the types that float32 holds exactly.


def choose(x: Array, out: DType, kernels: Sequence[Kernel], fill: float) -> str | None:
    """Returns the type of the sums for real data, or None if the order of the terms matters too.

    It does where a result is truncated to an integer from a sum that is not exact.
    """
    code = x.dtype.char
    is_integer = code in _RANGES and fill % 1 == 0 and all(one.is_integer for one in kernels)
    if out.kind != "f":
        return _for_integers(x, out, kernels, fill) if is_integer else None
    if is_integer and all(one.divisor == 1 for one in kernels):
        bound = max(_largest(code), abs(fill)) * math.prod(one.gain for one in kernels)
        return "float32" if bound < _EXACT_IN_FLOAT32 and _fits_float32(fill) else "float64"
    if out.char == "f" and code in _WITHIN_FLOAT32 and _fits_float32(fill):
        return "float32" if all(one.fits_float32 for one in kernels) else "float64"
    return "float64"


def _for_integers(x: Array, out: DType, kernels: Sequence[Kernel], fill: float) -> str | None:
    bound = _largest_sum(*_RANGES[x.dtype.char], out, kernels, fill)
    if bound >= _EXACT_IN_FLOAT64:
        bound = _largest_sum(int(x.min()), int(x.max()), out, kernels, fill)
    if bound < _EXACT_IN_FLOAT64:
        return "float32" if bound < _EXACT_IN_FLOAT32 else "float64"
    # Sums that wrap are right in their low bits, which is of no use to a division.
    return "int64" if all(one.divisor == 1 for one in kernels) and abs(fill) < 2**64 else None


def _largest_sum(low: int, high: int, out: DType, kernels: Sequence[Kernel], fill: float) -> float:
    """Bounds the operands and the sums of all passes, for data between `low` and `high`."""
    least, most = _RANGES[out.char]
    size = max(-low, high, abs(fill), 1)
    bound = size * max(kernels[0].gain, 1)
    if len(kernels) > 1:
        # A later pass reads results of the type `out`, which only a mean keeps within the data's.
        is_mean = all(one.gain == one.divisor > 1 for one in kernels)
        if not (is_mean and least <= min(low, fill) and max(high, fill) <= most):
            size = max(size, _largest(out.char))
        bound = max(bound, size * max(one.gain for one in kernels))
    return bound


def _largest(code: str) -> int:
    least, most = _RANGES[code]
    return max(-least, most)


def _fits_float32(fill: float) -> bool:
    least, most = FLOAT32_RANGE
    return fill == 0 or least <= abs(fill) <= most or not math.isfinite(fill)
