"""Operators beyond ONNX's own cases: at real sizes, in any layout, and in their earlier forms."""

import pickle

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
import torchvision

import faltung
from faltung._bench import network_race, operators
from faltung._bench.operator_cases import Case, Input, all_cases
from faltung._bench.peers import onnxruntime
from support import assert_close, noise

T = torch.from_numpy
ISAS = faltung.info().available_isas


def node(op, *arrays, results=1, **attributes):
    """Returns a model of one node, all of whose operands are inputs."""
    graph = faltung.Graph()
    inputs = [graph.input(f"x{at}", None, one.dtype) for at, one in enumerate(arrays)]
    for at, result in enumerate(graph.add_many(op, results, *inputs, **attributes)):
        graph.output(f"y{at}", result)
    return graph.compile()


def apply(op, *arrays, **attributes):
    arrays = list(map(np.asarray, arrays))
    return node(op, *arrays, **attributes)(*arrays)


def check_against_onnxruntime(path, arrays):
    expected = network_race.flat(onnxruntime.network(path, arrays, 1)())
    model = faltung.load(path)
    for isa in ISAS:
        with faltung.options(isa=isa):
            assert_close(network_race.flat(model(*arrays)), expected, 1e-4)
    turned = [one.copy(order="F") for one in arrays]
    assert_close(network_race.flat(model(*turned)), expected, 1e-4)


MORE = [
    Case(
        "LSTM",
        (
            Input((7, 5, 6)),
            *(Input(s, high=1, low=-1) for s in [(2, 280, 6), (2, 280, 70)]),
            Input((2, 560)),
            Input((5,), "int32", 1, 8),
            *[Input((2, 5, 70))] * 2,
            Input((2, 210)),
        ),
        {"hidden_size": 70, "direction": "bidirectional"},
        3,
    ),
    Case(
        "LSTM, coupled",
        (Input((4, 2, 3)), Input((1, 20, 3)), Input((1, 20, 5))),
        {
            "hidden_size": 5,
            "input_forget": 1,
            "clip": 0.7,
            "activations": ["HardSigmoid", "Softsign", "Elu"],
            "activation_alpha": [0.3, 0.5],
            "activation_beta": [0.4],
        },
        3,
    ),
    *(
        Case(
            f"GRU, {after}",
            (
                Input((5, 9, 4)),
                Input((1, 30, 4)),
                Input((1, 30, 10)),
                Input((1, 60)),
                Input((9,), "int32", 1, 6),
                Input((1, 9, 10)),
            ),
            {"hidden_size": 10, "direction": "reverse", "linear_before_reset": after},
            2,
        )
        for after in (0, 1)
    ),
    Case(
        "MaxPool, by columns",
        (Input((2, 3, 9, 8, 7)),),
        {
            "kernel_shape": [3, 2, 3],
            "pads": [1, 0, 1] * 2,
            "strides": [2, 1, 2],
            "storage_order": 1,
        },
        2,
    ),
    Case(
        "RoiAlign, max",
        (Input((2, 3, 9, 11)), np.float32([[-3, 1, 7, 8], [2, 2, 14, 5]]), np.array([1, 0])),
        {"mode": "max", "output_height": 3, "output_width": 2, "sampling_ratio": 3},
    ),
    *(
        Case(f"DFT, {n}", (Input((3, n, 5, 2)), None, np.int64(1)), {"inverse": n % 2})
        for n in (1, 2, 7, 20)
    ),
]


@pytest.mark.parametrize(
    "case", [one for one in all_cases() if "Random" not in one.op] + MORE, ids=lambda one: one.name
)
def test_an_operator_agrees_with_onnxruntime(case, tmp_path):
    """These include MaxRoiPool and GlobalLpPool, for which ONNX has no case."""
    check_against_onnxruntime(path := tmp_path / "case.onnx", operators.write_model(case, path))


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (7, "y = Clip<min = -0.5, max = 1.0>(x)"),
        (7, 'y = Pad<pads = [0, 0, 1, 2, 0, 0, 2, 1], value = 3.0, mode = "constant">(x)'),
        (7, "y = Slice<starts = [1, -3], ends = [3, 100], axes = [1, 3]>(x)"),
        (7, "y, places = TopK<k = 2, axis = 2>(x)"),
        (7, 'y = Upsample<mode = "linear", scales = [1.0, 1.0, 2.0, 1.5]>(x)'),
        (9, "s = Constant<value = float[4] {1, 1, 2, 3}>()  y = Upsample(x, s)"),
        (10, "s = Constant<value = float[4] {1, 1, 0.6, 1.7}>()  y = Resize(x, s)"),
        (7, "y = Hardmax<axis = 2>(x)"),
        (7, "y = LogSoftmax(x)"),
        (
            7,
            "a = ReduceMean<axes = [0], keepdims = 0>(x)  b = Exp(a) "
            "y = BatchNormalization<spatial = 0>(x, a, a, a, b)",
        ),
    ],
)
def test_an_earlier_form_keeps_its_meaning(opset, nodes, tmp_path):
    header = f'<ir_version: 5, opset_import: ["" : {opset}]>'
    header += "net (float[2, 3, 5, 6] x) => (float[a, b, c, d] y)"
    onnx.save(onnx.parser.parse_model(f"{header} {{ {nodes} }}"), tmp_path / "old.onnx")
    check_against_onnxruntime(tmp_path / "old.onnx", [noise(2, 3, 5, 6)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "op",
    [
        "Exp",
        "Expm1",
        "Log1p",
        "Sin",
        "Cos",
        "Tan",
        "Asin",
        "Acos",
        "Atan",
        "Sinh",
        "Cosh",
        "Asinh",
        "Acosh",
        "Atanh",
    ],
)
def test_an_elementary_function_is_within_a_few_roundings_everywhere(op, dtype):
    limits = np.finfo(dtype)
    sizes = np.concatenate(
        [
            np.exp(np.linspace(np.log(limits.tiny), np.log(limits.max) - 0.01, 4000)),
            np.linspace(0, 100, 4001),
            np.linspace(0, 2, 2001),
            np.arange(6000) * (np.pi / 2),
            [np.inf, np.nan],
        ]
    ).astype(dtype)
    x = np.concatenate([sizes, -sizes])
    with np.errstate(all="ignore"):
        exact = getattr(np, op.lower().replace("a", "arc", op[0] == "A"))(x.astype(np.longdouble))
        exact = exact.astype(dtype)
    for isa in ISAS:
        with faltung.options(isa=isa):
            np.testing.assert_allclose(
                apply(op, x), exact, 6 * limits.eps, 2 * limits.smallest_subnormal
            )


@pytest.mark.parametrize("shape", [(5, 1), (3, 37), (300, 70)])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("last", [0, 1])
def test_a_search_settles_ties_and_lets_nan_win(shape, axis, last):
    x = np.round(noise(*shape))
    x.flat[::41], x[-1], x[:, -1] = np.nan, -np.inf, -np.inf
    for isa in ISAS:
        for op, search in {"ArgMax": np.argmax, "ArgMin": np.argmin}.items():
            exact = shape[axis] - 1 - search(np.flip(x, axis), axis) if last else search(x, axis)
            with faltung.options(isa=isa):
                found = apply(op, x, axis=axis, keepdims=0, select_last_index=last)
            assert np.array_equal(found, exact)


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_is_a_stable_sort_with_nan_on_top(largest):
    x = np.round(3 * noise(4, 500))
    x.flat[::97] = np.nan
    _, places = apply("TopK", x, [40], results=2, largest=largest)
    assert np.array_equal(places, T(x).sort(descending=bool(largest), stable=True).indices[:, :40])


@pytest.mark.parametrize("width", [*range(3, 40), 70, 2100])
def test_a_pool_along_rows_of_any_width_matches(width):
    x = noise(1, 2, 3, width)
    x[0, 0, 1, width // 2] = np.nan
    for isa in ISAS:
        for stride in (1, 2, 3):
            window = {"kernel_shape": [1, 3], "strides": [1, stride], "pads": [0, 1, 0, 1]}
            with faltung.options(isa=isa):
                most, mean = (apply(op, x, **window) for op in ("MaxPool", "AveragePool"))
            same = (T(x), (1, 3), (1, stride), (0, 1))
            np.testing.assert_array_equal(most, F.max_pool2d(*same))
            np.testing.assert_allclose(
                mean, F.avg_pool2d(*same, count_include_pad=False), atol=1e-6
            )


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_a_cast_to_integers_truncates_and_saturates(dtype):
    limits = np.iinfo(dtype)
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    for x in ([0.9, -0.9, 127.5], [-1.5, 3], [256, 2**31, 1e30, -1e30, np.nan]):
        exact = [0 if np.isnan(one) else min(max(int(one), limits.min), limits.max) for one in x]
        assert apply("Cast", np.float32(x * 20), to=code).tolist() == exact * 20


@pytest.mark.parametrize(
    "equation",
    [
        "ab,bc,cd->da",
        "...ab,...cb",
        "aab,b->a",
        "abc,abc->b",
        "ab,cd->cabd",
        "a...,...a->...",
        "Ba",
    ],
)
def test_einsum_matches_numpy(equation):
    terms = equation.partition("->")[0].replace("...", "xy").split(",")
    arrays = [
        noise(*(ord(letter) % 5 + 2 for letter in term), seed=at) for at, term in enumerate(terms)
    ]
    assert_close(apply("Einsum", *arrays, equation=equation), np.einsum(equation, *arrays))


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("aligns", [False, True])
def test_grid_sample_matches_far_outside_the_image(padding, mode, aligns):
    x, grid = noise(2, 19, 6, 7), 1.5 * noise(2, 9, 30, 2, seed=1)
    found = apply("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=aligns)
    assert_close(found, F.grid_sample(T(x), T(grid), mode, padding, aligns), 1e-5)


def test_a_deformable_convolution_with_groups_matches():
    x, w, bias = noise(2, 12, 9, 8), noise(6, 6, 3, 2), noise(6)
    offsets, mask = 2 * noise(2, 36, 5, 8), noise(2, 18, 5, 8)
    window = {"strides": [2, 1], "pads": [1] * 4, "dilations": [1, 2]}
    found = apply("DeformConv", x, w, offsets, bias, mask, group=2, offset_group=3, **window)
    exact = torchvision.ops.deform_conv2d(
        *map(T, (x, offsets, w, bias)), (2, 1), 1, (1, 2), T(mask)
    )
    assert_close(found, exact, 1e-5)


@pytest.mark.parametrize(
    ("op", "operands"),
    [
        ("Gather", [[1, 7]]),
        ("GatherElements", [[[0, -4]]]),
        ("GatherND", [[[1, 4]]]),
        ("ScatterND", [[[-1, -5]], np.float32([1])]),
        ("ScatterElements", [[[3]], np.float32([[1]])]),
    ],
)
def test_an_index_out_of_range_is_named(op, operands):
    with pytest.raises(ValueError, match=rf"{op} '.*': the index -?\d is outside an axis of size"):
        apply(op, noise(3, 4), *operands)


def test_random_numbers_have_their_distributions():
    count, chances = 200_000, np.float32([0.1, 0, 0.2, 0.3, 0.4])
    like = np.zeros(count, np.float32)
    levels = np.linspace(0.01, 0.99, 21)
    normal = 1 + 2 * torch.special.ndtri(T(levels)).numpy()
    for draws in (
        apply("RandomNormal", shape=[count], mean=1, scale=2),
        apply("RandomNormalLike", like, mean=1, scale=2),
    ):
        assert np.abs(np.quantile(draws, levels) - normal).max() < 0.1
    for draws in (
        apply("RandomUniform", shape=[count], low=-1),
        apply("RandomUniformLike", like, low=-1),
    ):
        assert np.abs(np.quantile(draws, levels) - (2 * levels - 1)).max() < 0.02
        assert abs(np.corrcoef(draws[1:], draws[:-1])[0, 1]) < 0.02
    assert np.abs(apply("Bernoulli", np.tile(chances, (count, 1))).mean(0) - chances).max() < 0.01
    with np.errstate(divide="ignore"):
        classes = apply("Multinomial", np.log(chances)[None] + 3, sample_size=count)
    assert np.abs(np.bincount(classes[0]) / count - chances).max() < 0.01
    assert 1 not in classes


def test_each_run_draws_anew_and_a_seed_repeats_the_series():
    model = node("RandomNormal", shape=[50_000], seed=3.0)
    first, second = model(), model()
    assert not np.array_equal(first, second)
    with faltung.options(threads=1):
        assert np.array_equal(pickle.loads(pickle.dumps(model))(), first)
    assert not np.array_equal(*(apply("RandomUniform", shape=[9]) for _ in range(2)))
