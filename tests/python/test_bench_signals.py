"""The suites `streams` and `filters` of `faltung bench`, on small data."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest

import targets
from faltung._bench import checked_race, filter_cases, filters, streams
from faltung._bench.implementation import Implementation
from faltung._bench.metrics import Metric
from faltung._bench.peers import opencv, scipy_filters
from faltung._cli import main

SMALL_SHAPES = {1: (5000,), 2: (90, 100), 3: (30, 40, 3)}
SMALL_CASES = [
    replace(case, shape=SMALL_SHAPES[len(case.shape)]) for case in filter_cases.all_cases()
]


def bench(capsys, *words):
    assert main(["bench", *words, "--rounds", "1", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_streams_are_checked_and_held_to_their_targets(monkeypatch, capsys):
    monkeypatch.setattr(streams, "_WHOLE_SAMPLES", 4800)
    monkeypatch.setattr(streams, "_REVERB_TAPS", 6400)
    monkeypatch.setattr(streams, "_REVERB_SAMPLES", 12_800)
    results = bench(capsys, "streams:stack-16-chunk-480", "streams:whole-16", "streams:reverb")
    *lines, summary = targets.compare(results)
    assert [line.target for line in lines] == [
        "stream_lead >= 2",
        "stream_relative_speed >= 0.7",
        "real_time_speed >= 100",
        "slowest_chunk_relative_time < 5",
    ]
    assert {line.verdict for line in lines} <= {"met", "missed"}
    assert (summary.target, summary.verdict) == ("mean_lead >= 3, worst_lead >= 2", "not measured")
    assert not any("failed" in check["measured"] for check in results["checks"])


@pytest.mark.parametrize(("peers", "is_judged"), [("scipy,opencv", True), ("scipy", False)])
def test_filters_are_judged_only_against_both_peers(peers, is_judged, monkeypatch, capsys):
    monkeypatch.setattr(filters, "all_cases", lambda: SMALL_CASES[:1])
    lines = list(targets.compare(bench(capsys, "filters", "--peers", peers)))
    wanted = ["filter_lead >= 1", "mean_lead >= 3, worst_lead >= 1"]
    assert [line.target for line in lines] == wanted[: 1 + is_judged]
    assert (lines[0].verdict != "not measured") == is_judged


@pytest.mark.parametrize("case", SMALL_CASES, ids=lambda case: case.name)
def test_every_way_of_filtering_passes_the_check(case):
    operands = case.draw()
    expected = scipy_filters.in_float64(case, operands)
    ways = scipy_filters.filters(case, operands) | opencv.filters(case, operands)
    for name, call in (ways | {"faltung": case.call_in("faltung", operands)}).items():
        assert checked_race.fault_of(name, call(), expected, case.result_dtype) is None, name


@pytest.mark.parametrize("spoiled", [np.full(3, 1.001), np.full(3, math.nan), np.ones(2)])
@pytest.mark.parametrize("culprit", ["faltung", "peer"])
def test_a_wrong_result_is_not_timed(culprit, spoiled):
    variants = {name: lambda: Implementation(lambda: np.ones(3)) for name in ("faltung", "peer")}
    variants[culprit] = lambda: Implementation(lambda: spoiled)
    outcome = checked_race.run(variants, np.ones(3), "float64", rounds=1)
    line, *_ = checked_race.measurements("case", outcome, Metric.FILTER_LEAD, str)
    assert culprit not in outcome.seconds
    assert (line.figures, line.wrong) == ({Metric.FILTER_LEAD: None}, culprit == "faltung")


@pytest.mark.parametrize(("word", "hint"), [("filters:sobel", "box-15x15"), ("stream", "streams")])
def test_an_unknown_case_gets_a_hint(word, hint, capsys):
    assert main(["bench", word]) == 2
    assert hint in capsys.readouterr().err
