"""Memory follows what is in use."""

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
