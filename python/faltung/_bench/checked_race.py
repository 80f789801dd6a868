"""Races ways of computing one known array, and gathers such races into a suite."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

import faltung
from faltung._bench import race, summary, timing
from faltung._bench.implementation import Variants
from faltung._bench.metrics import Metric
from faltung._bench.problem import Array
from faltung._bench.results import FALTUNG, Measurement

_PEAK_SECONDS = 0.005

Step = tuple[str, Callable[[], list[Measurement]]]


@dataclass(frozen=True)
class Outcome:
    seconds: dict[str, float]
    faults: dict[str, str]  # The reason that each of the others was not timed.

    @property
    def own_fault(self) -> str | None:
        return next((why for name, why in self.faults.items() if _is_ours(name)), None)

    @property
    def fastest_peer(self) -> str | None:
        peers = (name for name in self.seconds if not _is_ours(name))
        return min(peers, key=self.seconds.__getitem__, default=None)


def _is_ours(name: str) -> bool:
    return name.startswith(FALTUNG)


def fault_of(name: str, result: Array, expected: Array, dtype: str) -> str | None:
    """Returns what is wrong with a contender's result, or None. Integers must be exact."""
    if (result.shape, result.dtype.name) != (expected.shape, dtype):
        return f"{result.dtype} {result.shape} in place of {dtype} {expected.shape}"
    if result.dtype.kind != "f":
        tolerance = 0.0
    elif _is_ours(name):
        tolerance = race.promised_error(dtype, faltung.info().accuracy)
    else:
        tolerance = race.PEER_ERROR[dtype]
    error = np.linalg.norm(result - expected) / np.linalg.norm(expected)
    return None if error <= tolerance else f"relative error {error:.1e}, above {tolerance:.0e}"


def run(variants: Variants, expected: Array, dtype: str, rounds: int) -> Outcome:
    """Times the variants whose first result has this type, and is near the float64 `expected`."""
    implementations, first_calls, faults = {}, {}, {}
    for name, build in variants.items():
        try:
            implementation = build()
            result, seconds = timing.first_call(implementation)
            fault = fault_of(name, implementation.to_numpy(result), expected, dtype)
        except Exception as error:  # Each library has errors of its own, and the rest still race.
            fault = race.describe(error)
        if fault:
            faults[name] = fault
        else:
            implementations[name], first_calls[name] = implementation, seconds
    timings = timing.time_in_turn(
        implementations,
        rounds,
        partial(faltung.measure_peak, "float32", _PEAK_SECONDS),
        groups=[[name for name in implementations if not _is_ours(name)]],
        first_calls=first_calls,
    )
    return Outcome({name: timings.best(name) for name in implementations}, faults)


def measurements(
    name: str, outcome: Outcome, metric: Metric, as_text: Callable[[float], str]
) -> list[Measurement]:
    """Reports the lead over the fastest peer, and then each peer that did not count."""
    if outcome.own_fault:
        return [Measurement(name, outcome.own_fault, {metric: None}, wrong=True)]
    measured, lead = as_text(outcome.seconds[FALTUNG]), None
    if peer := outcome.fastest_peer:
        lead = outcome.seconds[peer] / outcome.seconds[FALTUNG]
        measured += f", {lead:.2f}x {peer}"
    return [
        Measurement(name, measured, {metric: lead}),
        *(Measurement(f"{name}, {own}", f"failed: {why}") for own, why in outcome.faults.items()),
    ]


def suite(
    title: str,
    cases: Mapping[str, Callable[[], list[Measurement]]],
    prefixes: tuple[str, ...],
    lead: Metric,
    lead_count: int,
) -> list[Step]:
    """Returns the cases that start with a prefix, and a last step that summarises their leads.

    The whole suite reports the metric `lead` on `lead_count` lines.
    """
    for prefix in prefixes:
        if not any(name.startswith(prefix) for name in cases):
            raise ValueError(
                f"no case of the suite {title} starts with {prefix}; it has {', '.join(cases)}"
            )
    leads: list[float] = []

    def measure(name: str) -> list[Measurement]:
        lines = cases[name]()
        leads.extend(value for line in lines if (value := line.figures.get(lead)))
        return lines

    return [
        *((name, partial(measure, name)) for name in cases if name.startswith(prefixes)),
        (title, lambda: list(summary.of_leads(title, leads, lead_count))),
    ]
