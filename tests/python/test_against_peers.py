"""The arguments mean what they mean in PyTorch and NumPy."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import faltung
from support import assert_close, channels_last, noise

seeded = settings(max_examples=200, deadline=None, derandomize=True, database=None)


def per_axis(draw, rank, low, high):
    return tuple(draw(st.integers(low, high)) for _ in range(rank))


def operands(draw, rank, transposed):
    groups, ins, outs = per_axis(draw, 3, 1, 4)
    x = noise(2, groups * ins, *per_axis(draw, rank, 7, 12), dtype=np.float64)
    channels = (groups * ins, outs) if transposed else (groups * outs, ins)
    w = noise(*channels, *per_axis(draw, rank, 1, 4), dtype=np.float64, seed=1)
    x = channels_last(x) if draw(st.booleans()) else x
    return groups, *map(torch.from_numpy, (x, w, noise(groups * outs, dtype=np.float64)))


@seeded
@given(st.data(), st.integers(1, 3), st.sampled_from(["zeros", "reflect", "replicate", "circular"]))
def test_conv(data, rank, mode):
    groups, x, w, b = operands(data.draw, rank, transposed=False)
    stride, dilation = per_axis(data.draw, rank, 1, 3), per_axis(data.draw, rank, 1, 2)
    padding = [per_axis(data.draw, 2, 0, 5) for _ in range(rank)]
    padded = F.pad(x, sum(reversed(padding), ()), "constant" if mode == "zeros" else mode)
    expected = getattr(F, f"conv{rank}d")(padded, w, b, stride, 0, dilation, groups)
    ours = getattr(faltung, f"conv{rank}d")
    assert_close(ours(x, w, b, stride, padding, dilation, groups, padding_mode=mode), expected)


@seeded
@given(st.data(), st.integers(1, 3))
def test_conv_transpose(data, rank):
    groups, x, w, b = operands(data.draw, rank, transposed=True)
    stride, dilation = per_axis(data.draw, rank, 1, 4), per_axis(data.draw, rank, 1, 2)
    extra = tuple(data.draw(st.integers(0, s - 1)) for s in stride)
    arguments = (x, w, b, stride, per_axis(data.draw, rank, 0, 3), extra, groups, dilation)
    name = f"conv_transpose{rank}d"
    assert_close(getattr(faltung, name)(*arguments), getattr(F, name)(*arguments))


@seeded
@given(st.data(), st.integers(1, 3), st.booleans())
def test_layer_with_every_step(data, rank, ceil_mode):
    groups, x, w, b = operands(data.draw, rank, transposed=False)
    kernel, stride = per_axis(data.draw, rank, 1, 4), per_axis(data.draw, rank, 1, 3)
    padding = tuple(data.draw(st.integers(0, k // 2)) for k in kernel)
    sums = getattr(F, f"conv{rank}d")(x, w, b, groups=groups)
    residual = torch.from_numpy(noise(*sums.shape, dtype=np.float64))
    pool = getattr(F, f"max_pool{rank}d")
    expected = pool(F.silu(sums + residual), kernel, stride, padding, ceil_mode=ceil_mode)
    pooling = faltung.MaxPool(kernel, stride, padding, ceil_mode)
    layer = faltung.Conv(w, b, groups=groups, activation="silu", pool=pooling)
    assert_close(layer(x, residual=residual), expected)


@seeded
@given(mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0, max_side=6))
def test_matmul_broadcasts(shapes):
    a, b = (noise(*shape, dtype=np.float64, seed=i) for i, shape in enumerate(shapes.input_shapes))
    assert_close(faltung.matmul(a, b), a @ b)


@pytest.mark.parametrize("name", ["relu", "relu6", "gelu", "silu", "hardswish", "sigmoid", "tanh"])
def test_activation(name):
    x, w, b = (torch.from_numpy(noise(*shape)) for shape in ((5, 9, 30), (70, 30), (70,)))
    assert_close(faltung.Linear(w, b, activation=name)(x), getattr(F, name)(F.linear(x, w, b)))


def test_leaky_relu():
    a, b = noise(9, 30), noise(30, 70)
    found = faltung.matmul(a, b, activation=faltung.LeakyRelu(0.2))
    assert_close(found, F.leaky_relu(torch.from_numpy(a @ b), 0.2))


@pytest.mark.parametrize("shape", [(1, 3_000_000, 1), (20, 400_000, 300), (300, 40_000, 300)])
def test_long_sums_with_a_large_mean_keep_the_promise(shape):
    m, k, n = shape
    row, column = noise(1, k) + 10, noise(k, 1) + 10
    found = faltung.matmul(np.broadcast_to(row, (m, k)), np.broadcast_to(column, (k, n)))
    assert_close(found, np.full((m, n), (row.astype(float) @ column).item()))
