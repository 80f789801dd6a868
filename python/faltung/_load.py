"""Loads an ONNX file."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping
from typing import IO, Any

from faltung import _arguments, _native
from faltung._model import Model
from faltung._ports import Shape


def load(
    path: str | os.PathLike[str] | bytes | IO[bytes],
    *,
    shapes: Mapping[str, Shape | None] | None = None,
) -> Model:
    """Imports an ONNX model of opset 7 or later.

    Args:
        path: The model's file, which may also be given open or as bytes. External data needs the
            file's name, and must lie in its folder.
        shapes: Replaces the declared shapes of the inputs that it names; None or a name is any
            size. The caller vouches that the exporter built none of the old sizes into the nodes.

    Raises ValueError if the file is damaged or needs anything that Faltung lacks, all of which the
    message names.
    """
    model = Model._of(_load_native(path))
    return model if shapes is None else model.with_shapes(shapes)


def _load_native(path: Any) -> _native.Model:
    if isinstance(path, str | os.PathLike):
        return _native.load_file(os.fsencode(path))
    if isinstance(path, bytes | bytearray | memoryview):
        return _native.load_bytes(bytes(path))
    if hasattr(path, "read") and not isinstance(path, io.TextIOBase):
        return _native.load_bytes(bytes(path.read()))
    raise _arguments.mismatch("path", path, "a path, bytes, or a file that is opened with 'rb'")
