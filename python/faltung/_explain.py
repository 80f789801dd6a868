"""Says what a call would do, without doing it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from faltung import _arguments, _calls, _functions, _native
from faltung._explanation import Explanation, from_native
from faltung._gradients import conv_grad_bias, conv_grad_input, conv_grad_weight
from faltung._layers import Conv, Linear
from faltung._model import Model

# Each convolution's rank, and whether it is transposed.
_CONVOLUTIONS: dict[Callable[..., Any], tuple[int, bool]] = {
    _functions.conv1d: (1, False),
    _functions.conv2d: (2, False),
    _functions.conv3d: (3, False),
    _functions.conv_transpose1d: (1, True),
    _functions.conv_transpose2d: (2, True),
    _functions.conv_transpose3d: (3, True),
}
_GRADIENTS = (conv_grad_input, conv_grad_weight, conv_grad_bias)
_FUNCTIONS: tuple[object, ...] = (*_CONVOLUTIONS, *_GRADIENTS, _functions.matmul)
_WANTED = (
    "one of Faltung's functions or layers, as in explain(faltung.conv2d, x, w), "
    "or a problem line alone"
)


def explain(fn: Callable[..., Any] | str, /, *args: Any, **kwargs: Any) -> Explanation:
    """Says what `fn(*args, **kwargs)` would do under the present options, without computing it.

    `fn` is one of Faltung's functions or layers, or a problem line without further arguments.
    """
    if isinstance(fn, Conv | Linear):
        return fn.explain(*args, **kwargs)
    if isinstance(fn, Model):
        raise TypeError("fn is a Model, which is many calls; model.profile(...) shows each of them")
    if isinstance(fn, str) and not args and not kwargs:
        return from_native(_native.explain_line(fn))
    if not inspect.isfunction(fn) or fn not in _FUNCTIONS:
        raise _arguments.mismatch("fn", fn, _WANTED)
    try:
        bound = inspect.signature(fn).bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{fn.__name__}() cannot take these arguments: {error}") from None
    bound.apply_defaults()
    entry, names, settings = _describe(fn, bound.arguments)
    arrays = tuple(bound.arguments.get(name) for name in names)
    return from_native(_calls.convert_and_call(entry, names, arrays, settings))


def _describe(
    fn: Callable[..., Any], given: dict[str, Any]
) -> tuple[_calls.Entry, tuple[str, ...], Any]:
    """Returns the native entry, the names of its arrays, and its settings."""
    if fn is _functions.matmul:
        return _native.explain_matmul, _calls.PRODUCT, given["activation"]
    if fn in _CONVOLUTIONS:
        rank, transposed = _CONVOLUTIONS[fn]
        given = {"padding_mode": "zeros", "transposed": transposed, "output_padding": 0} | given
        return _native.explain_conv, _calls.CONV, (*_conv_settings(given), rank)
    accumulate = _arguments.flag("accumulate", given["accumulate"])
    if fn is conv_grad_bias:
        return _native.explain_grad_bias, _calls.GRAD_BIAS, (given["channel_axis"], accumulate)
    if fn is conv_grad_input:
        settings = (*_conv_settings(given), given["input_shape"], accumulate)
        return _native.explain_grad_input, _calls.GRAD_INPUT, settings
    settings = (*_conv_settings(given), given["weight_shape"], accumulate)
    return _native.explain_grad_weight, _calls.GRAD_WEIGHT, settings


def _conv_settings(given: dict[str, Any]) -> Iterable[Any]:
    transposed = _arguments.flag("transposed", given["transposed"])
    return map((given | {"transposed": transposed}).get, _calls.ConvSettings._fields)
