"""The linear filters of `scipy.ndimage`, with its arguments, shapes and types.

An array may have any number of axes, of which up to three are filtered.
"""

from faltung import _public
from faltung._filters.images import convolve, convolve1d, correlate, correlate1d
from faltung._filters.smoothing import gaussian_filter, gaussian_filter1d, uniform_filter

__all__ = [
    "convolve",
    "convolve1d",
    "correlate",
    "correlate1d",
    "gaussian_filter",
    "gaussian_filter1d",
    "uniform_filter",
]

_public.publish(globals(), __all__)
