"""Measures Faltung against itself: equivalent shapes, biases, scratch, threads and float16."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

import faltung
from faltung._bench import check_cost, ours, race, timing
from faltung._bench.implementation import Implementation
from faltung._bench.metrics import Metric
from faltung._bench.problem import Convolution, make_problem, rounded_to
from faltung._bench.results import Measurement
from faltung._bench.workloads import named

_LARGE_ROWS = ("video-stem", "fcn-fc7", "wav2vec-down", "2048")
_FLOAT16_ROWS = (
    "stem",
    "thin-1d",
    "resnet-64",
    "resnet-reduce-64",
    "mobilenet-3",
    "1000",
    "classifier",
)


def _convolution(name: str) -> Convolution:
    problem = make_problem(named(name).line)
    assert isinstance(problem, Convolution)
    return problem


def _best(implementations: dict[str, Implementation], rounds: int) -> dict[str, float]:
    # These differences are small, so they take more rounds than a race.
    timings = timing.time_in_turn(
        implementations, 3 * rounds, partial(race.measure_peak, "float32")
    )
    return {name: timings.best(name) for name in implementations}


def thin_spellings(rounds: int) -> list[Measurement]:
    rows = {name: _convolution(name) for name in ("thin-1d", "thin-row", "thin-column")}
    times = _best({name: ours.function(row, row.bias) for name, row in rows.items()}, rounds)
    spread = max(times.values()) / min(times.values()) - 1
    return [
        Measurement(
            "thin-1d, -row and -column", f"{spread:.1%} apart", {Metric.SPELLING_SPREAD: spread}
        )
    ]


def forms_of_bias(rounds: int) -> list[Measurement]:
    checks = []
    for name in ("stem", "thin-1d"):
        row = _convolution(name)
        values = np.linspace(-1, 1, 2 * row.out_channels, dtype=row.dtype)
        forms = {
            "none": None,
            "vector": row.bias,
            "number": 0.5,
            "expanded": np.broadcast_to(values[0], row.out_channels),
            "strided": values[::2],
        }
        times = _best({form: ours.function(row, bias) for form, bias in forms.items()}, rounds)
        extra = max(times.values()) / times["none"] - 1
        checks.append(
            Measurement(
                f"{name}, dearest bias", f"{extra:.1%} over none", {Metric.BIAS_OVERHEAD: extra}
            )
        )
    return checks


def stem_scratch(rounds: int) -> list[Measurement]:
    row = _convolution("stem")
    scratch = ours.prepare(row).explain(row.input).workspace_bytes
    return [
        Measurement(
            "stem, scratch", f"{scratch / 1024:.0f} KiB", {Metric.STEM_SCRATCH_BYTES: scratch}
        )
    ]


def second_thread(rounds: int) -> list[Measurement]:
    if faltung.info().cores < 2:
        return [
            Measurement(
                "2 threads against 1", "there is only one core", {Metric.TWO_THREAD_SPEEDUP: None}
            )
        ]
    checks = []
    for name in _LARGE_ROWS:
        problem = make_problem(named(name).line)
        implementation = ours.variants(problem)[ours.counted(problem)[-1]]()
        on = {
            str(n): replace(implementation, scope=partial(faltung.options, threads=n))
            for n in (1, 2)
        }
        times = _best(on, rounds)
        gain = times["1"] / times["2"]
        checks.append(
            Measurement(
                f"{name}, 2 threads against 1", f"{gain:.2f}x", {Metric.TWO_THREAD_SPEEDUP: gain}
            )
        )
    return checks


def sixteen_bits(rounds: int) -> list[Measurement]:
    """Times float16 against float32.

    It stands for bfloat16 too, which NumPy lacks and which differs only in the conversion.
    """
    checks = []
    for name in _FLOAT16_ROWS:
        problem = make_problem(named(name).line)
        in_float16 = rounded_to(problem, "float16")
        variant = ours.counted(problem)[-1]
        both = {"32": ours.variants(problem)[variant](), "16": ours.variants(in_float16)[variant]()}
        times = _best(both, rounds)
        share = times["32"] / times["16"]
        checks.append(
            Measurement(
                f"{name}, float16",
                f"{share:.0%} of float32's speed",
                {Metric.FLOAT16_RELATIVE_SPEED: share},
            )
        )
    return checks


Measure = Callable[[int], list[Measurement]]

ALL: tuple[Measure, ...] = (
    thin_spellings,
    forms_of_bias,
    stem_scratch,
    second_thread,
    sixteen_bits,
    check_cost.ordinary_data,
    check_cost.worst_data,
)
