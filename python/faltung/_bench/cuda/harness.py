"""Checks implementations on a GPU, and times those that are right in alternating rounds."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import torch

from faltung._bench.cuda import device
from faltung._bench.cuda.results import TUNED, UNTUNED
from faltung._bench.implementation import Implementation, Unsupported
from faltung._bench.race import describe
from faltung._bench.results import Entry

Result = TypeVar("Result")
EntryAndBuilder = tuple[Entry, Callable[[], Implementation]]
# A validator returns what is wrong with a result, or None.
Validator = Callable[[Entry, Any], str | None]

_ROUND_BUDGET_SECONDS = 0.3  # Rounds that take longer than this are fewer, but at least two.


class Harness:
    """Runs each library's work on a thread of its own, and Faltung's on the caller's.

    PyTorch keeps the cuDNN plan of a shape in a thread-local cache, whose key leaves out
    cudnn.benchmark. On one thread, both settings would run the plan of whichever came first.
    """

    def __init__(self, rounds: int) -> None:
        self._rounds = rounds
        self._threads = {library: ThreadPoolExecutor(1) for library in (UNTUNED, TUNED)}

    def run(self, library: str, work: Callable[[], Result]) -> Result:
        def whole() -> Result:
            torch.cuda.synchronize()  # This also gives a new thread its CUDA context.
            with torch.no_grad():
                result = work()
            # A kernel's fault is then raised for the library that caused it.
            torch.cuda.synchronize()
            return result

        torch.backends.cudnn.benchmark = library == TUNED  # The process has only one such flag.
        thread = self._threads.get(library)
        return thread.submit(whole).result() if thread else whole()

    def race(self, builders: Iterable[EntryAndBuilder], validate: Validator) -> tuple[Entry, ...]:
        """Returns the entries, each with a time or with the reason that it has none."""
        entries: dict[str, Entry] = {}
        implementations: dict[str, Implementation] = {}
        for entry, build in builders:
            try:
                implementation = self.run(entry.library, build)
                result = self.run(entry.library, partial(_in_scope, implementation, lambda f: f()))
                entry = replace(entry, algorithm=implementation.algorithm)
                if fault := validate(entry, result):
                    entry = replace(entry, fault=f"wrong result: {fault}")
                else:
                    implementations[entry.name] = implementation
            except Unsupported as reason:
                entry = replace(entry, unsupported=str(reason))
            except Exception as error:  # Each library has errors of its own.
                if not device.is_usable():
                    raise RuntimeError(f"in {entry.name}: {error}") from error
                entry = replace(entry, fault=describe(error))
            entries[entry.name] = entry

        medians: dict[str, list[float]] = {name: [] for name in implementations}
        deadline = time.monotonic() + self._rounds * _ROUND_BUDGET_SECONDS
        for done in range(self._rounds):
            if done >= 2 and time.monotonic() > deadline:
                break
            for name, implementation in implementations.items():
                turn = partial(_in_scope, implementation, device.take_turn)
                medians[name].append(self.run(entries[name].library, turn))
        for name, times in medians.items():
            entries[name] = replace(entries[name], seconds=min(times), rounds=tuple(times))
        return tuple(entries.values())


def _in_scope(implementation: Implementation, use: Callable[[Callable[[], Any]], Result]) -> Result:
    with implementation.scope():
        return use(implementation.call)
