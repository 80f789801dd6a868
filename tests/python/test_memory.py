"""Memory follows what is in use."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import faltung
from support import noise, run_python

RESIDENT = """
    import gc, time, numpy as np, faltung

    def megabytes():
        return int(open("/proc/self/statm").read().split()[1]) * 4096 >> 20

    def falls_below(limit):
        deadline = time.monotonic() + 60
        while megabytes() > limit and time.monotonic() < deadline:
            time.sleep(0.2)
        return megabytes() <= limit
"""


def chain(weight, layers, **attributes):
    graph = faltung.Graph()
    value = graph.input("x", (1, weight.shape[1], None, None))
    for _ in range(layers):
        value = graph.add("Conv", value, weight, **attributes)
    graph.output("y", value)
    return graph.compile()


def test_many_image_sizes_leave_few_forms_of_a_large_weight():
    weight = noise(512, 512, 3, 3)
    layer = faltung.Conv(weight, padding=1)
    for height, width in [(2, 2), (16, 16), (7, 7), (4, 13), (12, 5), (20, 20), (3, 9)]:
        x = np.ones((1, 512, height, width), np.float32) / 3
        layer(x)
        assert layer.held_bytes <= weight.nbytes + max(
            3 * weight.nbytes, layer.explain(x).packed_bytes
        )


def test_a_weight_that_many_nodes_share_is_held_once():
    weight = noise(512, 512, 1, 1) / 23
    model = chain(weight, 50)
    model(noise(1, 512, 4, 4))
    # Beside the weight there are the arena and one packed form, which takes a whole huge page.
    assert weight.nbytes <= model.held_bytes <= 4 * weight.nbytes


def linear(weight):
    graph = faltung.Graph()
    graph.output("y", graph.add("MatMul", graph.input("x", (None, len(weight))), weight))
    return graph.compile()


def test_a_model_keeps_only_the_packed_form_of_a_weight():
    weight = noise(2048, 2048)
    model = linear(weight)
    model(noise(200, 2048))
    assert weight.nbytes <= model.held_bytes < 1.6 * weight.nbytes


@pytest.mark.parametrize("algorithm", ["gemm", "gemm-packed", "gemm-paired"])
def test_a_weight_that_was_given_up_comes_back_whole(algorithm):
    weight, x = noise(700, 300), noise(90, 700)
    model = linear(weight)
    before = pickle.dumps(model)
    with faltung.options(algorithm=algorithm):
        first = model(x)
        assert model.held_bytes < 1.9 * weight.nbytes
        assert pickle.dumps(model) == before
        assert np.array_equal(model.with_shapes({"x": x.shape})(x), first)
    with faltung.options(algorithm="reference-product"):
        assert np.array_equal(model(np.eye(700, dtype="f4")), weight)


def test_threads_may_ask_for_different_forms_of_a_weight_at_once():
    weight = noise(600, 200)
    algorithms = ["gemm", "gemm-packed", "gemm-paired", "reference-product"]

    def run(model, algorithm):
        with faltung.options(algorithm=algorithm, threads=1):
            return model(np.eye(600, dtype="f4")[:40])

    with ThreadPoolExecutor(4) as pool:
        for turn in range(20):
            order = algorithms[turn % 3 :] + algorithms[: turn % 3]
            for found in pool.map(run, [linear(weight)] * 4, order):
                np.testing.assert_allclose(found, weight[:40], atol=1e-5)


def test_release_memory_trims_a_models_arena():
    model = chain(noise(8, 8, 1, 1), 3)
    model(noise(1, 8, 1000, 1000))
    assert model.held_bytes > 30 << 20
    faltung.release_memory()
    assert model.held_bytes < 1 << 20


@pytest.mark.parametrize("wrap", ["", "import torch; x, w = map(torch.from_numpy, (x, w))"])
def test_freed_results_go_back_to_the_system_without_another_call(wrap):
    run_python(f"""{RESIDENT}
    x, w = np.ones((1, 1, 1000, 1000), "f4"), np.ones((25, 1, 1, 1), "f4")
    {wrap}
    faltung.conv2d(x[..., :9], w)
    before = megabytes()
    for _ in range(3):
        results = [faltung.conv2d(x, w) for _ in range(3)]
    assert megabytes() > before + 250
    del results
    assert falls_below(before + 50)
    """)
