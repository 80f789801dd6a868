"""Reads arrays, and writes files so that no data is lost and no permission is widened."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import secrets
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

STANDARD_STREAM = Path("-")
_ACCESS_LIST = "system.posix_acl_access"


def is_npy(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(6) == b"\x93NUMPY"


def read_array(path: Path) -> Array:
    """Reads a .npy file of real numbers or booleans, into this machine's byte order."""
    if not is_npy(path):
        raise ValueError(f"{path} is not a .npy file; numpy.save writes one")
    with path.open("rb") as file:
        try:
            array: Array = np.load(file, allow_pickle=False)
        except (ValueError, EOFError) as error:
            raise ValueError(f"{path} cannot be read: {error}") from error
        if file.read(1):
            raise ValueError(f"{path} goes on after its first array; save each in its own file")
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        raise ValueError(f"{path} holds {array.dtype}; it must hold real numbers of up to 64 bits")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def holds_exactly(dtype: Any, array: Array) -> bool:
    """Whether a cast to that type would keep the value of every element."""
    with np.errstate(invalid="ignore", over="ignore"):
        cast = array.astype(dtype)
        # A cast that wraps around can come back unchanged, and a comparison can round.
        return np.array_equal(cast, array) and np.array_equal(cast.astype(array.dtype), array)


def check_destination(path: Path | None, *suffixes: str) -> None:
    """Raises if the path cannot be written, before any work is done.

    If suffixes are given, the path must have one of them, which chooses the format.
    """
    if path is None:
        return
    if path.is_dir():
        raise ValueError(f"{path} is a directory; give a file's name")
    if not path.parent.is_dir():
        raise ValueError(f"{path} cannot be written: there is no directory {path.parent}")
    if _is_stream(path):
        return
    if suffixes and path.suffix.lower() not in suffixes:
        kinds = " or ".join(f"a {suffix}" for suffix in suffixes)
        raise ValueError(f"the output is {path}; it must be {kinds} file")
    # A renaming would get past the file's mode, and the superuser passes any test of access.
    if path.exists() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise ValueError(f"{path} is read-only, so it is not replaced")


def check_apart(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Fails if an output is an input or another output, under whatever name or link."""
    written: dict[object, Path] = {}
    for path in outputs:
        if path is None or _is_stream(path):
            continue
        identity = _identity(path)
        if identity in written:
            raise ValueError(f"two results would go to one file: {written[identity]} and {path}")
        written[identity] = path
    if not any(path.exists() for path in written.values()):
        return  # This spares listing a model's files, which takes a second reading of it.
    for path in filter(None, inputs):
        if output := written.get(_identity(path)):
            raise ValueError(f"writing {output} would replace an input, {path}")


def _identity(path: Path) -> object:
    if not path.exists():
        return os.path.realpath(path)
    status = path.stat()
    return status.st_dev, status.st_ino


def _is_stream(path: Path) -> bool:
    """Whether the path is a device or a pipe."""
    return path.exists() and not path.is_file()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file that replaces `path` only once it is whole, and keeps its permissions."""
    if _is_stream(path):
        with path.open("wb") as file:
            yield file
        return
    target = Path(os.path.realpath(path))  # A symbolic link is kept, and its target replaced.
    draft = target.with_name(f".faltung-{secrets.token_hex(8)}")
    replaces = target.exists()
    mode = 0o600 if replaces else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            if replaces:
                _copy_access(target, file.fileno())
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def _copy_access(old: Path, new: int) -> None:
    status = old.stat()
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with contextlib.suppress(OSError):  # Not every user may give a file away.
            os.fchown(new, owner, group)
    mode = status.st_mode & 0o777
    if os.fstat(new).st_gid != status.st_gid:
        # The old group's members now count as others, and the new group's used to.
        shared = mode & (mode >> 3) & stat.S_IRWXO
        mode = (mode & stat.S_IRWXU) | (shared << 3) | shared
    if sys.platform == "linux":
        _copy_access_list(old, new)
    os.fchmod(new, mode)


def _copy_access_list(old: Path, new: int) -> None:
    """Copies a file's access list, of which the group's bits in its mode are only the mask."""
    try:
        if _ACCESS_LIST in os.listxattr(old):
            os.setxattr(new, _ACCESS_LIST, os.getxattr(old, _ACCESS_LIST))
        elif _ACCESS_LIST in os.listxattr(new):  # The new file has inherited its folder's list.
            os.removexattr(new, _ACCESS_LIST)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise


def write_array(path: Path, array: Array) -> None:
    with replacing(path) as file:
        # Given a real file, NumPy would seek, which a pipe cannot.
        np.save(SimpleNamespace(write=file.write), np.asarray(array, order="C"))


def write_json(path: Path, data: object) -> None:
    text = json.dumps(data, indent=1)
    if path == STANDARD_STREAM:
        print(text)
    else:
        with replacing(path) as file:
            file.write(f"{text}\n".encode())
