"""Runs OpenVINO in float32, tuned for latency, on memory that it shares with NumPy."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from faltung._bench.implementation import Implementation, Variants
from faltung._bench.peers.onnx_model import make_model
from faltung._bench.problem import Array, Convolution, Product


def _import_runtime() -> Any:
    """Imports OpenVINO without its model converter, whose import sends telemetry."""
    converter = "openvino.tools.ovc"
    modules: dict[str, Any] = sys.modules
    modules.setdefault(converter, None)  # Importing a None raises ImportError.
    try:
        return importlib.import_module("openvino")
    finally:
        if modules[converter] is None:
            del modules[converter]


openvino = _import_runtime()

VERSION = openvino.__version__.partition("-")[0]


def variants(problem: Convolution | Product, threads: int) -> Variants:
    if isinstance(problem, Product):
        return {}
    return {
        "": partial(_request, problem, threads, channels_last=False),
        "channels-last": partial(_request, problem, threads, channels_last=True),
    }


@cache
def _core() -> Any:
    return openvino.Core()


def _compile(model: Any, threads: int) -> Any:
    configuration = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",  # Some CPUs default to 16 bits.
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,  # Otherwise it may use fewer threads than the others.
    }
    return _core().compile_model(model, "CPU", configuration).create_infer_request()


def network(path: Path, arrays: list[Array], threads: int) -> Callable[[], Any]:
    model = _core().read_model(str(path))
    # OpenVINO is faster with fixed shapes.
    model.reshape({at: list(array.shape) for at, array in enumerate(arrays)})
    request = _compile(model, threads)
    return lambda: request.infer(arrays, share_inputs=True, share_outputs=True).to_tuple()


def _request(conv: Convolution, threads: int, *, channels_last: bool) -> Implementation:
    model = make_model(conv, channels_last=channels_last)
    request = _compile(_core().read_model(model.serialized), threads)
    for name, array in model.inputs.items():
        request.set_tensor(name, openvino.Tensor(array, shared_memory=True))
    request.set_output_tensor(openvino.Tensor(model.output, shared_memory=True))
    # This calls the binding itself, since its Python wrapper spends microseconds on its arguments.
    infer = openvino._pyopenvino.InferRequest.infer
    return Implementation(partial(infer, request, {}, True, False), lambda _: model.result)
