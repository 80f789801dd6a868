"""Runs the library on PyTorch's threads.

After an operation PyTorch's OpenMP workers spin for a while, and a second pool would have to share
the cores with them.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import torch

from faltung import _native


def on_torch_threads(entry: Callable[..., Any], *arguments: Any) -> Any:
    previous = _native.set_host_threads(torch.get_num_threads())
    try:
        return entry(*arguments)
    finally:
        _native.set_host_threads(previous)


def _adopt_openmp() -> None:
    """Hands PyTorch's OpenMP runtime to the native module.

    A process may hold several runtimes. PyTorch's is the one whose number of threads it reads.
    """
    if not torch.backends.openmp.is_available():
        return
    # This is the dynamic linker's order: the global symbols, and then the extension's dependencies.
    for library in (ctypes.CDLL(None), ctypes.CDLL(torch._C.__file__)):
        if hasattr(library, "GOMP_parallel") and _is_read_by_torch(library):
            entries = (library.GOMP_parallel, library.omp_get_thread_num)
            _native.adopt_openmp(*(ctypes.cast(one, ctypes.c_void_p).value or 0 for one in entries))
            return


def _is_read_by_torch(runtime: ctypes.CDLL) -> bool:
    """Changes this thread's OpenMP thread count, and returns whether PyTorch notices."""
    threads, before = torch.get_num_threads(), runtime.omp_get_max_threads()
    runtime.omp_set_num_threads(threads + 1)
    try:
        return bool(torch.get_num_threads() == threads + 1)
    finally:
        runtime.omp_set_num_threads(before)


_adopt_openmp()
