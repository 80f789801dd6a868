"""Builds the sparse matrices by which average pools and interpolation resample one axis."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

# A matrix's entries are their rows, their columns and their weights.
Entries: TypeAlias = tuple[NDArray[Any], NDArray[Any], NDArray[Any]]

_MAX_MATRICES = 256  # This many are cached: those of a deep network at several sizes.
_MAX_TAPS = 4  # An interpolated value comes from at most so many neighbours.
_MAX_SINGLE_LENGTH = 1 << 21  # Up to here, float32 tells the positions of those neighbours apart.


@lru_cache(_MAX_MATRICES)
def matrix(
    method: str, settings: tuple[float, ...], length: int, size: int, is_adjoint: bool, dtype: Any
) -> tuple[NDArray[Any], ...]:
    """Returns the compressed rows of the matrix from `length` to `size`, or of its transpose."""
    if method == "average":
        rows, columns, weights = _average(length, size, *map(int, settings))
    elif method == "adaptive":
        rows, columns, weights = _adaptive(length, size)
    else:
        rows, columns, weights = _interpolation(method, length, size, dtype, *settings)
    if is_adjoint:
        rows, columns, size = columns, rows, length
    order = np.lexsort((columns, rows))
    starts = np.searchsorted(rows[order], np.arange(size + 1))
    return starts, columns[order], weights[order].astype(np.float64)


def _windows(starts: NDArray[Any], ends: NDArray[Any], divisors: Any) -> Entries:
    counts = ends - starts
    rows = np.repeat(np.arange(len(counts)), counts)
    columns = np.arange(len(rows)) + (ends - np.cumsum(counts))[rows]
    return rows, columns, 1 / np.broadcast_to(divisors, counts.shape)[rows]


def _average(
    length: int, size: int, kernel: int, stride: int, padding: int, counts_padding: int, by: int
) -> Entries:
    """Returns an average pool's entries. Unless `by` is 0, it divides each sum."""
    starts = np.arange(size) * stride - padding
    ends = np.minimum(starts + kernel, length + padding)
    inside = np.maximum(starts, 0), np.minimum(ends, length)
    return _windows(*inside, by or (ends - starts if counts_padding else inside[1] - inside[0]))


def _adaptive(length: int, size: int) -> Entries:
    edges = np.arange(size + 1) * length
    starts, ends = edges[:-1] // size, -(-edges[1:] // size)
    return _windows(starts, ends, ends - starts)


def _interpolation(
    mode: str, length: int, size: int, dtype: Any, factor: float, aligns_corners: float, rank: float
) -> Entries:
    """Reads the entries off PyTorch's results for a few combs, so they round exactly as it does.

    A result meets one tooth of each comb, and gives that tooth's weight. A second set of combs,
    whose teeth are as high as their positions, tells which tooth it is.
    """
    is_single = dtype != torch.float64 and length <= _MAX_SINGLE_LENGTH
    positions = np.arange(length, dtype=np.float32 if is_single else np.float64)
    combs = positions % _MAX_TAPS == np.arange(_MAX_TAPS)[:, None]
    ones = (1,) * (int(rank) - 1)
    probes = torch.from_numpy(np.stack([combs, combs * positions]).reshape(2, -1, length, *ones))
    target = {"scale_factor": (factor, *map(float, ones))} if factor else {"size": (size, *ones)}
    found = F.interpolate(probes, mode=mode, align_corners=bool(aligns_corners) or None, **target)
    weights, moments = found.flatten(2).numpy()
    comb, rows = np.nonzero(weights)
    teeth = np.rint((moments[comb, rows] / weights[comb, rows] - comb) / _MAX_TAPS)
    return rows, teeth.astype(np.int64) * _MAX_TAPS + comb, weights[comb, rows]
