"""Measures quantized models beside their float twins, and beside the peers on the same file."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

import faltung
from faltung._bench import network_race, networks, shipped
from faltung._bench.metrics import Metric
from faltung._bench.problem import Array
from faltung._bench.results import FALTUNG, Measurement, milliseconds

_TWIN = f"{FALTUNG} in float32"


def quantize(source: Path, target: Path, samples: list[dict[str, Array]], **settings: Any) -> None:
    """Runs ONNX Runtime's static quantizer, by default in the form that suits its kernels best."""
    from onnxruntime import quantization

    batches = iter(samples)
    reader = SimpleNamespace(get_next=lambda: next(batches, None))
    usual = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}
    logging.disable(logging.WARNING)
    try:
        quantization.quantize_static(source, target, reader, **usual | settings)
    finally:
        logging.disable(logging.NOTSET)


@contextmanager
def _twins(name: str) -> Iterator[tuple[Path, Path, list[Array]]]:
    """Yields the float file, the quantized file and an input."""
    if name == "minilm":
        from huggingface_hub import hf_hub_download

        real, quantized = (
            Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx"))
            for file in ("model", "model_quantized")
        )
        yield real, quantized, list(shipped.inputs_of(name, faltung.load(quantized)).values())
        return
    with networks.exported(name) as (_, example, real), tempfile.TemporaryDirectory() as folder:
        quantized = Path(folder) / "quantized.onnx"
        quantize(real, quantized, [{"image": example.numpy()}])
        yield real, quantized, [example.numpy()]


def race(name: str, peers: list[str], rounds: int) -> list[Measurement]:
    with _twins(name.removesuffix(":int8")) as (real, quantized, arrays):
        twin, model = faltung.load(real), faltung.load(quantized)
        variants = {_TWIN: network_race.from_file(real, arrays, [], twin)[FALTUNG]}
        variants |= network_race.from_file(quantized, arrays, peers, model)
        outcome = network_race.race(variants, rounds)
    # One rounding that falls the other way changes all later layers. So no two runtimes agree
    # closely, and each is judged by its distance from the float model.
    errors, ours = outcome.errors, outcome.seconds[FALTUNG]
    theirs = min((errors[peer] for peer in errors if peer != FALTUNG), default=None)
    distance = f"{errors[FALTUNG]:.1%} from float32"
    excess = errors[FALTUNG] / theirs if theirs else None
    lead, memory = outcome.seconds[_TWIN] / ours, model.held_bytes / twin.held_bytes
    return [
        *networks.checks_of(
            name,
            replace(outcome, errors={}),
            outcome.fastest_peer,
            Metric.QUANTIZED_LEAD,
        ),
        Measurement(
            f"{name}, over float32",
            f"{lead:.2f}x of {milliseconds(outcome.seconds[_TWIN])} ms",
            {Metric.QUANTIZED_SPEEDUP: lead},
        ),
        Measurement(
            f"{name}, memory",
            f"{model.held_bytes / 2**20:.0f} MiB, {memory:.2f}x float32",
            {Metric.QUANTIZED_MEMORY: memory},
        ),
        Measurement(
            f"{name}, error",
            f"{distance}, {excess:.2f}x the nearest peer's" if excess else distance,
            {Metric.QUANTIZED_ERROR: excess},
            wrong=not np.isfinite(errors[FALTUNG]) or (excess or 0) > 2,
        ),
    ]
