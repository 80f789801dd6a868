"""Races a training step under `torch.compile` against eager PyTorch and Inductor.

Run as a module, it prints the time of a first step and the memory of later ones, which need a new
process.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

import faltung
from faltung._bench import architectures, networks, timing, training
from faltung._bench.implementation import Implementation
from faltung._bench.metrics import Metric
from faltung._bench.network_race import TOLERANCE
from faltung._bench.race import measure_peak
from faltung._bench.results import FALTUNG, Measurement, error_measurement, milliseconds

_EAGER, _COMPILER = "pytorch", "inductor"
_BATCHES = {"resnet18": 16, "mobilenet_v2": 16, "resnet50": 8, "unet": 2}


def _prepared(network: str, backend: str, form: str) -> tuple[Any, Any]:
    example = networks.example_for(network, _BATCHES.get(network))
    layout = training.FORMATS[form]
    model = architectures.build(network, example).to(memory_format=layout).train()
    if backend != _EAGER:
        model = torch.compile(model, backend=backend, dynamic=False)
    return model, example.contiguous(memory_format=layout)


def _step(network: str, backend: str, form: str) -> Callable[[], None]:
    model, x = _prepared(network, backend, form)
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        output = model(x)
    return training.step_of(model, x, training.criterion_for(output))


def _outcome(network: str, backend: str) -> dict[str, Any]:
    """Returns the results of a step without dropout, in float64.

    In float32, an untrained network's batch norms magnify rounding until a wrong gradient could
    hide in it.
    """
    model, x = _prepared(network, backend, "channels-first")
    for layer in model.double().modules():
        layer.training = not isinstance(layer, nn.Dropout)
    output = model(x[:2].double())
    training.criterion_for(output)(output).backward()
    gradients = [parameter.grad for parameter in model.parameters()]
    tensors = {"output": [output.detach()], "statistics": model.buffers(), "gradients": gradients}
    return {what: torch.cat([one.flatten() for one in some]) for what, some in tensors.items()}


def _agreement(name: str, network: str) -> list[Measurement]:
    ours, stock = (_outcome(network, backend) for backend in (FALTUNG, _EAGER))
    errors = {
        what: float(torch.dist(ours[what], stock[what]) / stock[what].norm()) for what in stock
    }
    return [
        error_measurement(f"{name}, error of the {what}", Metric.ERROR, error, TOLERANCE)
        for what, error in errors.items()
    ]


def _kibibytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _measure_here(network: str, backend: str, form: str) -> tuple[float, int]:
    """Returns the first step's seconds, and the KiB that later steps take at their peak."""
    step, start = _step(network, backend, form), time.perf_counter()
    step()
    seconds = time.perf_counter() - start
    faltung.release_memory()  # This also trims malloc's heap.
    idle = _kibibytes("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")
    for _ in range(3):
        step()
    return seconds, _kibibytes("VmHWM") - idle


def _in_new_processes(name: str, network: str, forms: dict[str, str]) -> list[Measurement]:
    """Inductor runs twice: with an empty cache, and with what that run has left there."""
    if sys.platform != "linux":
        return [Measurement(f"{name}, peak memory", "only Linux tells", {Metric.STEP_MEMORY: None})]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache}
        command = [sys.executable, "-m", __name__, str(torch.get_num_threads()), network]
        (ours, memory), (_, eager), (cold, _), (warm, _) = (
            json.loads(subprocess.check_output([*command, one, forms[one]], env=environment))
            for one in (FALTUNG, _EAGER, _COMPILER, _COMPILER)
        )
    first = f"{ours:.1f} s; {_COMPILER} {cold:.1f} s, and {warm:.1f} s from its cache"
    peak = f"{memory >> 10} MiB, {memory / eager:.2f}x {_EAGER}"
    return [
        Measurement(f"{name}, first step", first, {Metric.FIRST_STEP_LEAD: cold / ours}),
        Measurement(f"{name}, peak memory", peak, {Metric.STEP_MEMORY: memory / eager}),
    ]


def _spellings(rounds: int) -> Measurement:
    steps = {
        network: Implementation(_step(network, FALTUNG, "channels-first"))
        for network in ("signal", "signal-column")
    }
    for step in steps.values():
        step.call()
    timings = timing.time_in_turn(steps, 3 * rounds, partial(measure_peak, "float32"))
    faster, slower = sorted(map(timings.best, steps))
    spread = slower / faster - 1
    measured = f"{spread:.1%} apart"
    return Measurement(
        "signal:compiled, its two spellings", measured, {Metric.SPELLING_SPREAD: spread}
    )


def race(name: str, rounds: int) -> list[Measurement]:
    """Races one of `workloads.COMPILED_STEPS`. Nothing is timed unless the results agree."""
    torch.set_num_threads(faltung.get_num_threads())
    torch.compiler.reset()
    network = name.partition(":")[0]
    agreement = _agreement(name, network)
    if any(check.wrong for check in agreement):
        return agreement

    formats = training.formats_for(networks.example_for(network))
    groups = {one: [f"{one} {form}" for form in formats] for one in (_EAGER, _COMPILER, FALTUNG)}
    steps = {one: _step(network, *one.split()) for group in groups.values() for one in group}
    for step in steps.values():
        step()
    timings = timing.time_in_turn(
        {one: Implementation(step) for one, step in steps.items()},
        3 * rounds,
        partial(measure_peak, "float32"),
        groups=list(groups.values()),
    )
    best = {backend: min(group, key=timings.best) for backend, group in groups.items()}
    ours, eager, compiled = (timings.best(best[one]) for one in (FALTUNG, _EAGER, _COMPILER))
    lead = min(eager, compiled) / ours
    peers = f"{_EAGER} {milliseconds(eager)} ms, {_COMPILER} {milliseconds(compiled)} ms"
    speed = Measurement(
        name, f"{milliseconds(ours)} ms, {lead:.2f}x; {peers}", {Metric.TRAINING_LEAD: lead}
    )
    del steps
    forms = {backend: variant.split()[1] for backend, variant in best.items()}
    spellings = [_spellings(rounds)] if network == "signal" else []
    return [speed, *spellings, *_in_new_processes(name, network, forms), *agreement]


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[1]))
    print(json.dumps(_measure_here(*sys.argv[2:])))
