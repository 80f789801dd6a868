"""Under "standard" each output is accurate in its own window, whatever the data."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from skimage import data

import faltung
import hostile
from support import assert_close, by_every_algorithm, channels_last, noise, run_python

pytestmark = pytest.mark.usefixtures("one_torch_thread")

PROMISES = {"float32": 1e-4, "float64": 1e-11}

# The algorithm, the shapes of the input and the weight, and the other arguments.
TRANSFORMS = [
    ("winograd", (1, 64, 36, 36), (32, 64, 3, 3), {"padding": 1}),
    ("winograd", (1, 128, 24, 24), (16, 128, 3, 3), {}),
    ("winograd", (1, 24, 28, 28), (16, 24, 5, 5), {"padding": 2}),
    ("winograd", (1, 3, 80, 80), (16, 3, 7, 7), {"stride": 2, "padding": 3}),
    ("winograd", (1, 32, 600), (16, 32, 11), {"dilation": 2}),
    ("winograd", (1, 16, 10, 14, 14), (16, 8, 3, 3, 3), {"groups": 2}),
    ("fft", (1, 1, 150, 150), (1, 1, 15, 15), {"padding": 7}),
    ("fft", (1, 1, 9000), (2, 1, 300), {}),
    ("fft", (1, 16, 50, 50), (2, 16, 9, 9), {"stride": 2}),
]


def conv(library, x, w, keywords, name="conv"):
    return getattr(library, f"{name}{w.ndim - 2}d")(x, w, **keywords)


def exactly(function, *operands):
    """The result in float64, and the magnitude of each of its sums."""
    doubles = [torch.from_numpy(operand).double() for operand in operands]
    return function(*doubles).numpy(), function(*(one.abs() for one in doubles)).numpy()


@pytest.mark.parametrize(("algorithm", "image", "kernel", "keywords"), TRANSFORMS)
@pytest.mark.parametrize(("dtype", "seeds"), [("float32", 120), ("float64", 30)])
def test_a_transform_keeps_the_promise(algorithm, image, kernel, keywords, dtype, seeds):
    isas = faltung.info().available_isas
    for seed in range(seeds):
        x, w, kind = hostile.operands(seed, image, kernel, dtype)
        expected = exactly(lambda x, w: conv(F, x, w, keywords), x, w)
        results = []
        for threads in (1, 3):
            with faltung.options(algorithm=algorithm, isa=isas[seed % len(isas)], threads=threads):
                layer = faltung.Conv(w, **keywords)
                results.append(
                    layer(channels_last(x)) if seed % 2 else conv(faltung, x, w, keywords)
                )
        assert hostile.worst_error(results[0], *expected) <= PROMISES[dtype], kind
        assert np.array_equal(*results), kind


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    ("image", "kernel", "keywords"),
    [
        ((2, 20, 24, 24), (20, 20, 3, 3), {"padding": 1}),
        ((1, 16, 30, 30), (16, 16, 5, 5), {"stride": 2}),
        ((1, 4, 60, 60), (4, 1, 9, 9), {"groups": 4}),
        ((1, 2, 70, 70), (2, 2, 9, 9), {}),
    ],
)
def test_every_solver_keeps_it_in_every_pass(image, kernel, keywords, seed):
    x, w, _ = hostile.operands(seed, image, kernel)
    result = conv(faltung, x, w, keywords).shape
    dy = hostile.operands(seed + 1000, result, kernel)[0].clip(-1e10, 1e10)
    grad = torch.nn.grad
    passes = [
        (faltung.conv2d, (x, w), lambda x, w: F.conv2d(x, w, **keywords)),
        (faltung.conv_transpose2d, (dy, w), lambda y, w: F.conv_transpose2d(y, w, **keywords)),
        (
            faltung.conv_grad_input,
            (dy, w, image),
            lambda y, w: grad.conv2d_input(image, w, y, **keywords),
        ),
        (
            faltung.conv_grad_weight,
            (dy, x, kernel),
            lambda y, x: grad.conv2d_weight(x, kernel, y, **keywords),
        ),
    ]
    for function, arguments, definition in passes:
        expected = exactly(definition, *arguments[:2])
        for found in by_every_algorithm(function, *arguments, **keywords):
            assert hostile.worst_error(found, *expected) <= 1e-4, function.__name__


@pytest.mark.parametrize("image", [(4, 32, 30, 30), (1, 16, 14, 14)])
def test_winograds_weight_gradient_keeps_it(image):
    kernel = (image[1], image[1], 3, 3)
    for seed in range(100):
        x, dy, kind = hostile.operands(seed, image, image, second=hostile.LIGHTS)
        expected = exactly(lambda x, y: torch.nn.grad.conv2d_weight(x, kernel, y, padding=1), x, dy)
        results = []
        for threads in (1, 5):
            with faltung.options(algorithm="winograd", threads=threads):
                results.append(faltung.conv_grad_weight(dy, x, kernel, padding=1))
        assert hostile.worst_error(results[0], *expected) <= 1e-4, kind
        assert np.array_equal(*results), kind


@pytest.mark.parametrize("seed", range(6))
def test_every_product_keeps_it(seed):
    a, b, _ = hostile.operands(seed, (40, 3000, 1), (70, 3000, 1))
    a, b = a[..., 0], b[..., 0].T
    for found in by_every_algorithm(faltung.matmul, a, b):
        assert hostile.worst_error(found, *exactly(torch.matmul, a, b)) <= 1e-4


@pytest.mark.parametrize("value", [0.1, 1.7])
def test_long_sums_of_equal_terms_keep_it(value):
    """Equal terms round alike, so their errors add up where those of noise would cancel."""
    x = np.full((1, 1, 3_000_000), value, np.float32)
    calls = [
        (faltung.matmul, (x[0], x[0].T), x.size),
        (faltung.matmul, (x.reshape(6, -1), x.reshape(-1, 6)), x.size // 6),
        (faltung.conv1d, (x[..., :400_010], x[..., :400_000]), 400_000),
        (faltung.conv_grad_weight, (x[..., 2:], x, (1, 1, 3)), x.size - 2),
    ]
    for function, arguments, terms in calls:
        for found in by_every_algorithm(function, *arguments):
            np.testing.assert_allclose(found, terms * float(x[0, 0, 0]) ** 2, rtol=1e-4)


def one_and_crumbs(shape, crumb):
    values = np.full(shape, crumb, np.float32)
    values.flat[0] = 1
    return values


@pytest.mark.parametrize("halvings", range(0, 14, 2))
def test_small_terms_are_not_lost_beside_a_large_one(halvings):
    """At some level of a sum, each addition is then just too small to change it."""
    crumb = 5.9e-8 / 2**halvings
    rows = one_and_crumbs((2, 3_000_000), crumb)
    filters = one_and_crumbs((16, 1, 4096), crumb)
    images = [
        one_and_crumbs(shape, crumb)
        for shape in [(9000, 16, 1, 2), (9000, 16, 2, 2), (8, 16, 160, 160)]
    ]
    calls = [
        (faltung.matmul, (rows, np.ones(rows.shape, "f4").T), {}, rows[0]),
        (
            faltung.conv1d,
            (channels_last(np.ones((1, 16, 4100), "f4")), filters),
            {"groups": 16},
            filters[0],
        ),
    ] + [
        (faltung.conv_grad_weight, (np.ones_like(x), x, (16, 1, 1, 1)), {"groups": 16}, x[:, 0])
        for x in [*images, channels_last(images[-1])]
    ]
    for function, arguments, keywords, terms in calls:
        for found in by_every_algorithm(function, *arguments, **keywords):
            assert found.flat[0] == pytest.approx(terms.sum(dtype=float), 1e-4), terms.shape


@pytest.mark.parametrize("algorithm", ["gemm", "dot"])
def test_a_sum_of_several_chains_has_its_steps_and_the_same_bits_for_any_threads(algorithm):
    a, b, bias = noise(3, 3_000_000), noise(5, 3_000_000, seed=1).T, 1000 * noise(5)
    results = []
    for threads in (1, 4):
        with faltung.options(algorithm=algorithm, threads=threads):
            results.append(faltung.matmul(a, b, bias=bias, activation="relu"))
    assert np.array_equal(*results)
    assert_close(results[0], np.maximum(np.float64(a) @ np.float64(b) + bias, 0))


@pytest.mark.parametrize("channels", [64, 128])
def test_winograd_keeps_it_for_channels_that_are_alike(channels):
    for seed in range(150):
        x, w = hostile.repeated_channels(seed, channels)
        with faltung.options(algorithm="winograd"):
            found = faltung.Conv(w)(x) if seed % 2 else faltung.conv2d(x, w)
        assert hostile.worst_error(found, *exactly(F.conv2d, x, w)) <= 1e-4, seed


@pytest.mark.parametrize(("algorithm", "image", "kernel", "keywords"), TRANSFORMS)
@pytest.mark.parametrize("largest", [1, 30, 4000])
def test_integers_give_the_exact_result(algorithm, image, kernel, keywords, largest):
    rng = np.random.default_rng(largest)
    x = np.float32(rng.integers(0, largest + 1, image) * (rng.random(image) < 0.3))
    w = np.float32(rng.integers(-2, 3, kernel))
    expected, magnitude = exactly(lambda x, w: conv(F, x, w, keywords), x, w)
    assert magnitude.max() < 2**24
    with faltung.options(algorithm=algorithm):
        assert np.array_equal(conv(faltung, x, w, keywords), expected)
        assert np.array_equal(faltung.Conv(w, **keywords)(channels_last(x)), expected)


def test_integers_give_the_exact_weight_gradient():
    x, dy = np.rint(9 * noise(2, 16, 30, 30)), np.rint(9 * noise(2, 16, 22, 22))
    expected, _ = exactly(lambda x, y: torch.nn.grad.conv2d_weight(x, (16, 16, 9, 9), y), x, dy)
    for found in by_every_algorithm(faltung.conv_grad_weight, dy, x, (16, 16, 9, 9)):
        assert np.array_equal(found, expected)


@pytest.mark.parametrize(("algorithm", "channels", "side"), [("winograd", 16, 5), ("fft", 1, 31)])
def test_a_blurred_photograph_is_never_negative_and_black_gives_the_bias(algorithm, channels, side):
    photograph = np.pad(data.astronaut().mean(2) / 255, 40)[100:, :300]
    x = np.float32(photograph * np.linspace(1, 2, channels)[None, :, None, None])
    bell = np.exp(-(np.linspace(-3, 3, side) ** 2) / 2)
    w = np.float32(np.broadcast_to(np.outer(bell, bell), (channels, channels, side, side)))
    _, magnitude = exactly(F.conv2d, x, w)
    with faltung.options(algorithm=algorithm):
        assert np.array_equal(np.sign(faltung.conv2d(x, w)), np.sign(magnitude))
        assert set(faltung.conv2d(x, w, 0.3)[magnitude == 0]) == {np.float32(0.3)}


@pytest.mark.parametrize("algorithm", ["winograd", "fft"])
def test_a_zero_tap_hides_its_input(algorithm):
    x, w = noise(1, 16, 41, 41), noise(16, 16, 5, 5)
    w[:, :, 2, 2] = 0
    with faltung.options(algorithm=algorithm):
        clean = faltung.conv2d(x, w)
        x[:, :, 20, 20] = 1e30
        np.testing.assert_allclose(faltung.conv2d(x, w)[..., 18, 18], clean[..., 18, 18], atol=1e-3)


def test_the_log_says_how_much_was_computed_again():
    code = """
        import numpy as np, faltung
        x, w = np.full((1, 1, 600, 600), 0.5, "f4"), np.full((1, 1, 21, 21), 0.1, "f4")
        faltung.conv2d(x, w)
        x[..., 300, 300] = 1e30
        faltung.conv2d(x, w)
        with faltung.options(accuracy="fast"):
            faltung.conv2d(x, w)
    """
    clean, spoilt, fast = run_python(code, FALTUNG_VERBOSE="1").stderr.splitlines()
    assert "| fft |" in spoilt
    assert 0 < float(spoilt.split("recomputed=")[1].split("%")[0]) < 60
    assert "recomputed" not in clean + fast
