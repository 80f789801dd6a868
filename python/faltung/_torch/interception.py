"""Hands PyTorch's own convolution and product calls to their substitutes."""

from __future__ import annotations

from contextlib import ContextDecorator
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from faltung._torch import routes
from faltung._torch.geometry import Tensor
from faltung._torch.substitutes import SUBSTITUTES, attempt

# PyTorch suspends a mode while it handles a call. These calls have products inside: a backward
# pass may repeat a checkpointed forward pass, which must then take the same way.
_BACKWARDS = (torch.Tensor.backward, torch.autograd.backward, torch.autograd.grad)
_CAN_RESUME = hasattr(torch.overrides, "redispatch_function")
_ENCLOSING = (*_BACKWARDS, F.multi_head_attention_forward) if _CAN_RESUME else ()


class Interception(TorchFunctionMode, ContextDecorator):  # type: ignore[misc]
    """The mode that `enabled` returns, which runs PyTorch's calls on Faltung."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in SUBSTITUTES:
            result = _substitute(func, args, kwargs)
            self._note(result if isinstance(result, str) else None)
            if not isinstance(result, str):
                return result
        elif not torch.compiler.is_dynamo_compiling() and func in _ENCLOSING and _is_plain(types):
            with self:
                return torch.overrides.redispatch_function(func, types, args, kwargs)
        return func(*args, **kwargs)

    def _note(self, reason: str | None) -> None:
        """Is told of each call that has a substitute, with the reason if PyTorch gets it."""


def enabled() -> Interception:
    """Within a `with` block, this thread's convolutions and matrix products run on Faltung.

    So do their gradients, wherever `backward` is called. It also serves as a decorator.
    """
    return Interception()


def _is_plain(types: Any) -> bool:
    """Whether no tensor subclass is waiting for the call."""
    return all(kind is torch.Tensor for kind in types)


def _substitute(func: Any, args: Any, kwargs: dict[str, Any]) -> Tensor | str:
    if "out" not in kwargs:
        return attempt(SUBSTITUTES[func], *args, **kwargs)
    out, others = kwargs["out"], {name: kwargs[name] for name in kwargs if name != "out"}
    if out is None:
        return attempt(SUBSTITUTES[func], *args, **others)
    if routes.wants_gradient((*args, *kwargs.values())) or routes.autocast_dtype(out):
        return "out= goes with neither gradients nor autocast"
    result = attempt(SUBSTITUTES[func], *args, **others)
    if isinstance(result, str):
        return result
    if (out.shape, out.dtype, out.device) != (result.shape, result.dtype, result.device):
        return "out does not fit the result"
    return out.copy_(result)
