"""Times implementations in turn, for several rounds, on a machine that may be shared."""

from __future__ import annotations

import gc
import itertools
import statistics
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from faltung._bench.implementation import Implementation

_TURN_SECONDS = 0.04  # Longer turns steady the median; more rounds do that better.
_BATCH_SECONDS = 1e-4  # The clock is read at most this often, since a reading takes about 0.1 µs.
_LONG_CALL_SECONDS = 0.5  # A call this long needs no warm-up, so its first run counts.
_ROUND_BUDGET_SECONDS = 2.0  # Rounds that take longer than this are fewer, but at least two.

_STEADY_PEAK = 0.9  # A round is repeated if the peak fell below this share of its best.
_EXTRA_ROUNDS = 2  # At most this many rounds are repeated, since the machine may stay busy.

# An implementation is dropped once it takes this many times as long as the best of its group. The
# better the evidence, the smaller the margin.
_MARGIN_OF_FIRST_CALL = 4.0
_MARGIN = 2.0
_MARGIN_WHEN_STEADY = 1.3  # This margin holds after two steady rounds.

# Linux adds other threads' time to the process's at each scheduler tick, up to 10 ms apart.
_IDLE_WINDOW_SECONDS = 0.012
_IDLE_LOAD = 0.1
_IDLE_TIMEOUT_SECONDS = 1.0  # Some runtimes can be told to spin for ever.


def wait_until_idle() -> None:
    """Returns once the workers of the last implementation have stopped spinning."""
    deadline = time.perf_counter() + _IDLE_TIMEOUT_SECONDS
    while time.perf_counter() < deadline:
        before = time.process_time()
        time.sleep(_IDLE_WINDOW_SECONDS)
        if time.process_time() - before < _IDLE_LOAD * _IDLE_WINDOW_SECONDS:
            return


def median_seconds(call: Callable[[], object], turn_seconds: float = _TURN_SECONDS) -> float:
    """Returns the median time of a call over one turn. Short calls are timed in batches."""
    samples: list[float] = []
    batch = 1
    start = time.perf_counter()
    while True:
        seconds = _time_batch(call, batch)
        if seconds < _BATCH_SECONDS:
            # Any sample so far was a slow first call.
            batch, samples = batch * 2, []
            continue
        samples.append(seconds / batch)
        elapsed = time.perf_counter() - start
        # It takes three samples for the median to pass over a cold one.
        if elapsed >= turn_seconds * (1 if len(samples) >= 3 else 4):
            return statistics.median(samples)


def _time_batch(call: Callable[[], object], count: int) -> float:
    calls = itertools.repeat(None, count)
    start = time.perf_counter()
    for _ in calls:
        call()
    return time.perf_counter() - start


def first_call(implementation: Implementation) -> tuple[Any, float]:
    """Returns the result of one call, to be checked, and the time that it took."""
    wait_until_idle()
    with implementation.scope():
        start = time.perf_counter()
        result = implementation.call()
        return result, time.perf_counter() - start


def take_turn(implementation: Implementation) -> float:
    wait_until_idle()
    gc.disable()
    try:
        with implementation.scope():
            return median_seconds(implementation.call)
    finally:
        gc.enable()


@dataclass
class Timings:
    # Each implementation's median time in each round that it ran in.
    medians: dict[str, list[float]]
    # The peak GFLOP/s before the first round and after each.
    peaks: list[float] = field(default_factory=list)

    def best(self, name: str) -> float:
        return min(self.medians[name])

    @property
    def rounds(self) -> int:
        return len(self.peaks) - 1

    @property
    def steady_rounds(self) -> int:
        floor = _STEADY_PEAK * max(self.peaks)
        return sum(min(pair) >= floor for pair in itertools.pairwise(self.peaks))


def time_in_turn(
    implementations: Mapping[str, Implementation],
    rounds: int,
    measure_peak: Callable[[], float],
    *,
    groups: Sequence[Collection[str]] = (),
    first_calls: Mapping[str, float] | None = None,
) -> Timings:
    """Times the implementations in alternating rounds.

    In each of the `groups` only the fastest matters. An implementation is dropped once it is far
    behind in all of its groups; one that is in none runs to the end.
    """

    def peak() -> float:
        wait_until_idle()
        return measure_peak()

    first_calls = first_calls or {}
    long_calls = {name: s for name, s in first_calls.items() if s >= _LONG_CALL_SECONDS}
    timings = Timings({name: [] for name in implementations}, [peak()])
    for name, seconds in long_calls.items():
        timings.medians[name].append(seconds)
    hopeless = _far_behind(first_calls, groups, _MARGIN_OF_FIRST_CALL) & long_calls.keys()
    running = [name for name in implementations if name not in hopeless]
    first_calls_were_a_round = len(long_calls) == len(implementations)

    deadline = time.perf_counter() + rounds * _ROUND_BUDGET_SECONDS
    while timings.steady_rounds < rounds and timings.rounds < rounds + _EXTRA_ROUNDS:
        for name in running:
            timings.medians[name].append(take_turn(implementations[name]))
        timings.peaks.append(peak())
        if time.perf_counter() > deadline and timings.rounds + first_calls_were_a_round >= 2:
            break
        margin = _MARGIN_WHEN_STEADY if timings.steady_rounds >= 2 else _MARGIN
        behind = _far_behind({name: timings.best(name) for name in implementations}, groups, margin)
        running = [name for name in running if name not in behind]
    return timings


def _far_behind(
    seconds: Mapping[str, float], groups: Sequence[Collection[str]], margin: float
) -> set[str]:
    behind: set[str] = set()
    close: set[str] = set()
    for group in groups:
        times = {name: seconds[name] for name in group if name in seconds}
        for name, own in times.items():
            (behind if own > margin * min(times.values()) else close).add(name)
    return behind - close
