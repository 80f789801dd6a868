"""Each algorithm keeps the promise of each accuracy, and 16-bit results are rounded once."""

import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import faltung
import hostile
from support import assert_close, by_every_algorithm, channels_last, noise

PROMISES = {
    "float32": {"standard": 1e-5, "fast": 1e-4},
    "float64": {"standard": 1e-12, "fast": 1e-12},
}

# The algorithm, the shapes of the input and the weight, and the other arguments.
CASES = [
    ("winograd", (1, 64, 56, 56), (64, 64, 3, 3), {"padding": 1}),
    ("winograd", (2, 600, 24, 24), (32, 600, 3, 3), {}),
    ("winograd", (2, 32, 28, 28), (48, 32, 5, 5), {"padding": 2}),
    ("winograd", (1, 3, 100, 100), (64, 3, 7, 7), {"stride": 2, "padding": 3}),
    ("winograd", (1, 32, 40, 40), (32, 32, 3, 3), {"dilation": 3}),
    ("winograd", (1, 64, 2000), (64, 64, 11), {}),
    ("winograd", (1, 32, 14, 26, 26), (32, 32, 3, 3, 3), {}),
    ("fft", (1, 1, 200, 200), (1, 1, 63, 63), {}),
    ("fft", (1, 1, 20_000), (1, 1, 4096), {}),
    ("fft", (1, 64, 60, 60), (3, 64, 9, 9), {}),
    ("fft", (1, 4, 20, 30, 30), (4, 1, 7, 7, 7), {"groups": 4}),
    ("shift-add", (1, 64, 40, 40), (2, 64, 31, 31), {"padding": 15}),
    ("trimmed", (1, 256, 20, 20), (64, 256, 5, 5), {"dilation": 12, "padding": 24}),
    ("direct-channels", (1, 512, 12, 12), (32, 512, 7, 7), {}),
    ("direct-pixels", (1, 1, 40_000), (1, 1, 30_000), {}),
    ("direct-groups", (1, 32, 40, 40), (32, 1, 31, 31), {"groups": 32}),
]


def conv(library, x, w, keywords):
    return getattr(library, f"conv{w.ndim - 2}d")(x, w, **keywords)


def in_float64(x, w, keywords):
    """Computes the convolution without Faltung."""
    if x.ndim == 3 and w.shape[:2] == (1, 1) and not keywords:  # PyTorch's im2col takes gigabytes.
        return np.correlate(*(np.float64(a).ravel() for a in (x, w)))[None, None]
    return conv(F, *(torch.from_numpy(a).double() for a in (x, w)), keywords).numpy()


@pytest.mark.parametrize(("algorithm", "image", "kernel", "keywords"), CASES)
@pytest.mark.parametrize("dtype", PROMISES)
@pytest.mark.parametrize("mean", [0, 100])
def test_convolution_keeps_the_promise(algorithm, image, kernel, keywords, dtype, mean):
    x, w = noise(*image, dtype=dtype) + mean, noise(*kernel, dtype=dtype, seed=1)
    expected = in_float64(x, w, keywords)
    for isa in faltung.info().available_isas:
        for accuracy, promise in PROMISES[dtype].items():
            with faltung.options(algorithm=algorithm, accuracy=accuracy, isa=isa):
                assert_close(conv(faltung, x, w, keywords), expected, promise)


@pytest.mark.parametrize(
    ("algorithm", "image", "kernel", "keywords"),
    [
        ("winograd", (8, 32, 110, 110), (32, 32, 3, 3), {"padding": 1}),
        ("winograd", (2, 16, 28, 28), (48, 16, 5, 5), {}),
        ("winograd", (4, 3, 100, 100), (64, 3, 7, 7), {"stride": 2, "padding": 3}),
        ("winograd", (1, 16, 14, 26, 26), (16, 16, 3, 3, 3), {}),
        ("phases", (4, 64, 56, 56), (64, 64, 3, 3), {"stride": 2, "padding": 1}),
        ("swapped", (1, 1, 100, 100), (1, 1, 31, 31), {}),
        ("direct-channels", (30, 2, 40_000), (4, 2, 3), {}),
        ("direct-pixels", (30, 2, 40_000), (4, 2, 3), {}),
        ("depthwise", (16, 8, 200, 200), (8, 1, 3, 3), {"groups": 8}),
    ],
)
@pytest.mark.parametrize("mean", [0, 100])
def test_a_weight_gradient_keeps_the_promise(algorithm, image, kernel, keywords, mean):
    x = channels_last(noise(*image) + np.float32(mean))
    w = torch.zeros(kernel, dtype=torch.float64, requires_grad=True)
    y = conv(F, torch.from_numpy(x).double(), w, keywords)
    dy = channels_last(noise(*y.shape, seed=1))
    y.backward(torch.from_numpy(dy).double())
    for isa in faltung.info().available_isas:
        for accuracy, promise in PROMISES["float32"].items():
            with faltung.options(algorithm=algorithm, accuracy=accuracy, isa=isa):
                assert_close(faltung.conv_grad_weight(dy, x, kernel, **keywords), w.grad, promise)


@pytest.mark.parametrize(("algorithm", "image", "kernel", "keywords"), CASES)
def test_strict_is_exact_on_small_integers(algorithm, image, kernel, keywords):
    """A transform is refused, and whatever runs in its place must be exact too."""
    x, w = (np.rint(2 * noise(*shape)) for shape in (image, kernel))
    assert np.abs(x).max() * np.abs(w[0]).sum() < 2**24  # So no partial sum is rounded.
    expected = in_float64(x, w, keywords)
    with faltung.options(accuracy="strict"):
        assert np.array_equal(conv(faltung, x, w, keywords), expected)
    with faltung.options(accuracy="strict", algorithm=algorithm):
        if algorithm in ("winograd", "fft"):
            with pytest.raises(ValueError, match=f"'{algorithm}' is not a plain sum"):
                conv(faltung, x, w, keywords)
        else:
            assert np.array_equal(conv(faltung, x, w, keywords), expected)


@pytest.mark.parametrize("mean", [0, 100])
@pytest.mark.parametrize("dtype", PROMISES)
def test_strassen_keeps_the_promise_of_fast(mean, dtype):
    a, b = noise(515, 2050, dtype=dtype) + mean, noise(2050, 301, dtype=dtype)
    with faltung.options(algorithm="strassen", accuracy="fast"):
        assert_close(faltung.matmul(a, b), np.float64(a) @ b, PROMISES[dtype]["fast"])


def test_strassen_keeps_a_nan_in_its_row():
    a = noise(128, 128)
    a[5, 7] = np.nan
    with faltung.options(algorithm="strassen", accuracy="fast"):
        assert np.array_equal(
            np.isnan(faltung.matmul(a, noise(128, 128))), np.isnan(a @ np.ones_like(a))
        )


@pytest.mark.parametrize(
    ("line", "algorithm", "allowed"),
    [
        ("conv in=64 out=64 size=56x56 kernel=3", "winograd", ["standard", "fast"]),
        ("conv in=1 out=1 size=500x500 kernel=63", "fft", ["standard", "fast"]),
        ("matmul m=8000 k=16000 n=8000", "strassen", ["fast"]),
    ],
)
def test_an_algorithm_is_chosen_only_where_the_accuracy_allows(line, algorithm, allowed):
    for accuracy in ("strict", "standard", "fast"):
        with faltung.options(accuracy=accuracy):
            assert (faltung.explain(line).algorithm == algorithm) == (accuracy in allowed)


@pytest.mark.parametrize("algorithm", ["winograd", "fft"])
@pytest.mark.parametrize("poison", [np.nan, -np.inf, 3e38])
def test_a_repaired_result_is_right_and_the_same_on_any_threads(algorithm, poison):
    x = channels_last(noise(3, 20, 70, 70))
    x[1, 3, 33, 40] = poison
    w = noise(24, 20, 5, 5) / 9
    layer = faltung.Conv(w, activation="relu", pool=faltung.MaxPool(2))
    expected, magnitude = (
        F.max_pool2d(torch.from_numpy(in_float64(*operands, {})).relu(), 2).numpy()
        for operands in ((x, w), (np.where(np.isfinite(x), np.abs(x), 0), np.abs(w)))
    )
    with faltung.options(algorithm=algorithm, threads=1):
        alone = layer(x)
    with faltung.options(algorithm=algorithm, threads=5):
        assert np.array_equal(layer(x), alone, equal_nan=True)
    finite = np.isfinite(expected)
    assert np.array_equal(alone[~finite], expected[~finite], equal_nan=True)
    assert hostile.worst_error(alone[finite], expected[finite], magnitude[finite]) <= 1e-4


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_16_bit_value_survives_and_sums_round_to_even(dtype):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)[None, None]
    for factor in (1, 3, 0.375):
        w = torch.full((1, 1, 1), factor, dtype=dtype)
        with faltung.options(accuracy="strict"):
            for y in by_every_algorithm(faltung.conv1d, every, w):
                expected = (every.float() * factor).to(dtype)
                torch.testing.assert_close(y, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_sums_are_rounded_once(dtype):
    x, w, b = (
        torch.from_numpy(np.rint(noise(*s))).to(dtype) for s in ((2, 700, 40), (20, 700, 3), (20,))
    )
    expected = F.conv1d(x.float(), w.float(), b.float()).to(dtype)
    layer = pickle.loads(pickle.dumps(faltung.Conv(w, b)))
    with faltung.options(accuracy="strict"):
        for y in by_every_algorithm(layer, x):
            assert torch.equal(y, expected)
    assert torch.equal(faltung.matmul(x[0].T, x[1]), (x[0].T.float() @ x[1].float()).to(dtype))
    assert np.array_equal(layer.weight, w.float())


def test_numpy_float16_stays_float16_and_does_not_mix():
    a = np.float16([[1, 2], [3, 4]])
    assert faltung.matmul(a, a, bias=0.5).dtype == np.float16
    with pytest.raises(TypeError, match="a is float16 but b is bfloat16"):
        faltung.matmul(a, torch.ones(2, 2, dtype=torch.bfloat16))
