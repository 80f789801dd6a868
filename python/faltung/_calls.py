"""The way from a public function to the native module."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from faltung import _arrays
from faltung._steps import Activation, MaxPool, Padding, PerAxis

Entry = Callable[[Any, Any, Any, Any, Any, Any], Any]

CONV = ("input", "weight", "bias", "residual", "out")
PRODUCT = ("a", "b", "bias", "residual", "out")
LAYER = ("input", "", "", "residual", "out")  # A layer has its own weight and bias.


class ConvSettings(NamedTuple):
    """The order in which the native module reads them. A function adds its rank at the end."""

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
    for name, array in zip(names, arrays, strict=True):
        _arrays.refuse_gradient(name, array)
    return _arrays.deliver(adapted(entry, names, arrays, settings), input, out)


def adapted(entry: Entry, names: tuple[str, ...], arrays: tuple[Any, ...], settings: Any) -> Any:
    """Calls the entry with arrays of any kind."""
    given = {name: array for name, array in zip(names, arrays, strict=True) if name}
    usable = dict(zip(given, _arrays.usable(given), strict=True))
    input, weight, bias, residual, out = map(usable.get, names)
    return entry(input, weight, bias, residual, out, settings)
