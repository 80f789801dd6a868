"""Loads an ONNX file. The importer is imported only then, and not by `import faltung`."""

from __future__ import annotations

import importlib.util
import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from faltung import _arguments
from faltung._model import Model
from faltung._ports import Shape


def load(
    path: str | os.PathLike[str] | bytes | IO[bytes],
    *,
    shapes: Mapping[str, Shape | None] | None = None,
) -> Model:
    """Imports an ONNX model of opset 11 or later.

    Args:
        path: The model's file, which may also be given open or as bytes. External data needs the
            file's name, and must lie in its folder.
        shapes: Replaces the declared shapes of the inputs that it names; None or a name is any
            size. The caller vouches that the exporter built none of the old sizes into the nodes.

    Raises ValueError if the file is damaged or needs anything that Faltung lacks, all of which the
    message names.
    """
    given = _path_or_bytes(path)
    if importlib.util.find_spec("onnx") is None:
        raise ImportError("loading a model needs the package onnx; install the extra faltung[onnx]")
    from faltung._onnx import importer

    try:
        model = importer.load(given)
    except (ValueError, TypeError) as error:
        name = os.fspath(path) if isinstance(path, str | os.PathLike) else "the model"
        raise ValueError(f"{name}: {error}") from None
    return model if shapes is None else model.with_shapes(shapes)


def _path_or_bytes(path: Any) -> Path | bytes:
    if isinstance(path, str | os.PathLike):
        return Path(path)
    if isinstance(path, bytes | bytearray | memoryview):
        return bytes(path)
    if hasattr(path, "read") and not isinstance(path, io.TextIOBase):
        return bytes(path.read())
    raise _arguments.mismatch("path", path, "a path, bytes, or a file that is opened with 'rb'")
