"""The builder, the passes and the model, against PyTorch's functions."""

import json
import pickle
import resource
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import faltung
from support import assert_close, channels_last, noise

T = torch.from_numpy


def compiled(build, *shapes, dtype="float32"):
    graph = faltung.Graph()
    inputs = [graph.input(f"x{at}", shape, dtype) for at, shape in enumerate(shapes or [None])]
    results = build(graph, *inputs)
    for at, result in enumerate(results if isinstance(results, list) else [results]):
        graph.output(f"y{at}", result)
    return graph.compile()


def steps_of(model, *inputs):
    return [step.operators for step in model.profile(*inputs)]


W, B = noise(20, 20, 3, 3) / 10, noise(20)
# Its gains are below 1, so it can be folded.
NORM = [
    np.tanh(noise(20, seed=1)),
    noise(20, seed=2),
    noise(20, seed=3),
    noise(20, seed=4) ** 2 + 1,
]


def block(g, x):
    y = g.add("Conv", g.add("Pad", x, [0, 0, 1, 1, 0, 0, 1, 1], mode="reflect"), W, B)
    y = g.add("Dropout", g.add("BatchNormalization", y, *NORM))
    y = g.add("Relu", g.add("Add", g.add("Identity", x), y))
    return g.add("MaxPool", y, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)


def block_in_torch(x):
    y = F.conv2d(F.pad(T(x), [1] * 4, mode="reflect"), T(W), T(B))
    y = F.batch_norm(y, T(NORM[2]), T(NORM[3]), T(NORM[0]), T(NORM[1]))
    return F.max_pool2d(F.relu(T(x) + y), 2, ceil_mode=True)


def test_a_block_is_one_step_for_any_size_and_layout():
    model = compiled(block)
    for x in (noise(1, 20, 9, 8), channels_last(noise(3, 20, 31, 17)), noise(0, 20, 4, 4)):
        assert_close(model(x), block_in_torch(x))
        assert model(x).flags.c_contiguous
    (step,) = model.profile(noise(1, 20, 9, 8))
    assert step.operators == "Pad+Conv+BatchNormalization+Add+Relu+MaxPool"
    assert faltung.explain(step.problem).algorithm == step.algorithm


def test_a_profile_writes_its_trace(tmp_path):
    profile = compiled(block).profile(noise(1, 20, 9, 8))
    profile.write_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["cat"] for event in events] == [step.operators for step in profile]


@pytest.mark.parametrize(
    ("spelled", "name", "function"),
    [
        (lambda g, y: g.add("Mul", g.add("Sigmoid", y), y), "Swish", F.silu),
        (
            lambda g, y: g.add("Mul", y, g.add("HardSigmoid", y, alpha=1 / 6)),
            "HardSwish",
            F.hardswish,
        ),
        (
            lambda g, y: g.add(
                "Mul",
                g.add("Mul", y, g.add("Add", g.add("Erf", g.add("Div", y, 2**0.5)), 1.0)),
                0.5,
            ),
            "Gelu",
            F.gelu,
        ),
        (lambda g, y: g.add("Clip", y, 0.0, 6.0), "Clip", F.relu6),
    ],
)
def test_a_spelled_activation_is_fused(spelled, name, function):
    model, x = compiled(lambda g, x: spelled(g, g.add("Conv", x, W))), noise(2, 20, 6, 7) * 3
    assert_close(model(x), function(F.conv2d(T(x), T(W))))
    assert steps_of(model, x) == [f"Conv+{name}"]


@pytest.mark.parametrize(
    "shape", [(), (20, 1, 1), (1, 20, 1, 1), (20,), (20, 1), (1, 1, 20, 1, 1), (3, 20, 1, 1)]
)
@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div"])
@pytest.mark.parametrize("first", [True, False])
def test_a_constant_is_folded_only_where_it_is_the_same_for_a_channel(shape, op, first):
    c, x = np.asarray(noise(*shape) ** 2 + 1, np.float32), noise(1, 20, 22, 22)
    order = slice(None, None, 1 if first else -1)
    model = compiled(lambda g, x: g.add(op, *[c, g.add("Add", g.add("Conv", x, W), 50.0)][order]))
    assert_close(model(x), getattr(torch, op.lower())(*[T(c), F.conv2d(T(x), T(W)) + 50][order]))


@pytest.mark.parametrize(("op", "constant", "expected"), [("Div", 0, np.inf), ("Mul", 1e38, 5e36)])
def test_a_constant_is_not_folded_where_the_weights_would_overflow(op, constant, expected):
    x, w = np.float32([[[0.02], [0.01]]]), np.float32([[[5], [-5]]])
    model = compiled(lambda g, x: g.add(op, g.add("Conv", x, w), float(constant)), x.shape)
    assert model(x).item() == pytest.approx(expected, 1e-4)


def test_a_difference_of_fill_values_stays_zero_under_a_gain():
    x, w = np.full((1, 1, 9), 9.96921e36, np.float32), np.float32([[[-0.5, 0, 0.5]]])
    model = compiled(lambda g, x: g.add("Mul", g.add("Conv", x, w), 100.0), x.shape)
    assert np.array_equal(model(x), np.zeros((1, 1, 7)))


@pytest.mark.parametrize("op", ["Mul", "Div", "BatchNormalization"])
@pytest.mark.parametrize(
    ("dtype", "fill", "taps", "gain"),
    [
        (np.float32, 9.96921e36, [1, -0.9], 100),
        (np.float32, -3.4e38, [0.9, -0.6], 2),
        (np.float64, 1.7e308, [0.9, -0.6], 2),
    ],
)
def test_a_gain_does_not_make_terms_that_cancel_overflow(op, dtype, fill, taps, gain):
    def build(g, x):
        y = g.add("Conv", x, dtype([[taps]]))
        if op == "BatchNormalization":
            return g.add(op, y, *dtype([[gain], [0], [0], [1]]), epsilon=0.0)
        return g.add(op, y, dtype([gain if op == "Mul" else 1 / gain]))

    x, graph = np.full((1, 1, 9), fill, dtype), faltung.Graph()
    graph.output("y", build(graph, graph.input("x", x.shape, dtype)))
    assert graph.compile()(x) == pytest.approx(np.full((1, 1, 8), fill * sum(taps) * gain), 1e-4)


def test_a_constant_that_is_added_to_round_is_not_folded():
    def build(g, x):
        return g.add("Sub", g.add("Add", g.add("Conv", x, np.float32([[[2]]])), big), big)

    x, big = noise(1, 1, 30), 1.5 * 2**23
    assert np.array_equal(compiled(build, x.shape)(x), np.rint(2 * x))


def test_an_unpickled_model_gives_the_same_bits():
    x, w = noise(1, 512), noise(512, 4)
    model = compiled(lambda g, x: g.add("MatMul", x, w), x.shape)
    assert np.array_equal(pickle.loads(pickle.dumps(model))(x), model(x))


def test_a_norm_is_folded_into_a_grouped_transposed_convolution():
    w, x = noise(6, 10, 3, 3), noise(2, 6, 5, 5)
    model = compiled(
        lambda g, x: g.add(
            "BatchNormalization", g.add("ConvTranspose", x, w, group=2, strides=[2, 2]), *NORM
        )
    )
    y = F.conv_transpose2d(T(x), T(w), stride=2, groups=2)
    assert_close(model(x), F.batch_norm(y, T(NORM[2]), T(NORM[3]), T(NORM[0]), T(NORM[1])))
    assert len(steps_of(model, x)) == 1


def test_a_tensor_that_two_nodes_read_is_not_fused_away():
    def build(g, x):
        y = g.add("Conv", x, W)
        return [g.add("Relu", y), y, g.add("Add", y, y), x]

    x = noise(1, 20, 5, 5)
    y = F.conv2d(T(x), T(W))
    for found, expected in zip(compiled(build)(x), [F.relu(y), y, 2 * y, x], strict=True):
        assert_close(found, expected)
        assert not np.shares_memory(found, x)


def test_growing_concatenations_copy_nothing():
    weights = [noise(12, 12 * count, 1, 1) for count in (1, 1, 2, 3)]

    def build(g, x):
        parts = [g.add("Conv", x, weights[0])]
        for w in weights[1:]:
            parts.append(g.add("Conv", g.add("Concat", *parts, axis=1), w))
        return parts[-1]

    x = noise(2, 12, 5, 6)
    parts = [F.conv2d(T(x), T(weights[0]))]
    for w in weights[1:]:
        parts.append(F.conv2d(torch.cat(parts, 1), T(w)))
    assert_close(compiled(build)(x), parts[-1])
    assert steps_of(compiled(build), x) == ["Conv"] * 4


def test_a_chain_shares_two_buffers_and_a_run_touches_no_fresh_memory():
    def build(g, x):
        for _ in range(8):
            x = g.add("Conv", x, W, pads=[1] * 4)
        return g.add("GlobalAveragePool", x)

    model, x = compiled(build), noise(1, 20, 200, 200)
    assert model.profile(x).arena_bytes <= 2.01 * x.nbytes
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    tracemalloc.start()
    for _ in range(5):
        model(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 200
    assert peak < 20_000


def test_one_model_serves_many_threads_and_sizes():
    model = compiled(block)
    inputs = [noise(1, 20, 4 + size, 30) for size in range(40)] * 3
    with ThreadPoolExecutor(6) as pool:
        for x, found in zip(inputs, pool.map(model, inputs), strict=True):
            assert_close(found, block_in_torch(x))


def test_a_model_pickles_and_takes_names_and_tensors():
    model, x = pickle.loads(pickle.dumps(compiled(block, (None, 20, "h", "w")))), noise(1, 20, 6, 6)
    assert (model.inputs, model.outputs, model.inputs[0].shape) == (
        ("x0",),
        ("y0",),
        (None, 20, "h", "w"),
    )
    assert isinstance(model(x0=T(x)), torch.Tensor)
    assert_close(model(x0=x), block_in_torch(x))


@st.composite
def views(draw):
    """Any layout, with gaps, reversed or repeated axes, and axes long enough to be shared out."""
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 17, 70]), min_size=3, max_size=4))
    shape[-1] = shape[-1] if np.prod(shape) < 400_000 else 2
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, 2, -1])) for _ in shape]
    dtype = draw(st.sampled_from([np.float32, np.float64]))
    base = noise(*(shape[axis] * abs(steps[axis]) for axis in order), dtype=dtype)
    x = base.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    return np.broadcast_to(x[:1], shape) if draw(st.integers(0, 5)) == 0 else x


def scaled(x, mode):
    return F.interpolate(x, scale_factor=2.5, mode=mode or ("linear", "bilinear")[x.ndim - 3])


# Each has a node for a Graph, and the same in PyTorch.
OPERATIONS = [
    (lambda g, x, a: g.add("Softmax", x, axis=1), lambda x: x.softmax(1)),
    (lambda g, x, a: g.add("LogSoftmax", x, axis=0), lambda x: x.log_softmax(0)),
    (lambda g, x, a: g.add("ReduceL2", x, axes=[0, -1], keepdims=0), lambda x: x.norm(dim=(0, -1))),
    (lambda g, x, a: g.add("ReduceMax", x, axes=[1]), lambda x: x.amax(1, keepdim=True)),
    (
        lambda g, x, a: g.add("ReduceL1", x),
        lambda x: x.abs().sum(list(range(x.ndim)), keepdim=True),
    ),
    (lambda g, x, a: g.add("ArgMin", x, axis=-1), lambda x: x.argmin(-1, keepdim=True)),
    (
        lambda g, x, a: g.add("Sub", g.add("Exp", x), g.add("ReduceMin", x, axes=[-2])),
        lambda x: x.exp() - x.amin(-2, keepdim=True),
    ),
    (
        lambda g, x, a: g.add("LayerNormalization", x, a.dtype.type(1), axis=-2, epsilon=0.1),
        lambda x: F.layer_norm(x, x.shape[-2:], eps=0.1),
    ),
    (
        lambda g, x, a: g.add(
            "GroupNormalization", x, *[np.ones(a.shape[1], a.dtype)] * 2, num_groups=1, epsilon=0.1
        ),
        lambda x: F.layer_norm(x, x.shape[1:], eps=0.1) + 1,
    ),
    (
        lambda g, x, a: g.add("Reshape", x, [a.shape[0], -1, a.shape[-1]]),
        lambda x: x.flatten(1, -2),
    ),
    (
        lambda g, x, a: g.add("Concat", g.add("Neg", x), x, g.add("Abs", x), axis=-1),
        lambda x: torch.cat([-x, x, x.abs()], -1),
    ),
    (
        lambda g, x, a: g.add("Gather", x, [[0, -1], [0, 0]], axis=1),
        lambda x: x[:, [[0, -1], [0, 0]]],
    ),
    (
        lambda g, x, a: g.add("Pad", x, [2, 1], None, [-1], mode="edge"),
        lambda x: torch.cat([x[..., :1]] * 2 + [x, x[..., -1:]], -1),
    ),
    (
        lambda g, x, a: g.add("Resize", x, None, [1.0, 1.0] + [2.5] * (a.ndim - 2), mode="linear"),
        lambda x: scaled(x, None),
    ),
    (
        lambda g, x, a: g.add(
            "MaxPool",
            x,
            kernel_shape=[3] * (a.ndim - 2),
            strides=[2] * (a.ndim - 2),
            pads=[1, 1] * (a.ndim - 2),
        ),
        lambda x: (F.max_pool1d, F.max_pool2d)[x.ndim - 3](x, 3, 2, 1),
    ),
    (
        lambda g, x, a: g.add("AdaptiveAveragePool", x, [5, 2]),
        lambda x: F.adaptive_avg_pool2d(x, (5, 2)),
    ),
]


@pytest.mark.parametrize("number", range(len(OPERATIONS)))
@settings(max_examples=60, deadline=None, derandomize=True)
@given(x=views(), isa=st.sampled_from(faltung.info().available_isas))
def test_an_operator_takes_any_strides_and_gives_the_same_bits_on_any_threads(number, x, isa):
    build, reference = OPERATIONS[number]
    model = compiled(lambda g, value: build(g, value, x), dtype=x.dtype)
    with faltung.options(isa=isa, threads=3):
        found = model(x)
    with faltung.options(isa=isa, threads=1):
        assert np.array_equal(model(x), found)
    assert_close(found, reference(T(np.array(x, np.float64, order="C"))))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("isa", faltung.info().available_isas)
@pytest.mark.parametrize(
    "op",
    ["Exp", "Log", "Erf", "Tanh", "Sqrt", "Sigmoid", "Softplus", "Floor", "Ceil", "Round", "Pow"],
)
def test_a_function_is_accurate_over_its_whole_range(op, isa, dtype):
    sizes = np.concatenate(
        [np.geomspace(1e-30, 1e30, 3001), np.arange(0, 90, 0.125), [np.inf, np.nan, 709.5]]
    )
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    more = [dtype(-3)] if op == "Pow" else []
    with faltung.options(isa=isa):
        found = compiled(lambda g, value: g.add(op, value, *more), dtype=dtype)(x)
    wide = T(x).double()
    exact = (
        wide.logaddexp(torch.zeros_like(wide))
        if op == "Softplus"
        else getattr(torch, op.lower())(wide, *map(float, more))
    )
    info = np.finfo(dtype)
    ulps = np.full(len(x), 8.0)
    if (
        more
    ):  # A power is exp(y * log(x)), which magnifies the roundings of the log and the product.
        ulps += 1.5 * exact.abs().log().abs().nan_to_num(0, 0, 0).numpy()
    expected = exact.to(T(x).dtype).numpy()
    is_close = np.isclose(found, expected, ulps * info.eps, 4 * info.tiny, equal_nan=True)
    assert is_close.all(), x[~is_close]
    if op in ("Erf", "Tanh"):
        assert np.all(np.abs(found[np.abs(x) > 20]) == 1)
        assert np.nanmax(np.abs(found)) == 1


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda g, x: g.add("Fourier", x), ValueError, "the operator Fourier"),
        (
            lambda g, x: g.add("Resize", x, mode="area", blur=1),
            ValueError,
            "attribute blur, Resize's mode=area",
        ),
        (lambda g, x: g.add("conv2d", x, W), ValueError, r"did you mean 'Conv'\?"),
        (lambda g, x: g.add(faltung.conv2d, x, W), TypeError, "op is .*conv2d.*a string"),
        (lambda g, x: g.add("Concat", [x, x], axis=0), TypeError, "operand 0 of Concat.*one Value"),
        (lambda g, x: g.add("Relu", "x0"), TypeError, "operand 0 of Relu is 'x0'"),
        (lambda g, x: g.output(x, "y"), TypeError, "name is <faltung.Value of the input 'x0'>"),
        (lambda g, x: g.input((1, 3)), TypeError, r"name is \(1, 3\)"),
        (lambda g, x: g.input("z", 3), TypeError, "shape is 3"),
        (lambda g, x: g.input("z", (1, 2.5)), TypeError, "shape is"),
        (lambda g, x: pickle.dumps(g), TypeError, r"compile\(\)"),
        (lambda g, x: faltung.explain(compiled(block)), TypeError, "model.profile"),
        (lambda g, x: g.add("Conv", x), ValueError, "1 operand; it takes 2 to 3"),
        (lambda g, x: g.add("Add", x, None), ValueError, "operand 1 of Add"),
        (lambda g, x: g.add("Relu", faltung.Graph().input("z")), ValueError, "another graph"),
        (lambda g, x: g.add("Relu", np.ones(2, complex)), TypeError, "complex128"),
        (
            lambda g, x: g.add("Conv", x, W[:, :3], name="stem"),
            ValueError,
            r"Conv 'stem' of \(1, 20, 4, 4\).*needs 3",
        ),
        (lambda g, x: g.add("Add", x, np.float64(1)), TypeError, "float32 and float64"),
        (lambda g, x: g.add("Softmax", x, axis=4), ValueError, "no axis 4"),
        (lambda g, x: g.add("Tile", x, [1 << 20, 1 << 10, 1, 1]), ValueError, "limit is 16 GiB"),
        (lambda g, x: g.add("Gather", x, [20], axis=1), ValueError, "index 20"),
    ],
)
def test_a_bad_node_is_named(act, error, message):
    with pytest.raises(error, match=message):
        compiled(act)(noise(1, 20, 4, 4))


def test_a_bad_call_is_refused_and_the_next_one_works():
    model, x = compiled(block, (None, 20, None, None)), noise(1, 20, 6, 6)
    with pytest.raises(TypeError, match="'x0' is float64; cast it to float32"):
        model(x.astype(np.float64))
    with pytest.raises(ValueError, match=r"\(1, 6, 6, 20\); it must be \(-1, 20, -1, -1\)"):
        model(x.transpose(0, 2, 3, 1))
    with pytest.raises(TypeError, match=r"takes the inputs \['x0'\]"):
        model(image=x)
    with pytest.raises(NotImplementedError, match="requires a gradient"):
        model(T(x).requires_grad_())
    assert_close(model(x), block_in_torch(x))


def test_the_drafts_of_the_weights_are_not_kept():
    faltung.release_memory()
    weight = noise(512, 512, 1, 1)
    model = compiled(lambda g, x: g.add("Mul", g.add("Conv", x, weight), 0.5))
    assert model.held_bytes == weight.nbytes
    assert faltung.info().pooled_bytes == 0


def test_a_frozen_batch_norm_runs_in_the_output_stage_of_its_convolution():
    x, w, gain, shift = noise(1, 4, 6, 6), noise(5, 4, 3, 3), 9 * noise(5, 1, 1), noise(5, 1, 1)
    graph = faltung.Graph()
    scaled = graph.add("Mul", graph.add("Conv", graph.input("x"), w), gain)
    graph.output("y", graph.add("Relu", graph.add("Add", scaled, shift)))
    model = graph.compile()
    assert steps_of(model, x) == ["Conv+Mul+Add+Relu"]
    assert_close(model(x), (F.conv2d(T(x), T(w)) * T(gain) + T(shift)).relu(), 1e-5)
