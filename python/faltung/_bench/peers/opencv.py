"""Computes a case of the suite `filters` by OpenCV, with SciPy's boundaries and taps."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import cv2
import numpy as np

from faltung._bench.filter_cases import Case, Ways
from faltung._bench.implementation import Variants
from faltung._bench.peers.scipy_filters import resampled
from faltung._bench.problem import Array, Convolution, Product

VERSION = cv2.__version__

_DEPTHS = {"int16": cv2.CV_16S, "float32": cv2.CV_32F, "float64": cv2.CV_64F}
_REFLECT = {"borderType": cv2.BORDER_REFLECT}
_TRUNCATE = 4  # SciPy's Gaussian ends this many standard deviations from its centre.


def variants(problem: Convolution | Product, threads: int) -> Variants:
    """OpenCV's filters sum over no channels, so they race no layer."""
    return {}


@contextmanager
def threads(count: int) -> Iterator[None]:
    if cv2.getNumThreads() != count:  # A change restarts the workers, so the count stays set.
        cv2.setNumThreads(count)
    yield


def filters(case: Case, operands: list[Array]) -> Ways:
    x, depth = operands[0], _DEPTHS[case.result_dtype]
    match case.function:
        case "ndimage.correlate":
            kernel = operands[1].squeeze().astype(np.promote_types(x.dtype, np.float32))
            return {"filter2D": partial(cv2.filter2D, x, depth, kernel, **_REFLECT)}
        case "ndimage.gaussian_filter":
            return _gaussian(x, case.keywords["sigma"])
        case "ndimage.uniform_filter":
            return {"blur": partial(cv2.blur, x, case.keywords["size"], **_REFLECT)}
        case "signal.convolve":
            return {"filter2D": partial(_fir, *operands)}
        case "signal.resample_poly" if 1 in case.keywords.values():
            return {"filter2D": partial(resampled, _fir, x, **case.keywords)}
    return {}


def _gaussian(x: Array, sigmas: tuple[int, ...]) -> Ways:
    sigma = sigmas[0]
    size = 2 * _TRUNCATE * sigma + 1
    taps = cv2.getGaussianKernel(size, sigma, _DEPTHS[x.dtype.name])
    if np.count_nonzero(sigmas) == 3:
        return {"sepFilter2D": partial(_separable_in_3d, x, taps)}
    return {
        "GaussianBlur": partial(cv2.GaussianBlur, x, (size, size), sigma, **_REFLECT),
        "sepFilter2D": partial(cv2.sepFilter2D, x, -1, taps, taps, **_REFLECT),
    }


def _separable_in_3d(volume: Array, taps: Array) -> Array:
    """Filters across the planes as the rows of one image, and then within each plane."""
    rows, one = volume.reshape(len(volume), -1), np.ones(1, volume.dtype)
    across = cv2.sepFilter2D(rows, -1, one, taps, **_REFLECT).reshape(volume.shape)
    result = np.empty_like(volume)
    for source, target in zip(across, result, strict=True):
        cv2.sepFilter2D(source, -1, taps, taps, dst=target, **_REFLECT)
    return result


def _fir(sound: Array, taps: Array) -> Array:
    """Filters the sound as an image of one row. `sepFilter2D` is slower at every length."""
    rows = cv2.filter2D(sound[None], -1, taps[None, ::-1].copy(), borderType=cv2.BORDER_CONSTANT)
    return np.ravel(rows)
