"""What releases wrote is in stored/. Every later one must read it: never remake it."""

import io
import json
import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import faltung
import faltung.torch
from support import assert_close, run_python

STORED = Path(__file__).with_name("stored")


def ramp(*shape):
    """Of both signs and, unlike random numbers, the same under every version of NumPy."""
    return (np.arange(np.prod(shape), dtype=np.float32).reshape(shape) * 5 % 13 - 6) / 8


def conv():
    steps = {"activation": faltung.LeakyRelu(0.25), "pool": faltung.MaxPool(2, ceil_mode=True)}
    geometry = {"stride": (1, 2), "padding": ((2, 0), 1), "padding_mode": "reflect", "groups": 2}
    return faltung.Conv(ramp(4, 1, 3, 2), ramp(4), **geometry, **steps)


def linear():
    return faltung.Linear(ramp(3, 7), 0.5, activation="gelu")


def model():
    """A pickle holds the nodes as the passes leave them: without the norm, and with one SiLU."""
    graph = faltung.Graph()
    maps = graph.add("Conv", graph.input("image", ("batch", 2, None, None)), ramp(4, 2, 3, 3))
    maps = graph.add("BatchNormalization", maps, ramp(4), ramp(4), ramp(4), ramp(4) + 1)
    maps = graph.add("Mul", maps, graph.add("Sigmoid", maps))
    first, second = graph.add_many("Split", 2, maps, [1, 3], axis=1)
    second = graph.add("Resize", second, None, [1.0, 1.0, 2.0, 2.0], mode="linear")
    mean = graph.add("GlobalAveragePool", graph.add("LeakyRelu", second, alpha=0.25))
    graph.output("maps", graph.add("Add", first, mean), ("batch", 3, None, None), "float32")
    return graph.compile()


def accelerated():
    layer = torch.nn.Conv2d(2, 3, 3)
    layer.load_state_dict({"weight": torch.tensor(ramp(3, 2, 3, 3)), "bias": torch.tensor(ramp(3))})
    return faltung.torch.accelerate(layer.requires_grad_(False))


def stream():
    """It is in the middle of a signal, and has every kind of state."""
    graph = faltung.Graph()
    x = graph.add("Pad", graph.input("x", (1, 1, None)), [0, 0, 2, 0, 0, 2], mode="reflect")
    x = graph.add("Conv", x, ramp(1, 1, 1024) / 99, pads=[1023, 0])
    x = graph.add("Conv", x, ramp(8, 1, 3), strides=[2], pads=[1, 1])
    y = graph.add("Relu", graph.add("Conv", x, ramp(8, 8, 2) / 4, dilations=[3], pads=[3, 0]))
    steps = graph.add("Transpose", graph.add("Add", x, y), perm=[2, 0, 1])
    graph.output("y", graph.add("GRU", steps, ramp(1, 6, 8), ramp(1, 6, 2)))
    running = graph.compile().stream()
    running(ramp(1, 1, 41))
    return running


def test_a_pickled_stream_goes_on():
    loaded, fresh = pickle.loads((STORED / "stream.pickle").read_bytes()), stream()
    assert_close(loaded(ramp(1, 1, 30)), fresh(ramp(1, 1, 30)))
    assert_close(loaded.flush(), fresh.flush())


MAKERS = (conv, linear, model, accelerated)


@pytest.mark.parametrize("make", MAKERS)
def test_a_pickle_of_the_first_release_loads_and_computes(make):
    loaded = pickle.loads((STORED / f"{make.__name__}.pickle").read_bytes())
    x = torch.tensor(ramp(2, 2, 6, 7))
    assert repr(loaded) == repr(make())
    assert_close(loaded(x), make()(x))
    if make is accelerated:
        assert faltung.torch.report(loaded) == [faltung.torch.LayerReport(calls=1)]


@pytest.mark.parametrize("make", [*MAKERS, stream, lambda: partial(faltung.conv2d, padding=1)])
def test_a_pickle_names_no_module_that_may_move(make):
    modules = set()

    class Spy(pickle.Unpickler):
        def find_class(self, module, name):
            modules.update([module] if module.startswith("faltung") else [])
            return super().find_class(module, name)

    Spy(io.BytesIO(pickle.dumps(make()))).load()
    assert modules in ({"faltung"}, {"faltung.torch"})


def test_a_tuning_file_of_the_first_format_is_used_and_kept_whole(tmp_path):
    text = (STORED / "tuning.txt").read_text().replace("This CPU", faltung.info().cpu)
    (tmp_path / "tuning.txt").write_text(text)
    records = [line.split(" | ") for line in text.splitlines()[2:]]
    own = [record for record in records if record[:2] == [faltung.info().cpu, "baseline"]]
    assert 0 < len(own) < len(records)
    code = f"""
        import json, warnings, faltung
        warnings.simplefilter("error")
        found = []
        for _, isa, words, line, *_ in {own}:
            options = dict(word.split("=") for word in words.split())
            with faltung.options(isa=isa, threads=int(options.pop("threads")), **options):
                found.append([(plan := faltung.explain(line)).algorithm, plan.basis])
        with faltung.options(tune_seconds=30):
            assert faltung.tune("matmul m=9 k=9 n=9").saved
        print(json.dumps(found))
    """
    found = json.loads(run_python(code, FALTUNG_CACHE_DIR=str(tmp_path)).stdout)
    assert found == [[record[4], "tuning"] for record in own]
    assert set(text.splitlines()[2:]) < set((tmp_path / "tuning.txt").read_text().splitlines())
