"""Allocates PyTorch's own storages for results, and reuses the large ones.

Only a storage from PyTorch's allocator can be resized. But that allocator gives large blocks back
to the system, and touching fresh pages costs more than a thin convolution does. Nothing tells when
a storage is dropped, so a steady loop's storages are held here for a moment, and one is handed out
again when nobody else holds it.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
import weakref
from collections import deque
from typing import Any

import torch

from faltung import _native

MIN_HELD_BYTES = 128 << 10  # From about this size, malloc returns freed memory to the system.
_MIN_HUGE_BYTES = 4 << 20  # A block of this size contains a whole huge page wherever it starts.
# An idle storage is held this long. In a slower loop, page faults are a small part of the work.
_HELD_SECONDS = 1.0
_REMEMBERED_SIZES = 256  # This many sizes are remembered: those of a deep network's training step.
_MAX_HELD_BYTES: int = _native.POOL_LIMIT

_CPU = torch.device("cpu")


def _new_storage(size: int) -> Any:
    storage = torch.UntypedStorage(size, device=_CPU)
    if size >= _MIN_HUGE_BYTES:
        _native.advise_huge_pages(storage.data_ptr(), size)
    return storage


class _Held:
    """A storage that was handed out, and may or may not be in use."""

    __slots__ = ("address", "references", "size", "storage", "taken_at")

    def __init__(self, size: int) -> None:
        self.storage, self.size = _new_storage(size), size
        self.address, self.references = self.storage.data_ptr(), sys.getrefcount(self.storage)
        self.taken_at = 0.0

    def is_idle(self) -> bool:
        """Whether nothing else refers to the storage, and its last user left it as it was made."""
        return bool(
            sys.getrefcount(self.storage) == self.references
            and torch._C._storage_Use_Count(self.storage._cdata) == 1
            and weakref.getweakrefcount(self.storage) == 0
            and (self.storage.data_ptr(), self.storage.nbytes()) == (self.address, self.size)
            and self.storage.resizable()
        )


class _Pool:
    """The storages that are held. Whoever changes it holds its lock."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        # The storages are listed by size, each list in the order in which they were taken.
        self.held: dict[int, list[_Held]] = {}
        self.bytes = 0
        self.missed: deque[int] = deque(maxlen=_REMEMBERED_SIZES)
        self.has_sweeper = False  # Whether a thread is running that drops old storages.

    def take(self, size: int) -> Any:
        alike = self.held.get(size, [])
        for one in reversed(alike):  # The latest is the likeliest to be in a cache.
            if one.is_idle():
                alike.remove(one)
                break
        else:
            if not self._admits(size):
                return _new_storage(size)
            one = _Held(size)
            self.held[size], self.bytes = alike, self.bytes + size
        one.taken_at = time.monotonic()
        alike.append(one)
        return one.storage

    def _admits(self, size: int) -> bool:
        """Whether to hold a new storage. A size that comes for the first time may never recur."""
        if size not in self.missed and size not in self.held:
            self.missed.append(size)
            return False
        if self.bytes + size > _MAX_HELD_BYTES:
            return False
        if not self.has_sweeper:
            try:
                threading.Thread(target=self._sweep, name="faltung-storages", daemon=True).start()
            except RuntimeError:  # The system has no more threads, or Python is shutting down.
                return False
            self.has_sweeper = True
        return True

    def _sweep(self) -> None:
        while True:
            time.sleep(_HELD_SECONDS)
            with self.lock:
                self.drop_older(time.monotonic() - _HELD_SECONDS)
                if not self.held:
                    self.has_sweeper = False
                    return

    def drop_older(self, taken_before: float) -> None:
        """Drops old storages. An idle one is freed now, and one in use with its last tensor."""
        young = {
            size: [one for one in alike if one.taken_at >= taken_before]
            for size, alike in self.held.items()
        }
        self.held = {size: alike for size, alike in young.items() if alike}
        self.bytes = sum(size * len(alike) for size, alike in self.held.items())


_pool = _Pool()


def allocate(size: int) -> tuple[Any, int] | None:
    """Returns a resizable storage of that size and its address, or None if memory is short."""
    pool = _pool
    try:
        # A signal's handler may have interrupted the lock's owner, so a busy pool is passed over.
        if size >= MIN_HELD_BYTES and not pool.lock.locked():
            with pool.lock:
                storage = pool.take(size)
        else:
            storage = _new_storage(size)
    except RuntimeError:  # The library then tries for itself, and raises a MemoryError.
        release()
        return None
    return storage, storage.data_ptr()


def idle_bytes() -> int:
    return sum(one.size for alike in list(_pool.held.values()) for one in alike if one.is_idle())


def release() -> None:
    """Drops all storages. The sweeping thread then finds its pool empty, and ends."""
    global _pool
    old, _pool = _pool, _Pool()
    old.held = {}


os.register_at_fork(after_in_child=release)
atexit.register(release)  # A daemon thread must not be freeing a storage while Python shuts down.
