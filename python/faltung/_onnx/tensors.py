"""The tensors in a file, or beside it. Each is checked before any of its data is read."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from faltung import _arrays, _native

_NAMES = "FLOAT DOUBLE FLOAT16 BFLOAT16 INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 BOOL"
_RENAMED = {"FLOAT": "float32", "DOUBLE": "float64"}

# By ONNX's number for them.
TYPES: dict[int, str] = {
    getattr(onnx.TensorProto, name): _RENAMED.get(name, name.lower()) for name in _NAMES.split()
}
HALVES = ("float16", "bfloat16")


def type_name(code: int) -> str:
    known = code in onnx.TensorProto.DataType.values()
    return str(onnx.TensorProto.DataType.Name(code) if known else code).lower()


def read(tensor: Any, path: Path | None) -> NDArray[Any]:
    """Reads a tensor of the model at `path`. Halves come as float32, in which they are computed."""
    if tensor.data_type not in TYPES:
        raise ValueError(
            f"it needs what Faltung does not support: the type {type_name(tensor.data_type)}"
        )
    name, shape = TYPES[tensor.data_type], tuple(tensor.dims)
    dtype = np.dtype("uint16" if name == "bfloat16" else name).newbyteorder("<")
    size = math.prod(shape) * dtype.itemsize
    what = f"the tensor '{tensor.name}' of the shape {shape}"
    if min(shape, default=0) < 0:
        raise ValueError(f"{what} has a negative size")
    if size > _native.MAX_TENSOR_BYTES:
        limit = _native.MAX_TENSOR_BYTES >> 30
        raise ValueError(f"{what} would take {size >> 30} GiB, and the limit is {limit} GiB")

    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        flat = _read_external(tensor, path, what, size).view(dtype)
    elif tensor.HasField("raw_data"):
        data = tensor.raw_data
        _check_length(what, size, len(data), "bytes")
        flat = np.frombuffer(data, dtype)
    else:
        values = getattr(tensor, onnx.helper.tensor_dtype_to_field(tensor.data_type))
        _check_length(what, math.prod(shape), len(values), "values")
        wide = np.uint64 if name == "uint64" else None  # NumPy might choose float64 for these.
        flat = np.array(values, wide).astype("<u2" if name in HALVES else dtype).view(dtype)
    if name == "bfloat16":
        flat = _arrays.readable(flat.view(_native.BFLOAT16))
    return (flat.astype(np.float32) if name == "float16" else flat).reshape(shape)


def _check_length(what: str, needed: int, found: int, unit: str) -> None:
    if found != needed:
        raise ValueError(f"{what} needs {needed} {unit}, but its data has {found}")


def _read_external(tensor: Any, model: Path | None, what: str, size: int) -> NDArray[np.uint8]:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    if model is None:
        raise ValueError(f"{what} has external data in '{location}', so load the model by its path")
    path = model.parent / location
    if not _lies_beside(path, model):
        raise ValueError(f"{what} has external data at '{location}', outside the model's folder")
    if not path.is_file():
        raise ValueError(f"{what} has external data in '{location}', which is missing")
    numbers = entries.get("offset", "0"), entries.get("length", str(size))
    if not all(number.isdecimal() for number in numbers):
        raise ValueError(f"{what} has external data with the offset and length {numbers}")
    offset, length = map(int, numbers)
    _check_length(what, size, length, "bytes")
    if offset + size > path.stat().st_size:
        raise ValueError(
            f"{what} has external data past the end of '{location}', which is truncated"
        )
    return np.fromfile(path, np.uint8, size, offset=offset)


def _lies_beside(data: Path, model: Path) -> bool:
    """Whether the data is in the model's folder, or is linked to where the model is.

    In a hub's cache both are links into `<repository>/blobs`. A blob may in turn be a link into a
    subfolder of the store that all repositories share.
    """
    folder, target = _real(model.parent), _real(data)
    if target.is_relative_to(folder):
        return True
    if not model.is_symlink() or not _real(data.parent).is_relative_to(folder):
        return False
    blobs = _real((folder / model.readlink()).parent)
    is_shared = blobs.name == "blobs" and target.parent.parent == blobs.parent.parent / "blobs"
    return is_shared or target.parent in (blobs, _real(model).parent)


def _real(path: Path) -> Path:
    """Unlike `Path.resolve`, it raises nothing for a cycle of links."""
    return Path(os.path.realpath(path))
