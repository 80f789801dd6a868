"""Passes a call's arrays to an entry of the native module, converting them if it must.

An entry takes (input, weight, bias, residual, out, settings), and returns NotImplemented unless it
can use the arrays as they are. The tuples below name those five arrays for error messages.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from faltung import _arrays, _gpu
from faltung._steps import Activation, MaxPool, Padding, PerAxis

Entry = Callable[[Any, Any, Any, Any, Any, Any], Any]

CONV = ("input", "weight", "bias", "residual", "out")
PRODUCT = ("a", "b", "bias", "residual", "out")
LAYER = ("input", "", "", "residual", "out")  # A layer has its own weight and bias.
PARAMETERS = ("weight", "", "bias", "", "")  # These are the arrays that a new layer is made of.
GRAD_INPUT = ("grad_output", "weight", "", "", "out")
GRAD_WEIGHT = ("grad_output", "input", "", "", "out")
GRAD_BIAS = ("grad_output", "", "", "", "out")


class ConvSettings(NamedTuple):
    """A convolution's settings, in the order in which the native module reads them.

    A plain function adds its rank at the end.
    """

    stride: PerAxis
    padding: Padding
    dilation: PerAxis
    groups: int
    padding_mode: str
    transposed: bool
    output_padding: PerAxis
    activation: Activation
    pool: MaxPool | None


def run(entry: Entry, names: tuple[str, ...], arrays: tuple[Any, ...], settings: Any) -> Any:
    input, weight, bias, residual, out = arrays
    result = entry(input, weight, bias, residual, out, settings)
    if result is not NotImplemented:
        return result
    framework = _gpu.framework_of(input)
    if framework is None:
        _refuse_gradients(names, arrays)
        return _arrays.wrap_result(_on_cpu(entry, names, arrays, settings), input, out)
    result = framework.call(entry, arrays, settings)
    if result is NotImplemented:
        _refuse_gradients(names, arrays)
        result = _gpu.convert_and_call(framework, entry, names, arrays, settings)
    if out is None:
        return result
    framework.note_write(out)
    return out


def _refuse_gradients(names: tuple[str, ...], arrays: tuple[Any, ...]) -> None:
    for name, array in zip(names, arrays, strict=True):
        if _arrays.wants_gradient(array):
            raise _arrays.gradient_error(name, _why_no_gradient(names, arrays[-1]))


def _why_no_gradient(names: tuple[str, ...], out: Any) -> str:
    if names is LAYER:
        return "which a prepared layer does not pass on, unlike the functions"
    if out is not None:
        return "which cannot flow through out="
    return f"which cannot flow since {names[0]} is not a tensor"


def convert_and_call(
    entry: Entry, names: tuple[str, ...], arrays: tuple[Any, ...], settings: Any
) -> Any:
    """Converts arrays of any kind to those that the entry takes, and calls it."""
    if framework := _gpu.framework_of(arrays[0]):
        return _gpu.convert_and_call(framework, entry, names, arrays, settings)
    return _on_cpu(entry, names, arrays, settings)


def _on_cpu(entry: Entry, names: tuple[str, ...], arrays: tuple[Any, ...], settings: Any) -> Any:
    given = {name: array for name, array in zip(names, arrays, strict=True) if name}
    usable = dict(zip(given, _arrays.usable(given), strict=True))
    return on_callers_threads(arrays, entry, *map(usable.get, names), settings)


def on_callers_threads(arrays: Iterable[Any], entry: Callable[..., Any], *arguments: Any) -> Any:
    """Calls the entry on PyTorch's threads if one of the caller's arrays is a tensor."""
    if not any(map(_arrays.is_tensor, arrays)):
        return entry(*arguments)
    from faltung._torch_interop.threads import on_torch_threads

    return on_torch_threads(entry, *arguments)
