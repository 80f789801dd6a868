"""The convolutions and the resampling of `scipy.signal`, with its arguments, shapes and types.

Integers come out exact, and an output's error depends only on its own terms.
"""

from faltung import _public
from faltung._filters.resampling import resample_poly, upfirdn
from faltung._filters.signals import (
    convolve,
    convolve2d,
    correlate,
    correlate2d,
    fftconvolve,
    oaconvolve,
)

__all__ = [
    "convolve",
    "convolve2d",
    "correlate",
    "correlate2d",
    "fftconvolve",
    "oaconvolve",
    "resample_poly",
    "upfirdn",
]

_public.publish(globals(), __all__)
