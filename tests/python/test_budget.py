"""The workspace limit, failed allocations, and the memory that layers hold."""

import gc
import json
import sys
import textwrap

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import faltung
from support import assert_close, channels_last, noise, run_python

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

WIDE_LAYER = """
    import json, re, resource, warnings, faltung, numpy as np
    from pathlib import Path
    def status(field):
        text = Path("/proc/self/status").read_text()
        return int(re.search(field + r":\\s*(\\d+)", text)[1]) << 10
    generator = np.random.default_rng(0)
    x = generator.standard_normal((1, 512, 40, 40), np.float32)
    w = generator.standard_normal((512, 512, 3, 3), np.float32)
    out = np.ones_like(x)
    faltung.matmul(x[0, :, 0].T, w[:, :, 0, 0])  # Starts the threads.
    faltung.release_memory()
"""


def doubles(*arrays):
    return [torch.from_numpy(array).double() for array in arrays]


def run_on_a_wide_layer(code, **environment):
    program = textwrap.dedent(WIDE_LAYER) + textwrap.dedent(code)
    return json.loads(run_python(program, FALTUNG_NUM_THREADS="2", **environment).stdout)


@on_linux
@pytest.mark.parametrize("limit", [300_000, 3_000_000, 2**28])
def test_a_call_maps_no_more_than_the_limit(limit):
    code = """
        before = status("RssAnon")
        faltung.conv2d(x, w, padding=1, out=out)  # Its scratch is kept, so it still counts.
        print(status("RssAnon") - before)
    """
    growth = run_on_a_wide_layer(code, FALTUNG_WORKSPACE_LIMIT=str(limit))
    plans_and_stacks = 200_000
    assert growth <= limit + plans_and_stacks
    # Without this, the other limits would test nothing.
    assert limit < 2**28 or growth > 3_000_000 + plans_and_stacks


@on_linux
@pytest.mark.parametrize(
    ("call", "what"),
    [
        ("partial(faltung.conv2d, weight=w, padding=1)", "workspace"),
        ("faltung.Conv(w, padding=1)", "packed weights"),
    ],
)
def test_without_memory_a_lesser_plan_runs_and_one_warning_says_so(call, what):
    code = f"""
        from functools import partial
        import os, tempfile
        call, log = {call}, tempfile.TemporaryFile()
        errors = os.dup(2)
        os.dup2(log.fileno(), 2)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            resource.setrlimit(resource.RLIMIT_AS, (status("VmSize") + (7 << 20), -1))
            for _ in range(3):
                call(x, out=out)
            resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
            best = call(x)
        os.dup2(errors, 2)
        log.seek(0)
        error = np.linalg.norm(out - best) / np.linalg.norm(best)
        print(json.dumps([[str(one.message) for one in caught], log.read().decode(), float(error)]))
    """
    (warning,), log, error = run_on_a_wide_layer(code, FALTUNG_VERBOSE="1")
    assert f"of {what} that winograd wants" in warning
    lines = log.splitlines()
    assert ["basis=shortage" in line for line in lines] == [True, True, True, False]
    assert "reference" not in log
    assert error < 2e-5


@pytest.mark.parametrize("limit", [0, 100, "4KiB", "0.1MB", "1MiB"])
def test_every_limit_gives_the_right_result(limit):
    x, w, a = noise(2, 24, 15, 15), noise(24, 24, 4, 4), noise(70, 90)
    maps = F.conv2d(*doubles(x, w))
    calls = [
        (maps, faltung.conv2d, x, w),
        (F.max_pool2d(maps, 2), faltung.Conv(w, pool=faltung.MaxPool(2)), channels_last(x)),
        (
            F.conv_transpose2d(*doubles(x, w), stride=2),
            faltung.Conv(w, stride=2, transposed=True),
            x,
        ),
        (np.float64(a.T) @ a, faltung.matmul, a.T, a),
    ]
    for expected, fn, *args in calls:
        with faltung.options(workspace_limit=limit):
            assert faltung.explain(fn, *args).workspace_bytes <= faltung.info().workspace_limit
            assert_close(fn(*args), expected)


@pytest.mark.parametrize(
    ("algorithm", "fn", "weight", "keywords"),
    [
        ("winograd", faltung.conv2d, (100, 32, 3, 3), {"residual": noise(1, 100, 10, 10)}),
        ("winograd", faltung.conv2d, (168, 12, 3, 3), {"groups": 7}),
        ("fft", faltung.conv2d, (14, 8, 5, 5), {"groups": 2}),
        ("transposed-shuffle", faltung.conv_transpose2d, (64, 75, 4, 4), {"stride": 2}),
    ],
)
def test_weights_beyond_the_limit_are_taken_in_slices(algorithm, fn, weight, keywords):
    transposed = fn is faltung.conv_transpose2d
    inputs = weight[0] if transposed else weight[1] * keywords.get("groups", 1)
    args = noise(1, inputs, 12, 12), noise(*weight), noise(weight[transposed])
    with faltung.options(workspace_limit=80_000, algorithm=algorithm):
        assert "slices" in faltung.explain(fn, *args, **keywords).details
        found = fn(*args, **keywords)
    geometry = {name: value for name, value in keywords.items() if name != "residual"}
    sums = getattr(F, fn.__name__)(*doubles(*args), **geometry).numpy()
    assert_close(found, sums + keywords.get("residual", 0))


def test_a_layer_reports_what_it_holds():
    gc.collect()
    before, w, x = faltung.info().prepared_bytes, noise(64, 64, 3, 3), noise(1, 64, 30, 30)
    layer = faltung.Conv(w, noise(64))
    assert layer.held_bytes == w.nbytes + 64 * 4
    layer(x)
    assert layer.explain(x).packed_bytes >= w.nbytes
    assert layer.held_bytes == w.nbytes + 64 * 4 + layer.explain(x).packed_bytes
    assert faltung.info().prepared_bytes == before + layer.held_bytes
    del layer
    assert faltung.info().prepared_bytes == before


def test_a_layer_keeps_a_few_packed_forms():
    w = noise(32, 32, 5, 5)
    layer, forms = faltung.Conv(w), set()
    for size in (5, 6, 8, 10, 14, 20, 36, 70):
        x = np.ones((1, 32, size, size), np.float32)
        for algorithm in ("fft", "winograd", "direct-channels"):
            with faltung.options(algorithm=algorithm):
                forms.add(layer.explain(x).packed_bytes)
                layer(x)
    assert len(forms) > 4
    assert layer.held_bytes <= w.nbytes + sum(sorted(forms)[-4:]) < w.nbytes + sum(forms)
