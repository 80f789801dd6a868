"""Functions and layers on integers, and bfloat16 on its own instructions."""

import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import faltung
from support import by_every_algorithm, channels_last, run_python


def extremes(dtype, *shape):
    limits = np.iinfo(dtype)
    choices = np.array([limits.min, limits.max, limits.max - 1, 3], dtype)
    return np.random.default_rng(shape).choice(choices, shape)


def exactly(function, *arrays, **settings):
    doubles = (torch.from_numpy(one.astype(np.float64)) for one in arrays)
    return function(*doubles, **settings).numpy()


def assert_same(found, expected):
    assert found.dtype == np.int32
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("name", "input_shape", "weight_shape", "settings"),
    [
        ("conv1d", (2, 5, 70), (19, 5, 7), {"stride": 2, "padding": 4, "dilation": 3}),
        ("conv2d", (2, 64, 19, 18), (70, 64, 3, 3), {"padding": 1}),
        ("conv2d", (1, 40, 19, 18), (40, 1, 5, 5), {"padding": 2, "groups": 40}),
        ("conv2d", (32, 9, 8), (32, 4, 3, 3), {"groups": 8}),
        ("conv3d", (1, 3, 6, 7, 20), (8, 3, 2, 3, 3), {"padding": 1}),
        ("conv_transpose2d", (2, 9, 7, 8), (9, 20, 4, 3), {"stride": 2, "output_padding": 1}),
    ],
)
def test_a_convolution_is_exact(dtype, name, input_shape, weight_shape, settings):
    x, w = extremes(dtype, *input_shape), extremes(np.int8, *weight_shape)
    expected = exactly(getattr(F, name), x, w, **settings)
    for found in by_every_algorithm(getattr(faltung, name), x, w, **settings):
        assert_same(found, expected)
    layer = pickle.loads(pickle.dumps(faltung.Conv(w, transposed="transpose" in name, **settings)))
    for found in by_every_algorithm(layer, channels_last(x) if x.ndim == w.ndim else x):
        assert_same(found, expected)
    assert_same(layer.weight.astype(np.int32), w)


def test_a_product_takes_a_bias_a_residual_and_relu():
    a, b = extremes(np.uint8, 3, 50, 301), extremes(np.int8, 301, 70)
    bias, residual = np.arange(70, dtype=np.int32) * 1000, extremes(np.int16, 50, 1).astype("i")
    sums = a.astype(np.int64) @ b
    for given in (bias, bias.tolist(), -7, np.int32(5)):
        assert_same(faltung.matmul(a, b, bias=given), sums + given)
    out = np.empty((3, 70, 50), np.int32).swapaxes(1, 2)
    faltung.Linear(b.T, bias, activation="relu")(a, residual=residual, out=out)
    assert_same(out, np.maximum(sums + bias + residual, 0))
    assert_same(faltung.matmul(a[0, 0], b), sums[0, 0])
    assert_same(faltung.matmul(a[..., :0], b[:0]), 0 * sums)


def test_a_result_may_be_added_to_in_place():
    x, w = extremes(np.int8, 1, 8, 9, 9), extremes(np.int8, 8, 8, 1, 1)
    total = faltung.conv2d(x, w)
    faltung.Conv(w)(x, residual=total, out=total)
    assert_same(total, 2 * exactly(F.conv2d, x, w))


def test_tensors_give_a_tensor():
    x, w = extremes(np.uint8, 1, 8, 90, 90), extremes(np.int8, 8, 8, 3, 3)
    tensors = torch.from_numpy(x), torch.from_numpy(w)
    for found in (faltung.conv2d(*tensors), faltung.Conv(tensors[1])(tensors[0])):
        assert_same(found.numpy(), exactly(F.conv2d, x, w))


def test_a_sum_that_could_overflow_is_refused():
    a, b = np.full(65793, 255, np.uint8), np.full(65793, -128, np.int8)
    assert faltung.matmul(a, b) == -65793 * 255 * 128
    with pytest.raises(ValueError, match="could overflow 32 bits: it has so many terms"):
        faltung.matmul(np.append(a, a[:1]), np.append(b, b[:1]))
    with pytest.raises(ValueError, match="the bias adds up to 200"):
        faltung.matmul(a, b, bias=-200)
    with pytest.raises(ValueError, match="the residual add up to 2147483648"):
        faltung.Linear(b[None, :4])(a[:4], residual=np.array([-(2**31)], np.int32))
    with pytest.raises(ValueError, match="could overflow"):
        faltung.explain("conv u8 in=8000 out=1 size=3x3 kernel=3")


X, W = np.ones((1, 2, 5, 5), np.uint8), np.ones((3, 2, 3, 3), np.int8)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: faltung.conv2d(X, W.astype("f")), TypeError, "weight is float32; in a call on"),
        (lambda: faltung.conv2d(X, W.astype("B")), TypeError, "weight is uint8; .* must be int8"),
        (
            lambda: faltung.conv2d(X.astype("f"), W),
            TypeError,
            "float32 but weight is int8; cast",
        ),
        (lambda: faltung.conv2d(X.astype("i"), W), TypeError, "input is int32; .* uint8, int8"),
        (lambda: faltung.conv2d(X, W, W[:, 0, 0, 0]), TypeError, "bias is int8; .* must be int32"),
        (lambda: faltung.conv2d(X, W, [0, 1, 2**31]), TypeError, "bias is int64"),
        (lambda: faltung.conv2d(X, W, 0.5), ValueError, "must be a whole number"),
        (lambda: faltung.conv2d(X, W, activation="gelu"), ValueError, "takes only 'relu'"),
        (lambda: faltung.Conv(W, pool=faltung.MaxPool(2)), ValueError, "takes no pool"),
        (lambda: faltung.Conv(W.astype("B")), TypeError, "must be int8"),
        (lambda: faltung.Conv(W)(X.astype("f")), TypeError, "or quantize input to uint8"),
        (lambda: faltung.conv2d(X, W, 2**70), ValueError, "could overflow"),
        (lambda: faltung.conv_grad_bias(X), TypeError, "grad_output is uint8"),
        (
            lambda: faltung.explain("conv_grad_weight u8 in=1 out=1 size=4 kernel=1"),
            TypeError,
            "uint8",
        ),
    ],
)
def test_what_integers_cannot_do_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_log_gives_a_line_that_can_be_explained_and_tuned():
    log = run_python(
        """
        import numpy as np, faltung
        faltung.matmul(np.ones((40, 64), "B"), np.ones((64, 70), "b"))
        """,
        FALTUNG_VERBOSE="1",
    ).stderr
    (line,) = (one for one in log.splitlines() if "matmul u8 m=40 k=64 n=70" in one)
    assert faltung.explain(line).algorithm in ("gemm-int8", "gemm-int16")
    for more in ("", " result=u8 residual=dense", " result=f32 weight_type=s16 activation=gelu"):
        assert faltung._native.tune_line("conv s8 in=32 out=32 size=20x20 kernel=3" + more, True)[
            "timings"
        ]


@pytest.mark.parametrize("exponents", [(0, 0), (-130, 100), (100, -130), (-62, -62), (-70, -62)])
def test_bfloat16_keeps_subnormal_numbers(exponents):
    """Its instructions would take them for zero."""
    generator = torch.Generator().manual_seed(0)
    a, b = (
        (
            (1 + torch.rand(shape, generator=generator, dtype=torch.float64)) * 2.0**exponent
        ).bfloat16()
        for shape, exponent in zip([(30, 1400), (1400, 70)], exponents, strict=True)
    )
    expected = a.double() @ b.double()
    for found in by_every_algorithm(faltung.matmul, a, b):
        torch.testing.assert_close(found.double(), expected, rtol=2**-7, atol=0)
