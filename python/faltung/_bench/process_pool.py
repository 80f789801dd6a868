"""Measures a pool of more processes than cores, each of which runs a small policy network."""

from __future__ import annotations

import contextlib
import importlib.util
import itertools
import multiprocessing
import statistics
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

import faltung
from faltung._bench.metrics import Metric
from faltung._bench.results import Measurement

_WORKERS = 8
_WIDTHS = (128, 256, 256, 16)
_BATCHES = (1, 64)  # The batches are a step of one environment, and of a vector of them.
_TURN_SECONDS = 0.4
# In this time every worker gets its task, and the last turn's threads go to sleep.
_SETTLING_SECONDS = 0.3


@cache
def _network(library: str, batch: int) -> Callable[[], Any]:
    generator = np.random.default_rng(0)
    x = generator.standard_normal((batch, _WIDTHS[0]), np.float32)
    weights = [
        (
            generator.standard_normal((out, width), np.float32) / width**0.5,
            generator.standard_normal(out, np.float32),
        )
        for width, out in itertools.pairwise(_WIDTHS)
    ]
    layers: list[Callable[[Any], Any]]
    if library == "faltung":
        layers = [faltung.Linear(w, b, activation="relu") for w, b in weights]
    elif library == "numpy":
        layers = [lambda y, w=w, b=b: np.maximum(y @ w.T + b, 0) for w, b in weights]  # type: ignore[misc]
    else:
        import torch

        x = torch.from_numpy(x)
        tensors = [(torch.from_numpy(w), torch.from_numpy(b)) for w, b in weights]
        layers = [lambda y, p=p: torch.nn.functional.linear(y, *p).relu_() for p in tensors]  # type: ignore[misc]

    def step() -> Any:
        y = x
        for layer in layers:
            y = layer(y)
        return y

    return step


def _prepare(library: str, ready: Any) -> None:
    for batch in _BATCHES:
        _network(library, batch)()
    ready.wait()


def _count_steps(library: str, threads: int | None, batch: int, start: float) -> int:
    step, steps = _network(library, batch), 0
    time.sleep(max(0, start - time.monotonic()))
    with faltung.options(threads=threads):
        while time.monotonic() < start + _TURN_SECONDS:
            step()
            steps += 1
    return steps


def compare(rounds: int, seed: int) -> list[Measurement]:
    """Counts the steps of each library, at its defaults and in processes of its own."""
    implementations: dict[str, tuple[str, int | None]] = {
        "Faltung": ("faltung", None),
        "one thread a worker": ("faltung", 1),
        "NumPy": ("numpy", None),
    }
    checks = []
    if importlib.util.find_spec("torch"):
        implementations["PyTorch"] = ("torch", None)
    else:
        checks.append(
            Measurement(
                f"{_WORKERS} workers, against PyTorch",
                "it is not installed",
                {Metric.POOL_LEAD: None},
            )
        )
    context = multiprocessing.get_context("spawn")  # A peer's threads may not survive a fork.
    with contextlib.ExitStack() as stack:
        pools = {}
        for library in dict.fromkeys(library for library, _ in implementations.values()):
            ready = context.Barrier(_WORKERS + 1)
            pools[library] = stack.enter_context(context.Pool(_WORKERS, _prepare, (library, ready)))
            ready.wait(timeout=300)
        for batch in _BATCHES:
            steps: dict[str, list[int]] = {name: [] for name in implementations}
            for _, (name, (library, threads)) in itertools.product(
                range(rounds), implementations.items()
            ):
                task = (library, threads, batch, time.monotonic() + _SETTLING_SECONDS)
                steps[name].append(sum(pools[library].starmap(_count_steps, [task] * _WORKERS, 1)))
            own = statistics.median(steps.pop("Faltung"))
            for name, counts in steps.items():
                ratio, is_own = (
                    own / statistics.median(counts),
                    implementations[name][0] == "faltung",
                )
                metric = Metric.POOL_LEAD_OVER_ONE_THREAD if is_own else Metric.POOL_LEAD
                title = f"{_WORKERS} workers, batch {batch}, against {name}"
                checks.append(Measurement(title, f"{ratio:.2f}x", {metric: ratio}))
    return checks
