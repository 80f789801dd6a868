"""Sends a public function's call to the PyTorch front end, or straight to the native module."""

from __future__ import annotations

from typing import Any

from faltung import _arrays
from faltung._calls import Entry, run


def run_differentiable(
    operation: str, entry: Entry, names: tuple[str, ...], arrays: tuple[Any, ...], settings: Any
) -> Any:
    """Runs a call, through the differentiable `operation` if PyTorch must know of it."""
    if arrays[-1] is None and _arrays.is_tensor(arrays[0]):
        from faltung._torch.functions import run_on_tensors

        return run_on_tensors(operation, entry, names, arrays, settings)
    return run(entry, names, arrays, settings)
