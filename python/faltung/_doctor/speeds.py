"""Measures the machine's limits, and each library's speed on one thread and on all of its own."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import threadpoolctl
from numpy.lib.stride_tricks import sliding_window_view

import faltung
from faltung._bench.implementation import Scope
from faltung._bench.problem import Array
from faltung._bench.timing import wait_until_idle

PRODUCT, CONVOLUTION = "product", "convolution"
_SIDE = 1024
_CHANNELS, _SIZE, _BATCH = 64, 56, 2
WORK = {
    PRODUCT: f"{_SIDE}x{_SIDE} by {_SIDE}x{_SIDE}",
    CONVOLUTION: f"3x3, {_CHANNELS} to {_CHANNELS} channels, on {_BATCH} maps of {_SIZE}x{_SIZE}",
}
_FLOPS = {PRODUCT: 2 * _SIDE**3, CONVOLUTION: 2 * _BATCH * (_CHANNELS * _SIZE * 3) ** 2}

MIN_WORKSPACE = 256 << 10  # With a smaller workspace, one call could take many seconds.
# Each figure takes this long, which is many of the ticks by which the scheduler counts time.
_SECONDS = 0.2


@dataclass(frozen=True)
class Limits:
    peak_gflops: float
    bandwidth_gbps: float


@dataclass(frozen=True)
class Rate:
    gflops: float  # The rate of the fastest call.
    busy_cores: float  # The process's CPU time over the wall time.


@dataclass(frozen=True)
class Speed:
    library: str
    work: str
    one_thread: Rate
    all_threads: Rate


def measure_limits(threads: int, isa: str) -> Limits:
    wait_until_idle()
    with faltung.options(threads=threads, isa=isa):
        peak = max(faltung.measure_peak(seconds=0.03) for _ in range(4))
        return Limits(peak, faltung.measure_bandwidth())


def measure_speeds(with_torch: bool) -> list[Speed]:
    generator = np.random.default_rng(0)
    shapes = (_SIDE, _SIDE), (_BATCH, _CHANNELS, _SIZE + 2, _SIZE + 2), (_CHANNELS, _CHANNELS, 3, 3)
    a, x, w = (generator.standard_normal(shape, np.float32) for shape in shapes)
    b = a.copy()  # NumPy has a short cut for a matrix and its own transpose.
    libraries: list[tuple[str, Scope, Callable[[], object], Callable[[], object]]] = [
        (
            "Faltung",
            _one_faltung_thread,
            partial(faltung.matmul, a, b),
            partial(faltung.conv2d, x, w),
        ),
        ("NumPy", _one_blas_thread, partial(np.matmul, a, b), partial(_im2col_conv, x, w)),
    ]
    if with_torch:
        torch = sys.modules["torch"]
        ta, tb, tx, tw = map(torch.from_numpy, (a, b, x, w))
        libraries.append(
            ("PyTorch", _one_torch_thread, partial(torch.mm, ta, tb), partial(torch.conv2d, tx, tw))
        )
    speeds = []
    for name, alone, *calls in libraries:
        # The library's own threads are timed first, since lifting a limit may not restore
        # everything.
        together = [_rate(call, _FLOPS[work]) for work, call in zip(WORK, calls, strict=True)]
        with alone():
            for work, call, rate in zip(WORK, calls, together, strict=True):
                speeds.append(Speed(name, work, _rate(call, _FLOPS[work]), rate))
    return speeds


def _rate(call: Callable[[], object], flops: float) -> Rate:
    wait_until_idle()
    start, busy = time.perf_counter(), time.process_time()
    fastest, now = float("inf"), start
    while now - start < _SECONDS:
        call()
        before, now = now, time.perf_counter()
        fastest = min(fastest, now - before)
    return Rate(flops / fastest / 1e9, (time.process_time() - busy) / (now - start))


def _im2col_conv(x: Array, w: Array) -> Array:
    """Convolves by im2col, as NumPy's users do for lack of such a function."""
    windows = sliding_window_view(x, w.shape[2:], axis=(2, 3))
    return np.tensordot(windows, w, axes=((1, 4, 5), (1, 2, 3)))


_one_faltung_thread = partial(faltung.options, threads=1)
_one_blas_thread = partial(threadpoolctl.threadpool_limits, 1, user_api="blas")


@contextlib.contextmanager
def _one_torch_thread() -> Iterator[None]:
    torch = sys.modules["torch"]
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
