"""The polyphase filters of `faltung.signal`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from faltung import _native
from faltung._filters import extensions, sums, taps
from faltung._filters.arrays import MOST_AXES, Array, DType, as_numbers, new, part_of, plain
from faltung._filters.kernels import Kernel, kernel_of, parts_of, shape_along
from faltung._filters.parts import by_parts
from faltung._filters.passes import Windows

_BOUNDARIES = {
    "constant": "constant",
    "edge": "nearest",
    "reflect": "mirror",
    "symmetric": "reflect",
    "wrap": "wrap",
}
_MODES = (*_BOUNDARIES, *extensions.MODES)
_BACKGROUNDS: dict[str, Callable[..., Any]] = {
    "maximum": np.max,
    "mean": np.mean,
    "median": np.median,
    "minimum": np.min,
}


def upfirdn(
    h: ArrayLike,
    x: ArrayLike,
    up: int = 1,
    down: int = 1,
    axis: int = -1,
    mode: str = "constant",
    cval: complex = 0,
) -> Array:
    """Computes `scipy.signal.upfirdn`: it upsamples, filters and downsamples along an axis.

    Args:
        h: The filter's taps.
        x: The signal, of any rank.
        up: Puts `up - 1` zeros after each sample.
        down: Keeps one output in that many.
        mode: Extends the signal: "constant" (with `cval`), "edge", "wrap", "symmetric", "reflect",
            "antisymmetric", "antireflect", "smooth" or "line".
    """
    weights, signal = as_numbers("h", h), as_numbers("x", x)
    if weights.ndim != 1 or weights.size == 0:
        raise ValueError(f"h has the shape {weights.shape}; it must be 1-D and not empty")
    up, down = _rates(up, down)
    axis = _axis_of(signal, axis)
    if (mode := mode.lower()) not in _MODES:
        raise ValueError(f"mode is {mode!r}; it must be one of {', '.join(_MODES)}")
    length = ((signal.shape[axis] - 1) * up + weights.size - 1) // down + 1
    dtype = np.result_type(weights.dtype, signal.dtype, np.float32)
    return _resample(signal, parts_of(weights), _Grid(axis, up, down, 0, mode), length, dtype, cval)


def resample_poly(
    x: ArrayLike,
    up: int,
    down: int,
    axis: int = 0,
    window: Any = ("kaiser", 5.0),
    padtype: str = "constant",
    cval: complex | None = None,
) -> Array:
    """Computes `scipy.signal.resample_poly`: it changes the rate by `up / down`, without delay.

    Args:
        window: The low-pass filter's taps, as a list or an array, or the window to design it with.
            Windows other than `("kaiser", beta)` need SciPy.
        padtype: A mode of `upfirdn`, or "mean", "median", "minimum" or "maximum". That value is
            taken from the signal before the filter, and added after it.
        cval: The value around the signal if `padtype` is "constant"; by default 0.
    """
    signal = as_numbers("x", x)
    if up != int(up) or down != int(down):
        raise ValueError(f"up is {up} and down is {down}; each must be an integer")
    up, down = _rates(up, down)
    if cval is not None and padtype != "constant":
        raise ValueError(f"cval is {cval}; with padtype={padtype!r} it must be None")
    common = math.gcd(up, down)
    up, down = up // common, down // common
    if up == down:
        return signal.copy("K")
    axis = _axis_of(signal, axis)
    parts, taps_type = _filter_of(window, up, down, signal.dtype)
    if padtype not in _MODES and padtype not in _BACKGROUNDS:
        choices = ", ".join([*_MODES, *_BACKGROUNDS])
        raise ValueError(f"padtype is {padtype!r}; it must be one of {choices}")
    length = -(-signal.shape[axis] * up // down)
    grid = _Grid(axis, up, down, (parts[0].weights.size - 1) // 2, padtype)
    if padtype in _MODES:
        dtype = np.result_type(taps_type, signal.dtype, np.float32)
        return _resample(signal, parts, grid, length, dtype, 0 if cval is None else cval)
    background = _BACKGROUNDS[padtype](signal, axis=axis, keepdims=True)
    dtype = np.result_type(taps_type, background.dtype, np.float32)
    rest = np.subtract(signal, background, dtype=_of_kind(signal, dtype))
    out = _resample(rest, parts, grid._replace(mode="constant"), length, dtype, 0)
    out += background
    return out


class _Grid(NamedTuple):
    """Says where the outputs lie: tap k of output m meets `m * down + start - k`, at rate `up`."""

    axis: int
    up: int
    down: int
    start: int
    mode: str

    def resample(self, x: Array, out: Array, kernel: Kernel, fill: float) -> None:
        axis, up, down, start, mode = self
        if up == down == 1:
            # A plain filter can use the FFT.
            reversed_taps = kernel_of(kernel.weights[::-1].reshape(shape_along(axis, x.ndim)))
            starts = [0] * x.ndim
            starts[axis] = start - kernel.weights.size + 1
            Windows(starts, [_BOUNDARIES[mode]] * x.ndim).correlate(x, out, [reversed_taps], fill)
        elif x.ndim <= MOST_AXES:
            kind = sums.choose(x, out.dtype, [kernel], fill) or "float64"
            boundary = _BOUNDARIES[mode]
            _native.resample(x, out, kernel.weights, axis, up, down, start, boundary, fill, kind)
        else:
            spare = min(set(range(x.ndim)) - {axis}, key=x.shape.__getitem__)
            grid = self._replace(axis=axis - (spare < axis))
            for index in range(x.shape[spare]):
                grid.resample(part_of(x, spare, index), part_of(out, spare, index), kernel, fill)


def _resample(
    x: Array,
    parts: list[Kernel],
    grid: _Grid,
    length: int,
    dtype: DType,
    cval: Any,
) -> Array:
    axis, up, down, start, mode = grid
    fill = complex(cval) if dtype.kind == "c" else float(cval)
    if mode != "constant":
        fill = 0.0
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    if x.size == 0 or parts[0].weights.size == 0:
        return np.zeros(shape, dtype)
    if mode in extensions.MODES:
        before = max((parts[0].weights.size - 1 - start) // up, 0)
        after = max(((length - 1) * down + start) // up - x.shape[axis] + 1, 0)
        with np.errstate(invalid="ignore", over="ignore"):
            x = extensions.extended(np.asarray(x, _of_kind(x, dtype)), axis, before, after, mode)
        grid = _Grid(axis, up, down, start + before * up, "constant")
    out = new(shape, dtype)
    by_parts(grid.resample, plain(x), out, parts, fill)
    return out


def _filter_of(window: Any, up: int, down: int, data: DType) -> tuple[list[Kernel], DType]:
    """Returns the parts of `resample_poly`'s taps, as `parts_of` does, and their type."""
    if isinstance(window, list) or hasattr(window, "__array__"):
        given = as_numbers("window", window)
        if given.ndim != 1:
            raise ValueError(f"window has the shape {given.shape}; its taps must be 1-D")
        scaled = given * (up if given.dtype.kind in "fc" else float(up))
        return parts_of(scaled), given.dtype
    dtype = np.dtype(data.char.lower() if data.kind in "fc" else np.float64)
    return [taps.low_pass(up, down, window, dtype)], dtype


def _rates(up: Any, down: Any) -> tuple[int, int]:
    if int(up) < 1 or int(down) < 1:
        raise ValueError(f"up is {up} and down is {down}; each must be at least 1")
    return int(up), int(down)


def _axis_of(x: Array, axis: int) -> int:
    if not -x.ndim <= axis < x.ndim:
        raise IndexError(f"axis is {axis}; x has {x.ndim} axes")
    return range(x.ndim)[axis]


def _of_kind(x: Array, dtype: DType) -> DType:
    """Returns the type that has the precision of `dtype`, and is complex only if `x` is."""
    return dtype if x.dtype.kind == "c" else np.dtype(dtype.char.lower())
