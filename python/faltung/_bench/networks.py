"""Measures whole networks, at batch 1."""

from __future__ import annotations

import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import faltung
from faltung._bench import network_race
from faltung._bench.metrics import Figures, Metric
from faltung._bench.network_race import COMPILED, FROZEN, INDUCTOR, TOLERANCE, Outcome
from faltung._bench.problem import Array
from faltung._bench.results import FALTUNG, Measurement, error_measurement, milliseconds
from faltung._bench.workloads import NETWORKS, TORCHVISION

_PHOTO = (1, 3, 224, 224)
_SHAPES = {
    "fcn32s": (1, 3, 480, 640),
    "unet": (1, 3, 256, 256),
    "signal": (64, 1, 4096),
    "signal-column": (64, 1, 4096, 1),
    "inception_v3": (1, 3, 299, 299),
}

# These networks are also timed at sizes that they have not seen.
_RESIZED = ("resnet50", "mobilenet_v2", "efficientnet_b0")

# This program runs in a new process, and prints its peak memory after loading the weights.
_PEAK_MEMORY = """
import gc, re, sys
{load}
gc.collect()
open("/proc/self/clear_refs", "w").write("5")
for _ in range(2):
    model(x)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
_LOADERS = (
    "import faltung, numpy; model = faltung.load(sys.argv[1]); x = numpy.ones({shape}, 'f')",
    "import torch; from faltung._bench.architectures import Fcn32s; torch.set_grad_enabled(False)\n"
    "model = Fcn32s().eval(); x = torch.ones({shape})",
)


def example_for(name: str, batch: int | None = None) -> Any:
    import torch

    usual, *shape = _SHAPES.get(name, _PHOTO)
    return torch.randn(batch or usual, *shape, generator=torch.Generator().manual_seed(0))


@contextmanager
def exported(name: str, free: bool = False) -> Iterator[tuple[Any, Any, Path]]:
    from faltung._bench import architectures

    example = example_for(name)
    module = architectures.build(name, example)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"{name}.onnx"
        architectures.export(module, example, path, free=free)
        yield module, example, path


def checks_of(
    name: str, outcome: Outcome, peer: str | None, metric: Metric | None
) -> list[Measurement]:
    ours = outcome.seconds[FALTUNG]
    measured, ratio = f"{milliseconds(ours)} ms", None
    if peer in outcome.seconds:
        ratio = outcome.seconds[peer] / ours
        measured += f", {ratio:.2f}x {peer}"
    checks = [Measurement(name, measured, {metric: ratio} if metric else {})]
    if errors := [error for own, error in outcome.errors.items() if own.startswith(FALTUNG)]:
        worst = float(np.max(errors))  # Unlike `max`, NumPy's keeps a NaN.
        checks.append(error_measurement(f"{name}, error", Metric.ERROR, worst, TOLERANCE))
    if COMPILED in outcome.seconds:
        checks += _checks_of_compiling(name, outcome.seconds)
    return checks + [
        Measurement(f"{name}, {own}", f"failed: {why}") for own, why in outcome.faults.items()
    ]


def _checks_of_compiling(name: str, seconds: dict[str, float]) -> list[Measurement]:
    more = seconds[FROZEN] / seconds[FALTUNG] - 1
    checks = [
        Measurement(
            f"{name}, compiled and frozen", f"{more:+.0%} of time", {Metric.FROZEN_OVERHEAD: more}
        )
    ]
    eager = min(time for own, time in seconds.items() if own.startswith("pytorch"))
    for rival, theirs in {"eager": eager, "Inductor": seconds.get(INDUCTOR)}.items():
        if theirs is not None:
            ratio = theirs / seconds[COMPILED]
            measured = f"{milliseconds(seconds[COMPILED])} ms, {ratio:.2f}x {rival}"
            checks.append(Measurement(f"{name}, compiled", measured, {Metric.COMPILED_LEAD: ratio}))
    return checks


def user_model(
    path: Path, model: faltung.Model, arrays: list[Array], peers: list[str], rounds: int
) -> list[Measurement]:
    outcome = network_race.race(network_race.from_file(path, arrays, peers, model), rounds)
    steps = model.profile(*arrays).steps
    if not any("QuantizeLinear" in one.operators or "Integer" in one.operators for one in steps):
        return checks_of(path.name, outcome, outcome.fastest_peer, None)
    # One rounding that falls the other way changes all later layers, so no tolerance holds.
    checks = checks_of(path.name, replace(outcome, errors={}), outcome.fastest_peer, None)
    if (error := outcome.errors.get(FALTUNG)) is not None:
        measured = f"{error:.1e}; runtimes round a quantized model differently"
        checks.append(Measurement(f"{path.name}, error", measured, wrong=not np.isfinite(error)))
    return checks


def _race(name: str, peers: list[str], rounds: int, compiled: bool) -> Outcome:
    with exported(name) as (module, example, path):
        variants = network_race.from_module(module, example, compiled)
        return network_race.race(
            variants | network_race.from_file(path, [example.numpy()], peers), rounds
        )


def _spellings(rounds: int) -> list[Measurement]:
    variants = {}
    for name in ("signal", "signal-column"):
        with exported(name) as (_, example, path):
            ours = network_race.from_file(path, [example.numpy()], [])[FALTUNG]()
            variants[f"{FALTUNG} {name}"] = partial(lambda built: built, ours)
    seconds = network_race.race(dict(variants), 4 * rounds).seconds.values()
    apart = max(seconds) / min(seconds) - 1
    return [
        Measurement(
            "signal, its two spellings", f"{apart:.0%} apart", {Metric.SPELLING_SPREAD: apart}
        )
    ]


def _peak_memory(path: Path) -> Measurement:
    name, metric = "fcn32s, peak memory", Metric.RELATIVE_PEAK_MEMORY
    if sys.platform != "linux":
        return Measurement(name, "only Linux tells", {metric: None})
    programs = (_PEAK_MEMORY.format(load=load.format(shape=_SHAPES["fcn32s"])) for load in _LOADERS)
    ours, theirs = (
        int(subprocess.check_output([sys.executable, "-c", code, path])) for code in programs
    )
    return Measurement(
        name, f"{ours >> 10} MiB, {ours / theirs:.2f}x pytorch", {metric: ours / theirs}
    )


def _varying_sizes(rounds: int) -> list[Measurement]:
    """Measures FCN32s with a new size at each call, and its peak memory.

    Its first convolution pads by 100, so the time of a pixel counts that margin too.
    """
    with exported("fcn32s", free=True) as (_, example, path):
        memory, model = _peak_memory(path), faltung.load(path)

    def seconds_a_pixel(height: int, width: int) -> float:
        x = np.resize(example.numpy(), (1, 3, height, width))
        start = time.perf_counter()
        model(x)
        return (time.perf_counter() - start) / ((height + 198) * (width + 198))

    pick, fixed = random.Random(0).randrange, _SHAPES["fcn32s"][2:]
    seconds_a_pixel(*fixed)
    more = (
        statistics.median(
            seconds_a_pixel(pick(400, 560), pick(540, 740)) / seconds_a_pixel(*fixed)
            for _ in range(3 * rounds)
        )
        - 1
    )
    return [
        Measurement(
            "fcn32s, a new size at each call",
            f"{more:+.0%} for a pixel",
            {Metric.NEW_SIZE_OVERHEAD: more},
        ),
        memory,
    ]


def _new_size(name: str, rounds: int) -> list[Measurement]:
    """Measures by how much the first call at a size takes longer than the second."""
    with exported(name, free=True) as (_, example, path):
        model = faltung.load(path)

    def extra_seconds(size: tuple[int, int]) -> float:
        x = np.resize(example.numpy(), (1, 3, *size))
        times = [time.perf_counter()]
        for _ in range(2):
            model(x)
            times.append(time.perf_counter())
        return (times[1] - times[0]) - (times[2] - times[1])

    sides = range(200, 420)
    sizes = random.Random(0).sample(list(product(sides, sides)), min(20 * (rounds + 1), 1000))
    # The first sizes also pay for the packed weights and the memory that all others reuse.
    extra = statistics.median([extra_seconds(size) for size in sizes][20:])
    return [
        Measurement(
            f"{name}, a new size", f"{1e3 * extra:+.2f} ms", {Metric.NEW_SIZE_MS: 1e3 * extra}
        )
    ]


def steps(
    names: list[str], peers: list[str], rounds: int
) -> list[tuple[str, Callable[[], list[Measurement]]]]:
    ratios: list[float] = []

    def main(name: str) -> list[Measurement]:
        outcome = _race(name, peers, rounds, compiled=True)
        return checks_of(name, outcome, outcome.fastest_peer, Metric.NETWORK_LEAD)

    def other(name: str) -> list[Measurement]:
        outcome = _race(name, ["onnxruntime"], rounds, compiled=False)
        if "onnxruntime" in outcome.seconds:
            ratios.append(outcome.seconds["onnxruntime"] / outcome.seconds[FALTUNG])
        return checks_of(name, outcome, "onnxruntime", Metric.TORCHVISION_LEAD)

    def mean() -> list[Measurement]:
        lead = statistics.geometric_mean(ratios) if ratios else None
        measured = "ONNX Runtime ran none" if lead is None else f"{lead:.2f}x"
        figures: Figures = {Metric.TORCHVISION_MEAN_LEAD: lead}
        return [Measurement(f"torchvision, mean of {len(ratios)}", measured, figures)]

    found: list[tuple[str, Callable[[], list[Measurement]]]] = [
        (name, partial(main if name in NETWORKS else other, name)) for name in names
    ]
    found += [(name, partial(_new_size, name, rounds)) for name in _RESIZED if name in names]
    if "fcn32s" in names:
        found.append(("fcn32s", partial(_varying_sizes, rounds)))
    if {"signal", "signal-column"} <= set(names):
        found.append(("signal", partial(_spellings, rounds)))
    return [*found, ("torchvision", mean)] if set(TORCHVISION) <= set(names) else found
