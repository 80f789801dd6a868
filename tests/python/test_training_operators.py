"""Each operator of a compiled training step gives PyTorch's results and gradients."""

import math
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import faltung
from compiled import assert_alike, check_function, check_model, fast, step
from faltung._torch.compiler.training.operators import own

pytestmark = pytest.mark.usefixtures("left_to_pytorch")

DTYPES = [torch.float32, torch.float64]
ISAS = faltung.info().available_isas
BOOKKEEPING = {"add", "copy_"}  # A batch norm counts its batches, and writes its buffers.


def maps(*shape, last=False, dtype=torch.float32):
    x = torch.randn(shape, dtype=dtype)
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if last else x


def with_random_weights(model):
    for parameter in model.parameters():
        nn.init.uniform_(parameter, 0.5, 1.5)
    return model


ACTIVATIONS = [
    *(F.relu, F.relu6, F.hardtanh, F.leaky_relu, F.elu, F.selu, F.gelu, F.silu, F.mish),
    *(F.hardswish, F.softplus, torch.sigmoid, torch.tanh),
    lambda x: F.gelu(x, approximate="tanh"),
    lambda x: F.threshold(x, 0.3, 2.0),
]


@pytest.mark.parametrize("dtype", DTYPES)
def test_activations(dtype, left_to_pytorch):
    # The slope of eager's hardsigmoid has only the digits of a float32.
    functions = ACTIVATIONS + [F.hardsigmoid] * (dtype == torch.float32)
    check_function(lambda x: [f(x * 4) for f in functions], maps(3, 5, 41, dtype=dtype))
    assert left_to_pytorch() == set()


@pytest.mark.parametrize("dtype", DTYPES)
def test_arithmetic_broadcasts(dtype, left_to_pytorch):
    def function(x, row, column):
        y = torch.addcmul(row, x, column, value=0.5) - 2 / (x * x + 1)
        z = torch.add(y, row, alpha=3) ** 2 / column.exp() - (x**2 + 1).rsqrt()
        chosen = torch.where((x > 0) & ~(row >= column), y, torch.ones_like(z) - z)
        chosen = torch.maximum(chosen, torch.full_like(chosen, -0.3))
        return chosen.clamp(-1, 2), chosen.sum(1), z.mean((0, 2), keepdim=True), y.sum()

    shapes = (7, 33, 50), (50,), (7, 33, 1)
    check_function(function, *(torch.randn(shape, dtype=dtype) for shape in shapes))
    assert left_to_pytorch() == set()


def test_a_long_expression_is_cut_into_loops_that_fit():
    def function(*terms):
        y = terms[0]
        for at, term in enumerate(terms * 2):
            y = torch.tanh(y * 0.5 + term * (at / 50))
        return y, sum(terms)

    check_function(function, *torch.randn(36, 5, 9))


UNARY = [torch.relu, torch.tanh, F.silu, F.relu6, torch.abs, torch.clone, lambda a: 1 - a / 2]
BINARY = [torch.add, torch.mul, torch.sub, lambda a, b: torch.where(a > 0.1, b, a)]
OF_MAPS = [
    lambda a: F.max_pool2d(a, 3, 1, 1),
    lambda a: F.interpolate(F.max_pool2d(a, 2), scale_factor=2),
    lambda a: a - a.mean((0, 2, 3), keepdim=True),
    lambda a: a * a.mean(1, keepdim=True).sigmoid(),
    lambda a: F.group_norm(a, 2),
    lambda a: torch.cat(a.chunk(2, 1)[::-1], 1),
    lambda a: a.flatten(1).sin().view(a.shape),
    lambda a: a.softmax(1),
    lambda a: a.mT,
]


@pytest.mark.parametrize("seed", range(10))
def test_a_random_graph_whose_nodes_have_many_users(seed):
    generator = random.Random(seed)
    plan = [
        (generator.choice(kind), [generator.randint(max(0, at - 3), at) for _ in range(arity)])
        for at in range(20)
        for kind, arity in [generator.choice([(UNARY, 1), (BINARY, 2), (BINARY, 2), (OF_MAPS, 1)])]
    ]

    def function(x, w):
        values = [F.conv2d(x, w).tanh()]
        for operation, operands in plan:
            values.append(operation(*[values[at] for at in operands]))
        return F.conv2d(values[-1], w), values[10] * 2, values[15].sum()

    operands = maps(2, 16, 34, 34, last=seed % 2), torch.randn(16, 16, 1, 1) / 4
    check_function(function, *(one.double() for one in operands))


def test_nan_and_infinity_pass_as_in_pytorch():
    def function(x):
        y = x[None, None] * 1
        return F.relu(y), F.relu6(y).detach(), F.max_pool1d(y, 2), F.max_pool1d(y, 3, 1, 1)

    x = torch.tensor([math.nan, 1, -math.inf, -math.inf, math.inf, 7, 0, 6, -math.inf, math.nan])
    torch.testing.assert_close(step(fast(function), x), step(function, x), equal_nan=True)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("last", [False, True])
def test_batch_norm_for_any_size(isa, last, left_to_pytorch):
    for channels in (3, 40, 2600):
        model = with_random_weights(nn.Sequential(nn.BatchNorm2d(channels), nn.SiLU()))
        sizes = [(2, 3, 2), (5, 7, 7), (3, 130 if channels < 50 else 9, 11)]
        with faltung.options(isa=isa):
            check_model(
                model, *(maps(n, channels, h, w, last=last) for n, h, w in sizes), dynamic=True
            )
    assert left_to_pytorch() <= BOOKKEEPING


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.BatchNorm1d(6), (9, 6)),
        (lambda: nn.BatchNorm1d(6, affine=False, momentum=0.7, eps=0.1), (4, 6, 5000)),
        (lambda: nn.BatchNorm3d(6, track_running_stats=False), (2, 6, 3, 4, 5)),
        (lambda: nn.BatchNorm2d(6).eval(), (2, 6, 3, 4)),
        (lambda: nn.InstanceNorm2d(6, affine=True, track_running_stats=True), (3, 6, 5, 4)),
        (lambda: nn.GroupNorm(4, 24), (3, 24, 9, 31)),
        (lambda: nn.GroupNorm(1, 6, affine=False), (2, 6, 70)),
        (lambda: nn.LayerNorm(96), (4, 301, 96)),
        (lambda: nn.LayerNorm((30, 100), bias=False), (3, 30, 100)),
        (lambda: nn.RMSNorm(20), (3, 7, 20)),
        (lambda: nn.PReLU(6), (3, 6, 7, 5)),
    ],
)
def test_norms(make, shape, dtype, left_to_pytorch):
    model = with_random_weights(make()).to(dtype)
    check_model(model, *(maps(*shape, last=last, dtype=dtype) + 1 for last in (False, True)))
    assert not any("norm" in name or "var" in name for name in left_to_pytorch())


@pytest.mark.parametrize("last", [False, True])
def test_statistics_keep_their_digits_far_from_zero_and_beside_an_outlier(last):
    x = maps(8, 16, 60, 60, last=last)
    x[:, :8] += 1e4
    x[0, 8:, 0, 0] = 1e5
    norm = nn.BatchNorm2d(16, momentum=1)
    found = fast(norm)(x)
    variance = x.double().var((0, 2, 3))
    torch.testing.assert_close(norm.running_var.double(), variance, rtol=2e-4, atol=0)
    expected = F.batch_norm(x.double(), None, None, training=True)
    torch.testing.assert_close(found.double(), expected, rtol=1e-5, atol=2e-3)


def random_window(generator, shape):
    kernel = [generator.randint(1, min(4, size)) for size in shape]
    dilation = [
        generator.choice([1, 1, 2]) if 2 * k <= n else 1 for k, n in zip(kernel, shape, strict=True)
    ]
    stride = [generator.randint(1, 4) for _ in shape]
    padding = [generator.randint(0, size // 2) for size in kernel]
    return kernel, stride, padding, dilation, generator.random() < 0.5


@pytest.mark.parametrize("isa", ISAS)
def test_max_pools_choose_pytorchs_winners(isa):
    generator = random.Random(0)
    for _ in range(120):
        rank = generator.randint(1, 3)
        shape = [generator.randint(1, round(60000 ** (1 / rank))) for _ in range(rank)]
        dtype = generator.choice([*DTYPES, torch.bfloat16])
        x = maps(2, generator.choice([1, 3, 20]), *shape, last=generator.random() < 0.5)
        x, window = (x * 2).round().to(dtype), random_window(generator, shape)  # It has ties.
        pool = getattr(F, f"max_pool{rank}d")
        with faltung.options(isa=isa):
            found = step(lambda x, window=window: own.max_pool(x, *window)[0], x)
        expected = step(lambda x, pool=pool, window=window: pool(x, *window), x.double())
        assert torch.equal(found[0].double(), expected[0]), (x.shape, window)
        assert_alike(found, expected, 1e-2 if dtype == torch.bfloat16 else 1e-6)


@pytest.mark.parametrize("last", [False, True])
def test_a_pool_is_fused_with_what_comes_before_it(last, left_to_pytorch):
    def function(x, scale):
        y, z = F.silu(x * scale), F.relu(x + scale)
        pools = F.max_pool2d(z, 5, 1, 2) + F.max_pool2d(z, 3, 1, 1)
        return y, F.max_pool2d(y, 2), F.max_pool2d(x - scale, 3, 2, 1), pools

    check_function(function, maps(3, 18, 75, 61, last=last), torch.randn(18, 1, 1))
    assert left_to_pytorch() == set()


@pytest.mark.parametrize("last", [False, True])
def test_a_pool_that_keeps_its_size(last):
    def function(x, w):
        y = F.conv2d(x, w)
        z = F.conv2d(F.max_pool2d(y, 3, 1, 1) + y, w)
        first = F.max_pool2d(z, 5, 1, 2)
        return torch.cat([z, first, F.max_pool2d(first, 5, 1, 2).relu() * 2], 1)

    w = torch.randn(32, 32, 1, 1, dtype=torch.float64)
    check_function(function, maps(2, 32, 40, 40, last=last, dtype=torch.float64), w)


def test_constants_keep_their_sign_and_their_digits():
    def function(x):
        return 1 / (x.detach() * 0.0), 1 / (x.detach() * -0.0), F.threshold(x, 0.3, 2.0)

    for dtype in (torch.float32, torch.bfloat16):
        x = torch.tensor([0.3, -1, 2], dtype=dtype)
        torch.testing.assert_close(step(fast(function), x), step(function, x))


def test_a_fractional_scale_picks_eagers_neighbours_in_one_dimension():
    x = torch.arange(8.0, requires_grad=True)[None, None]
    found = fast(lambda x: F.interpolate(x * 1, scale_factor=2.1))(x)
    assert torch.equal(found, F.interpolate(x, scale_factor=2.1))


RESAMPLINGS = [
    lambda x: F.avg_pool2d(x, 2),
    lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
    lambda x: F.avg_pool2d(x, (3, 2), 1, 1, count_include_pad=False),
    lambda x: F.avg_pool2d(x, 2, 3, divisor_override=5),
    lambda x: F.avg_pool1d(x[0], 4, 3, 2),
    lambda x: F.avg_pool3d(x[None], (2, 3, 2)),
    lambda x: F.adaptive_avg_pool2d(x, (5, None)),
    lambda x: F.adaptive_avg_pool2d(x, 1),
    lambda x: F.adaptive_avg_pool1d(x[0], 30),
    lambda x: F.interpolate(x, scale_factor=2),
    lambda x: F.interpolate(x, (46, 7)),
    lambda x: F.interpolate(x, scale_factor=1.7, mode="nearest-exact"),
    lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
    lambda x: F.interpolate(x, (1, 20), mode="bilinear", align_corners=True),
    lambda x: F.interpolate(x, scale_factor=0.6, mode="bicubic"),
    lambda x: F.interpolate(x, scale_factor=1.3, mode="bilinear", recompute_scale_factor=True),
    lambda x: F.interpolate(x[0], scale_factor=3, mode="linear"),
    lambda x: F.interpolate(x[None], (3, 9, 30), mode="trilinear"),
    lambda x: F.interpolate(x, (4, 5), mode="area"),
]


@pytest.mark.parametrize(("last", "dynamic"), [(False, False), (True, False), (False, True)])
def test_average_pools_and_interpolation(last, dynamic, left_to_pytorch):
    def function(x):
        return [resample(x) for resample in RESAMPLINGS]

    for shape in [(2, 5, 14, 11), (3, 5, 12, 19)][: 1 + dynamic]:
        x = maps(*shape, last=last)
        # Where the nearest pixel is a tie, the choice depends on the precision.
        assert_alike(step(fast(function, dynamic=dynamic), x), step(function, x), 1e-5)
    assert left_to_pytorch() <= {"select_backward"}


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_attention(isa, dtype, left_to_pytorch):
    keep = torch.rand(2, 1, 70, 45) < 0.7
    keep[0, 0, 3] = False  # This query has no key.
    bias = torch.randn(45)

    def function(q, k, v, long):
        attend = F.scaled_dot_product_attention
        q = q.transpose(1, 2)
        return (
            attend(q, k, v),
            attend(q, k, v, is_causal=True, scale=0.3),
            attend(q, k, v, keep),
            attend(q, k, v, bias.to(q.dtype)[None]),
            attend(q, k[:, :2], v[:, :2], enable_gqa=True),
            attend(long, long, long, is_causal=True),
        )

    shapes = (2, 70, 4, 20), (2, 4, 45, 20), (2, 4, 45, 20), (1, 1, 300, 8)
    with faltung.options(isa=isa):
        check_function(function, *(torch.randn(shape, dtype=dtype) for shape in shapes))
    assert not any("attention" in name or "softmax" in name for name in left_to_pytorch())


def test_attention_that_pytorch_spells_out(left_to_pytorch):
    def function(q, k, v, bias):
        return F.scaled_dot_product_attention(q, k, v, bias)

    check_function(function, *map(torch.randn, [(3, 9, 8), (1, 7, 8), (3, 7, 5), (9, 7)]))
    assert "bmm" not in left_to_pytorch()


def test_convolutions_and_products(left_to_pytorch):
    def function(x, w, a, b):
        return (
            F.conv2d(x, w, w[:, 0, 0, 0], 2, (1, 0), (1, 2), groups=2).relu(),
            F.conv_transpose2d(x, w[:8], None, 2, 1, 1),
            F.conv1d(x[0].transpose(0, 1), w[:, :, 0].repeat(1, 2, 1), padding="same"),
            F.conv3d(x[None, :, :4].transpose(1, 2), w[:, :, None]),
            F.linear(a, b, b[:, 0]).relu(),
            a @ b.t(),
            torch.addmm(a[0, :, :1], a[0], b.t(), beta=0.5, alpha=2),
            torch.baddbmm(a, a @ a.mT, a),
        )

    shapes = (2, 8, 9, 10), (20, 4, 3, 3), (3, 5, 7), (6, 7)
    check_function(function, *map(torch.randn, shapes))
    assert not any("conv" in name or "mm" in name for name in left_to_pytorch())


def mask_of(count, p):
    return fast(lambda x: F.dropout(x, p))(torch.ones(count, requires_grad=True)) != 0


@pytest.mark.parametrize("p", [0.5, 0.1, 0.25, 0.9, 1e-3])
def test_dropout_drops_its_share_independently(p):
    count = 1 << 21
    first, second = ((~mask_of(count, p)).double() for _ in range(2))
    limit = 5  # So many standard deviations are passed by chance once in two million tests.
    standard = (first - p) / math.sqrt(p * (1 - p))
    assert abs(standard.mean()) < limit / math.sqrt(count)
    for position in standard.view(-1, 32).t():  # Each bit of a word.
        assert abs(position.mean()) < limit / math.sqrt(count / 32)
    others = [standard.roll(lag) for lag in (1, 2, 31, 32, 512, 65536)]
    for other in (*others, (second - p) / math.sqrt(p * (1 - p))):
        assert abs((standard * other).mean()) < (limit + (p < 0.01)) / math.sqrt(count)
    # The counts of whole blocks vary as much as a binomial's.
    assert abs(standard.view(-1, 1024).sum(1).var() / 1024 - 1) < 0.2


def test_dropout_at_the_ends_of_its_range():
    assert mask_of(100, 0.0).all()
    assert not mask_of(100, 1.0).any()


@pytest.mark.parametrize("last", [False, True])
def test_dropouts_gradient_has_its_mask(last):
    x, drop = maps(3, 7, 13, 5, last=last).requires_grad_(), fast(lambda x: F.dropout(x * 1, 0.3))
    torch.manual_seed(1)
    y = drop(x)
    torch.manual_seed(1)
    assert torch.equal(drop(x.contiguous()), y)
    y.sum().backward()
    torch.testing.assert_close(x.grad, (y != 0) / 0.7)
    torch.testing.assert_close(y, x * x.grad)


def test_a_seed_gives_one_mask_on_every_instruction_set():
    masks = []
    for isa in ISAS:
        with faltung.options(isa=isa):
            masks.append(own.draw_bits(torch.tensor(12345), 100_003, 0.1))
    assert all(torch.equal(mask, masks[0]) for mask in masks)


def test_the_generator_is_threefry():
    # With a chance of 1/2, a mask is the generator's words. Its authors list this one for zeros.
    assert own.draw_bits(torch.tensor(0), 32, 0.5).view(torch.int32)[0] == 0x6B200159


@pytest.mark.parametrize("isa", ISAS)
def test_a_mask_comes_back_from_its_bits(isa):
    for shape in [(1, 1, 1), (3, 5, 7), (2, 33, 2001), (7, 4099, 3)]:
        mask = torch.rand(shape) < 0.5
        for order in ([0, 1, 2], [0, 2, 1]):
            with faltung.options(isa=isa):
                bits = own.pack_bits(mask, order)
                assert torch.equal(own.unpack_bits(bits, shape, order), mask)
            assert bits.nbytes <= mask.numel() / 8 + 8
