"""What the functions of `faltung.ndimage` share: their arguments, and the way to their output.

The kinds of the exceptions are SciPy's, which raises RuntimeError for many wrong arguments.
"""

from __future__ import annotations

import operator
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from faltung._filters.arrays import NATIVE_CODES, Array, is_plain, new, plain, plain_type
from faltung._filters.kernels import Kernel
from faltung._filters.parts import by_parts
from faltung._filters.passes import Windows

Output: TypeAlias = "Array | DTypeLike | None"
Axes: TypeAlias = int | Iterable[int] | None

_BOUNDARIES = {name: name for name in ("reflect", "constant", "nearest", "mirror", "wrap")} | {
    "grid-mirror": "reflect",
    "grid-constant": "constant",
    "grid-wrap": "wrap",
}


def boundary_of(mode: Any) -> str:
    if not isinstance(mode, str) or mode not in _BOUNDARIES:
        raise RuntimeError(f"mode is {mode!r}; it must be one of {', '.join(_BOUNDARIES)}")
    return _BOUNDARIES[mode]


def axis_of(axis: Any, rank: int) -> int:
    index = operator.index(axis)
    if not -rank <= index < rank:
        raise np.exceptions.AxisError(index, rank)
    return index % rank


def axes_of(axes: Any, rank: int) -> Sequence[int]:
    if axes is None:
        return range(rank)
    if not np.isscalar(axes) and not np.iterable(axes):
        raise ValueError(f"axes is {axes!r}; it must be an integer, several or None")
    found = [axis_of(axis, rank) for axis in (axes if np.iterable(axes) else [axes])]
    if len(set(found)) < len(found):
        raise ValueError(f"axes is {axes!r}; it must name no axis twice")
    return found


def per_axis(name: str, value: Any, count: int) -> list[Any]:
    if value is None or isinstance(value, (str, int, float)) or not np.iterable(value):
        return [value] * count
    values = list(value)
    if len(values) != count:
        raise RuntimeError(
            f"{name} has {len(values)} values; it must be one value, or one for each of the "
            f"{count} filtered axes"
        )
    return values


def start_of(size: int, origin: Any, is_flipped: bool = False) -> int:
    """Returns where an output's window begins, counted from the output's own position."""
    least, most = -(size // 2), (size - 1) // 2
    if not least <= origin <= most:
        raise ValueError(f"origin is {origin}; for {size} weights it must be {least} to {most}")
    return operator.index(origin) - most if is_flipped else least - operator.index(origin)


def output_for(x: Array, output: Any, is_complex: bool, stacklevel: int = 4) -> Array:
    """Returns the array that receives the result: `output`, or a new one of that type.

    For a complex result a real type is made complex, with a warning at `stacklevel`.
    """
    if output is None:
        dtype = np.promote_types(x.dtype, np.complex64) if is_complex else x.dtype
        return new(x.shape, dtype if dtype.isnative else dtype.newbyteorder("="))
    if isinstance(output, type | np.dtype | str):
        dtype = np.dtype(output)
        if isinstance(output, str):
            if dtype.kind not in "iufc":
                raise RuntimeError(f"output is {output!r}; it must name a numeric type")
        elif is_complex and dtype.kind != "c":
            dtype = np.promote_types(dtype, np.complex64)
            # Programs silence this warning by its text, so the text is SciPy's.
            warnings.warn("promoting specified output dtype to complex", stacklevel=stacklevel)
        out = new(x.shape, dtype)
    else:
        out = np.asarray(output)
    if is_complex and out.dtype.kind != "c":
        raise RuntimeError(f"output is {out.dtype}; it must be complex, since the result is")
    if out.shape != x.shape:
        raise RuntimeError(f"output has the shape {out.shape}; it must have the input's, {x.shape}")
    if not out.flags.writeable:
        raise ValueError("output is read-only; it must be writable")
    return out


def run(
    x: Array, out: Array, windows: Windows, passes: Sequence[Sequence[Kernel]], cval: Any
) -> Array:
    """Filters `x` into `out`, which may overlap it, and returns `out`.

    `passes` holds the kernels of the real part of the weights, and those of any imaginary part.
    """
    _check_types(x, out, x.dtype.kind == "c" or len(passes) > 1)
    fill = complex(cval) if x.dtype.kind == "c" else float(cval)
    if x.size == 0:
        return out
    if "constant" not in windows.boundaries:
        fill = 0.0
    x = plain(x)
    if out.dtype.kind == "b":
        # SciPy truncates a sum to a byte, so 0.5 is false.
        target = new(out.shape, np.dtype(np.uint8))
    elif is_plain(out) and not np.may_share_memory(x, out):
        target = out
    else:
        target = new(out.shape, plain_type(out.dtype))
    by_parts(windows.correlate, x, target, passes, fill)
    if target is not out:
        out[...] = target
    return out


def _check_types(x: Array, out: Array, is_complex: bool) -> None:
    if x.dtype.char not in NATIVE_CODES or out.dtype.char not in NATIVE_CODES:
        name, array = ("input", x) if x.dtype.char not in NATIVE_CODES else ("output", out)
        raise RuntimeError(
            f"{name} is {array.dtype}; it must be bool, an integer type, float32, float64, "
            "complex64 or complex128"
        )
    if is_complex != (out.dtype.kind == "c"):
        raise RuntimeError(
            f"output is {out.dtype}; it must be complex if the input or the weights are, "
            "and otherwise real"
        )
