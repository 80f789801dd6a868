"""Attention and spelled-out norms are found and fused, and keep their meaning."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import faltung
from support import assert_close, noise

T = torch.from_numpy


def steps_of(model, *inputs):
    return [step.operators for step in model.profile(*inputs)]


def operator(*arrays, **attributes):
    graph = faltung.Graph()
    inputs = [graph.input(f"x{at}", None, one.dtype) for at, one in enumerate(arrays)]
    graph.output("y", graph.add("Attention", *inputs, **attributes))
    return graph.compile()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("queries", "keys"), [(2, 150), (7, 1), (70, 203), (300, 300)])
@pytest.mark.parametrize("mask", ["none", "causal", "truths", "keys", "window"])
def test_the_operator_matches_on_every_instruction_set_and_any_threads(dtype, queries, keys, mask):
    shapes = (2, 4, queries, 20), (2, 2, keys, 20), (2, 2, keys, 9)
    arrays = [2 * noise(*shape, seed=at).astype(dtype) for at, shape in enumerate(shapes)]
    distance = np.arange(keys) - np.arange(queries)[:, None]
    allowed = {
        "none": None,
        "causal": distance <= 0,
        "truths": (noise(2, 1, queries, keys) > 0) & (np.arange(queries) != 1)[:, None],
        "keys": noise(2, 1, 1, keys).astype(dtype),
        "window": (distance >= -30) & (distance <= 5),
    }[mask]
    attributes = {
        "causal": {"is_causal": 1},
        "window": {"left_window_size": 30, "right_window_size": 5},
    }
    wide = [
        T(one.astype(float) if one.dtype == dtype else one)
        for one in (*arrays, allowed)
        if one is not None
    ]
    exact = F.scaled_dot_product_attention(*wide, enable_gqa=True)
    arrays += [allowed] if mask in ("truths", "keys") else []
    model = operator(*arrays, **attributes.get(mask, {}))
    for isa in faltung.info().available_isas:
        with faltung.options(isa=isa, threads=3):
            found = model(*arrays)
        assert_close(found, exact, 30 * np.finfo(dtype).eps)
        with faltung.options(isa=isa, threads=1):
            assert np.array_equal(model(*arrays), found)


def test_memory_is_linear_in_the_length():
    x = noise(1, 1, 4000, 8)
    assert operator(x, x, x, is_causal=1).profile(x, x, x).arena_bytes <= 4 * x.nbytes


def spelled_out(fuses, guards):
    """A second reader of the scores keeps the nodes apart."""
    graph = faltung.Graph()
    q, k, v, bias = map(graph.input, "qkvb")
    scores = graph.add(
        "Div", graph.add("MatMul", q, graph.add("Transpose", k, perm=[0, 2, 1])), 3.0
    )
    scores = graph.add("Add", graph.add("Where", graph.input("m", None, bool), -1e4, scores), bias)
    weights = graph.add("Softmax", scores)
    if guards:
        weights = graph.add("Where", graph.add("IsNaN", weights), 0.0, weights)
    graph.output("y", graph.add("MatMul", weights, v))
    graph.output("other", q if fuses else scores)
    return graph.compile()


@pytest.mark.parametrize("guards", [False, True])
@pytest.mark.parametrize("queries", [5, 40])
def test_fusing_keeps_what_nan_and_infinity_do(guards, queries):
    q, k, v = noise(3, queries, 8), noise(3, 130, 8, seed=1), noise(3, 130, 5, seed=2)
    bias, dropped = noise(queries, 130), noise(3, 1, 130) > 1
    bias[0], bias[1, :100], bias[2, 7], q[0, 3, 0] = -np.inf, -np.inf, np.inf, np.nan
    v[1, 9, 2], k[2, dropped[2, 0]] = np.nan, np.nan
    fused, apart = (spelled_out(fuses, guards) for fuses in (True, False))
    arrays = q, k, v, bias, dropped
    assert "Attention" in steps_of(fused, *arrays)
    assert "Softmax" in steps_of(apart, *arrays)
    np.testing.assert_allclose(fused(*arrays)[0], apart(*arrays)[0], atol=1e-5)


class Block(torch.nn.Module):
    def __init__(self, way):
        super().__init__()
        self.way, self.norm, self.project = way, torch.nn.LayerNorm(24), torch.nn.Linear(24, 72)
        torch.nn.init.normal_(self.norm.weight)
        torch.nn.init.normal_(self.norm.bias)

    def forward(self, x, mask):
        q, k, v = self.project(self.norm(x)).reshape(2, -1, 9, 8).transpose(1, 2).chunk(3, 1)
        if self.way == "by hand":
            return (q @ k.transpose(2, 3) / 2).masked_fill(~mask, -torch.inf).softmax(-1) @ v
        return F.scaled_dot_product_attention(
            q, k, v, mask if self.way == "masked" else None, is_causal=self.way == "causal"
        )


@pytest.mark.parametrize("how", [{"dynamo": False, "opset_version": 14}, {"dynamo": True}])
@pytest.mark.parametrize("way", ["plain", "masked", "causal", "by hand"])
@torch.no_grad()
def test_it_is_found_in_the_graphs_of_both_exporters(way, how, tmp_path):
    block, inputs = Block(way).eval(), (T(noise(2, 50, 24)), T(noise(2, 1, 1, 50) > 0))
    torch.onnx.export(block, inputs, tmp_path / "net.onnx", verbose=False, **how)
    model = faltung.load(tmp_path / "net.onnx")
    given = inputs[: len(model.inputs)]
    assert_close(model(*given), block(*inputs), 1e-5)
    steps = steps_of(model, *given)
    assert "Attention" in steps
    assert not {"Softmax", "ReduceMean", "Sqrt"} & set(steps)


@pytest.mark.parametrize("way", ["plain", "masked", "causal"])
@torch.no_grad()
def test_torch_compile_runs_it_at_any_length(way, monkeypatch, capsys):
    torch.compiler.reset()
    monkeypatch.setenv("FALTUNG_VERBOSE", "1")
    faltung.get_num_threads()
    block = Block(way).eval()
    fast = torch.compile(block, backend="faltung")
    for length in (50, 21, 3):
        inputs = T(noise(2, length, 24)), T(noise(2, 1, length, length) > 0)
        assert_close(fast(*inputs), block(*inputs), 1e-5)
    said = [line for line in capsys.readouterr().err.splitlines() if "torch.compile" in line]
    assert said
    assert not any("attention" in line for line in said)


@pytest.mark.parametrize("axes", [[1], [-1], [2, 3], [1, 3]])
@pytest.mark.parametrize("centres", [False, True])
@pytest.mark.parametrize("gain_shape", [(5,), (6, 1, 1)])
def test_a_spelled_out_norm_over_neighbouring_axes_is_one_step(axes, centres, gain_shape):
    x, gain, shift = noise(2, 6, 7, 5) + 3, noise(*gain_shape, seed=1), noise(*gain_shape, seed=2)
    graph = faltung.Graph()
    d = given = graph.input("x")
    if centres:
        d = graph.add("Sub", given, graph.add("ReduceMean", given, axes=axes))
    variance = graph.add("ReduceMean", graph.add("Pow", d, 2.0), axes=axes)
    normed = graph.add("Div", d, graph.add("Sqrt", graph.add("Add", variance, 0.01)))
    graph.output("y", graph.add("Add", graph.add("Mul", gain, normed), shift))
    model = graph.compile()
    d = x - centres * x.mean(tuple(axes), float, keepdims=True)
    exact = d / np.sqrt((d * d).mean(tuple(axes), keepdims=True) + 0.01) * gain + shift
    for layout in (x, x.copy(order="F")):
        assert_close(model(layout), exact, 1e-5)
    assert (steps_of(model, x) == ["Norm"]) == (axes != [1, 3])
