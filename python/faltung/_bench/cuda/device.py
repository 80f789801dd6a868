"""The GPU as PyTorch shows it: its memory, its clock, and its precision."""

from __future__ import annotations

import gc
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import faltung
from faltung._bench.cuda.results import Machine
from faltung._bench.implementation import Unsupported
from faltung._bench.problem import Array

NAME = "cuda"

# A batch of calls between two events takes this long, since the GPU idles for some microseconds at
# either end.
_BATCH_SECONDS = 2e-3
_SAMPLES = 5  # A turn has at most this many batches.
_TURN_SECONDS = 0.03  # A turn has fewer batches if they would take longer than this.
# A batch has at most this many calls, since the driver's queue holds about a thousand kernels.
_MAX_CALLS = 500
_COPY_BYTES = 1 << 30
# The bandwidth is the best of this many turns, of which the first also raise the clocks of an idle
# GPU.
_COPY_TURNS = 20


def start() -> Machine:
    """Gives PyTorch the precision of Faltung's options. A DeviceError says what is missing."""
    gpu = faltung.gpus()[0]
    if not torch.cuda.is_available():
        raise faltung.DeviceError(f"PyTorch {torch.__version__} cannot use the {gpu.name}")
    info = faltung.info()
    backends, is_fast = torch.backends, info.accuracy == "fast"
    backends.cudnn.allow_tf32 = backends.cuda.matmul.allow_tf32 = is_fast
    backends.cuda.matmul.allow_fp16_reduced_precision_reduction = is_fast
    backends.cuda.matmul.allow_bf16_reduced_precision_reduction = is_fast
    return Machine(
        info.version,
        f"{gpu.name} ({gpu.architecture})",
        gpu.libraries,
        str(torch.__version__),
        info.accuracy,
        torch.cuda.get_device_properties(gpu.index).L2_cache_size,
        _bandwidth() / 1e9,
    )


def is_usable() -> bool:
    """Returns False after a fault such as a bad address, which ruins the GPU for the process."""
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True


def upload(array: Array, dtype: str) -> Any:
    """Copies an array to the GPU, with the same strides."""
    strides = [stride // array.itemsize for stride in array.strides]
    if min(strides, default=0) < 0:
        raise Unsupported("no negative strides")
    span = 1 + sum((size - 1) * stride for size, stride in zip(array.shape, strides, strict=True))
    memory = np.lib.stride_tricks.as_strided(array, (span,), (array.itemsize,))
    tensor = torch.from_numpy(memory).to(NAME).to(getattr(torch, dtype))
    return tensor.as_strided(array.shape, strides)


def in_layout(layout: str, tensor: Any) -> Any:
    if layout != "channels-last" or tensor.ndim < 3:
        return tensor
    # contiguous() would leave the strides of a single channel as they are.
    return tensor.new_empty(tensor.movedim(1, -1).shape).movedim(-1, 1).copy_(tensor)


def seconds(call: Callable[[], object], count: int = 1) -> float:
    """Times a call with CUDA events.

    The stream starts empty, so the time to queue the work counts wherever the GPU waits for it.
    """
    first, last = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize()
    gc.disable()
    try:
        first.record()
        for _ in range(count):
            call()
        last.record()
    finally:
        gc.enable()
    last.synchronize()
    return float(first.elapsed_time(last)) / 1e3 / count


def take_turn(call: Callable[[], object]) -> float:
    """Returns the median time of a call, after one that warms the caches and the allocator."""
    estimate = seconds(call)
    if estimate < _BATCH_SECONDS / 4:  # A lone call is mostly latency.
        estimate = seconds(call, 4)
    estimate = max(estimate, _BATCH_SECONDS / _MAX_CALLS)
    count = max(1, round(_BATCH_SECONDS / estimate))
    samples = min(max(1, round(_TURN_SECONDS / (count * estimate))), _SAMPLES)
    return statistics.median(seconds(call, count) for _ in range(samples))


def _bandwidth() -> float:
    source = torch.rand(_COPY_BYTES // 4, device=NAME)
    target = torch.empty_like(source)
    best = min(take_turn(lambda: target.copy_(source)) for _ in range(_COPY_TURNS))
    return 2 * _COPY_BYTES / best
