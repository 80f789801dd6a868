"""Layers, which copy their weights and pack them once."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from faltung import _arguments, _arrays, _calls, _gpu, _native
from faltung._arrays import Array
from faltung._explanation import Explanation, from_native
from faltung._steps import Activation, MaxPool, Padding, PerAxis
from faltung._stream import Stream


class _Layer:
    # Without slots, `layer.stride = 2` would pass and change nothing.
    __slots__ = ("__weakref__", "_device", "_framework", "_keywords", "_native", "_summary")
    _kind: ClassVar[type[_native.Conv | _native.Linear]]

    def _prepare(self, weight: Any, bias: Any, keywords: dict[str, Any]) -> None:
        # Users of `torch.nn` tend to pass a size or a module.
        if isinstance(weight, int) or hasattr(weight, "weight"):
            example = f"{type(self).__name__}(module.weight.detach(), module.bias.detach())"
            raise _arguments.mismatch("weight", weight, f"the array of weights, as in {example}")
        if _arrays.wants_gradient(weight) or _arrays.wants_gradient(bias):
            warnings.warn(
                f"{type(self).__name__} holds a copy of its weight and bias, so no gradient will "
                "reach them; pass them through .detach() if that is meant",
                stacklevel=3,
            )
        settings = self._settings(keywords)
        self._framework = _gpu.framework_of(weight)
        if self._framework is None:
            weight, bias = _arrays.usable({"weight": weight, "bias": bias})
            self._native = self._kind(weight, bias, settings)
            self._summary = f"weight={_arrays.type_name(weight.dtype)}{list(weight.shape)}"
        else:
            arrays = (weight, None, bias, None, None)
            self._native = _calls.convert_and_call(
                self._create, _calls.PARAMETERS, arrays, settings
            )
            self._device, dtype = _arrays.device_of(weight), str(weight.dtype).split(".")[-1]
            self._summary = f"weight={dtype}{list(weight.shape)} on {self._device}"
        self._keywords = copy.deepcopy(keywords)

    def _create(self, weight: Any, _w: Any, bias: Any, _r: Any, _o: Any, settings: Any) -> Any:
        """Calls the native constructor, with the arguments of a native entry."""
        return self._kind(weight, bias, settings)

    def _copy(self, of: Callable[[], Any]) -> Any:
        if self._framework is None:
            return of()
        return self._framework.native.within(int(self._device.removeprefix("cuda:")), of)

    @staticmethod
    def _settings(keywords: dict[str, Any]) -> Any:
        raise NotImplementedError

    def __call__(self, x: Array, *, residual: Any = None, out: Array | None = None) -> Array:
        """Returns the result for the input `x`, as an array of the same kind.

        `residual` is added before the activation and any pooling. `out` receives the result and
        is returned; it is never read.
        """
        arrays = (x, None, None, residual, out)
        result: Array = NotImplemented
        if self._framework is not None and out is None:
            result = self._framework.call(self._native.run, arrays, None)
        if result is NotImplemented:
            result = _calls.run(self._native.run, _calls.LAYER, arrays, None)
        return result

    def explain(self, x: Any, *, residual: Any = None, out: Any = None) -> Explanation:
        """Says what the call with these arguments would do, and why. It computes nothing."""
        arrays = (x, None, None, residual, out)
        return from_native(
            _calls.convert_and_call(self._native.explain, _calls.LAYER, arrays, None)
        )

    @property
    def weight(self) -> Any:
        """A copy of the weight. For other weights, make another layer.

        It is a read-only NumPy array, or on a GPU an array of the kind that was given.
        """
        return _readable(self._copy(self._native.weight))

    @property
    def bias(self) -> Any:
        """A copy of the bias, of the same kind as `weight`; or a number, or None."""
        return _readable(self._copy(self._native.bias))

    @property
    def held_bytes(self) -> int:
        """The bytes of the layer's weight and bias, and of up to four packed forms."""
        return self._native.held_bytes()

    # Only the arguments are stored: the packed forms belong to one kind of CPU. Every later release
    # must read this state.
    def __getstate__(self) -> dict[str, Any]:
        return {
            "weight": self._copy(self._native.weight),
            "bias": self._copy(self._native.bias),
            "keywords": self._keywords,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._prepare(state["weight"], state["bias"], state["keywords"])

    def __repr__(self) -> str:
        defaults = type(self).__init__.__kwdefaults__ or {}
        keywords = "".join(
            f", {name}={value!r}"
            for name, value in self._keywords.items()
            if repr(value) != repr(defaults.get(name))
        )
        return f"{type(self).__name__}({self._summary}{keywords})"


def _readable(value: Any) -> Any:
    return _arrays.readable(value) if isinstance(value, np.ndarray) else value


class Conv(_Layer):
    """A convolution for any batch and image size, and any number of threads at once.

    The weight's shape gives the number of dimensions. The arguments are those of `conv2d` or, if
    it is `transposed`, of `conv_transpose2d`. A `pool` follows the activation.

    It copies its weights and packs them once, passes no gradient on, and can be pickled.
    """

    __slots__ = ()
    _kind = _native.Conv

    def __init__(
        self,
        weight: Any,
        bias: Any = None,
        *,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        padding_mode: str = "zeros",
        transposed: bool = False,
        output_padding: PerAxis = 0,
        activation: Activation = None,
        pool: MaxPool | None = None,
    ) -> None:
        geometry = (stride, padding, dilation, groups, padding_mode)
        transposed = _arguments.flag("transposed", transposed)
        settings = _calls.ConvSettings(*geometry, transposed, output_padding, activation, pool)
        self._prepare(weight, bias, settings._asdict())

    def stream(self, axis: int = -1) -> Stream:
        """Returns a stream that takes the input in chunks along a spatial axis, from the end."""
        return Stream._of(self, axis, ("x",), 1)

    @staticmethod
    def _settings(keywords: dict[str, Any]) -> Any:
        return tuple(_calls.ConvSettings(**keywords))


class Linear(_Layer):
    """Computes `activation(x @ weight.T + bias)`, with an (out, in) weight as in `torch.nn.Linear`.

    It copies its weights and packs them once, passes no gradient on, and can be pickled.
    """

    __slots__ = ()
    _kind = _native.Linear

    def __init__(self, weight: Any, bias: Any = None, *, activation: Activation = None) -> None:
        self._prepare(weight, bias, {"activation": activation})

    @staticmethod
    def _settings(keywords: dict[str, Any]) -> Any:
        return keywords["activation"]
