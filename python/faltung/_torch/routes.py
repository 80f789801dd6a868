"""Tells whether PyTorch is tracing or transforming a call, and so how it may be computed.

The kernels read a tensor's memory behind PyTorch's back. That is right only for plain tensors, and
only while nothing records or transforms the operations.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import _C
from torch.autograd import forward_ad

from faltung._torch_interop.dispatch_keys import is_plain

Function = TypeVar("Function", bound=Callable[..., Any])

FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


def untraced(function: Function) -> Function:
    """Does what `torch.compiler.assume_constant_result` does, without the slow import of Dynamo."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


@untraced
def _is_exporting() -> bool:
    """Asks outside of the trace, since the Dynamo of PyTorch 2.11 always answers yes inside it."""
    return bool(torch.compiler.is_exporting())


def transform() -> str | None:
    """Names the active transform that knows only PyTorch's own operators, or returns None."""
    if _C._are_functorch_transforms_active():
        return "a torch.func transform"
    if forward_ad._current_level >= 0:
        return "forward-mode differentiation"
    if torch.jit.is_tracing():
        return "torch.jit.trace"
    if _is_exporting():
        return "torch.export"
    return None


def is_observed() -> bool:
    """Whether something records or transforms this thread's operations."""
    return bool(
        torch.compiler.is_dynamo_compiling() or _C._len_torch_dispatch_stack() or transform()
    )


def is_direct(operands: Sequence[Any]) -> bool:
    """Whether the kernels may be called without the dispatcher."""
    if is_observed():
        return False
    for operand in operands:
        if isinstance(operand, torch.Tensor) and not is_plain(operand):
            return False
    return True


def takes_operators(operands: Sequence[Any]) -> bool:
    """Whether a call that is not direct may go through `torch.ops.faltung`."""
    if transform():
        return False
    return torch.compiler.is_dynamo_compiling() or all(
        is_plain(one) or one.is_meta or type(one).__name__ in ("FakeTensor", "FunctionalTensor")
        for one in operands
        if isinstance(one, torch.Tensor)
    )


def autocast_dtype(tensor: Any) -> Any:
    """Returns autocast's type for this tensor's device, or None if autocast is off there."""
    device = "cuda" if tensor.is_cuda else "cpu"
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None


def wants_gradient(operands: Sequence[Any]) -> bool:
    if torch.is_grad_enabled():
        for operand in operands:
            if isinstance(operand, torch.Tensor) and operand.requires_grad:
                return True
    return False
