"""Runs ONNX Runtime with all optimisations, on inputs and an output that are bound beforehand."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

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
