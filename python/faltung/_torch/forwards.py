"""The `forward` methods of accelerated layers, and the counts that they keep.

Each reads `weight` once, since a parametrisation computes it anew at every reading.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from faltung._torch import routes, substitutes
from faltung._torch.interception import Interception

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
KINDS = (*_CONVOLUTIONS, *_TRANSPOSED, nn.Linear)
_CONV_TRANSPOSE = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)
_MODULE_GLOBALS = vars(nn.modules.module)

# With fewer multiply-adds than this, a Linear loses more time in Python than it can gain.
_MIN_PRODUCT = 2**18
# With fewer than this, the GPU is done before the host has made the next call.
_MIN_GPU_PRODUCT = 2**30


@dataclass
class LayerReport:
    """The counts of a layer's calls since it was accelerated, outside of `torch.compile`.

    Attributes:
        name: The layer's name in `named_modules()`.
        calls: All of its forward calls, wherever they ran.
        fallbacks: The calls that Faltung could not take.
        reason: The reason for the latest fallback, or None.
        too_small: The calls of a Linear that PyTorch kept because nothing was to be gained.
    """

    name: str = ""
    calls: int = 0
    fallbacks: int = 0
    reason: str | None = None
    too_small: int = 0


@dataclass
class _State:
    """The state of an accelerated layer, which holds it as `_faltung`."""

    own_forward: Callable[..., Any] | None = None  # The `forward` that the instance had before.
    # It is False for a restored layer whose `forward` could not be taken off.
    is_active: bool = True
    counts: LayerReport = field(default_factory=LayerReport)

    def __reduce__(self) -> tuple[Any, ...]:
        """Leaves the counts out, so that a copy counts its own calls."""
        return _State, (self.own_forward, self.is_active)


def state_of(layer: Any) -> _State | None:
    state: _State | None = vars(layer).get("_faltung")
    return state


def _count(layer: Any, reason: str | None, too_small: bool = False) -> None:
    # A compiled graph would be guarded on the counts, and so be compiled anew for each call.
    if not torch.compiler.is_dynamo_compiling() and (state := state_of(layer)):
        counts = state.counts
        counts.calls += 1
        counts.too_small += too_small
        if reason is not None:
            counts.fallbacks += 1
            counts.reason = reason


def _conv_forward(self: Any, input: Tensor) -> Tensor:
    weight, bias = self.weight, self.bias
    padding = self.padding
    if self.padding_mode != "zeros":  # In the other modes PyTorch reads only the list below.
        margins = self._reversed_padding_repeated_twice
        padding = tuple(zip(margins[-2::-2], margins[::-2], strict=True))
    result = _convolve(self, input, weight, bias, padding, 0)
    reason = result if isinstance(result, str) else None
    if reason is not None:
        result = self._conv_forward(input, weight, bias)
    _count(self, reason)
    return result


def _conv_transpose_forward(
    self: Any, input: Tensor, output_size: list[int] | None = None
) -> Tensor:
    if self.padding_mode != "zeros":
        return type(self).forward(self, input, output_size)  # PyTorch raises its own error.
    rank, stride, padding, dilation = _rank(self), self.stride, self.padding, self.dilation
    extra = self._output_padding(
        input, output_size, stride, padding, self.kernel_size, rank, dilation
    )
    weight, bias = self.weight, self.bias
    result = _convolve(self, input, weight, bias, padding, extra)
    reason = result if isinstance(result, str) else None
    if reason is not None:
        function = _CONV_TRANSPOSE[rank - 1]
        result = function(input, weight, bias, stride, padding, extra, self.groups, dilation)
    _count(self, reason)
    return result


def _rank(layer: Any) -> int:
    if isinstance(layer, (nn.Conv2d, nn.ConvTranspose2d)):
        return 2
    return 1 if isinstance(layer, (nn.Conv1d, nn.ConvTranspose1d)) else 3


def _convolve(
    layer: Any, input: Tensor, weight: Tensor, bias: Any, padding: Any, output_padding: Any
) -> Any:
    geometry = substitutes.geometry_of(
        layer.stride,
        padding,
        layer.dilation,
        layer.groups,
        layer.padding_mode,
        layer.transposed,
        output_padding,
    )
    return substitutes.attempt(substitutes.convolve, input, weight, bias, geometry, _rank(layer))


def _linear_forward(self: Any, input: Tensor) -> Tensor:
    weight, bias = self.weight, self.bias
    if _is_small(input, self.out_features):
        result = F.linear(input, weight, bias)
        _count(self, None, too_small=True)
        return result
    result = substitutes.attempt(substitutes.linear, input, weight, bias)
    reason = result if isinstance(result, str) else None
    if reason is not None:
        result = F.linear(input, weight, bias)
    _count(self, reason)
    return result


def _is_small(input: Any, out_features: int) -> bool:
    """Whether a Linear's product is too small to gain from Faltung.

    Sizes are not read under a tracer, which would specialise the graph on them.
    """
    if type(input) is not Tensor or input.dtype not in routes.FLOATS or routes.transform():
        return False
    least = _MIN_PRODUCT if input.is_cpu else _MIN_GPU_PRODUCT if input.is_cuda else 0
    return bool(input.numel() * out_features < least)


class _FallbackRecorder(Interception):
    """Records why PyTorch got any call within the custom `forward` of a layer."""

    def __init__(self) -> None:
        super().__init__()
        self.reasons: list[str | None] = []

    def _note(self, reason: str | None) -> None:
        self.reasons.append(reason)


def _original_forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    state = getattr(self, "_faltung", None)
    if state is None or state.own_forward is None:
        return type(self).forward(self, *args, **kwargs)
    return state.own_forward(*args, **kwargs)


def _intercepted_forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _FallbackRecorder() as recorder:
        result = _original_forward(self, *args, **kwargs)
    if not torch.compiler.is_dynamo_compiling():
        reasons = recorder.reasons or ["its forward calls no convolution or product"]
        _count(self, next(filter(None, reasons), None))
    return result


_FORWARDS = {
    **{kind.forward: _conv_forward for kind in _CONVOLUTIONS},
    **{kind.forward: _conv_transpose_forward for kind in _TRANSPOSED},
    nn.Linear.forward: _linear_forward,
}
_STOCK_HELPERS = [getattr(kind, "_conv_forward", None) for kind in KINDS]


def _choose_forward(layer: Any) -> Any:
    """Chooses a layer's `forward` at each call, since its class or a method may be replaced."""
    kind, state = type(layer), getattr(layer, "_faltung", None)
    if state is None or not state.is_active:
        return _original_forward
    if (
        state.own_forward is not None
        or "_conv_forward" in layer.__dict__
        or getattr(kind, "_conv_forward", None) not in _STOCK_HELPERS
    ):
        return _intercepted_forward
    return _FORWARDS.get(kind.forward, _intercepted_forward)


def layer_of(proxy: Any) -> Any:
    """Returns the layer for which a proxy stands, or the proxy itself once the layer is gone."""
    reference = getattr(proxy, "_faltung_layer", None)
    layer = None if reference is None else reference()
    return proxy if layer is None else layer


def _called_layer(proxy: Any) -> Any:
    """Returns the layer that was called, which may be a clone of the proxy's layer.

    Libraries for meta-learning clone a layer by its `__dict__`, and replace the parameters.
    The clone's `forward` is then bound to the original's proxy. Only the frame of
    `Module.__call__`, which has called it, knows whose parameters are meant.
    """
    if not torch.compiler.is_dynamo_compiling():
        frame = sys._getframe(1).f_back
        if frame is not None and frame.f_globals is _MODULE_GLOBALS:
            called = frame.f_locals.get("self")
            if getattr(called.__reduce_ex__, "__self__", None) is proxy:
                return called
    return layer_of(proxy)


def _forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    layer = _called_layer(self)
    return _choose_forward(layer)(layer, *args, **kwargs)


@functools.cache
def forward_replacing(original: Any) -> Any:
    """Returns the `forward` of an accelerated layer whose class has `original`.

    `inspect` and TorchScript see the original, and look up its `F` and `Tensor` here.
    """
    return functools.update_wrapper(FunctionType(_forward.__code__, globals()), original)
