"""What a call would do, without doing it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from faltung import _calls, _functions, _native
from faltung._layers import Conv, Linear
from faltung._reports import Explanation

# Each convolution's rank, and whether it is transposed.
_CONVOLUTIONS: dict[Callable[..., Any], tuple[int, bool]] = {
    _functions.conv1d: (1, False),
    _functions.conv2d: (2, False),
    _functions.conv3d: (3, False),
    _functions.conv_transpose1d: (1, True),
    _functions.conv_transpose2d: (2, True),
    _functions.conv_transpose3d: (3, True),
}


def explain(fn: Callable[..., Any] | str, /, *args: Any, **kwargs: Any) -> Explanation:
    """What `fn(*args, **kwargs)` would do under the present options, and why. Computes nothing.

    `fn` is one of Faltung's functions or layers, or a problem line without further arguments.
    """
    if isinstance(fn, Conv | Linear):
        return fn.explain(*args, **kwargs)
    if isinstance(fn, str) and not args and not kwargs:
        return Explanation.from_native(_native.explain_line(fn))
    if not inspect.isfunction(fn) or (fn is not _functions.matmul and fn not in _CONVOLUTIONS):
        raise TypeError(
            f"fn is {fn!r:.60}; it must be a function such as faltung.conv2d, a Conv, a Linear, "
            "or a problem line alone"
        )
    bound = inspect.signature(fn).bind(*args, **kwargs)
    bound.apply_defaults()
    given = bound.arguments
    entry, names, settings = _native.explain_matmul, _calls.PRODUCT, given["activation"]
    if fn in _CONVOLUTIONS:
        rank, transposed = _CONVOLUTIONS[fn]
        fixed = {"padding_mode": "zeros", "transposed": transposed, "output_padding": 0}
        values = (given.get(name, fixed.get(name)) for name in _calls.ConvSettings._fields)
        entry, names, settings = _native.explain_conv, _calls.CONV, (*values, rank)
    arrays = tuple(given.get(name) for name in names)
    return Explanation.from_native(_calls.adapted(entry, names, arrays, settings))
