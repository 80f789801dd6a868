"""Measures pretrained models as people ship them: their speed, their start and their memory."""

from __future__ import annotations

import importlib.util
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import faltung
from faltung._bench import network_race
from faltung._bench.metrics import Metric
from faltung._bench.networks import checks_of
from faltung._bench.problem import Array
from faltung._bench.results import FALTUNG, Measurement

Source = Callable[[Path], Path]  # It gives a model's file, which it may write into a folder.

# This program runs in a new process. Its time starts before the library is imported.
_FIRST_RESULT = """
import re, sys, time, numpy
inputs, threads = dict(numpy.load(sys.argv[2])), int(sys.argv[3])
start = time.perf_counter()
{run}
print(time.perf_counter() - start)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
_RUNS = (
    "import faltung; faltung.set_num_threads(threads); faltung.load(sys.argv[1])(**inputs)",
    "import onnxruntime as ort; options = ort.SessionOptions(); options.log_severity_level = 4\n"
    "options.intra_op_num_threads = threads\n"
    "ort.InferenceSession(sys.argv[1], options, ['CPUExecutionProvider']).run(None, inputs)",
)


def _published(repository: str, name: str) -> Source:
    def download(_: Path) -> Path:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(repository, name))

    return download


def _exported(repository: str, kind: str, shape: tuple[int, ...], *results: str) -> Source:
    """Exports a model of the package transformers, as `torch.onnx.export` does by default."""

    def export(folder: Path) -> Path:
        import torch
        import transformers

        whole = getattr(transformers, kind).from_pretrained(repository)

        class Tensors(torch.nn.Module):  # type: ignore[misc]
            def __init__(self) -> None:
                super().__init__()
                self.inner = whole.encoder if kind == "WhisperModel" else whole

            def forward(self, x: Any) -> Any:
                found = self.inner(x)
                return tuple(found[name] for name in results)

        path = folder / "model.onnx"
        torch.onnx.export(Tensors().eval(), (torch.zeros(shape),), path, verbose=False)
        return path

    return export


def _silero(_: Path) -> Path:
    package = importlib.util.find_spec("silero_vad")
    assert package is not None
    return Path(package.origin or "").parent / "data" / "silero_vad.onnx"


_SOURCES: dict[str, Source] = {
    "piper": _published(
        "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    ),
    "kokoro": _published("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "whisper-tiny": _exported(
        "openai/whisper-tiny", "WhisperModel", (1, 80, 3000), "last_hidden_state"
    ),
    "wav2vec2-base": _exported(
        "facebook/wav2vec2-base-960h", "Wav2Vec2ForCTC", (1, 80000), "logits"
    ),
    "vit-base": _exported(
        "google/vit-base-patch16-224", "ViTForImageClassification", (1, 3, 224, 224), "logits"
    ),
    "minilm": _published("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "detr": _exported(
        "facebook/detr-resnet-50",
        "DetrForObjectDetection",
        (1, 3, 640, 800),
        "logits",
        "pred_boxes",
    ),
    "silero-vad": _silero,
}


def inputs_of(name: str, model: faltung.Model) -> dict[str, Array]:
    rng = np.random.default_rng(0)

    def noise(*shape: Any, scale: float = 1) -> Array:
        return scale * rng.standard_normal(shape, np.float32)

    given: dict[str, Any]
    if name == "piper":  # These are 80 phonemes with their pauses. Its own noise is turned off.
        phonemes = rng.integers(14, 60, (1, 161)) * (np.arange(161) % 2)
        given = {"input": phonemes, "input_lengths": [161], "scales": np.array([0, 1, 0], "f")}
    elif name == "kokoro":
        phonemes = np.pad(rng.integers(43, 70, 48), 1)[None]
        given = {"input_ids": phonemes, "style": noise(1, 256, scale=0.1), "speed": np.ones(1, "f")}
    elif name == "minilm":
        tokens = rng.integers(1000, 9000, (1, 128))
        given = {
            "input_ids": tokens,
            "attention_mask": tokens * 0 + 1,
            "token_type_ids": tokens * 0,
        }
    elif name == "silero-vad":
        given = {
            "input": noise(1, 576, scale=0.1),
            "state": noise(2, 1, 128, scale=0.1),
            "sr": 16000,
        }
    else:
        given = {model.inputs[0]: noise(*model.inputs[0].shape or ())}
    return {port.name: np.asarray(given[port]) for port in model.inputs}


def _first_result(name: str, path: Path, inputs: Path, rounds: int) -> list[Measurement]:
    if sys.platform != "linux":
        return [
            Measurement(
                f"{name}, peak memory", "only Linux tells", {Metric.MODEL_PEAK_MEMORY: None}
            )
        ]

    def measure(run: str) -> list[float]:
        program = _FIRST_RESULT.format(run=run)
        command = [
            sys.executable,
            "-c",
            program,
            str(path),
            str(inputs),
            str(faltung.get_num_threads()),
        ]
        environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
        return list(map(float, subprocess.check_output(command, env=environment).split()))

    best = np.min([list(map(measure, _RUNS)) for _ in range(min(rounds, 3))], axis=0)
    (seconds, kib), (their_seconds, their_kib) = best.tolist()
    lead, memory = their_seconds / seconds, kib / their_kib
    return [
        Measurement(
            f"{name}, first result",
            f"{seconds:.2f} s, {lead:.2f}x onnxruntime",
            {Metric.FIRST_RESULT_LEAD: lead},
        ),
        Measurement(
            f"{name}, peak memory",
            f"{kib / 1024:.0f} MiB, {memory:.2f}x onnxruntime",
            {Metric.MODEL_PEAK_MEMORY: memory},
        ),
    ]


def _error_with_fixed_spectrum(path: Path, arrays: list[Array], folder: Path) -> float:
    """Returns the distance from ONNX Runtime's result, where both get the same result of the STFT.

    Kokoro goes on with the phases of bins that hold only rounding errors. So any two runtimes give
    other samples, unless they are given the same spectrum.
    """
    import onnx

    from faltung._bench.peers import onnxruntime

    model, changed = onnx.load(path), folder / "changed.onnx"
    transform = next(node for node in model.graph.node if node.op_type == "STFT")
    model.graph.output.add(name=transform.output[0])
    onnx.save(model, changed)
    spectrum = onnxruntime.network(changed, arrays, faltung.get_num_threads())()[-1]
    model.graph.initializer.append(onnx.numpy_helper.from_array(spectrum, transform.output[0]))
    model.graph.node.remove(transform)
    del model.graph.output[-1]
    onnx.save(model, changed)
    (theirs,) = onnxruntime.network(changed, arrays, faltung.get_num_threads())()
    return float(np.linalg.norm(faltung.load(changed)(*arrays) - theirs) / np.linalg.norm(theirs))


def race(name: str, peers: list[str], rounds: int) -> list[Measurement]:
    if not all(map(importlib.util.find_spec, ("transformers", "silero_vad"))):
        raise ImportError(f"{name} needs more packages; install the extra faltung[bench-models]")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        path = _SOURCES[name](folder)
        model = faltung.load(path)
        inputs: dict[str, Any] = inputs_of(name, model)
        arrays = list(inputs.values())
        outcome = network_race.race(network_race.from_file(path, arrays, peers, model), rounds)
        has_rival = "onnxruntime" in outcome.seconds
        if name == "kokoro":
            errors = (
                {FALTUNG: _error_with_fixed_spectrum(path, arrays, folder)} if has_rival else {}
            )
            outcome = replace(outcome, errors=errors)
        checks = checks_of(name, outcome, outcome.fastest_peer, Metric.MODEL_LEAD)
        np.savez(folder / "inputs.npz", **inputs)
        return checks + (
            _first_result(name, path, folder / "inputs.npz", rounds) if has_rival else []
        )
