"""Computes a case of the suite `filters` by each of SciPy's methods that can."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import fft, ndimage, signal

from faltung._bench.filter_cases import Case, Ways
from faltung._bench.problem import Array

# With more taps than this, SciPy's plain sums take seconds and its FFT is many times as fast.
_MOST_DIRECT_TAPS = 128
_MOST_DOT_TAPS = 1024  # NumPy's sums are BLAS's dot products, which keep up for longer.

_BY_FFT = {"fftconvolve": signal.fftconvolve, "oaconvolve": signal.oaconvolve}

threads = fft.set_workers


def in_float64(case: Case, operands: list[Array]) -> Array:
    """Returns the result that all others are checked against."""
    ways = filters(case, [operand.astype(np.float64) for operand in operands])
    return ways.get("fftconvolve", next(iter(ways.values())))().astype(np.float64)


def filters(case: Case, operands: list[Array]) -> Ways:
    same_call = {case.function.partition(".")[2]: case.call_in("scipy", operands)}
    match case.function:
        case "ndimage.correlate":
            image, kernel = operands
            methods = dict(_BY_FFT)
            if image.ndim == 2 and kernel.size <= _MOST_DIRECT_TAPS:
                methods["convolve2d"] = signal.convolve2d
            return (same_call if kernel.size <= _MOST_DIRECT_TAPS else {}) | {
                name: partial(_reflected, method, image, kernel, case.result_dtype)
                for name, method in methods.items()
            }
        case "signal.convolve":
            return _fir(*operands)
        case "signal.resample_poly" if 1 in case.keywords.values():
            convolve = partial(signal.oaconvolve, mode="same")
            call = partial(resampled, convolve, operands[0], **case.keywords)
            return same_call | {"oaconvolve": call}
    return same_call


def _reflected(convolve: Callable[..., Array], image: Array, kernel: Array, dtype: str) -> Array:
    """Correlates with the boundary of `ndimage`, by a function of `signal`."""
    padded = np.pad(image, [(size // 2,) * 2 for size in kernel.shape], "symmetric")
    sums = convolve(padded, np.flip(kernel), mode="valid")
    return sums if np.dtype(dtype).kind == "f" else np.rint(sums).astype(dtype)


def _fir(sound: Array, taps: Array) -> Ways:
    """`lfilter` is left out, since without feedback it calls `numpy.convolve`."""
    ways: Ways = {name: partial(method, sound, taps, "same") for name, method in _BY_FFT.items()}
    if taps.size <= _MOST_DOT_TAPS:
        ways["numpy.convolve"] = partial(np.convolve, sound, taps, "same")
    if taps.size <= _MOST_DIRECT_TAPS:
        origin = taps.size % 2 - 1
        ways["convolve1d"] = partial(
            ndimage.convolve1d, sound, taps, mode="constant", origin=origin
        )
    return ways


def resampled(convolve: Callable[[Array, Array], Array], sound: Array, up: int, down: int) -> Array:
    """Applies the filter of `resample_poly` at the higher rate, which pays for a small ratio."""
    ratio = max(up, down)
    taps = up * signal.firwin(20 * ratio + 1, 1 / ratio, window=("kaiser", 5.0))
    spread = sound
    if up > 1:
        spread = np.zeros(sound.size * up, sound.dtype)
        spread[::up] = sound
    return convolve(spread, taps.astype(sound.dtype))[::down]
