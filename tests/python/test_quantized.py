"""Networks as ONNX Runtime's quantizer writes them."""

import pickle

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic
from torch import nn

import faltung
from faltung._bench import architectures
from faltung._bench.quantized import quantize
from faltung._cli import main
from support import noise

U8, S8 = QuantType.QUInt8, QuantType.QInt8
FORMS = {
    "qdq": {"activation_type": S8},
    "qdq-tensor": {"per_channel": False},
    "qdq-uint8-weights": {"weight_type": U8},
    "qdq-symmetric": {"activation_type": S8, "extra_options": {"ActivationSymmetric": True}},
    "qdq-real-bias": {"extra_options": {"QuantizeBias": False, "AddQDQPairToWeight": True}},
    "qdq-16-bit": {"activation_type": QuantType.QInt16},
    "operators": {"quant_format": QuantFormat.QOperator},
    "operators-signed": {"quant_format": QuantFormat.QOperator, "activation_type": S8},
    "operators-uint8-weights": {"quant_format": QuantFormat.QOperator, "weight_type": U8},
}


class Net(nn.Module):
    def __init__(self, forward, *layers):
        super().__init__()
        self.layers, self.function = nn.ModuleList(layers), forward

    def forward(self, x):
        return self.function(x, *self.layers)


def conv(*more, kernel=3, **settings):
    return nn.Conv2d(*(more or (24, 24)), kernel, padding=kernel // 2, **settings)


# Each is so shallow that no rounding changes a later result by more than a step or two.
torch.manual_seed(0)
NETS = {
    "conv": Net(lambda x, c: F.relu6(8 * c(x)), conv(24, 70, stride=2)),
    "depthwise": Net(lambda x, c: c(x).relu(), conv(groups=24, kernel=5)),
    "groups": Net(lambda x, c: c(x), conv(groups=6, bias=False)),
    "thin": Net(lambda x, c: c(x), conv(24, 1)),
    "transposed": Net(lambda x, c: c(x), nn.ConvTranspose2d(24, 20, 4, 2, 1)),
    "transposed groups": Net(
        lambda x, c: c(x), nn.ConvTranspose2d(24, 20, 3, 2, groups=2, bias=False)
    ),
    "residual": Net(lambda x, c: (c(x) + x).relu(), conv()),
    "residual of two": Net(lambda x, a, b: a(x) + b(x), conv(), conv(kernel=1)),
    "broadcast residual": Net(lambda x, c: c(x) + F.adaptive_avg_pool2d(x, 1), conv()),
    "gate": Net(lambda x: x * F.adaptive_avg_pool2d(x, 1).sigmoid()),
    "silu": Net(lambda x, c: F.silu(c(x)), conv()),
    "leaky": Net(lambda x, c: F.leaky_relu(c(x), 0.2), conv()),
    "concat": Net(lambda x, a, b: torch.cat([a(x), x, b(x).relu()], 1), conv(), conv(24, 5)),
    "max pool": Net(lambda x, c: F.max_pool2d(c(x), 3, 2, 1, ceil_mode=True), conv()),
    "average pool": Net(lambda x, c: F.avg_pool2d(c(x), 3, 2, 1, count_include_pad=False), conv()),
    "thin pool": Net(
        lambda x, c: F.max_pool2d(c(x.flatten(2)[:, :, None]), (1, 3), (1, 2)), conv(24, 3)
    ),
    "thin resize": Net(lambda x, c: F.interpolate(c(x), scale_factor=2), conv(24, 3)),
    "resize": Net(lambda x, c: F.interpolate(c(x), scale_factor=2), conv()),
    "pad": Net(lambda x, a, b: b(F.pad(a(x), (0, 1, 2, 0))), conv(), conv()),
    "split": Net(lambda x, c: c(x).chunk(2, 1)[1].transpose(1, 2), conv()),
    "gemm": Net(lambda x, f: f(x.flatten(1)), nn.Linear(24 * 15 * 18, 10)),
    "matmul": Net(lambda x, f: f(x), nn.Linear(18, 40)),
    "matmul of two": Net(lambda x: x @ x.transpose(2, 3)),
}
X = noise(2, 24, 15, 18)


def by_definition(path, *arrays):
    """Without its optimizer, and with this setting, ONNX Runtime's sums do not saturate."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    model = onnx.load(path)
    unsigned_weights(model)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [port.name for port in session.get_inputs()]
    return session.run(None, dict(zip(names, arrays, strict=True)))[0]


def unsigned_weights(model):
    """ONNX Runtime saturates on AVX2 where uint8 meets int8, but not between two of uint8."""
    constants = {one.name: one for one in model.graph.initializer}
    places = {"QLinearConv": (3, 5), "QLinearMatMul": (3, 5), "QGemm": (3, 5)}
    places |= {"MatMulInteger": (1, 3), "DynamicQuantizeLSTM": (1, 2, 9, 11)}
    for node in model.graph.node:
        zero = constants.get(node.input[2]) if len(node.input) > 2 else None
        if node.op_type.startswith("Q") and zero and zero.data_type == onnx.TensorProto.INT8:
            continue
        for at in places.get(node.op_type, ()):
            one = constants.get(node.input[at])
            if one and one.data_type == onnx.TensorProto.INT8:
                shifted = onnx.numpy_helper.to_array(one).astype(np.int16) + 128
                one.CopyFrom(onnx.numpy_helper.from_array(shifted.astype(np.uint8), one.name))


def quantized(network, folder, **settings):
    architectures.export(
        network.eval(), torch.from_numpy(X), folder / "real.onnx", opset_version=17
    )
    quantize(folder / "real.onnx", folder / "int.onnx", [{"image": X}], **settings)
    return folder / "int.onnx"


def operators_of(model, *arrays):
    return [step.operators for step in model.profile(*arrays).steps]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", NETS)
def test_a_static_file_gives_its_definition(name, form, tmp_path):
    path = quantized(NETS[name], tmp_path, **FORMS[form])
    model, expected = faltung.load(path), by_definition(path, X)
    found = model(X)
    step = max(np.diff(np.unique(expected)).min(), np.ptp(expected) / 255)
    steps = np.abs(found - expected) / step
    assert steps.max() < 2.5
    # The average of an even number of integers is often a tie, which floats break at random.
    assert (steps > 0.1).mean() < (0.05 if name == "average pool" else 0.02)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(X), found)

    problems = [step.problem for step in model.profile(X).steps if step.problem]
    stays_real = form == "qdq-16-bit" or ("transposed" in name and "operators" in form)
    stays_real |= name == "matmul of two" and "qdq" in form
    assert all((" f32 " in problem) == stays_real for problem in problems)
    for isa in [] if stays_real else faltung.info().available_isas:
        with faltung.options(isa=isa, threads=3):
            np.testing.assert_array_equal(faltung.load(path)(X.copy(order="F")), found)


@pytest.mark.parametrize("form", ["qdq", "qdq-symmetric", "qdq-real-bias", "operators"])
def test_tensors_stay_bytes_from_layer_to_layer(form, tmp_path):
    def forward(x, a, b, c, d):
        x = F.max_pool2d(a(x).relu(), 2)
        x = (b(x) + x).relu()
        x = F.interpolate(torch.cat([F.silu(c(x)), x], 1), scale_factor=2)
        return d(F.pad(x, (1, 0, 0, 1)))

    network = Net(forward, conv(), conv(), conv(groups=24), conv(48, 24))
    path = quantized(network, tmp_path, **FORMS[form])
    model = faltung.load(path)
    first, *between, last = operators_of(model, X)
    assert (first, last) == ("QuantizeLinear", "DequantizeLinear")
    assert not {"QuantizeLinear", "DequantizeLinear", "Add", "Relu", "Sigmoid"} & set(between)
    assert sum(one.startswith("ConvInteger") for one in between) == 4
    real = faltung.load(tmp_path / "real.onnx")(X)
    assert np.linalg.norm(model(X) - real) < 1.1 * np.linalg.norm(by_definition(path, X) - real)


def test_what_is_not_fused_shows_in_the_profile(tmp_path):
    path = quantized(Net(lambda x, c: c(x).softmax(1), conv()), tmp_path, **FORMS["operators"])
    model = faltung.load(path)
    assert {"DequantizeLinear", "Softmax", "QuantizeLinear"} <= set(operators_of(model, X)[2:-1])
    np.testing.assert_allclose(model(X), by_definition(path, X), atol=1.01 / 255)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("weight_type", [S8, U8])
@pytest.mark.parametrize(
    "network",
    [
        Net(lambda x, f: F.gelu(f(x)), nn.Linear(18, 70)),
        Net(lambda x, f: f(x) + x, nn.Linear(18, 18)),
        Net(lambda x, c: c(x).relu(), conv()),
    ],
)
def test_a_dynamic_file_gives_its_definition(network, weight_type, per_channel, tmp_path):
    real, path = tmp_path / "real.onnx", tmp_path / "int.onnx"
    architectures.export(network.eval(), torch.from_numpy(X), real, opset_version=17)
    quantize_dynamic(real, path, weight_type=weight_type, per_channel=per_channel)
    model = faltung.load(path)
    for x in (X, np.abs(X), -np.abs(X), 0 * X):
        np.testing.assert_allclose(model(x), by_definition(path, x), rtol=1e-5, atol=1e-6)
    (layer,) = (step for step in model.profile(X).steps if step.problem)
    assert "result=f32" in layer.problem
    assert operators_of(model, X)[-1] == layer.operators


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamic_lstm_is_at_least_as_near_to_its_float_twin(per_channel, tmp_path):
    real, path, x = tmp_path / "real.onnx", tmp_path / "int.onnx", X[0, :, :1]
    network = Net(lambda x, lstm: lstm(x)[0], nn.LSTM(18, 30, bidirectional=True))
    architectures.export(network.eval(), torch.from_numpy(x), real, opset_version=17)
    quantize_dynamic(real, path, per_channel=per_channel)
    assert "DynamicQuantizeLSTM" in {node.op_type for node in onnx.load(path).graph.node}
    expected = faltung.load(real)(x)
    ours, theirs = faltung.load(path)(x), by_definition(path, x)
    assert np.linalg.norm(ours - expected) <= np.linalg.norm(theirs - expected)


def from_text(inputs, body, **constants):
    header = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} g ({inputs}) => (y) {{ {body} }}")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()
    )
    return faltung.load(model.SerializeToString())


def bytes_of(dtype, *shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8).view(dtype)


def test_each_row_and_each_column_may_have_a_zero_point():
    a, b = bytes_of("B", 2, 5, 9), bytes_of("b", 9, 7)
    rows, columns = bytes_of("B", 5), bytes_of("b", 7)
    expected = (a.astype(int) - rows[:, None]) @ (b.astype(int) - columns)
    body = "y = MatMulInteger(a, b, r, c)"
    np.testing.assert_array_equal(
        from_text("uint8[2,5,9] a", body, b=b, r=rows, c=columns)(a), expected
    )
    everything = from_text("uint8[2,5,9] a, int8[9,7] b, uint8[5] r, int8[7] c", body)
    np.testing.assert_array_equal(everything(a, b, rows, columns), expected)


@pytest.mark.parametrize("shape", [(3,), (3, 1)])
def test_each_row_may_have_a_scale(shape):
    a, b, rows = bytes_of("B", 3, 4) // 64, bytes_of("B", 4, 3) // 64, np.array([1, 2, 4], "f")
    zeros = np.zeros(shape, "B")
    constants = {
        "r": rows.reshape(shape),
        "rz": zeros,
        "one": np.ones(1, "f"),
        "z": np.zeros(1, "B"),
    }
    body = "y = QLinearMatMul(a, r, rz, b, one, z, one, z)"
    found = from_text("uint8[3,4] a", body, b=b, **constants)(a)
    np.testing.assert_array_equal(found, rows[:, None] * (a @ b))
    body = "y = QLinearMatMul(a, one, z, a, one, z, one, z)"
    assert from_text("uint8[4] a", body, **constants)(a[0]).shape == ()


@pytest.mark.parametrize(
    ("between", "operators"),
    [("c = Conv(a, b)", "ConvInteger"), ("t = Sin(a) c = Clip(t, , s)", "Clip")],
)
def test_a_zero_point_may_be_left_out(between, operators):
    body = (
        f"a = DequantizeLinear(x, s) b = DequantizeLinear(w, s) {between} y = QuantizeLinear(c, s)"
    )
    x, w = bytes_of("B", 1, 4, 9) // 8, bytes_of("b", 4, 4, 1) // 32
    model = from_text("uint8[1,4,9] x", body, w=w, s=np.float32(0.25))
    (only,) = operators_of(model, x)
    assert only.startswith(operators)
    real = w[..., 0].astype(int) @ x / 16 if "Conv" in between else np.minimum(np.sin(x / 4), 0.25)
    np.testing.assert_array_equal(model(x), np.clip(np.rint(4 * real), 0, 255))


def test_the_benchmark_calls_no_rounding_wrong(tmp_path, capsys):
    network = nn.Sequential(*(conv() for _ in range(9)))
    assert (
        main(
            ["bench", str(quantized(network, tmp_path)), "--rounds", "1", "--peers", "onnxruntime"]
        )
        == 0
    )
    assert "round a quantized model" in capsys.readouterr().out


def test_a_huge_bias_does_not_wrap_around():
    """A quantizer writes such a one for a channel whose weights are all but zero."""
    x, w = np.full((1, 4, 3), 255, "B"), np.full((2, 4, 1), 127, "b")
    bias, scales = np.array([2**31 - 1, 5], "i"), np.array([2**-25, 2**-11], "f")
    constants = {"w": w, "b": bias, "s": scales, "one": np.float32(1), "z": np.uint8(0)}
    inputs = "uint8[1,4,3] x"
    model = from_text(inputs, "y = QLinearConv(x, one, z, w, s, , one, z, b)", **constants)
    np.testing.assert_array_equal(model(x)[0, :, 0], [64, 63])
    with pytest.raises(ValueError, match="could overflow 32 bits"):
        from_text(inputs, "y = ConvInteger(x, w, , , b)", **constants)(x)


@pytest.mark.parametrize(
    ("body", "x_shape", "w_shape", "bias_shape"),
    [
        ("y = QLinearConv(x, one, z, w, one, , s, z, b)", (1, 4, 1), (2, 4, 1), (2,)),
        ("y = com.microsoft.QGemm(x, one, z, w, one, , b, s, z)", (1, 4), (4, 2), (2,)),
        ("y = com.microsoft.QGemm(x, one, z, w, one, , b, s, z)", (1, 4), (4, 2), (1, 2)),
    ],
)
def test_a_computed_bias_that_could_overflow_is_refused(body, x_shape, w_shape, bias_shape):
    x, w = np.full(x_shape, 255, "B"), np.full(w_shape, 127, "b")
    constants = {"w": w, "s": np.float32(2**24), "one": np.float32(1), "z": np.uint8(0)}
    model = from_text(f"uint8{list(x_shape)} x, int32{list(bias_shape)} b", body, **constants)
    room = 2**31 - 1 - 4 * 255 * 128
    bias = np.array([room, 2**25], "i").reshape(bias_shape)
    with pytest.raises(ValueError, match="could overflow 32 bits"):
        model(x, bias + 1)
    np.testing.assert_array_equal(model(x, bias).ravel(), [128, 2])


def test_zero_points_by_row_count_towards_overflow():
    x, w = np.full((2, 70000), 127, "b"), np.full((70000, 1), -128, "b")
    with pytest.raises(ValueError, match="could overflow 32 bits"):
        from_text("int8[2,70000] x", "y = MatMulInteger(x, w, z)", w=w, z=np.full(2, -128, "b"))(x)


def test_a_sum_that_could_overflow_is_left_to_floating_point():
    w, x = np.full((70000, 2), -128, "b"), np.full((1, 70000), 255, "B")
    constants = {"w": w, "s": np.float32(1), "z": np.uint8(0)}
    body = "a = DequantizeLinear(x, s, z) b = DequantizeLinear(w, s) y = MatMul(a, b)"
    found = from_text("uint8[1,70000] x", body, **constants)(x)
    np.testing.assert_allclose(found, -70000 * 255 * 128, rtol=1e-5)
    with pytest.raises(ValueError, match="could overflow 32 bits"):
        from_text("uint8[1,70000] x", "y = MatMulInteger(x, w)", **constants)(x)


def test_quantizing_rounds_ties_to_even_and_saturates():
    x = np.tile(np.array([0.5, 1.5, -0.5, -2.5, 1e30, -1e30, np.inf, -np.inf, 124.5], "f"), 9)
    model = from_text("float[N] x", "y = QuantizeLinear(x, s, z)", s=np.float32(1), z=np.int8(3))
    for isa in faltung.info().available_isas:
        with faltung.options(isa=isa):
            np.testing.assert_array_equal(model(x), [3, 5, 3, 1, 127, -128, 127, -128, 127] * 9)


def test_the_fused_products_of_onnx_runtime_load():
    a, w, scale, bias = noise(5, 9), bytes_of("b", 9, 7), np.abs(noise(7)), noise(7)
    constants = {"w": w, "s": scale, "b": bias}
    fused = from_text(
        "float[5,9] a", "y = com.microsoft.DynamicQuantizeMatMul(a, w, s, , b)", **constants
    )
    apart = from_text(
        "float[5,9] a",
        "q, t, z = DynamicQuantizeLinear(a) "
        "y = com.microsoft.MatMulIntegerToFloat(q, w, t, s, z, , b)",
        **constants,
    )
    np.testing.assert_array_equal(fused(a), apart(a))
    expected = a @ (w * scale) + bias
    assert np.linalg.norm(fused(a) - expected) < 0.02 * np.linalg.norm(expected)


def test_a_quantized_selection_and_mean_load():
    constants = {"s": np.float32(0.5), "t": np.float32(0.25), "z": np.uint8(9)}
    a, chosen = bytes_of("B", 4, 4) // 3, np.eye(4, dtype=bool)
    where = "y = com.microsoft.QLinearWhere(c, a, s, z, a, t, z, t, z)"
    found = from_text("bool[4,4] c, uint8[4,4] a", where, **constants)(chosen, a)
    np.testing.assert_array_equal(found, np.where(chosen, np.maximum(2 * a.astype(int) - 9, 0), a))
    mean = "y = com.microsoft.QLinearReduceMean<axes=[1], keepdims=0>(a, s, z, t, z)"
    found = from_text("uint8[4,4] a", mean, **constants)(a)
    np.testing.assert_array_equal(found, np.rint(2 * (a.mean(1) - 9)) + 9)


def test_bytes_are_resized_as_their_real_numbers_are():
    x, scales = bytes_of("B", 1, 3, 7, 9), np.array([1, 1, 2, 2], "f")
    body = 'y = Resize<mode="linear">(x, , s)'
    reals = from_text("float[1,3,7,9] x", body, s=scales)(x.astype("f"))
    np.testing.assert_array_equal(from_text("uint8[1,3,7,9] x", body, s=scales)(x), np.rint(reals))


def test_a_quantized_model_releases_its_weights(tmp_path):
    network = Net(lambda x, a, b: b(a(x)), conv(24, 512, stride=8), conv(512, 512))
    model = faltung.load(quantized(network, tmp_path))
    model(X)
    assert model.held_bytes < 1.2 * sum(one.numel() for one in network.parameters())


@pytest.mark.parametrize(
    ("body", "constants", "message"),
    [
        ("y = MatMulInteger(x, w)", {"w": noise(3, 3)}, "it takes uint8 or int8"),
        ("y = MatMulInteger(x, w)", {"w": np.full((3, 3), 256, "h")}, "from -255 to 255"),
        ("y = MatMulInteger(x, w, z)", {"w": bytes_of("b", 3, 3), "z": np.int8(0)}, "zero point"),
        ("y = DequantizeLinear(x, s)", {"s": noise(4)}, r"must be one number or \(3,\)"),
        ("y = com.microsoft.QAttention(x)", {}, "the operator com.microsoft.QAttention"),
    ],
)
def test_a_fault_in_a_file_is_named(body, constants, message):
    with pytest.raises((ValueError, TypeError), match=message):
        from_text("uint8[2,3] x", body, **constants)(bytes_of("B", 2, 3))
