"""Runs SciPy's overlap-add FFT convolution, for one channel."""

from __future__ import annotations

from functools import partial

import numpy as np
import scipy
import scipy.fft
import scipy.signal

from faltung._bench.implementation import Implementation, Unsupported, Variants
from faltung._bench.problem import Array, Convolution, Product

VERSION = scipy.__version__


def variants(problem: Convolution | Product, threads: int) -> Variants:
    if isinstance(problem, Product) or problem.weight.shape[:2] != (1, 1):
        return {}
    return {"": partial(_overlap_add, problem, threads)}


def _overlap_add(conv: Convolution, threads: int) -> Implementation:
    if conv.transposed or {*conv.stride, *conv.dilation} != {1} or conv.padding_mode != "zeros":
        raise Unsupported("only dense filters with zero padding")
    if conv.activation or conv.pool or conv.residual is not None:
        raise Unsupported("no fused steps")
    # The full convolution is that with a padding of kernel - 1, and any smaller is a crop of it.
    margins = [[k - 1 - p for p in pair] for k, pair in zip(conv.kernel, conv.padding, strict=True)]
    if np.min(margins) < 0:
        raise Unsupported("no padding as wide as the kernel")
    crop = (..., *(slice(low, -high or None) for low, high in margins))
    flipped = np.flip(conv.weight).copy()
    axes = tuple(range(2, conv.input.ndim))

    def call() -> Array:
        out: Array = scipy.signal.oaconvolve(conv.input, flipped, axes=axes)[crop]
        if conv.bias is not None:
            out += conv.bias
        return out

    return Implementation(call, scope=partial(scipy.fft.set_workers, threads))
