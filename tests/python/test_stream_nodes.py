"""A stream equals one call on the whole signal, or names the node that it refuses."""

import io
import warnings

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

import faltung
from streaming import assert_streams, model_of, streamed
from support import noise

END = 2**63 - 1


def conv(graph, x, taps=3, inputs=4, outputs=4, op="Conv", **attributes):
    shape = (inputs, outputs) if op == "ConvTranspose" else (outputs, inputs)
    return graph.add(op, x, noise(*shape, taps) / 3, noise(outputs), **attributes)


def length_of(graph, x):
    return graph.add("Shape", x, start=-1)


def recurrent(op, gates, hidden=5, state=False, **attributes):
    def build(graph, x):
        weights = noise(1, gates * hidden, 4), noise(1, gates * hidden, hidden) / 3
        steps = graph.add("Transpose", x, perm=[0, 2, 1] if attributes.get("layout") else [2, 0, 1])
        first = noise(1, 2, hidden) if state else None
        return graph.add(
            op, steps, *weights, noise(1, 2 * gates * hidden), None, first, **attributes
        )

    return build


def u_net(graph, x):
    low = conv(graph, graph.add("Relu", conv(graph, x, 4, strides=[2], pads=[1, 1])), pads=[1, 1])
    high = conv(graph, low, 4, op="ConvTranspose", strides=[2], pads=[1, 1])
    return conv(graph, graph.add("Concat", x, high, axis=1), inputs=8, outputs=16, pads=[2, 0])


def gated(graph, x):
    a, b = graph.add_many("Split", 2, conv(graph, x, 2, 4, 8, dilations=[4], pads=[4, 0]), axis=1)
    y = graph.add("Mul", graph.add("Tanh", a), graph.add("Sigmoid", b))
    return graph.add("Add", x, y), graph.add("ReduceMax", y, [1], keepdims=0)


def cropped_to_fit(graph, x):
    low = conv(graph, x, 3, strides=[3], pads=[2, 2])
    high = conv(graph, low, 6, op="ConvTranspose", strides=[3])
    return graph.add("Add", x, graph.add("Slice", high, [0], length_of(graph, x), [2]))


def padded_to_a_multiple(mode):
    def build(graph, x):
        for stride in (2, 5):
            rest = graph.add("Mod", graph.add("Sub", 1, length_of(graph, x)), stride)
            pads = graph.add("Concat", [2], rest, axis=0)
            x = conv(graph, graph.add("Pad", x, pads, None, [2], mode=mode), strides=[stride])
        return x

    return build


def padded_to_fit(graph, x):
    low = conv(graph, x, 6, strides=[6])
    high = conv(graph, low, 6, op="ConvTranspose", strides=[6])
    rest = graph.add("Sub", length_of(graph, x), length_of(graph, high))
    return graph.add(
        "Add", x, graph.add("Pad", high, graph.add("Concat", [0], rest, axis=0), None, [2])
    )


def cut_to_a_multiple(graph, x):
    end = graph.add("Mul", graph.add("Div", length_of(graph, x), 7), 7)
    return graph.add("Slice", x, [1], end, [2])


def cropped_to_a_layer_that_could_fuse(graph, x):
    y = conv(graph, x, strides=[2])
    pooled = graph.add("AveragePool", x, kernel_shape=[2], strides=[2])
    return graph.add("Add", y, graph.add("Slice", pooled, [0], length_of(graph, y), [2]))


def residual_with_norm(graph, x):
    wide = conv(graph, x, 1, 4, 24)
    y = graph.add("Conv", wide, noise(24, 24, 5) / 10, pads=[1, 3])
    y = graph.add("BatchNormalization", y, noise(24) * 9, noise(24), noise(24), np.ones(24, "f"))
    y = graph.add("Gelu", graph.add("Add", y, wide))
    for dilation in (1, 9, 40):
        z = graph.add("Conv", y, noise(24, 24, 3) / 9, dilations=[dilation], pads=[dilation] * 2)
        y = graph.add("Add", y, graph.add("Tanh", z))
    return y


def spectrum(graph, x):
    sound = graph.add("Reshape", graph.add("ReduceSum", x, [1]), [0, -1, 1])
    frames = graph.add("STFT", sound, 5, np.hanning(12).astype("f"))
    return graph.add("MatMul", graph.add("ReduceSumSquare", frames, [3], keepdims=0), noise(7, 3))


def quantized(op):
    def build(graph, x):
        def rounded(values):
            coding = np.float32(0.05), np.uint8(120)
            return graph.add(
                "DequantizeLinear", graph.add("QuantizeLinear", values, *coding), *coding
            )

        weight = graph.add("DequantizeLinear", (noise(4, 4, 3) * 40).astype("i1"), np.float32(0.01))
        x = rounded(x)
        return rounded(graph.add("Add", x, rounded(graph.add(op, x, weight, pads=[1, 1]))))

    return build


def resized(factor, **attributes):
    return lambda g, x: g.add("Resize", x, None, [1.0, 1.0, factor], **attributes)


def padded(pads, *value, **attributes):
    return lambda g, x: conv(g, g.add("Pad", x, pads, *value, **attributes), 1, 4 + pads[1])


STREAMED = {
    "a u-net": u_net,
    "a gated unit with two outputs": gated,
    "a skip that is cropped to fit": cropped_to_fit,
    "a fused norm, residual and activation": residual_with_norm,
    "a skip that is padded to fit": padded_to_fit,
    "a crop to a layer that could fuse": cropped_to_a_layer_that_could_fuse,
    "zeros up to a multiple": padded_to_a_multiple("constant"),
    "a reflection up to a multiple": padded_to_a_multiple("reflect"),
    "a cut to a multiple": cut_to_a_multiple,
    "a spectrum": spectrum,
    "a quantized layer": quantized("Conv"),
    "a quantized transposed layer": quantized("ConvTranspose"),
    "the input itself": lambda g, x: g.add("Identity", x),
    "rnn": recurrent("RNN", 1),
    "gru": recurrent("GRU", 3, linear_before_reset=1, state=True),
    "lstm": recurrent("LSTM", 4, state=True),
    "lstm with the batch first": recurrent("LSTM", 4, layout=1),
    "a constant pad": padded([0, 1, 3, 0, 0, 2], 1.5),
    "an edge pad": padded([0, 0, 3, 0, 0, 5], mode="edge"),
    "a reflecting pad": padded([0, 1, 6, 0, 0, 9], mode="reflect"),
    "a pad that crops": padded([0, 0, -3, 0, 0, 4]),
    "a pad after a crop": lambda g, x: conv(g, g.add("Slice", x, [2], [-3], [2]), pads=[4, 4]),
    "a slice with a step": lambda g, x: g.add("Slice", x, [1, 2], [3, END], [1, 2], [1, 3]),
    "reversed channels": lambda g, x: g.add("Slice", x, [-1], [-END], [1], [-1]),
    "a constant in front": lambda g, x: g.add("Concat", noise(2, 4, 3), x, noise(2, 4, 1), axis=2),
    "a shuffle": lambda g, x: g.add(
        "Reshape",
        g.add("Transpose", g.add("Reshape", x, [0, 2, 2, -1]), perm=[0, 1, 3, 2]),
        [0, 2, -1],
    ),
    "frames": lambda g, x: g.add("ReduceMean", g.add("Reshape", x, [0, 0, -1, 6]), [3]),
    "a norm over the channels": lambda g, x: g.add(
        "LayerNormalization", g.add("Transpose", x, perm=[0, 2, 1]), noise(4), noise(4)
    ),
    "softmax and argmax": lambda g, x: g.add("ArgMax", g.add("Softmax", x, axis=1), axis=1),
    "a mask of ones": lambda g, x: g.add("Mul", x, g.add("Expand", 2.0, length_of(g, x))),
    "repeating": resized(3.0, coordinate_transformation_mode="asymmetric", nearest_mode="floor"),
    "nearest": resized(2.0, coordinate_transformation_mode="asymmetric", nearest_mode="ceil"),
    "linear": resized(4.0, mode="linear"),
    "cubic": resized(2.0, mode="cubic"),
    "same padding": lambda g, x: conv(g, x, 4, auto_pad="SAME_LOWER"),
    "same, transposed": lambda g, x: conv(
        g, x, 5, op="ConvTranspose", strides=[2], auto_pad="SAME_UPPER"
    ),
}


@pytest.mark.parametrize("length", [12, 96])
@pytest.mark.parametrize("name", STREAMED)
def test_the_chunks_join_to_the_whole(name, length):
    model = model_of(STREAMED[name], (2, 4, None))
    assert_streams(model, noise(2, 4, length), moves=True, largest=length // 3)


@pytest.mark.parametrize("name", [name for name in STREAMED if "fit" in name or "multiple" in name])
def test_a_fitted_end_is_right_at_every_length(name):
    model = model_of(STREAMED[name])
    for length in range(12, 45):
        assert_streams(model, noise(1, 4, length), largest=5)


@pytest.mark.parametrize("isa", faltung.info().available_isas)
@pytest.mark.parametrize("threads", [1, 3])
def test_long_chunks_on_every_instruction_set(isa, threads):
    with faltung.options(isa=isa, threads=threads):
        for build in (u_net, residual_with_norm):
            assert_streams(model_of(build), noise(3, 4, 40_000), largest=19_000)


@pytest.mark.parametrize("largest", [70, 400, 30_000])
def test_the_bits_do_not_depend_on_the_threads(largest):
    model, x, results = model_of(residual_with_norm), noise(2, 4, 10 * largest), []
    for threads in (1, 2, 5):
        with faltung.options(threads=threads):
            parts = streamed(model.stream(), x, largest=largest)
        results.append(np.concatenate([part for (part,) in parts], -1))
    np.testing.assert_array_equal(results[1:], [results[0]] * 2)


@st.composite
def windows(draw):
    op = draw(st.sampled_from(["Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"]))
    taps, stride, dilation = (draw(st.integers(1, most)) for most in (5, 4, 3))
    most_pad = 6 if op.startswith("Conv") else taps - 1
    pads = [draw(st.integers(0, most_pad)) for _ in range(2)]
    attributes = {"strides": [stride], "dilations": [dilation], "pads": pads}
    if op == "ConvTranspose":
        attributes["output_padding"] = [draw(st.integers(0, stride - 1))]
    if op == "AveragePool":
        attributes["count_include_pad"] = draw(st.integers(0, 1))
    if op.endswith("Pool"):
        attributes |= {"kernel_shape": [taps], "ceil_mode": draw(st.integers(0, 1))}
        return lambda g, x: g.add("Max", g.add(op, x, **attributes), -9.0)
    groups = attributes["group"] = draw(st.sampled_from([1, 1, 2, 8]))
    return lambda g, x: g.add(op, x, noise(8, 8 // groups, taps) / 3, noise(8), **attributes)


@st.composite
def crops(draw):
    mode = draw(st.sampled_from(["constant", "constant", "edge", "reflect"]))
    before, after = draw(st.integers(-3, 4)), draw(st.integers(-3, 4))
    return lambda g, x: g.add("Pad", x, [0, 0, before, 0, 0, after], mode=mode)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.lists(windows() | crops(), min_size=1, max_size=4), st.integers(1, 70), st.integers(0, 9))
def test_any_chain_of_windows(chain, length, seed):
    def build(graph, x):
        every = [x := link(graph, x) for link in chain]
        return tuple(every)

    model, x = model_of(build, (None, 8, None)), noise(2, 8, length)
    try:
        assume(all(y.size for y in np.atleast_1d(*[*model(x), x])))
    except ValueError:
        assume(False)
    assert_streams(model, x, seed=seed, largest=9, moves=seed == 0)


@pytest.mark.parametrize("axis", [0, 2, 3])
def test_time_may_be_any_axis_of_an_image_but_the_channels(axis):
    def build(graph, x):
        y = graph.add("Conv", x, noise(12, 3, 3, 2), strides=[2, 1], pads=[1, 1, 0, 2])
        y = graph.add("AveragePool", y, kernel_shape=[3, 3], pads=[1, 1, 1, 1], ceil_mode=1)
        y = graph.add("ConvTranspose", y, noise(12, 8, 2, 3), strides=[3, 2], pads=[0, 1, 1, 0])
        return graph.add("DepthToSpace", y, blocksize=2)

    assert_streams(
        model_of(build, (None, 3, None, None)), noise(5, 3, 14, 11), axis=axis, largest=4
    )


class Enhancer(nn.Module):
    """The exporter spells its sizes and its initial states out as arithmetic on shapes."""

    def __init__(self):
        super().__init__()
        self.encode = nn.Conv1d(1, 12, 8, stride=4, padding=7)
        self.chomped = nn.Conv1d(12, 12, 3, dilation=2, padding=4)
        self.across = nn.GRU(3, 2, batch_first=True, bidirectional=True)
        self.along = nn.LSTM(16, 12, 2, batch_first=True)
        self.decode = nn.ConvTranspose1d(12, 1, 8, stride=4)

    def forward(self, x):
        y = functional.elu(self.encode(x))
        y = (y + self.chomped(y)[..., :-4]).transpose(1, 2)
        bands = self.across(y.reshape(-1, 4, 3))[0]
        y = self.along(bands.reshape(1, y.shape[1], -1))[0].transpose(1, 2)
        return x * self.decode(y)[..., : x.shape[-1]].sigmoid()


def test_a_model_as_pytorch_exports_it():
    torch.manual_seed(0)
    network, file, x = Enhancer().eval(), io.BytesIO(), noise(1, 1, 203)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        free = {"input_names": ["x"], "dynamic_axes": {"x": {2: "time"}}, "dynamo": False}
        torch.onnx.export(network, (torch.tensor(x),), file, **free)
    model = faltung.load(file.getvalue())
    assert_streams(model, x)
    assert model.stream().delay == 0


def test_a_skip_fits_behind_a_large_stride():
    def build(graph, x):
        return cropped_to_fit(graph, conv(graph, x, 1200, strides=[480]))

    for length in (6000, 6500, 7000):
        assert_streams(model_of(build), noise(1, 4, length), largest=999)


def test_long_crops_and_odd_frames():
    def build(graph, x):
        return graph.add("Reshape", graph.add("Slice", x, [22050], [END], [2]), [0, 0, -1, 2205])

    assert_streams(model_of(build), noise(1, 4, 44100), largest=5000)


def padded_at_the_start(amount_of):
    def build(graph, x):
        x = conv(graph, x, 1200, strides=[480])
        pads = graph.add("Concat", amount_of(graph, length_of(graph, x)), [0], axis=0)
        return culprit("Pad", pads, None, [2])(graph, x)

    return build


def attention(graph, x):
    scores = graph.add("MatMul", graph.add("Transpose", x, perm=[0, 2, 1]), x, name="culprit")
    return graph.add("MatMul", x, graph.add("Softmax", scores))


def culprit(op, *operands, **attributes):
    return lambda g, x: g.add(op, x, *operands, name="culprit", **attributes)


def last_state(graph, x):
    steps = graph.add("Transpose", x, perm=[2, 0, 1])
    return graph.add_many("RNN", 2, steps, noise(1, 3, 4), noise(1, 3, 3), name="culprit")[1]


def by_length(graph, x):
    return culprit("Div", graph.add("Cast", length_of(graph, x), to=1))(graph, x)


REFUSED = [
    attention,
    last_state,
    by_length,
    padded_at_the_start(lambda g, length: g.add("Mod", length, 2)),
    padded_at_the_start(lambda g, length: g.add("Relu", g.add("Sub", 9, length))),
    lambda g, x: culprit("Slice", [0], length_of(g, x), [2])(g, resized(2.0)(g, x)),
    lambda g, x: g.add("Einsum", x, x, equation="bct,bcs->bct", name="culprit"),
    lambda g, x: culprit(
        "Slice", g.add("Max", g.add("Sub", length_of(g, x), 10**6), 0), [END], [2]
    )(g, x),
    recurrent("GRU", 3, direction="reverse", name="culprit"),
    culprit("GlobalAveragePool"),
    culprit("ReduceMax", [2]),
    culprit("Softmax"),
    culprit("Softmax", axis=1, flattens=1),
    culprit("CumSum", 2),
    culprit("InstanceNormalization", noise(4), noise(4)),
    culprit("MeanVarianceNormalization", axes=[2]),
    culprit("Flatten"),
    culprit("Tile", [1, 1, 2]),
    culprit("NonZero"),
    culprit("RandomNormalLike"),
    culprit("DynamicQuantizeLinear"),
    culprit("Pad", [0, 0, 1, 0, 0, 0], mode="wrap"),
    culprit("Slice", [-1], [-END], [2], [-1]),
    culprit("Slice", [-9], [END], [2]),
    culprit("Slice", [0], [10**8], [2]),
    culprit("Conv", noise(4, 4, 3), strides=[2], auto_pad="SAME_UPPER"),
    resized(2.0, mode="linear", coordinate_transformation_mode="align_corners", name="culprit"),
    resized(1.5, name="culprit"),
    lambda g, x: g.add("Concat", x, x, axis=2, name="culprit"),
    lambda g, x: g.add("Linear", g.add("Flatten", x), noise(3, 40), name="culprit"),
]


@pytest.mark.parametrize("build", REFUSED)
def test_a_node_that_needs_the_whole_signal_is_refused_by_name(build):
    model = model_of(build)
    with pytest.raises(ValueError, match="'culprit'"):
        model.stream()
