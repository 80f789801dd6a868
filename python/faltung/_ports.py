"""The names, types and shapes that a network declares for its inputs and outputs."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from numbers import Integral
from typing import Any, TypeAlias

from faltung import _arguments

Shape: TypeAlias = Sequence[int | str | None]


class Port(str):
    """The name of a model's input or output. It is a string that also has these attributes.

    Attributes:
        dtype: The type, such as "float32", or None if it is not declared.
        shape: The shape, or None if it is not declared. In it, None or a name stands for a size
            that each call chooses.
    """

    dtype: str | None
    shape: tuple[int | str | None, ...] | None

    def __new__(cls, name: str, dtype: str | None = None, shape: Shape | None = None) -> Port:
        port = super().__new__(cls, name)
        port.dtype, port.shape = dtype, None if shape is None else tuple(shape)
        return port

    @property
    def name(self) -> str:
        """The name as a plain string."""
        return str(self)


def sizes_of(port: Port) -> list[int] | None:
    """Returns a port's sizes, with -1 for each that is free, or None if it has no shape."""
    if port.shape is None:
        return None
    return [-1 if isinstance(size, str | None) else size for size in port.shape]


def checked_port(name: Any, shape: Any, dtype: str | None) -> Port:
    name = _arguments.string("name", name)
    if shape is None:
        return Port(name, dtype)
    kinds = Integral | str | None
    is_sequence = isinstance(shape, Collection) and not isinstance(shape, str)
    if not is_sequence or not all(isinstance(size, kinds) for size in shape):
        raise _arguments.mismatch("shape", shape, "a size, None or a name for each axis")
    return Port(name, dtype, [int(size) if isinstance(size, Integral) else size for size in shape])
