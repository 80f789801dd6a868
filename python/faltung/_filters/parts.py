"""Applies a real linear filter to complex data, or with complex weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from faltung._filters.arrays import Array, new

Weights = TypeVar("Weights")


def by_parts(
    run: Callable[[Array, Array, Weights, Any], None],
    x: Array,
    out: Array,
    weights: Sequence[Weights],
    fill: Any,
) -> None:
    """Calls `run(x, out, part, fill)` on real operands until `out` holds the whole result.

    `weights` holds their real part and, if they are complex, the imaginary one. The arrays that
    `run` gets may have one more axis, the last, which it must not filter.
    """
    real, imaginary = weights[0], weights[1:]
    if x.dtype.kind != "c":
        if not imaginary:
            run(x, out, real, fill)
        elif fill.imag == 0:
            run(x, out.real, real, fill.real)
            run(x, out.imag, imaginary[0], fill.real)
        else:
            by_parts(run, x.astype(out.dtype), out, weights, fill)
        return
    if fill.real == fill.imag:
        run(_as_pairs(x), _as_pairs(out), real, fill.real)
    else:
        run(x.real, out.real, real, fill.real)
        run(x.imag, out.imag, real, fill.imag)
    if imaginary:
        rest = new(out.shape, out.dtype)
        by_parts(run, x, rest, imaginary, fill)
        with np.errstate(invalid="ignore", over="ignore"):
            np.subtract(out.real, rest.imag, out=out.real)
            np.add(out.imag, rest.real, out=out.imag)


def _as_pairs(array: Array) -> Array:
    return array[..., None].view(array.dtype.char.lower())
