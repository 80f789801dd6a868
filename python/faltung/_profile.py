"""Measures where a network's time goes."""

from __future__ import annotations

import json
import os
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from faltung import _native
from faltung._machine import measure_peak

_MAX_RUNS = 21
_SECONDS = 1.0


@dataclass(frozen=True)
class StepProfile:
    """A node of a model, with those that were fused into it.

    Attributes:
        operators: The fused operators, as in "Conv+Add+Relu".
        algorithm: The algorithm of a convolution or product. It is empty for other steps.
        problem: The problem line of a convolution or product, for `explain` and `tune`.
        shape: The shape of its result.
        flops: The operations of a convolution or product, by its definition.
        seconds: The median time of the runs.
        share_of_peak: Its rate over the peak. It is above 1 if the algorithm does less arithmetic
            than the definition.
    """

    name: str
    operators: str
    algorithm: str
    problem: str
    shape: tuple[int, ...]
    flops: float
    seconds: float
    share_of_peak: float


@dataclass(frozen=True)
class Profile:
    """The time of each step of a model. It prints as a table, and iterates over its steps.

    Attributes:
        steps: The steps, in the order in which they run.
        peak_gflops: The rate of bare multiply-adds, measured beside the runs.
        arena_bytes: The memory of all tensors between the inputs and the outputs.
    """

    steps: tuple[StepProfile, ...]
    peak_gflops: float
    arena_bytes: int

    @property
    def seconds(self) -> float:
        """The time of all steps together."""
        return sum(step.seconds for step in self.steps)

    def __iter__(self) -> Iterator[StepProfile]:
        return iter(self.steps)

    def __len__(self) -> int:
        return len(self.steps)

    def __str__(self) -> str:
        rows = [("step", "operators", "result", "algorithm", "ms", "of time", "of peak")]
        for s in self.steps:
            name = s.name if len(s.name) <= 32 else f"...{s.name[-29:]}"
            peak = f"{s.share_of_peak:.0%}" if s.flops else ""
            shape, share = "x".join(map(str, s.shape)), s.seconds / (self.seconds or 1)
            operators = s.operators.replace("Normalization", "Norm")
            ms = f"{s.seconds * 1e3:.3f}"
            rows.append((name, operators, shape, s.algorithm, ms, f"{share:.1%}", peak))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(
                f"{cell:{'<' if at < 4 else '>'}{widths[at]}}" for at, cell in enumerate(row)
            ).rstrip()
            for row in rows
        ]
        rate = sum(step.flops for step in self.steps) / (self.seconds or 1) / 1e9
        steps = "1 step" if len(self) == 1 else f"{len(self)} steps"
        lines.append(
            f"{self.seconds * 1e3:.3f} ms in {steps}, at {rate:.0f} GFLOP/s of a peak of "
            f"{self.peak_gflops:.0f}; the arena holds {self.arena_bytes / 2**20:.1f} MiB"
        )
        return "\n".join(lines)

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the steps as JSON, for chrome://tracing or Perfetto."""
        Path(path).write_text(trace_of(self))


def trace_of(profile: Profile) -> str:
    events, start = [], 0.0
    for s in profile:
        details = {"operators": s.operators, "algorithm": s.algorithm, "problem": s.problem}
        details |= {"result": str(s.shape), "share of peak": f"{s.share_of_peak:.0%}"}
        span = {"ph": "X", "ts": start * 1e6, "dur": s.seconds * 1e6, "pid": 0, "tid": 0}
        events.append({"name": s.name, "cat": s.operators, **span, "args": details})
        start += s.seconds
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"})


def measure(model: _native.Model, inputs: list[NDArray[Any]]) -> Profile:
    model.run(inputs)  # The first run plans, and packs the weights.
    dtype = "float64" if any(array.dtype.char == "d" for array in inputs) else "float32"
    # The peak is the best of several, since a neighbour may be busy for a while.
    peaks = [measure_peak(dtype, 0.01) for _ in range(2)]
    deadline = time.perf_counter() + _SECONDS
    runs = [model.profile(inputs)]
    while len(runs) < _MAX_RUNS and time.perf_counter() < deadline:
        runs.append(model.profile(inputs))
    peak = max(peaks + [measure_peak(dtype, 0.01) for _ in range(2)])
    steps = []
    # With random numbers, a run may take other branches than the first did.
    names = [[entry[0] for entry in entries] for entries, _ in runs]
    alike = [entries for (entries, _), own in zip(runs, names, strict=True) if own == names[0]]
    for same in zip(*alike, strict=True):
        name, operators, algorithm, problem, shape, flops, *_ = same[0]
        seconds = statistics.median(entry[-1] for entry in same)
        share = flops / (seconds or 1) / 1e9 / peak
        steps.append(StepProfile(name, operators, algorithm, problem, shape, flops, seconds, share))
    return Profile(tuple(steps), peak, runs[0][1])
