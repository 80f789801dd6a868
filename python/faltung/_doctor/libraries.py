"""Finds the BLAS and OpenMP libraries that NumPy and PyTorch have really loaded."""

from __future__ import annotations

import importlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import threadpoolctl


@dataclass(frozen=True)
class Library:
    kind: str  # The kind is "blas" or "openmp".
    name: str
    version: str | None
    threads: int
    kernel: str | None  # The CPU that a BLAS thinks it runs on.
    path: str | None  # The path is None if the library is linked into the package.


@dataclass(frozen=True)
class Package:
    name: str
    version: str | None = None
    libraries: tuple[Library, ...] = ()  # The libraries that its import loaded.
    threads: int | None = None  # The package's own number of threads, if it has one.
    fault: str | None = None  # The reason that the package could not be imported.


REFERENCE_BLAS = "reference BLAS"
NOT_INSTALLED = "not installed"


def survey() -> tuple[Package, Package]:
    """Describes NumPy, and then imports and describes PyTorch."""
    of_numpy = _loaded()
    numpy = Package("NumPy", np.__version__, tuple(of_numpy))
    try:
        torch = importlib.import_module("torch")
    except Exception as error:  # A broken installation fails in many ways, and is a finding.
        absent = isinstance(error, ModuleNotFoundError) and error.name == "torch"
        return numpy, Package("PyTorch", fault=NOT_INSTALLED if absent else repr(error))
    known = {library.path for library in of_numpy}
    libraries = [library for library in _loaded() if library.path not in known]
    if not any(library.kind == "blas" for library in libraries):
        libraries += _linked_blas(torch)
    return numpy, Package("PyTorch", torch.__version__, tuple(libraries), torch.get_num_threads())


def _loaded() -> list[Library]:
    found = [
        Library(
            one["user_api"],
            one["prefix"] if one["user_api"] == "openmp" else one["internal_api"],
            one["version"],
            one["num_threads"],
            one.get("architecture"),
            one["filepath"],
        )
        for one in threadpoolctl.threadpool_info()
        if one["user_api"] in ("blas", "openmp")
    ]
    # threadpoolctl knows only the libraries that have threads. It comes first, since a tuned BLAS
    # may sit behind a stub named libblas.
    if not any(library.kind == "blas" for library in found):
        found += [Library("blas", _name_of(path), None, 1, None, path) for path in _plain_blas()]
    return found


def _plain_blas() -> list[str]:
    try:
        maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    except OSError:
        return []
    return sorted(set(re.findall(r"(/.*/libblas\.so[.\d]*)$", maps, re.MULTILINE)))


def _name_of(path: str) -> str:
    return "ATLAS" if Path(path).parent.name == "atlas" else REFERENCE_BLAS


def _linked_blas(torch: Any) -> list[Library]:
    name = re.search(r"BLAS_INFO=(\w+)", torch.__config__.show())
    if name is None:
        return []
    threads = re.search(r"mkl_get_max_threads\(\) : (\d+)", torch.__config__.parallel_info())
    count = int(threads[1]) if threads else torch.get_num_threads()
    return [Library("blas", name[1], None, count, None, None)]
