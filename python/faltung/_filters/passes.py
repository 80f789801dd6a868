"""Runs the native filter: one or more correlations in a row, on a padded array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from faltung import _native
from faltung._filters import sums
from faltung._filters.arrays import MOST_AXES, Array, part_of
from faltung._filters.kernels import Kernel

_MOST_FILTERED_AXES = 3

# Where their roundings cannot be seen, the orders of `ndimage` give way to these faster ones.
_FREE_ORDERS = {"any": "any", "line": "any", "row-major": "sparse"}


class Windows(NamedTuple):
    """Says where a filter's windows lie: that of output i begins at input i + start."""

    starts: list[int]
    boundaries: list[str]
    order: str = "any"  # The order of the terms, should an inexact sum be truncated to an integer.

    def correlate(self, x: Array, out: Array, kernels: Sequence[Kernel], fill: Any) -> None:
        """Filters real data by each kernel in turn. An axis beyond the kernels' is left alone."""
        starts, boundaries, order = self
        kind = sums.choose(x, out.dtype, kernels, fill)
        if kind is not None:
            order = _FREE_ORDERS[order]
        if kind == "int64":
            passes = [(one.integers, order, one.divisor) for one in kernels]
            fill = (int(fill) + 2**63) % 2**64 - 2**63
        else:
            passes = [(one.weights, order, one.divisor) for one in kernels]
            fill = float(fill)
        if x.ndim > len(starts):
            passes = [(weights[..., None], order, divisor) for weights, _, divisor in passes]
            starts, boundaries = [*starts, 0], [*boundaries, "constant"]
        _filter(x, out, passes, starts, boundaries, fill, kind or "float64")


def check_filtered_axes(count: int) -> None:
    if count > _MOST_FILTERED_AXES:
        raise ValueError(
            f"the filter extends along {count} axes; at most {_MOST_FILTERED_AXES} can be "
            "filtered in one call, though the array may have more"
        )


def _filter(
    x: Array,
    out: Array,
    passes: list[tuple[Array, str, float]],
    starts: list[int],
    boundaries: list[str],
    fill: float,
    kind: str,
) -> None:
    """Calls the native filter, once for each index of the axes that are too many for it."""
    if x.ndim <= MOST_AXES:
        _native.filter(x, out, passes, starts, boundaries, fill, kind)
        return
    spare = [
        axis
        for axis in range(x.ndim)
        if starts[axis] == 0
        and x.shape[axis] == out.shape[axis]
        and all(weights.shape[axis] == 1 for weights, _, _ in passes)
    ]
    axis = min(spare, key=x.shape.__getitem__)
    passes = [(weights.squeeze(axis), order, divisor) for weights, order, divisor in passes]
    starts = starts[:axis] + starts[axis + 1 :]
    boundaries = boundaries[:axis] + boundaries[axis + 1 :]
    for index in range(x.shape[axis]):
        source, target = part_of(x, axis, index), part_of(out, axis, index)
        _filter(source, target, passes, starts, boundaries, fill, kind)
