"""Tells from a tensor's dispatch keys whether the native module may read its memory."""

from __future__ import annotations

from typing import Any

from torch import _C


def _bits(*names: str) -> int:
    bits = 0
    for name in names:
        bits |= _C.DispatchKeySet(getattr(_C.DispatchKey, name)).raw_repr()
    return bits


_OTHER_KEYS = ~(
    _bits("CPU", "AutogradCPU", "AutocastCPU", "ADInplaceOrView", "Negative")
    | _bits("CUDA", "AutogradCUDA", "AutocastCUDA")
)


def is_plain(tensor: Any) -> bool:
    """Whether a tensor's values are in its own memory, on the CPU or a CUDA GPU."""
    return not _C._dispatch_keys(tensor).raw_repr() & _OTHER_KEYS
