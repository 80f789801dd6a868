"""Runs ONNX Runtime with all optimisations, on inputs and an output that are bound beforehand."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from faltung._bench.implementation import Implementation, Variants
from faltung._bench.peers.as_2d import build_as_2d
from faltung._bench.peers.onnx_model import make_model
from faltung._bench.problem import Array, Convolution, Product

# Official builds report their use from the moment that they load. A benchmark sends nothing.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

onnxruntime.disable_telemetry_events()

VERSION = onnxruntime.__version__

_ONLY_FATAL_LOGS = 4  # Errors arrive as exceptions too.


def variants(problem: Convolution | Product, threads: int) -> Variants:
    if isinstance(problem, Product):
        return {}
    build = partial(_session, threads=threads)
    ways: Variants = {"": partial(build, problem)}
    if problem.rank == 1:  # The blocked layout is for images alone, and does not always win.
        ways["as-2d"] = partial(build_as_2d, build, problem)
    return ways


def _open(model: bytes | str, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    options.log_severity_level = _ONLY_FATAL_LOGS
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def network(path: Path, arrays: list[Array], threads: int) -> Callable[[], Any]:
    session = _open(str(path), threads)
    names = [port.name for port in session.get_inputs()]
    return partial(session.run, None, dict(zip(names, arrays, strict=True)))


def _plain_stream(model: bytes, threads: int) -> Callable[[Array], Array]:
    session = _open(model, threads)
    names = [port.name for port in session.get_inputs()]
    outputs = [port.name for port in session.get_outputs()]
    values = [np.zeros(port.shape, np.float32) for port in session.get_inputs()]

    def stream(chunk: Array) -> Array:
        values[0] = chunk
        values[:] = session.run(outputs, dict(zip(names, values, strict=True)))
        return values[0]

    return stream


def _bound_stream(model: bytes, threads: int) -> Callable[[Array], Array]:
    """Two bindings take turns, and each reads the state that the other has written."""
    session, borrow = _open(model, threads), onnxruntime.OrtValue.ortvalue_from_numpy
    inputs, outputs = session.get_inputs(), session.get_outputs()
    first, second = ([np.zeros(port.shape, np.float32) for port in inputs] for _ in range(2))

    def bound(sources: list[Array], targets: list[Array]) -> tuple[Any, list[Array], list[Array]]:
        binding = session.io_binding()
        for port, array in zip(inputs, sources, strict=True):
            binding.bind_ortvalue_input(port.name, borrow(array))
        for port, array in zip(outputs, targets, strict=True):
            binding.bind_ortvalue_output(port.name, borrow(array))
        return binding, sources, targets

    turns = itertools.cycle([bound(first, second), bound(second, first)])

    def stream(chunk: Array) -> Array:
        binding, sources, targets = next(turns)
        sources[0][...] = chunk
        session.run_with_iobinding(binding)
        return targets[0].copy()

    return stream


# These drive a model whose first input and output are a chunk's, and whose others are its state.
STREAMS = {"run": _plain_stream, "bound": _bound_stream}


def _session(conv: Convolution, threads: int) -> Implementation:
    model = make_model(conv)
    session = _open(model.serialized, threads)
    binding = session.io_binding()
    borrow = onnxruntime.OrtValue.ortvalue_from_numpy
    for name, array in model.inputs.items():
        binding.bind_ortvalue_input(name, borrow(array))
    binding.bind_ortvalue_output(model.output_name, borrow(model.output))
    # The closure also keeps the borrowed arrays alive.
    return Implementation(partial(session.run_with_iobinding, binding), lambda _: model.result)
