"""Every algorithm that takes a call gives the oracle's result."""

import pytest
import torch
from gpu_support import (
    ACTIVATIONS,
    DTYPES,
    accepted,
    assert_matches,
    by_every_algorithm,
    check_every_algorithm,
    conv_oracle,
    error_of,
    exact,
    expected_conv,
    random,
    short_name,
    weights,
)

import faltung
from faltung import MaxPool

each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=short_name)
each_layout = pytest.mark.parametrize("channels_last", [False, True], ids=["first", "last"])
# The 16-bit types share the layouts between them, since cuDNN takes long to plan each problem.
each_form = pytest.mark.parametrize(
    ("dtype", "channels_last"),
    [(torch.float32, False), (torch.float32, True), (torch.float16, True), (torch.bfloat16, False)],
    ids=short_name,
)

# The shapes of input and weight, and the geometry.
CONVOLUTIONS = {
    "dense": ((2, 16, 9, 10), (24, 16, 3, 3), {"padding": 1}),
    "odd": ((2, 5, 11, 9), (7, 5, 3, 2), {"stride": (2, 1), "dilation": (1, 2)}),
    "thin": ((2, 3, 19, 37), (10, 3, 5, 5), {"padding": 2}),
    "line": ((3, 1, 301), (6, 1, 5), {}),
    "volume": ((2, 8, 4, 5, 6), (8, 8, 2, 3, 3), {"padding": 1}),
    "pointwise": ((2, 16, 6, 8), (24, 16, 1, 1), {}),
    "grouped": ((2, 16, 7, 7), (16, 8, 3, 3), {"groups": 2, "padding": ((0, 1), (2, 0))}),
    "depthwise": ((2, 24, 11, 13), (24, 1, 3, 3), {"groups": 24, "padding": 1, "stride": 2}),
    "reflected": ((2, 8, 7, 8), (8, 8, 3, 3), {"padding": 2, "padding_mode": "reflect"}),
    "transposed": (
        (2, 8, 5, 6),
        (8, 16, 3, 3),
        {"transposed": True, "stride": 2, "padding": 1, "output_padding": 1},
    ),
    "upsampling": ((1, 5, 3, 4), (5, 5, 16, 16), {"transposed": True, "stride": 8}),
}


def operands(name, dtype=torch.float32, channels_last=False):
    input_shape, weight_shape, geometry = CONVOLUTIONS[name]
    x = random(*input_shape, dtype=dtype, channels_last=channels_last)
    w = weights(*weight_shape, dtype=dtype, channels_last=channels_last)
    return x, w, random(weight_shape[geometry.get("transposed", 0)], dtype=dtype), geometry


@each_form
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution_with_bias_and_relu(name, dtype, channels_last):
    x, w, b, geometry = operands(name, dtype, channels_last)
    keywords = geometry | {"activation": "relu"}
    expected = expected_conv(x, w, b, **keywords)
    kind = "conv_transpose" if keywords.pop("transposed", False) else "conv"
    fn = getattr(faltung, f"{kind}{w.ndim - 2}d")
    check_every_algorithm(expected, fn, x, w, b, **keywords)
    y = fn(x, w, b, **keywords)
    assert (type(y), y.dtype) == (torch.Tensor, dtype)
    assert (y.movedim(1, -1) if channels_last and x.shape[1] > 1 else y).is_contiguous()


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_bare_layer(name):
    x, w, _, geometry = operands(name)
    check_every_algorithm(expected_conv(x, w, **geometry), faltung.Conv(w, **geometry), x)


@each_form
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_gradients(name, dtype, channels_last):
    x, w, _, geometry = operands(name, dtype, channels_last)
    leaves = [exact(x).requires_grad_(), exact(w).requires_grad_()]
    y = conv_oracle(*leaves, **geometry)
    g = random(*y.shape, dtype=dtype, channels_last=channels_last, seed=2)
    of_x, of_w = torch.autograd.grad(y, leaves, exact(g))
    check_every_algorithm(of_x, faltung.conv_grad_input, g, w, x.shape, **geometry)
    check_every_algorithm(of_w, faltung.conv_grad_weight, g, x, w.shape, **geometry)
    check_every_algorithm(exact(g).transpose(0, 1).flatten(1).sum(1), faltung.conv_grad_bias, g)


def test_a_gradient_accumulates():
    x, w, _, geometry = operands("dense")
    g, out = random(2, 24, 9, 10), w.clone()
    expected = torch.nn.grad.conv2d_weight(exact(x), w.shape, exact(g), **geometry) + exact(w)
    assert faltung.conv_grad_weight(g, x, w.shape, out=out, accumulate=True, **geometry) is out
    assert_matches(out, expected)


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
@pytest.mark.parametrize("name", ["dense", "thin", "depthwise"])
def test_residual_and_activation(name, activation):
    x, w, b, geometry = operands(name)
    residual = random(*expected_conv(x, w, **geometry).shape, seed=3, scale=3)
    keywords = geometry | {"activation": activation, "residual": residual}
    check_every_algorithm(expected_conv(x, w, b, **keywords), faltung.conv2d, x, w, b, **keywords)


@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_the_steps_after_a_wide_layer(activation):
    x, w, b, geometry = operands("dense", torch.float16, channels_last=True)
    residual = random(2, 24, 9, 10, dtype=torch.float16, channels_last=True)
    keywords = geometry | {"activation": activation, "residual": residual}
    expected = expected_conv(x, w, b, **keywords)
    check_every_algorithm(expected, faltung.conv2d, x, w, b, **keywords)


@each_layout
@pytest.mark.parametrize("pool", [MaxPool(2), MaxPool(3, 2, 1, ceil_mode=True)], ids=["2", "3"])
@pytest.mark.parametrize("name", ["dense", "thin", "line", "depthwise"])
def test_pooling(name, pool, channels_last):
    x, w, b, geometry = operands(name, channels_last=channels_last)
    keywords = geometry | {"activation": "relu", "pool": pool}
    check_every_algorithm(expected_conv(x, w, b, **keywords), faltung.Conv(w, b, **keywords), x)


@pytest.mark.parametrize("mode", ["replicate", "circular"])
def test_padding_modes(mode):
    x, w, b, _ = operands("dense")
    keywords = {"padding": ((1, 2), (2, 1)), "padding_mode": mode}
    check_every_algorithm(expected_conv(x, w, b, **keywords), faltung.conv2d, x, w, b, **keywords)


@each_dtype
@pytest.mark.parametrize(
    ("left", "right"),
    [((40, 64), (64, 24)), ((13, 7), (7, 9)), ((2, 3, 8, 16), (3, 16, 8)), ((33,), (33, 17))],
    ids=str,
)
def test_products(left, right, dtype):
    a, b, bias = (random(*shape, dtype=dtype) for shape in (left, right, right[-1:]))
    product = exact(a) @ exact(b)
    check_every_algorithm(product, faltung.matmul, a, b.mT.contiguous().mT)
    expected = (product + exact(bias)).relu()
    check_every_algorithm(expected, faltung.matmul, a, b, bias=bias, activation="relu")


@each_dtype
def test_linear_layer(dtype):
    x, w, b, r = (random(*one, dtype=dtype) for one in [(3, 8, 32), (16, 32), (16,), (3, 8, 16)])
    expected = ACTIVATIONS["gelu"](exact(x) @ exact(w).T + exact(b) + exact(r))
    check_every_algorithm(expected, faltung.Linear(w, b, activation="gelu"), x, residual=r)


def test_fast_uses_tf32():
    """Its rounding errs by about 3e-4, which the default accuracy's bound would show."""
    x, w = random(2, 64, 8, 8, channels_last=True), weights(64, 64, 3, 3, channels_last=True)
    a, b = random(64, 256), random(256, 64)
    for fn, arguments, expected in [
        (faltung.conv2d, (x, w), expected_conv(x, w)),
        (faltung.matmul, (a, b), exact(a) @ exact(b)),
    ]:
        check_every_algorithm(expected, fn, *arguments)
        with faltung.options(accuracy="fast"):
            errors = [error_of(y, expected) for _, y in by_every_algorithm(fn, *arguments)]
        assert 1e-5 < max(errors) <= 1e-3


def test_tf32_follows_pytorch_unless_the_accuracy_is_set():
    x, w = random(2, 64, 8, 8, channels_last=True), weights(64, 64, 3, 3, channels_last=True)
    a, b = random(64, 256), random(256, 64)
    for flags, fn, arguments, expected in [
        (torch.backends.cudnn, faltung.conv2d, (x, w), expected_conv(x, w)),
        (torch.backends.cuda.matmul, faltung.matmul, (a, b), exact(a) @ exact(b)),
    ]:
        check_every_algorithm(expected, fn, *arguments)
        flags.allow_tf32 = True
        errors = [error_of(y, expected) for _, y in by_every_algorithm(fn, *arguments)]
        assert 1e-5 < max(errors) <= 1e-3
        with faltung.options(accuracy="standard"):
            check_every_algorithm(expected, fn, *arguments)


def test_strict_is_exact_on_small_integers():
    x, w = random(2, 16, 9, 10, scale=2).round(), random(16, 16, 3, 3, scale=2).round()
    with faltung.options(accuracy="strict"):
        for name, y in by_every_algorithm(faltung.conv2d, x, w, padding=1):
            assert torch.equal(exact(y), expected_conv(x, w, padding=1)), name


@pytest.mark.own_kernels
@each_layout
@pytest.mark.parametrize("dtype", DTYPES[:2], ids=short_name)
class TestOwnKernels:
    """Each is forced, so these also show that it takes the calls that it is meant for."""

    @pytest.mark.parametrize(
        ("algorithm", "name", "pool"),
        [
            ("cuda-thin", "line", None),
            ("cuda-thin", "thin", None),
            ("cuda-thin", "thin", MaxPool(2)),
            ("cuda-depthwise", "depthwise", None),
            ("cuda-upsample", "upsampling", None),
            ("reference", "odd", MaxPool(2)),
            ("reference", "transposed", None),
        ],
    )
    def test_forward(self, algorithm, name, pool, dtype, channels_last):
        x, w, b, geometry = operands(name, dtype, channels_last)
        keywords = geometry | {"activation": "relu", "pool": pool}
        with faltung.options(algorithm=algorithm):
            assert_matches(faltung.Conv(w, b, **keywords)(x), expected_conv(x, w, b, **keywords))

    @pytest.mark.parametrize("algorithm", ["cuda-reduction", "reference"])
    def test_weight_gradient(self, algorithm, dtype, channels_last):
        x, w, _, geometry = operands("depthwise", dtype, channels_last)
        g = random(2, 24, 6, 7, dtype=dtype, channels_last=channels_last)
        expected = torch.nn.grad.conv2d_weight(exact(x), w.shape, exact(g), **geometry)
        with faltung.options(algorithm=algorithm):
            assert_matches(faltung.conv_grad_weight(g, x, w.shape, **geometry), expected)
            assert_matches(faltung.conv_grad_bias(g), exact(g).sum((0, 2, 3)))

    def test_product(self, dtype, channels_last):
        a, b = random(2, 35, 19, dtype=dtype, channels_last=channels_last), random(19, 37).to(dtype)
        with faltung.options(algorithm="reference-product"):
            assert_matches(faltung.matmul(a, b, bias=0.5), exact(a) @ exact(b) + 0.5)

    def test_those_around_an_engine(self, dtype, channels_last):
        """They pad the input, repack the weight, and apply the steps."""
        x, w, b, geometry = operands("reflected", dtype, channels_last)
        for pool in (None, MaxPool(2)):
            keywords = geometry | {"activation": "silu", "pool": pool}
            layer = faltung.Conv(w, b, **keywords)
            assert "cudnn" in [one.algorithm for one in accepted(layer, x)]
            with faltung.options(algorithm="cudnn"):
                assert_matches(layer(x), expected_conv(x, w, b, **keywords))
