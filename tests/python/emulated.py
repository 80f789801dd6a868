"""Makes PyTorch's CPU tensors stand for CUDA ones, on the emulated library of tests/cuda.

That library's GPU memory is the host's. Only PyTorch is patched: a tensor counts as being on
cuda:0 unless `cpu()` or `cuda(1)` made its memory, and `torch.cuda` gets streams, graphs and an
allocator that keep books.
"""

import contextlib
import ctypes
import itertools
import math
import os
import sys
import threading
import types
import weakref

import torch
from torch import _C

ALIGNMENT = 256
HOST = -1


class Machine(ctypes.Structure):
    """As in tests/cuda/emulated/machine.hpp."""

    _fields_ = [
        (name, ctypes.c_int64)
        for name in (
            *("free_bytes", "largest_block", "capturing", "has_driver", "refuses_hungry"),
            *("live_blocks", "refused_blocks", "launches"),
            *("waits", "engines_built", "engines_compiled", "last_stream", "last_gpu"),
        )
    ]


def machine():
    """None unless FALTUNG_CUDA_LIBRARY names the emulated library."""
    path = os.environ.get("FALTUNG_CUDA_LIBRARY", "")
    if "emulated" not in os.path.basename(path):
        return None
    entry = ctypes.CDLL(path).faltung_emulated_machine
    entry.restype = ctypes.POINTER(Machine)
    return entry().contents


class Stream:
    """Its work is done at once, but a sleep counts as pending until somebody waits."""

    _addresses = itertools.count(0, 16)

    def __init__(self):
        self.cuda_stream, self.asleep_at = next(self._addresses), None
        _streams[self.cuda_stream] = self

    def query(self):
        return self.asleep_at != machine().waits

    def synchronize(self):
        machine().waits += 1

    def wait_stream(self, other):
        pass


_streams = {}
_DEFAULT_STREAM = Stream()


class _Thread(threading.local):
    stream, gpu, graph = _DEFAULT_STREAM, 0, None


class _Books:
    allocated = peak = 0


thread, _books = _Thread(), _Books()


@contextlib.contextmanager
def _setting(name, value):
    before = getattr(thread, name)
    setattr(thread, name, value)
    try:
        yield
    finally:
        setattr(thread, name, before)


def on_stream(stream):
    return _setting("stream", stream)


def _index_of(tensor):
    """None if it is no dense CPU tensor, and so stands for nothing."""
    if type(tensor).__name__ in ("FakeTensor", "FunctionalTensor"):
        return None
    with _C.DisableTorchFunction():
        if not _C.TensorBase.is_cpu.__get__(tensor):
            return None
        try:
            return getattr(tensor.untyped_storage(), "gpu", 0)
        except RuntimeError:
            return 0


def _located(name, answer):
    own = getattr(_C.TensorBase, name)

    def ask(tensor):
        if (index := _index_of(tensor)) is not None:
            return answer(index)
        return own(tensor) if callable(own) else own.__get__(tensor)

    return ask


def _release(size):
    _books.allocated -= size


def _empty(shape, strides, dtype):
    """Full of NaN, so that what is left unwritten shows."""
    assert type(shape) is tuple
    assert type(strides) is tuple
    size = math.prod(shape) * dtype.itemsize
    if size > machine().largest_block:
        raise torch.cuda.OutOfMemoryError("CUDA out of memory")
    with _C.DisableTorchFunction():
        storage = torch.UntypedStorage(size + ALIGNMENT).fill_(0xFF)
        offset = -storage.data_ptr() % ALIGNMENT // dtype.itemsize
        tensor = torch.empty(0, dtype=dtype).set_(storage, offset, shape, strides)
    storage.gpu = thread.gpu
    _books.allocated += size
    _books.peak = max(_books.peak, _books.allocated)
    weakref.finalize(storage, _release, size)
    return tensor


def _cuda(tensor, device=None):
    copy = tensor.clone()
    copy.untyped_storage().gpu = device or 0
    return copy


def _cpu(tensor):
    machine().waits += 1
    return _cuda(tensor, HOST)


def _item(tensor):
    machine().waits += bool(tensor.is_cuda)
    return _C.TensorBase.item(tensor)


def _sleep(cycles):
    thread.stream.asleep_at = machine().waits


class Graph:
    """It replays only Faltung's calls, into the tensors that they returned."""

    def __init__(self):
        self.calls = []

    def replay(self):
        for call, result in self.calls:
            with torch.no_grad():
                result.copy_(call())


@contextlib.contextmanager
def _capture(graph):
    machine().capturing, waits = 1, machine().waits
    try:
        with on_stream(Stream()), _setting("graph", graph):
            yield
    finally:
        machine().capturing = 0
    assert machine().waits == waits


def watched(call):
    """A framework's `call`, checked for its stream and memory, and recorded by a graph."""
    state = machine()

    def watch(entry, arrays, settings):
        launches = state.launches
        result = call(entry, arrays, settings)
        if state.launches != launches and threading.active_count() == 1:
            assert state.last_stream == thread.stream.cuda_stream
            if thread.graph is not None:
                thread.graph.calls.append((lambda: call(entry, arrays, settings), result))
        assert state.live_blocks == 0
        return result

    return watch


def _statistics(device=None):
    current = {"allocated_bytes": _books.allocated, "reserved_bytes": _books.peak}
    return {name: {"all": {"current": value}} for name, value in current.items()}


def install(patch):
    """`patch` is a MonkeyPatch."""
    from faltung._torch_interop import cuda

    def put(owner, **attributes):
        for name, value in attributes.items():
            patch.setattr(owner, name, value, raising=False)

    put(
        torch.Tensor,
        is_cuda=property(_located("is_cuda", lambda index: index != HOST)),
        is_cpu=property(_located("is_cpu", lambda index: index == HOST)),
        get_device=_located("get_device", int),
        cuda=_cuda,
        cpu=_cpu,
        item=_item,
        __float__=lambda tensor: float(_item(tensor)),
    )
    put(
        _C,
        _cuda_getDevice=lambda: thread.gpu,
        _cuda_getCurrentRawStream=lambda index: thread.stream.cuda_stream,
    )
    put(_C._dynamo.guards, _empty_strided_cuda=_empty)
    put(
        torch.cuda,
        Stream=Stream,
        ExternalStream=_streams.__getitem__,
        CUDAGraph=Graph,
        graph=_capture,
        stream=on_stream,
        current_stream=lambda: thread.stream,
        device=lambda index: _setting("gpu", index),
        synchronize=_DEFAULT_STREAM.synchronize,
        set_sync_debug_mode=lambda mode: None,
        _sleep=_sleep,
        memory_allocated=lambda: _books.allocated,
        memory_reserved=lambda: _books.peak,
        max_memory_allocated=lambda: _books.peak,
        reset_peak_memory_stats=lambda: setattr(_books, "peak", _books.allocated),
        memory_stats_as_nested_dict=_statistics,
        is_bf16_supported=lambda *_, **__: True,
    )
    put(torch.cuda.amp.common, amp_definitely_not_available=lambda: False)
    put(cuda, call=watched(cuda.call))


def install_in_dynamo(patch):
    """It answers for a tensor by its own rules."""
    from torch._dynamo.variables import ConstantVariable, TensorVariable

    for name, value in (("is_cuda", True), ("is_cpu", False)):
        answer = staticmethod(lambda _, value=value: ConstantVariable.create(value))
        patch.setattr(TensorVariable, f"method_attr_{name}", answer, raising=False)


def install_cupy(patch):
    import emulated_cupy

    stand_in = types.ModuleType("cupy")
    vars(stand_in).update(vars(emulated_cupy))
    patch.setitem(sys.modules, "cupy", stand_in)
    from faltung import _cupy

    patch.setattr(_cupy, "call", watched(_cupy.call))
    return stand_in
