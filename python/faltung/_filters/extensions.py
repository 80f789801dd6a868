"""The paddings of `upfirdn` that compute new values, and so are no boundary of the library's."""

from __future__ import annotations

import numpy as np

from faltung._filters.arrays import Array
from faltung._filters.kernels import shape_along

MODES = ("antireflect", "antisymmetric", "line", "smooth")


def extended(x: Array, axis: int, before: int, after: int, mode: str) -> Array:
    """Returns a copy of a floating-point array with that many more samples at its ends."""
    size, shape = x.shape[axis], shape_along(axis, x.ndim)
    if mode == "antireflect":
        widths = [(before, after) if other == axis else (0, 0) for other in range(x.ndim)]
        return np.pad(x, widths, "reflect", reflect_type="odd")

    def negated_reflection(positions: Array) -> Array:
        turns, places = np.divmod(positions, size)
        is_reflected = turns % 2 == 1
        values = x.take(np.where(is_reflected, size - 1 - places, places), axis)
        return np.where(is_reflected.reshape(shape), -values, values)

    def ray(end: int, other: int, positions: Array) -> Array:
        """Continues the line through two samples from the one at the end."""
        origin = x.take([end], axis)
        slope = (x.take([other], axis) - origin) / ((other - end) or 1)
        values: Array = origin + (positions - end).astype(x.dtype).reshape(shape) * slope
        return values

    low, high = np.arange(-before, 0), np.arange(size, size + after)
    if mode == "antisymmetric":
        return np.concatenate([negated_reflection(low), x, negated_reflection(high)], axis)
    last = size - 1
    reach = last if mode == "line" else min(1, last)
    return np.concatenate([ray(0, reach, low), x, ray(last, last - reach, high)], axis)
