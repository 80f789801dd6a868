"""`faltung bench --device cuda` on CPU tensors, with made-up events and tiny rows.

With the emulated library Faltung takes its GPU path; without, its CPU path stands in.
"""

import contextlib
import itertools
import json
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

import emulated
import faltung
import targets
from faltung._bench import architectures, networks, ours, workloads
from faltung._bench.cuda import device, harness, jobs, network, worker
from faltung._bench.cuda.results import TUNED, UNTUNED
from faltung._bench.cuda.rows import against_tuned
from faltung._bench.implementation import Implementation
from faltung._bench.metrics import Metric
from faltung._bench.results import FALTUNG, Entry
from faltung._cli import main

ROWS = [
    ("headline", "thin-1d", "conv f32 batch=1 in=1 out=8 size=64 kernel=5 bias=vector"),
    ("headline", "thin-column", "conv f32 batch=1 in=1 out=8 size=64x1 kernel=5x1 bias=vector"),
    ("headline", "wide-1d", "conv f32 batch=2 in=3 out=16 size=20 kernel=3 bias=vector"),
    ("cliffs", "blur-f64", "conv f64 in=1 out=1 size=9x9 kernel=3 bias=vector"),
    ("dense", "dense", "conv f32 in=8 out=8 size=9x9 kernel=3 stride=2 bias=vector"),
    ("grouped", "depthwise", "conv f32 in=8 out=8 size=9x9 kernel=3 groups=8 bias=vector"),
    ("transposed", "fcn-upscore", "conv_transpose f32 in=3 out=3 size=2x3 kernel=16 stride=8"),
    ("batched", "batched", "matmul f32 batch=3 m=5 k=6 n=7 b=transposed"),
    ("giant", "5000x40000", "matmul f32 m=5 k=40 n=5"),
]


class Event:
    """Any two are 10 ms apart, so that a turn is short and all implementations tie."""

    def __init__(self, enable_timing):
        assert enable_timing

    def record(self):
        pass

    synchronize = record

    def elapsed_time(self, other):
        return 10.0


class WorkerInThisProcess(worker.Worker):
    def open(self):
        self._child = self._start()
        return self._child.machine

    def close(self):
        self._child = None

    def _send(self, job):
        self._answer = self._child.do(job)

    def _receive(self, seconds):
        return self._answer


@pytest.fixture
def bench(monkeypatch, capsys):
    """Runs the command, and returns its status, its rows by name, and its text."""
    patch = monkeypatch.setattr
    if emulated.machine():
        emulated.install(monkeypatch)
    else:
        patch(faltung, "gpus", lambda: (faltung.Gpu(0, "Emulated GPU", "host", "", 0, 0, 0, 0, 0),))
    properties = types.SimpleNamespace(L2_cache_size=10_000)
    patch(torch.cuda, "Event", Event)
    patch(torch.cuda, "synchronize", lambda: None)
    patch(torch.cuda, "is_available", lambda: True)
    patch(torch.cuda, "get_device_properties", lambda index: properties)
    for name in ("allow_tf32", "benchmark"):  # So that they are put back.
        patch(torch.backends.cudnn, name, getattr(torch.backends.cudnn, name))
    patch(torch.backends.cuda, "matmul", types.SimpleNamespace())
    patch(device, "NAME", "cpu")
    patch(device, "_COPY_BYTES", 10_000)
    patch(device, "_SAMPLES", 1)
    patch(jobs, "_LARGE_BYTES", 20_000)
    patch(worker, "Worker", WorkerInThisProcess)
    patch(workloads, "all_rows", lambda: tuple(itertools.starmap(workloads.Row, ROWS)))
    patch(workloads, "backward_rows", tuple)

    def run(*words):
        status = main(["bench", "--device", "cuda", "--rounds", "1", "--json", "-", *words])
        data, text = capsys.readouterr()
        return status, {row["name"]: row for row in json.loads(data)["rows"]}, text

    with contextlib.ExitStack() as pools:  # The command leaves them to the end of its process.
        patch(harness, "ThreadPoolExecutor", lambda n: pools.enter_context(ThreadPoolExecutor(n)))
        yield run


def compared(rows):
    return {
        one.name: one for one in targets.compare({"machine": {"gpu": ""}, "rows": rows.values()})
    }


def test_every_row_has_its_work_and_its_target():
    races = {job.name: job for job in jobs.select([]) if isinstance(job, jobs.Race)}
    assert races.keys() >= {row.name for row in workloads.all_rows()}
    for name, words, lead in [
        ("wide-1d", "bias=scalar", 2),
        ("thin-column-large", "bias=vector activation=relu pool=2x1", 2),
        ("depthwise-3d", "bias=vector", 1.5),
        ("fcn-upscore", "bias=vector", 1.5),
        ("resnext-32", "bias=vector activation=relu", 0.97),
        ("attention", "bias=vector activation=relu", 0.97),
        ("5000x40000", "n=5000", 0.97),
    ]:
        assert races[name].row.line.endswith(words)
        assert targets.bound_of(races[name].lead, name) == targets.at_least(lead)
    assert 500e6 < jobs.moved_bytes(races["wide-1d-large"].row.line) < 600e6
    assert [job.name for job in jobs.select(["wide-1d-large", "fcn32s", "stem"])] == [
        *("wide-1d-large", "fcn32s", "fcn32s-sizes", "stem")
    ]


def test_it_ends_with_one_table_of_all_rows(bench):
    status, rows, text = bench(*{suite for suite, _, _ in ROWS}, "checks")
    assert status == 0, text
    first, *_, last = text.strip().splitlines()
    assert "Emulated GPU" in first
    assert first.endswith("experimental.")
    assert last.split()[0] == "blur-f64"
    assert rows.pop("blur-f64")["skipped"] in last
    for name, row in rows.items():
        assert all(entry["seconds"] for entry in row["entries"])
        own = [entry for entry in row["entries"] if entry["library"] == FALTUNG]
        assert f"{name} {own[0]['algorithm']} " in " ".join(text.split())
    met = {name for name, one in compared(rows).items() if one.verdict == "met"}
    assert met == {"spellings", "spellings-large", "5000x40000", "dense", "batched"}  # All tie.
    assert len(compared(rows)) == len(rows) == 13
    assert [(entry["library"], entry["variant"]) for entry in rows["dense"]["entries"]] == list(
        itertools.product((UNTUNED, TUNED, FALTUNG), ours.LAYOUTS)
    )
    assert rows["thin-1d"]["figures"] == {"gpu_thin_lead": 1}
    assert rows["thin-1d-large"]["figures"] == pytest.approx(
        {"gpu_thin_lead": 1, "gpu_share_of_bandwidth": 0.92}
    )
    assert rows["thin-1d-large"]["measured"] == "1.00x, 92% of copy"  # 18,400 bytes of 20,000.
    if emulated.machine():
        on_gpu = faltung.explain(rows["batched"]["line"]).algorithm
        assert rows["batched"]["entries"][-1]["algorithm"] == on_gpu


@pytest.mark.parametrize(
    "word",
    [
        "conv f16 in=4 out=4 size=9x9 kernel=3 bias=scalar pool=2 padding=1 padding_mode=reflect",
        "faltung: conv bf16 device=cuda in=4 out=4 size=9 kernel=3 residual=dense | cudnn | queued",
        "matmul bf16 batch=2x3 m=5 k=6 n=7 bias=scalar activation=gelu a=100,40,6,1",
        "dense:backward",
    ],
)
def test_it_takes_lines_and_gradients(bench, word):
    status, rows, text = bench(word)
    assert status == 0, text
    times = [entry["seconds"] for row in rows.values() for entry in row["entries"]]
    assert times
    assert all(times), text


@pytest.mark.parametrize("accuracy", ["standard", "fast"])
def test_pytorch_gets_tf32_only_if_faltung_does(bench, accuracy):
    assert bench("5000x40000", "--accuracy", accuracy)[0] == 0
    flags = {torch.backends.cudnn.allow_tf32, *vars(torch.backends.cuda.matmul).values()}
    assert flags == {accuracy == "fast"}


@pytest.mark.usefixtures("bench")
def test_each_setting_of_cudnn_benchmark_keeps_to_its_own_thread():
    seen = []

    def note(library):
        seen.append((library, threading.get_ident(), torch.backends.cudnn.benchmark))

    timer, libraries = harness.Harness(rounds=2), [UNTUNED, TUNED, FALTUNG]
    for _ in range(2):
        builders = [
            (Entry(one, ""), partial(Implementation, partial(note, one))) for one in libraries
        ]
        timer.race(builders, lambda entry, result: None)
    assert len(set(seen)) == len({thread for _, thread, _ in seen}) == 3
    assert all(flag == (library == TUNED) for library, _, flag in seen)
    assert [library for library, _ in itertools.groupby(one[0] for one in seen)] == libraries * 6


def test_the_lead_is_over_the_better_layout_with_benchmark_on():
    times = [(UNTUNED, 1), (TUNED, 9), (TUNED, 6), (FALTUNG, 4), (FALTUNG, 3)]
    entries = tuple(Entry(library, "", seconds) for library, seconds in times)
    (empty,) = jobs.select(["stem"])[0].empty_outcomes()
    outcome = against_tuned(empty, entries)
    assert (outcome.measured, outcome.figures) == ("2.00x", {Metric.GPU_VENDOR_KERNEL_LEAD: 2})
    assert against_tuned(empty, entries[-2:]).figures == {Metric.GPU_VENDOR_KERNEL_LEAD: None}


def test_a_turn_times_short_calls_in_batches(monkeypatch):
    counts = []
    monkeypatch.setattr(device, "seconds", lambda call, count=1: counts.append(count) or 1e-5)
    assert device.take_turn(None) == 1e-5
    assert counts[-5:] == [200] * 5


def spoil_one_element(result):
    result[0, 0, 7] += 1
    return result


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda result: result * 1.001, "wrong result: relative error"),
        (lambda result: result / 0, "not finite"),
        (lambda result: result[1:], "shape"),
        (spoil_one_element, "from PyTorch's"),
        (lambda result: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_row_that_fails_is_not_timed_and_stops_no_other(bench, monkeypatch, spoil, message):
    call = faltung.Conv.__call__
    monkeypatch.setattr(faltung.Conv, "__call__", lambda layer, x: spoil(call(layer, x)))
    status, rows, text = bench("conv in=1 out=2 size=9999 kernel=3", "batched")
    assert status == 1
    assert message in rows["line-1"]["fault"]
    assert [entry["seconds"] for entry in rows["line-1"]["entries"][-2:]] == [None, None]
    assert text.split()[-1] == "FAILED"
    assert rows["batched"]["measured"] == "1.00x"


def test_rows_that_are_not_reached_are_listed(bench):
    status, rows, text = bench("--seconds", "1e-9")
    assert status == 0
    assert {row["skipped"] for row in rows.values()} == {worker.NOT_REACHED, jobs.NO_FLOAT64}
    assert text.count("not run") == len(rows) + 1


def test_it_races_fcn32s_under_accelerate(bench, monkeypatch):
    monkeypatch.setattr(architectures, "Fcn32s", partial(architectures.Fcn32s, width=1))
    monkeypatch.setitem(networks._SHAPES, "fcn32s", (1, 3, 12, 12))
    monkeypatch.setattr(network, "_NEW_SIZES", 2)
    monkeypatch.setattr(network, "_SEARCH_SECONDS", 0)
    status, rows, text = bench("fcn32s")
    assert status == 0, text
    assert {name: one.verdict for name, one in compared(rows).items()} == {
        "fcn32s": "missed",
        "fcn32s, 256MiB": "met",
        "fcn32s-sizes, worst": "met",
    }
    assert rows["fcn32s-sizes, median"]["measured"] == "1.00x"
    assert text.count("accelerate") == 4
    assert [len(entry["rounds"]) for entry in rows["fcn32s-sizes, worst"]["entries"]] == [2, 2, 1]
