"""Streams, graphs, memory and tuning."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from gpu_support import (
    accepted,
    assert_matches,
    check_every_algorithm,
    exact,
    expected_conv,
    keep_busy,
    never_waiting,
    put,
    random,
    weights,
)

import faltung
from faltung._torch_interop import cuda


def calls_on(x):
    """Of each kind, and by each algorithm. All are linear in `x`, which is (2, 8, 8, 8)."""
    w, zero, out = weights(8, 8, 3, 3), put(0), random(2, 8, 6, 6)
    other, thin, depthwise, wide = x.clone(), w[:, :1].clone(), w[:, 1:2], weights(8, 2, 8, 8)
    reflected = {"padding": 1, "padding_mode": "reflect"}
    forms = [
        (faltung.conv2d, (x, w, zero.expand(8)), {"activation": "relu"}),
        (faltung.conv2d, (x, w, zero), {"out": out}),
        (faltung.conv2d, (x[:, :1], thin, 0.0), {}),
        (faltung.conv2d, (x, depthwise), {"groups": 8}),
        (faltung.conv_transpose2d, (x, wide), {"stride": 4}),
        (faltung.Conv(w, put([0] * 8), pool=faltung.MaxPool(2), **reflected), (x,), {}),
        (faltung.matmul, (x, other), {"bias": zero}),
        (faltung.conv_grad_input, (x, w, x.shape), reflected),
        (faltung.conv_grad_weight, (x, other, w.shape), {"padding": 1}),
        (faltung.conv_grad_bias, (x,), {}),
    ]
    plans = [
        (one.algorithm, fn, args, kwargs)
        for fn, args, kwargs in forms
        for one in accepted(fn, *args, **kwargs)
    ]

    def run():
        results = []
        for algorithm, fn, args, kwargs in plans:
            with faltung.options(algorithm=algorithm):
                results.append((algorithm, fn(*args, **kwargs)))
        return results

    return run


def assert_doubled(results, before):
    for (name, found), expected in zip(results, before, strict=True):
        assert_matches(found, 2 * expected, name)


def test_calls_are_queued_on_the_current_stream():
    x, side = random(2, 8, 8, 8), torch.cuda.Stream()
    run = calls_on(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        before = [exact(y) for _, y in run()]
        x.mul_(1)  # Loading a kernel may wait for the GPU.
        keep_busy()
        x.mul_(2)
        assert_doubled(run(), before)


def test_planned_calls_never_wait():
    run = calls_on(random(2, 8, 8, 8))
    run()
    with never_waiting():
        run()


def test_making_a_layer_never_waits():
    x, w, b = random(1, 4, 9), weights(6, 4, 3), put(1, torch.float64)
    faltung.Conv(w, b)(x)
    with never_waiting():
        y = faltung.Conv(w, b)(x)
    assert_matches(y, expected_conv(x, w, b))


def test_a_graph_replays_planned_calls():
    x, graph = random(2, 8, 8, 8), torch.cuda.CUDAGraph()
    run = calls_on(x)
    before = [exact(y) for _, y in run()]
    with torch.cuda.graph(graph):
        results = run()
    x.mul_(2)
    graph.replay()
    assert_doubled(results, before)


def test_nothing_is_tuned_during_a_capture():
    x, w, graph = random(1, 8, 5, 11), weights(8, 8, 3, 3), torch.cuda.CUDAGraph()
    faltung.conv2d(x, w)
    with faltung.options(tune=True), torch.cuda.graph(graph):
        y = faltung.conv2d(x, w)
    graph.replay()
    assert_matches(y, expected_conv(x, w))
    assert faltung.explain(faltung.conv2d, x, w).basis == "model"


def test_threads_share_a_layer():
    w, inputs = weights(8, 8, 3, 3), [random(2, 8, 8, 8, seed=seed) for seed in range(4)]
    layer = faltung.Conv(w, padding=1)
    torch.cuda.synchronize()

    def work(x):
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            results = [layer(x) for _ in range(10)]
        stream.synchronize()
        return results

    with ThreadPoolExecutor(len(inputs)) as pool:
        for x, results in zip(inputs, pool.map(work, inputs), strict=True):
            for y in results:
                assert_matches(y, expected_conv(x, w, padding=1))


def test_a_call_runs_on_the_gpu_of_its_operands(machine):
    if len(faltung.gpus()) < 2:
        pytest.skip("there is only one GPU")
    x, w = random(1, 8, 6, 6).cuda(1), weights(8, 8, 3, 3)
    layer = faltung.Conv(w.cuda(1))
    y = layer(x)
    assert machine is None or machine.last_gpu == 1
    assert (y.get_device(), layer.weight.get_device(), torch._C._cuda_getDevice()) == (1, 1, 0)
    assert_matches(y, expected_conv(x, w))
    with pytest.raises(ValueError, match="input is on cuda:1 but weight is on cuda:0"):
        faltung.conv2d(x, w)


@pytest.fixture
def needy():
    """An input, a layer for which cuDNN needs a padded copy of it, and their result."""
    x, w = random(4, 16, 12, 12), weights(16, 16, 3, 3)
    keywords = {"padding": 1, "padding_mode": "reflect"}
    return x, faltung.Conv(w, **keywords), expected_conv(x, w, **keywords)


def test_all_memory_is_pytorchs_and_goes_back(needy):
    x, layer, _ = needy
    w = layer.weight
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with faltung.options(algorithm="cudnn"):
        y, workspace = layer(x), layer.explain(x).workspace_bytes
    assert workspace > 0
    assert torch.cuda.max_memory_allocated() >= before + y.nbytes + workspace
    assert torch.cuda.memory_allocated() == before + y.nbytes
    twin = faltung.Conv(w)
    assert torch.cuda.memory_allocated() == before + y.nbytes + w.nbytes
    del y, twin
    assert torch.cuda.memory_allocated() == before
    assert cuda._idle_bytes(0) == torch.cuda.memory_reserved() - before


@pytest.mark.parametrize("limit", [0, 20_000])
def test_the_workspace_limit_holds(needy, limit):
    x, layer, expected = needy
    with faltung.options(workspace_limit=limit):
        assert all(one.workspace_bytes <= limit for one in accepted(layer, x))
        check_every_algorithm(expected, layer, x)


def fail_workspaces(monkeypatch, error):
    empty = cuda.empty

    def failing(shape, *others):
        if len(shape) == 1:
            raise error
        return empty(shape, *others)

    monkeypatch.setattr(cuda, "empty", failing)


def test_a_call_does_without_a_workspace_that_it_cannot_get(needy, monkeypatch):
    x, layer, expected = needy
    fail_workspaces(monkeypatch, torch.cuda.OutOfMemoryError("CUDA out of memory"))
    with faltung.options(algorithm="cudnn"), pytest.warns(RuntimeWarning, match="no memory"):
        assert_matches(layer(x), expected)


def test_any_other_error_of_the_allocator_reaches_the_caller(needy, monkeypatch):
    x, layer, expected = needy
    fail_workspaces(monkeypatch, RuntimeError("an illegal memory access"))
    with faltung.options(algorithm="cudnn"), pytest.raises(RuntimeError, match="illegal memory"):
        layer(x)
    monkeypatch.undo()
    assert_matches(layer(x), expected)


def test_a_result_larger_than_the_gpu_is_a_memory_error():
    x, w = random(1, 4, 1024), weights(64, 4, 3)
    with pytest.raises(MemoryError, match="on cuda:0"):
        faltung.conv1d(x.expand(2**23, -1, -1), w)
    assert_matches(faltung.conv1d(x, w), expected_conv(x, w))


def test_a_plan_keeps_to_the_memory_that_is_free(controls):
    x = random(1, 64, 64, 64).expand(64, -1, -1, -1)
    layer = faltung.Conv(weights(64, 64, 3, 3), padding=1, padding_mode="reflect")
    assert layer.explain(x).workspace_bytes > 2**25
    controls.free_bytes = 2**23
    assert layer.explain(x).workspace_bytes <= 2**23 + cuda._idle_bytes(0)


def test_tuning_chooses_and_is_remembered():
    x, w, b = random(2, 8, 7, 13), weights(16, 8, 3, 3), random(16)
    with faltung.options(tune=True, tune_seconds=0.5):
        assert_matches(faltung.conv2d(x, w, b), expected_conv(x, w, b))
    explanation = faltung.explain(faltung.conv2d, x, w, b)
    assert explanation.basis == "tuning"
    assert faltung.tune(explanation.problem).known


def test_a_missing_driver_is_a_device_error(controls):
    x, w = random(1, 4, 9), weights(6, 4, 3)
    controls.has_driver = 0
    for call in (faltung.gpus, lambda: faltung.conv1d(x, w), lambda: faltung.Conv(w)):
        with pytest.raises(faltung.DeviceError, match="no NVIDIA driver"):
            call()
