"""Measures the planner: its choices, its own time, varying sizes, and a tight workspace."""

from __future__ import annotations

import itertools
import math
import random
import resource
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import faltung
from faltung import _native
from faltung._bench import ours, process_pool, race, random_problems, sweep, timing
from faltung._bench.implementation import Implementation
from faltung._bench.metrics import Figures, Metric
from faltung._bench.problem import Array, Convolution, make_problem
from faltung._bench.results import Measurement
from faltung._bench.workloads import all_rows

_PROBLEMS = 300
_TURN_SECONDS = 0.004
_MAX_COST_RATIO = 20  # A candidate whose estimate is this many times the choice's is not timed.

_SIZES = 1000
_FRAMES = 10
_VARIED_LAYERS = (
    ("3x3", "conv in=64 out=64 size=1x1 kernel=3 padding=1 bias=vector", True),
    ("7x7 stem", "conv in=3 out=64 size=1x1 kernel=7 stride=2 padding=3 bias=vector", False),
    ("depthwise", "conv in=32 out=32 size=1x1 kernel=3 padding=1 groups=32 bias=vector", True),
)


def _choice_over_best(line: str, prepared: bool, rounds: int) -> float:
    """Returns the time of the planner's choice, over that of the best forced solver."""
    problem = sweep.drawn_problem(line)
    call: Callable[[], object]
    if prepared and isinstance(problem, Convolution):
        call = partial(ours.prepare(problem), problem.input)
    else:
        call = sweep.plain_function(problem).call
    assert isinstance(call, partial)
    plan = faltung.explain(call.func, *call.args, **call.keywords)
    costs = {one.algorithm: one.cost for one in plan.candidates if not one.refused}
    best = {
        name: math.inf
        for name, cost in costs.items()
        if cost < _MAX_COST_RATIO * costs[plan.algorithm]
    }
    for done in range(3 * rounds):
        for name in best:
            with faltung.options(algorithm=name):
                call()
                best[name] = min(best[name], timing.median_seconds(call, _TURN_SECONDS))
        least = min(best.values())
        best = {name: s for name, s in best.items() if s < 2 * least or name == plan.algorithm}
        # More rounds tell a wrong choice from a busy moment.
        if len(best) == 1 or (done + 1 >= rounds and best[plan.algorithm] < 1.1 * least):
            break
    return best[plan.algorithm] / min(best.values())


def choices(rounds: int, seed: int) -> list[Measurement]:
    """Times the planner's choice against every solver. Every second convolution is a layer."""
    lines = [drawn.line for drawn in random_problems.draw(_PROBLEMS, seed)]
    ratios = {line: _choice_over_best(line, at % 2 == 1, rounds) for at, line in enumerate(lines)}
    mean, worst = statistics.fmean(ratios.values()), max(ratios.values())
    bad = sum(ratio > 1.3 for ratio in ratios.values())
    return [
        Measurement(
            f"choice over the best solver, mean of {len(ratios)}",
            f"{mean:.3f}x",
            {Metric.MEAN_CHOICE_RELATIVE_TIME: mean},
        ),
        Measurement(
            "choice, worst",
            f"{worst:.2f}x; {bad} above 1.3x",
            {Metric.WORST_CHOICE_RELATIVE_TIME: worst},
        ),
        Measurement("choice, the worst problem", max(ratios, key=ratios.__getitem__)),
    ]


def planning(rounds: int, seed: int) -> list[Measurement]:
    lines = [drawn.line for drawn in random_problems.draw(_PROBLEMS, seed)]
    rows = [(r if r.is_product else r.with_values(weights="prepared")).line for r in all_rows()]
    checks = []
    for name, problems in (("random problems", lines), ("the rows", rows)):
        least = np.full(len(problems), math.inf)
        for _ in range(rounds):
            # A new workspace limit misses the plan cache, for each plan and for all of its parts.
            with faltung.options(workspace_limit=faltung.info().workspace_limit + next(_unused)):
                least = np.minimum(least, [_native.time_planning(line) * 1e6 for line in problems])
        middle, under = np.median(least), np.mean(least < 50)
        measured = f"median {middle:.0f} µs, {under:.0%} under 50, worst {least.max():.0f}"
        figures: Figures = {Metric.WORST_PLANNING_SECONDS: float(least.max()) / 1e6}
        checks.append(Measurement(f"planning, {name}", measured, figures))
    return checks


_unused = itertools.count(1)


def _resident_bytes() -> int:
    try:
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    except OSError:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # macOS counts it in bytes.


def _seconds_a_pixel(layer: faltung.Conv, images: list[Array]) -> float:
    start = time.perf_counter()
    for image in images:
        layer(image)
    return (time.perf_counter() - start) / sum(image[0, 0].size for image in images)


def _vary(name: str, line: str, channels_last: bool, seed: int) -> list[Measurement]:
    problem = make_problem(line)
    assert isinstance(problem, Convolution)
    layer, channels = ours.prepare(problem), problem.input.shape[1]
    # As in a real stream, no image is the one before it, which the caches would still hold.
    noise = np.random.default_rng(0).standard_normal((_FRAMES, channels * 300 * 300), np.float32)
    frames = itertools.cycle(noise)

    def image(height: int, width: int) -> Array:
        flat: Array = next(frames)[: channels * height * width]
        if channels_last:
            return np.moveaxis(flat.reshape(1, height, width, channels), -1, 1)
        return flat.reshape(1, channels, height, width)

    sizes = random.Random(seed).sample(list(itertools.product(range(100, 300), repeat=2)), _SIZES)
    fixed, shares, resident = [image(200, 200) for _ in range(50)], [], []
    for first in range(0, _SIZES, len(fixed)):
        varied = [image(*size) for size in sizes[first : first + len(fixed)]]
        shares.append(_seconds_a_pixel(layer, fixed) / _seconds_a_pixel(layer, varied))
        resident.append(_resident_bytes())
    share, growth = (
        statistics.median(shares),
        (resident[-1] - resident[len(resident) // 2 - 1]) / 2**20,
    )
    return [
        Measurement(
            f"{_SIZES} sizes, {name}",
            f"{share:.0%} of a fixed size's speed",
            {Metric.VARYING_SIZE_RELATIVE_SPEED: share},
        ),
        Measurement(f"{_SIZES} sizes, {name}, memory", f"{growth:+.1f} MiB over the second half"),
    ]


def varying_sizes(rounds: int, seed: int) -> list[Measurement]:
    """Times layers at sizes that each come once, so that every call includes its planning."""
    return [check for layer in _VARIED_LAYERS for check in _vary(*layer, seed)]


def tight_workspace(rounds: int, seed: int) -> list[Measurement]:
    shares: dict[str, dict[str, float]] = {"layer": {}, "function": {}}
    for row in all_rows():
        if row.suite != "transform" or row.name == "fcn-fc6":
            continue
        variants = ours.variants(make_problem(row.line))
        for kind, variant in (("layer", "channels-last"), ("function", ours.FUNCTION)):
            free: Implementation = variants[variant]()
            both = {
                "free": free,
                "tight": replace(free, scope=partial(faltung.options, workspace_limit="2MiB")),
            }
            timings = timing.time_in_turn(both, rounds, partial(race.measure_peak, "float32"))
            shares[kind][row.name] = timings.best("free") / timings.best("tight")
    checks = []
    for kind, by_row in shares.items():
        worst = min(by_row, key=by_row.__getitem__)
        measured = (
            f"mean {statistics.fmean(by_row.values()):.0%}, worst {by_row[worst]:.0%} ({worst})"
        )
        checks.append(
            Measurement(
                f"transform rows in 2 MiB, {kind}",
                measured,
                {Metric.TIGHT_WORKSPACE_RELATIVE_SPEED: by_row[worst]},
            )
        )
    return checks


ALL: tuple[Callable[[int, int], list[Measurement]], ...] = (
    planning,
    choices,
    varying_sizes,
    tight_workspace,
    process_pool.compare,
)
