"""A filter's weights, with the facts about them that decide the type of its sums."""

from __future__ import annotations

from functools import cached_property, lru_cache

import numpy as np

from faltung._filters.arrays import Array, DType

# A kernel of up to this size is remembered by its contents. Surveying it again would take longer
# than filtering a small image, and the limit bounds the memory that is kept.
REMEMBERED_BYTES = 1 << 15

FLOAT32_RANGE = (float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max))


class Kernel:
    """Holds a copy of real weights. The sum of their products is divided by `divisor`."""

    def __init__(self, weights: Array, divisor: float = 1.0) -> None:
        self.weights = np.array(weights, np.float64, order="C")
        self.divisor = divisor
        self._is_narrow = np.can_cast(weights.dtype, np.float32)
        is_wide_integer = weights.dtype.kind in "iu" and weights.itemsize == 8
        self._exact = weights.copy() if is_wide_integer else self.weights

    @cached_property
    def gain(self) -> float:
        """The sum of the weights' absolute values."""
        with np.errstate(over="ignore"):
            return float(np.abs(self.weights).sum())

    @cached_property
    def is_integer(self) -> bool:
        """Whether `integers` holds the weights."""
        if self._exact is not self.weights:
            return True
        return self.gain < 2.0**63 and bool((np.rint(self.weights) == self.weights).all())

    @cached_property
    def integers(self) -> Array:
        return self._exact.astype(np.int64)

    @cached_property
    def fits_float32(self) -> bool:
        """Whether no weight overflows or underflows in float32."""
        if self._is_narrow:
            return True
        sizes = np.abs(self.weights)
        least, most = FLOAT32_RANGE
        return bool((((sizes >= least) & (sizes <= most)) | (sizes == 0)).all())

    @cached_property
    def without_nan(self) -> Kernel:
        """The kernel of `ndimage.correlate`, in which NaN marks a tap that is left out."""
        return Kernel(np.where(np.isnan(self.weights), 0, self._exact))

    @cached_property
    def without_negligible(self) -> Kernel:
        """The kernel without the weights of up to 2^-52, whose terms could tip a truncation."""
        counts = np.abs(self.weights) > np.finfo(np.float64).eps
        return Kernel(np.where(counts, self._exact, 0))


def kernel_of(weights: Array) -> Kernel:
    if weights.nbytes > REMEMBERED_BYTES:
        return Kernel(weights)
    return _remembered(weights.tobytes(), weights.dtype, weights.shape)


def parts_of(weights: Array) -> list[Kernel]:
    """Returns the real part of the weights and, if they are complex, the imaginary one."""
    if weights.dtype.kind == "c":
        return [kernel_of(weights.real), kernel_of(weights.imag)]
    return [kernel_of(weights)]


@lru_cache(maxsize=64)
def _remembered(contents: bytes, dtype: DType, shape: tuple[int, ...]) -> Kernel:
    return Kernel(np.frombuffer(contents, dtype).reshape(shape))


def shape_along(axis: int, rank: int) -> tuple[int, ...]:
    """Returns the shape that turns a list of taps into a kernel along one axis."""
    return (1,) * axis + (-1,) + (1,) * (rank - axis - 1)
