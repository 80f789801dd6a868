"""Runs calls on the CUDA arrays of a framework, which also gives the stream and the memory."""

from __future__ import annotations

import sys
from numbers import Real
from typing import Any, Protocol

from faltung import _arguments, _arrays, _native


class Framework(Protocol):
    """The interface of the modules `faltung._torch_interop.cuda` and `faltung._cupy`."""

    KIND: str  # The words for one of its arrays in a message.
    # The name of the function that makes one of its arrays from another CUDA array.
    CONVERSION: str
    native: _native.Framework

    def call(self, entry: Any, arrays: tuple[Any, ...], settings: Any, /) -> Any:
        """Calls the entry, or returns NotImplemented unless all arrays are usable as they are."""

    def owns(self, value: Any, /) -> bool:
        """Whether the value is one of this framework's CUDA arrays."""

    def usable(self, name: str, array: Any, /) -> Any:
        """Returns the array as `call` takes it, without its gradient, or raises if it cannot."""

    def cast(self, array: Any, dtype: Any, /) -> Any: ...

    def note_write(self, array: Any, /) -> None: ...


def framework_of(value: Any) -> Framework | None:
    """Returns the framework of a CUDA array of PyTorch or CuPy, and None for anything else."""
    if _arrays.is_tensor(value):
        if not value.is_cuda:
            return None
        import faltung._torch_interop.cuda as of_torch

        return of_torch
    cupy = sys.modules.get("cupy")
    if cupy is None or not isinstance(value, cupy.ndarray):
        return None
    import faltung._cupy as of_cupy

    return of_cupy


def convert_and_call(
    framework: Framework, entry: Any, names: tuple[str, ...], arrays: tuple[Any, ...], settings: Any
) -> Any:
    """Calls the entry with operands of any kind, of which the first is the framework's."""
    given = {
        name: value
        for name, value in zip(names, arrays, strict=True)
        if name and not (value is None and name in ("bias", "residual", "out"))
    }
    bias: Any = given.get("bias")
    if getattr(bias, "ndim", None) == 0 and not _is_real(bias.dtype):
        raise TypeError(f"bias is {bias.dtype}; it must be a real number")
    usable = {"bias": float(given.pop("bias"))} if _is_host_number(bias) else {}
    _arrays.check_one_device(given)
    for name, value in given.items():
        if value is None:
            raise TypeError(f"{name} is None; it must be an array of floating-point numbers")
        if not framework.owns(value):
            raise TypeError(
                f"{names[0]} is {framework.KIND} but {name} is a {_arguments.kind_name(value)}; "
                f"convert it with {framework.CONVERSION}({name})"
            )
        # A 0-d bias counts as a number, which has no type of its own.
        if name == "bias" and value.ndim == 0:
            value = framework.cast(value, arrays[0].dtype)
        usable[name] = framework.usable(name, value)
    return framework.call(entry, tuple(map(usable.get, names)), settings)


def _is_real(dtype: Any) -> bool:
    """Whether a NumPy or PyTorch type holds real numbers. In NumPy, bfloat16 has the kind V."""
    return bool(dtype.kind in "fiubV" if hasattr(dtype, "kind") else not dtype.is_complex)


def _is_host_number(value: Any) -> bool:
    if isinstance(value, Real):
        return True
    return getattr(value, "ndim", None) == 0 and _arrays.device_of(value) == "cpu"
