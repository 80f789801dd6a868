"""Races one row: builds its implementations, checks them, and times those that are right."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from faltung import _native
from faltung._arrays import readable
from faltung._bench import ours, timing
from faltung._bench.implementation import Implementation, Unsupported
from faltung._bench.peers import GRADIENT_PEERS, Peer
from faltung._bench.problem import (
    Array,
    Convolution,
    Gradient,
    InputGradient,
    Product,
    make_problem,
    parse,
    rounded_to,
)
from faltung._bench.reference import Reference, reference
from faltung._bench.results import FALTUNG, Entry, RowResult
from faltung._bench.workloads import Row

_PEAK_SECONDS = 0.02

# Faltung is held to its promise. The peers' bound admits Winograd, but no 16-bit arithmetic.
_PROMISED_ERROR = {"float32": 1e-5, "float64": 1e-12}
# The error of rounding the operands and the result to a 16-bit type.
_ROUNDING_ERROR = {"float16": 2e-3, "bfloat16": 1.5e-2}
PEER_ERROR = {"float32": 1e-4, "float64": 1e-10}
_FAST_ERROR = 1e-4


@dataclass(frozen=True)
class Settings:
    threads: int
    rounds: int
    accuracy: str = "standard"
    peers: Sequence[Peer] = ()


def promised_error(dtype: str, accuracy: str) -> float:
    if dtype in _ROUNDING_ERROR:
        return _ROUNDING_ERROR[dtype]
    return _FAST_ERROR if accuracy == "fast" else _PROMISED_ERROR[dtype]


def measure_peak(dtype: str) -> float:
    return float(_native.measure_peak(dtype, _PEAK_SECONDS))


def race(row: Row, settings: Settings) -> RowResult:
    """Races a row. Faltung runs with this thread's options, which must agree with the settings."""
    problem = make_problem(row.line)
    if row.gradient == "input":
        problem = InputGradient(**vars(problem))
    stored = parse(row.line)["dtype"]
    expected = reference(problem)
    entries: dict[str, Entry] = {}
    implementations: dict[str, Implementation] = {}
    first_calls: dict[str, float] = {}
    for entry, build in _builders(problem, stored, settings):
        try:
            implementation = build()
            tolerance = _tolerance(
                entry, stored if entry.library == FALTUNG else problem.dtype, settings
            )
            first_calls[entry.name] = _check(implementation, expected, tolerance)
            implementations[entry.name] = implementation
            entries[entry.name] = replace(entry, algorithm=implementation.algorithm)
        except Unsupported as reason:
            entries[entry.name] = replace(entry, unsupported=str(reason))
        except Exception as error:  # Each library has errors of its own, and the rest still race.
            entries[entry.name] = replace(entry, fault=describe(error))

    counted = ours.counted(problem)
    timings = timing.time_in_turn(
        implementations,
        settings.rounds,
        partial(measure_peak, problem.dtype),
        groups=_groups(list(entries.values()), counted),
        first_calls=first_calls,
    )
    for name, medians in timings.medians.items():
        entries[name] = replace(entries[name], seconds=min(medians), rounds=tuple(medians))
    return RowResult(
        suite=row.suite,
        name=row.name,
        line=row.line,
        flops=problem.flops,
        peak_gflops=max(timings.peaks),
        counted=counted,
        entries=tuple(entries.values()),
    )


class _WrongResult(Exception):
    pass


def _builders(
    problem: Convolution | Product, stored: str, settings: Settings
) -> Iterator[tuple[Entry, Callable[[], Implementation]]]:
    own = problem if stored == problem.dtype else rounded_to(problem, stored)
    for variant, build in ours.variants(own).items():
        yield Entry(FALTUNG, variant), build
    for peer in settings.peers:
        if isinstance(problem, Gradient) and peer.name not in GRADIENT_PEERS:
            continue
        for variant, build in peer.variants(problem, settings.threads).items():
            yield Entry(peer.name, variant), build


def _tolerance(entry: Entry, dtype: str, settings: Settings) -> float:
    if entry.library != FALTUNG:
        return PEER_ERROR[dtype]
    return promised_error(dtype, settings.accuracy)


def _check(implementation: Implementation, expected: Reference, tolerance: float) -> float:
    """Returns the time of a first call, or raises if its result is wrong."""
    result, seconds = timing.first_call(implementation)
    if fault := expected.fault(_widened(implementation.to_numpy(result)), tolerance):
        raise _WrongResult(fault)
    return seconds


def _widened(result: Array) -> Array:
    return readable(result) if result.dtype == _native.BFLOAT16 else result


def describe(error: Exception) -> str:
    kind = "wrong result" if isinstance(error, _WrongResult) else type(error).__name__
    return f"{kind}: {' '.join(str(error).split())[:300]}"


def _groups(entries: list[Entry], counted: tuple[str, ...]) -> list[list[str]]:
    """Returns a group of implementations for each reported figure, which is their best time."""
    peers = [entry for entry in entries if entry.library != FALTUNG]
    groups = [
        [Entry(FALTUNG, variant).name for variant in counted],
        [entry.name for entry in peers],
        [entry.name for entry in peers if entry.library != "ncnn"],
    ]
    function = Entry(FALTUNG, ours.FUNCTION).name
    if any(entry.name == function for entry in entries):
        groups += [[function], [function, "pytorch"]]
    return groups
