"""Bad input gets an error that names its cause, and changes nothing."""

import re

import numpy as np
import pytest
import torch

import faltung
from support import noise

X, W = noise(1, 4, 8, 8), noise(6, 4, 3, 3)
HUGE = np.broadcast_to(np.float32(0), (2**20, 4, 2**15, 2**15))
LONG = np.broadcast_to(np.float32(0), 2**33)  # Its square does not fit in 64 bits.


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"groups": 0}, ValueError, "groups is 0"),
        ({"groups": 4}, ValueError, "groups is 4; it must divide the 6 output channels"),
        ({"groups": 3}, ValueError, "groups must divide the channels"),
        ({"groups": 1.0}, TypeError, "groups is 1.0"),
        ({"stride": 0}, ValueError, "stride is 0; it must be at least 1"),
        ({"stride": (1, 1, 1)}, ValueError, "one for each of the 2 spatial axes"),
        ({"stride": ()}, ValueError, "stride is ()"),
        ({"stride": "2"}, TypeError, "stride is '2'"),
        ({"stride": 2**70}, ValueError, "does not fit in 64 bits"),
        ({"dilation": 0}, ValueError, "dilation is 0"),
        ({"dilation": 4}, ValueError, "spans 9 on spatial axis 0, but the padded input has only 8"),
        ({"padding": (0, -1)}, ValueError, "padding is (0, -1); it must be at least 0"),
        ({"padding": ((1, 2, 3), 0)}, ValueError, "(low, high) pair"),
        ({"padding": "full"}, ValueError, "padding is 'full'"),
        ({"padding": "same", "stride": 2}, ValueError, "needs a stride of 1"),
        ({"padding": 8, "padding_mode": "reflect"}, ValueError, "at most 7"),
        ({"padding": 9, "padding_mode": "circular"}, ValueError, "at most 8"),
        ({"padding": 2**39}, ValueError, "too large"),
        ({"padding_mode": "wrap"}, ValueError, "zeros, reflect, replicate, circular"),
        ({"activation": "swish"}, ValueError, "activation is 'swish'"),
        ({"activation": np.tanh}, TypeError, "activation is <ufunc 'tanh'>"),
        ({"input": noise(8, 8, 4)}, ValueError, "input.transpose(2, 0, 1)"),
        ({"input": noise(1, 8, 8, 4)}, ValueError, "input.transpose(0, 3, 1, 2)"),
        ({"input": noise(8, 8)}, ValueError, "it must have 4 axes"),
        ({"input": None}, TypeError, "input is None"),
        ({"input": X.shape}, TypeError, "input is (1, 4, 8, 8); it must be an array"),
        ({"residual": 1.0}, TypeError, "residual is 1.0; it must be an array"),
        ({"stride": X}, TypeError, "stride is a numpy.ndarray; it must be an integer"),
        ({"input": np.float64(X)}, TypeError, "input is float64 but weight is float32; cast"),
        ({"input": np.uint8(X > 0)}, TypeError, "input is uint8 but weight is float32"),
        ({"input": np.complex64(X)}, TypeError, "input.astype(np.float32)"),
        ({"input": np.ma.masked_less(X, 0)}, TypeError, "masked array"),
        ({"input": torch.ones(1, 4, 8, 8).to_sparse()}, TypeError, "to_dense()"),
        ({"weight": W[0]}, ValueError, "weight has the shape (4, 3, 3)"),
        ({"weight": torch.ones(6, 4, 3, 3, device="meta")}, ValueError, "cpu, weight is on meta"),
        ({"weight": torch.ones(6, 4, 3, 3, requires_grad=True)}, NotImplementedError, "out="),
        ({"bias": torch.tensor(1.0, requires_grad=True)}, NotImplementedError, "bias requires"),
        ({"bias": noise(5)}, ValueError, "bias has the shape (5,)"),
        ({"bias": np.zeros(6)}, TypeError, "bias is float64"),
        ({"residual": noise(1, 6, 8, 8)}, ValueError, "does not broadcast to (1, 6, 6, 6)"),
        ({"padding": 1}, ValueError, "out has the shape (1, 6, 6, 6); the result has (1, 6, 8, 8)"),
    ],
)
def test_bad_argument(changes, error, message):
    out = np.full((1, 6, 6, 6), 7, np.float32)
    with pytest.raises(error, match=re.escape(message)):
        faltung.conv2d(**{"input": X, "weight": W, "out": out} | changes)
    assert (out == 7).all()
    assert np.array_equal(faltung.conv2d(X, W, out=out), faltung.conv2d(X, W))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: faltung.conv2d(HUGE[:64], W), MemoryError, "not enough memory for an array"),
        (lambda: faltung.conv2d(HUGE, noise(600, 4, 1, 1)), ValueError, "too large"),
        (lambda: faltung.matmul(LONG[:, None], LONG[None]), ValueError, "too large"),
        (lambda: faltung.conv_transpose2d(X, W[:4], stride=2**62), ValueError, "stride is"),
        (lambda: faltung.conv_grad_input(X, W[:4], (2**40, 4, 2**40, 9)), ValueError, "too large"),
        (lambda: faltung.conv2d(X, W, out=[]), TypeError, "out is a list"),
        (lambda: faltung.conv2d(X, W, out=HUGE[:1, :, :6, :6]), ValueError, "read-only"),
        (lambda: faltung.conv2d(X, W, out=torch.ones(1).expand(1, 6, 6, 6)), ValueError, "share"),
        (lambda: faltung.conv_transpose2d(X, W[:4], output_padding=1), ValueError, "less than"),
        (lambda: faltung.conv_transpose2d(X, W[:4], padding=5), ValueError, "at most 9"),
        (lambda: faltung.matmul(noise(2, 3), noise(4, 5)), ValueError, "last size must be 4"),
        (lambda: faltung.matmul(noise(2, 1, 3), noise(5, 3, 1)), ValueError, "do not broadcast"),
        (lambda: faltung.matmul(np.float32(1), noise(3)), ValueError, "at least one axis"),
        (lambda: faltung.Linear(noise(2, 3))(noise(2)), ValueError, "with weight (2, 3)"),
        (lambda: faltung.Linear(noise(3)), ValueError, "(out, in)"),
        (lambda: faltung.Conv(W, stride=0), ValueError, "stride is 0"),
        (lambda: faltung.Conv(W, pool=2), TypeError, "MaxPool"),
        (lambda: faltung.Conv(W, pool=faltung.MaxPool(2, padding=2)), ValueError, "half"),
        (lambda: faltung.Conv(W, pool=faltung.MaxPool(7))(X), ValueError, "only 6"),
        (lambda: faltung.Conv(W, transposed="no"), TypeError, "transposed is 'no'"),
        (lambda: faltung.conv_grad_bias(X, accumulate="no"), TypeError, "accumulate is 'no'"),
        (lambda: faltung.conv_grad_input(X, W, (), transposed="no"), TypeError, "transposed is"),
        (lambda: faltung.MaxPool(2, ceil_mode="no"), TypeError, "ceil_mode is 'no'"),
        (lambda: faltung.Linear(5, 4), TypeError, "weight is 5; it must be the array"),
        (lambda: faltung.Conv(torch.nn.Conv2d(1, 1, 1)), TypeError, "Conv(module.weight"),
        (lambda: faltung.Model("net.onnx"), TypeError, "faltung.load(path)"),
        (lambda: faltung.load(torch.nn.Sequential(torch.nn.ReLU())), TypeError, "torch.Sequential"),
        (lambda: faltung.measure_peak("f32"), TypeError, "dtype is 'f32'"),
        (lambda: faltung.measure_bandwidth("1"), TypeError, "seconds is '1'"),
        (lambda: faltung.explain(faltung.conv2d(X, W)), TypeError, "fn is a numpy.ndarray; it"),
        (lambda: faltung.explain(faltung.conv2d, X), TypeError, "conv2d() cannot take"),
        (lambda: faltung.options(threads=0), ValueError, "threads is 0"),
        (lambda: faltung.options(workspace_limit=[1]), TypeError, "workspace_limit is [1]"),
        (lambda: faltung.explain(np.matmul, X, X), TypeError, "fn is"),
        (lambda: faltung.configure(threads=0), ValueError, "threads is 0"),
        (lambda: faltung.configure(threads=1.5), TypeError, "threads is 1.5"),
        (lambda: faltung.configure(threads=9, accuracy="best"), ValueError, "strict, standard"),
        (lambda: faltung.configure(workspace_limit=-1), ValueError, "workspace_limit is '-1'"),
        (lambda: faltung.configure(threads=9, algorithm="im2col"), ValueError, "direct-pixels"),
        (lambda: faltung.options(isa="mmx").__enter__(), ValueError, "baseline"),
    ],
)
def test_bad_call(call, error, message):
    before = faltung.get_num_threads()
    with pytest.raises(error, match=re.escape(message)):
        call()
    assert faltung.get_num_threads() == before


def test_a_refused_algorithm_says_why_and_what_would_run():
    message = "'pointwise' needs a kernel of size 1 .* direct-pixels"
    with faltung.options(algorithm="pointwise"), pytest.raises(ValueError, match=message):
        faltung.conv2d(X, W)


def test_parameters_can_be_used_where_no_gradient_is_wanted():
    weight = torch.nn.Parameter(torch.from_numpy(W))
    with torch.no_grad():
        assert np.array_equal(faltung.conv2d(X, weight), faltung.conv2d(X, W))
    with pytest.warns(UserWarning, match="no gradient will reach"):
        faltung.Conv(weight)
