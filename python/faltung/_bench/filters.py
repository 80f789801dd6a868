"""Races `faltung.signal` and `faltung.ndimage` against SciPy's best method and OpenCV."""

from __future__ import annotations

import importlib
from dataclasses import replace
from functools import partial

import faltung
from faltung._bench import checked_race
from faltung._bench.filter_cases import Case, all_cases
from faltung._bench.implementation import Implementation, Variants
from faltung._bench.metrics import Metric
from faltung._bench.peers import FILTER_PEERS, scipy_filters
from faltung._bench.results import FALTUNG, Measurement, milliseconds
from faltung._bench.workloads import FILTERS


def _race(case: Case, peers: list[str], rounds: int) -> list[Measurement]:
    operands = case.draw()
    variants: Variants = {FALTUNG: partial(Implementation, case.call_in(FALTUNG, operands))}
    for name in peers:
        peer = importlib.import_module(f"faltung._bench.peers.{FILTER_PEERS[name]}")
        scope = partial(peer.threads, faltung.get_num_threads())
        for way, call in peer.filters(case, operands).items():
            variants[f"{name} {way}"] = partial(Implementation, call, scope=scope)
    expected = scipy_filters.in_float64(case, operands)
    outcome = checked_race.run(variants, expected, case.result_dtype, rounds)
    first, *others = checked_race.measurements(
        case.name, outcome, Metric.FILTER_LEAD, lambda seconds: f"{milliseconds(seconds)} ms"
    )
    if len(peers) < len(FILTER_PEERS):  # The figure is the lead over the faster of both.
        first = replace(first, figures=dict.fromkeys(first.figures))
    return [first, *others]


def steps(prefixes: tuple[str, ...], peers: list[str], rounds: int) -> list[checked_race.Step]:
    peers = [name for name in peers if name in FILTER_PEERS]
    cases = {case.name: partial(_race, case, peers, rounds) for case in all_cases()}
    return checked_race.suite(FILTERS, cases, prefixes, Metric.FILTER_LEAD, len(cases))
